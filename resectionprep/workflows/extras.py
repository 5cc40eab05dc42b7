"""The tables of what the user brings: contacts, atlases, targets and tracts."""

from pathlib import Path

from resectionprep.bids import derivatives
from resectionprep.bids.plan import Plan, Postop
from resectionprep.bids.settings import Settings
from resectionprep.interfaces.tables import LocateContacts, TabulateAtlas
from resectionprep.interfaces.targets import CutTracts, MeasureTarget, RegisterImage
from resectionprep.workflows.base import Node, Workflow, junction, merge, same

TABLE = ("labels", "removed", "to_template")
_CONTACTS = "\nAn iEEG contact counted as resected if its centre lay in the removed tissue.\n"
_ATLASES = "\nRemoved volumes were also counted for the regions of these atlases: {}.\n"
_TARGETS = """
The share of each target ({}) that lay in the removed tissue was measured on the pre-operative anatomy. A target that
was drawn on another scan was brought there by a rigid registration of that scan [@ants].
"""
_TRACTS = "\nA streamline counted as cut if it entered the removed tissue.\n"


def _atlas_nodes(workflow: Workflow, plan: Plan) -> list[Node]:
    scans, anatomy, report = map(workflow.get_node, ("scans", "anatomy", "report"))
    atlases, nodes = {atlas.name: (atlas.files, atlas.in_template) for atlas in plan.atlases}, []
    for name, (files, in_template) in (atlases | dict.fromkeys(plan.unusable_atlases, ((), False))).items():
        nodes.append(
            node := Node(TabulateAtlas(**dict(zip(("atlas", "names"), files, strict=False))), f"tabulate_{name}")
        )
        workflow.connect([(anatomy, node, same(*TABLE, "view", "t1w", "brain", *["template_warp"] * in_template))])
        workflow.connect([(scans, node, same("to_preop", "postop_view"))])
    if atlases:
        workflow.__postdesc__ += _ATLASES.format(", ".join(atlases))
        report.inputs.atlas_names = list(atlases)
        tables = merge(workflow, "atlas_tables", [(node, "table") for node in nodes[: len(atlases)]])
        workflow.connect(tables, "out", report, "atlases")
    return nodes


def _target_nodes(workflow: Workflow, plan: Plan, settings: Settings) -> list[Node]:
    """Each adds its row and picture to those of the one before, and the junction `targets` gets the last table."""
    scans, anatomy, report = map(workflow.get_node, ("scans", "anatomy", "report"))
    nodes = list[Node]()
    for target in plan.targets:
        node = Node(MeasureTarget(target=target), f"target_{target.name}")
        workflow.connect([(anatomy, node, same(*TABLE, "t1w", "image", "brain", "template_warp"))])
        workflow.connect([(scans, node, same("to_preop", "postop_view"))])
        if target.image:
            register = Node(RegisterImage(drawn_on=target.image, seed=settings.random_seed), f"register_{target.name}")
            workflow.connect(
                [(anatomy, register, same("t1w", "image", "to_template")), (register, node, same("to_image"))]
            )
        if nodes:
            workflow.connect([(nodes[-1], node, [("table", "earlier"), ("pictures", "earlier_pictures")])])
        nodes.append(node)
    if nodes:
        workflow.__postdesc__ += _TARGETS.format(", ".join(target.name for target in plan.targets))
        workflow.connect([(nodes[-1], report, [("table", "targets"), ("pictures", "target_pictures")])])
        workflow.connect(nodes[-1], "table", junction("targets", "table"), "table")
    return nodes


def connect_extras(workflow: Workflow, result: Node, postop: Postop, plan: Plan, settings: Settings) -> Node:
    """Add them to a session's workflow. Each may add notes to the `result`, so the last of them is returned."""
    inputnode, anatomy, report = map(workflow.get_node, ("inputnode", "anatomy", "report"))
    nodes = [*_atlas_nodes(workflow, plan), *_target_nodes(workflow, plan, settings)]
    if plan.electrodes:
        workflow.__postdesc__ += _CONTACTS
        nodes.append(
            node := Node(LocateContacts(electrodes=list(plan.electrodes), seed=settings.random_seed), "contacts")
        )
        workflow.connect([(anatomy, node, same(*TABLE, "t1w", "image", "template_warp", "warp"))])
        workflow.connect([(inputnode, node, [("t1w", "postop_t1w")]), (node, report, [("groups", "contact_groups")])])
    if plan.tracts:
        workflow.__postdesc__ += _TRACTS
        place = derivatives.path_of(Path(), plan.label, postop.scan.session, "connectome", desc="{}").as_posix()
        nodes.append(node := Node(CutTracts(tracts=list(plan.tracts), place=place), "tracts"))
        workflow.connect([(anatomy, node, same("labels", "removed", "brain", "template_warp"))])
        workflow.connect(node, "table", report, "tracts")
    for node in nodes:
        workflow.connect(result, "result", node, "result")
        result = node
    return result
