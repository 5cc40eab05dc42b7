"""One post-op session, from its scan to its tables and its part of the report.

Three junctions carry what many stages share, under the names that the stages' inputs have: `scans` for the post-op scan
and its cavity, `anatomy` for the labelled scan and what was removed from it, and `verdict` for the session's result.
"""

from typing import Any

from niworkflows.interfaces.utility import DictMerge

from resectionprep.bids.atlases import patient_atlas_name
from resectionprep.bids.plan import Plan, Postop
from resectionprep.bids.settings import Settings
from resectionprep.interfaces.cavity import MendMask, SuppliedMask, ToNetworkGrid
from resectionprep.interfaces.checks import Assess, CheckCavityMask, CheckRemoval, CheckRemovedMask, ComparePair
from resectionprep.interfaces.parcellation import FillCavity
from resectionprep.interfaces.registration import (
    AfterCollapse,
    LikeT1w,
    MaskedSyN,
    RefitWarp,
    Rigid,
    ToReference,
    ToTemplateSpace,
)
from resectionprep.interfaces.remnants import ConnectomeNodes, Intersect, RemovedTissue
from resectionprep.interfaces.reports import SessionReport
from resectionprep.interfaces.scans import CheckContrast, FindFieldOfView
from resectionprep.interfaces.tables import SurgicalMeasures, Tabulate
from resectionprep.workflows.anatomy import ANATOMY, init_anatomy_wf
from resectionprep.workflows.base import Node, Workflow, junction, merge, same
from resectionprep.workflows.cavity import PAIR, init_cavity_wf
from resectionprep.workflows.extras import TABLE, connect_extras
from resectionprep.workflows.outputs import connect_outputs
from resectionprep.workflows.scan import init_scan_wf

PREOP = (*ANATOMY, "metrics", "earlier", "lesion")
_SCANS = (*PAIR, "cavity")
_SUPPLIED = "\nResection masks that the user supplied or corrected took the place of the networks'.\n"
_DEFORMABLY = """, then by SyN with the cavity masked out of the cost [@masking], and last by a fit of the tissue's
collapse towards the cavity"""
_SEEN = """
The pre-operative scan was registered to the post-operative one with ANTs [@ants], rigidly{}. The cavity was carried to
the pre-operative scan, where resected and remnant volumes were counted.
"""
_ESTIMATED = """
Without a pre-operative scan, the tissue's collapse and the missing anatomy were estimated from the mirrored other
hemisphere, registered with ANTs [@ants], and volumes were counted on that estimate.
"""

type Sources = list[tuple[Any, str]]


def _networks(workflow: Workflow, pair: Node, settings: Settings) -> Workflow:
    """Add the workflow that finds the cavity on the scans of the junction `pair`."""
    found = init_cavity_wf(settings.cavity_model, settings.one_cavity)
    workflow.connect([(pair, found, same(*PAIR, target="inputnode"))])
    workflow.connect(workflow.get_node("inputnode"), "t1w", found, "inputnode.t1w")
    return found


def _connect_cavity(workflow: Workflow, postop: Postop, plan: Plan, settings: Settings) -> Sources:
    """Fill the junction `scans`. Returns the sources of metrics, as the next two do."""
    inputnode, preop, scans = map(workflow.get_node, ("inputnode", "preop", "scans"))
    scan, view = init_scan_wf("postop", any_contrast=True), Node(FindFieldOfView(), "view")
    placed = [("outputnode.image", "postop"), ("outputnode.to_template", "to_template")]
    contrast = Node(CheckContrast(supplied=bool(postop.cavity and plan.preop and not postop.clicks)), "contrast")
    workflow.connect([(inputnode, scan, [("t1w", "inputnode.t1w")]), (inputnode, contrast, same("t1w"))])
    pair, metrics = junction("pair", *PAIR), [(scan, "outputnode.metrics"), (contrast, "metrics")]
    workflow.connect(
        [(scan, pair, placed[bool(plan.preop) :]), (scan, contrast, same("contrast", source="outputnode"))]
    )
    workflow.connect([(pair, scans, same(*PAIR)), (pair, view, [("postop", "image"), *same("to_template")])])
    workflow.connect(scan, "outputnode.image", scans, "shown")
    if postop.cavity:
        cavity, prefix = Node(SuppliedMask(), "supplied"), ""
        workflow.connect([(inputnode, cavity, [("t1w", "t1w"), ("cavity", "drawn")]), (scan, cavity, placed[1:])])
        workflow.connect(preop, "t1w", cavity, "other_t1w")
    else:
        cavity, prefix = _networks(workflow, pair, settings), "outputnode."
    if postop.clicks:
        on_grid, mend = Node(ToNetworkGrid(), "to_network_grid"), Node(MendMask(clicks=list(postop.clicks)), "mend")
        workflow.connect([(pair, on_grid, same(*PAIR)), (on_grid, mend, same("postop", "preop"))])
        workflow.connect([(pair, mend, same("to_template")), (cavity, mend, [(f"{prefix}mask", "mask")])])
        cavity, prefix = mend, ""
    if postop.cavity or postop.clicks:
        workflow.connect([(scans, check := Node(CheckCavityMask(), "check_cavity"), same(*_SCANS))])
        metrics.append((check, "metrics"))
    else:
        metrics.append((cavity, "outputnode.metrics"))
    workflow.connect([(cavity, scans, [(f"{prefix}mask", "cavity"), (f"{prefix}probability", "probability")])])
    workflow.connect([(cavity, view, [(f"{prefix}mask", "cavity")]), (view, scans, [("view", "postop_view")])])
    if not plan.preop:
        return metrics
    rigid, compare = Node(Rigid(seed=settings.random_seed), "rigid"), Node(ComparePair(), "compare_pair")
    workflow.connect(
        [(scan, rigid, [*placed]), (preop, rigid, [("image", "preop"), ("to_template", "preop_to_template")])]
    )
    like = Node(LikeT1w(), "like_t1w")
    workflow.connect([(scan, like, [*placed, ("outputnode.contrast", "contrast")]), (like, pair, same("postop"))])
    for node in (like, pair):
        workflow.connect([(preop, node, [("image", "preop")]), (rigid, node, same("to_preop"))])
    workflow.connect([(scans, compare, same(*_SCANS)), (preop, compare, same("earlier", "lesion"))])
    return [*metrics, (preop, "metrics"), (compare, "metrics")]


def _connect_seen(workflow: Workflow, postop: Postop, settings: Settings) -> Sources:
    """Fill the junction `anatomy` from the pre-op scan."""
    inputnode, preop, scans, anatomy = map(workflow.get_node, ("inputnode", "preop", "scans", "anatomy"))
    workflow.__postdesc__ += _SEEN.format(_DEFORMABLY * (settings.registration != "rigid"))
    syn = Node(MaskedSyN(rigid_only=settings.registration == "rigid"), "syn")
    if postop.corrects_ours:  # The first two of these are kept from the run that made the mask.
        first, fitted = _networks(workflow, workflow.get_node("pair"), settings), syn
        syn = Node(RefitWarp(rigid_only=settings.registration == "rigid"), "refit")
        workflow.connect([(scans, fitted, same(*PAIR)), (first, fitted, [("outputnode.mask", "cavity")])])
        workflow.connect([(fitted, syn, same("warp", "metrics")), (first, syn, [("outputnode.mask", "first")])])
    removed = Node(SuppliedMask() if postop.removed else RemovedTissue(), "removed")
    workflow.connect([(scans, syn, same(*_SCANS)), (syn, anatomy, same("warp")), (preop, anatomy, same(*ANATOMY))])
    workflow.connect(removed, "mask", anatomy, "removed")
    if not postop.removed:
        workflow.connect([(scans, removed, same(*_SCANS)), (syn, removed, same("warp"))])
        workflow.connect([(preop, removed, same("labels", "earlier", "lesion"))])
        return [(syn, "metrics")]
    check = Node(CheckRemovedMask(), "check_removed")
    workflow.connect([(inputnode, removed, [("removed", "drawn"), ("t1w", "other_t1w")])])
    workflow.connect([(preop, removed, same("t1w", "to_template")), (scans, check, same("cavity"))])
    workflow.connect([(anatomy, check, same("removed", "to_template", "warp"))])
    return [(syn, "metrics"), (check, "metrics")]


def _connect_estimated(workflow: Workflow, plan: Plan, settings: Settings) -> Sources:
    """Fill the junction `anatomy` from the post-op scan, with its cavity filled."""
    inputnode, scans, anatomy = map(workflow.get_node, ("inputnode", "scans", "anatomy"))
    workflow.__postdesc__ += _ESTIMATED
    fill, labelling = Node(FillCavity(), "fill_cavity"), init_anatomy_wf(plan, settings)
    workflow.connect([(scans, fill, [("postop", "image"), *same("to_template", "cavity")])])
    for source, fields in ((inputnode, ["t1w"]), (fill, ["image"]), (scans, ["to_template"])):
        workflow.connect([(source, labelling, same(*fields, target="inputnode"))])
    removed = Node(RemovedTissue(), "removed")
    workflow.connect([(fill, labelling, [("hole", "inputnode.cavity")]), (fill, anatomy, same("collapse"))])
    workflow.connect(
        [(scans, removed, same("postop", "to_template", "cavity")), (removed, anatomy, [("mask", "removed")])]
    )
    workflow.connect([(fill, removed, [("image", "preop"), ("collapse", "warp")])])
    workflow.connect(labelling, "outputnode.labels", removed, "labels")
    if plan.template:
        workflow.connect([(anatomy, Node(AfterCollapse(), "postop_to_template"), same("template_warp", "collapse"))])
    workflow.connect([(labelling, anatomy, same(*ANATOMY, source="outputnode"))])
    return []


def _connect_tables(workflow: Workflow, report: Node, postop: Postop, plan: Plan, settings: Settings) -> list[Node]:
    """Add the DKT tables, the nodes, and results in other spaces. Returns the nodes with files of their own."""
    scans, anatomy, verdict, intersect = map(workflow.get_node, ("scans", "anatomy", "verdict", "intersect"))
    table, surgical = (
        Node(Tabulate(session="" if plan.one_operation else postop.scan.session), "tabulate"),
        Node(SurgicalMeasures(), "surgical"),
    )
    nodes = Node(ConnectomeNodes(), "nodes")
    workflow.connect([(anatomy, table, same(*TABLE, "view")), (scans, table, same("to_preop", "postop_view"))])
    workflow.connect([(anatomy, surgical, same(*TABLE)), (surgical, report, same("extent"))])
    workflow.connect([(verdict, node, same("result")) for node in (table, surgical)])
    workflow.connect([(table, node, same("table")) for node in (surgical, nodes, report)])
    workflow.connect([(intersect, nodes, [("remnant", "labels"), ("remnant_preop", "labels_preop")])])
    workflow.connect([(anatomy, report, same("labels", "removed", "warp"))])
    if postop.reference:
        node = Node(ToReference(reference=postop.reference, role=postop.reference_role), "reference")
        node.inputs.seed = settings.random_seed
        workflow.connect([(scans, node, same(*_SCANS)), (anatomy, node, same("labels", "removed"))])
        workflow.connect([(nodes, node, same("nodes", "nodes_preop")), (node, report, same("picture"))])
    node = Node(ToTemplateSpace(), "template_space")
    if plan.template:
        node.inputs.atlas = patient_atlas_name(plan.label, postop.scan.session)
    workflow.connect([(anatomy, node, same("removed", "template_warp", "warp")), (scans, node, same("cavity"))])
    workflow.connect([(nodes, node, same("nodes_preop")), (verdict, node, same("result"))])
    return [node, *filter(None, [workflow.get_node("tracts")])]


def init_session_wf(postop: Postop, plan: Plan, settings: Settings, automatic: bool = False) -> Workflow:
    """Process one post-op scan. A mask that is given counts as the user's, unless it is said to be `automatic`.

    Inputs
    ------
    t1w, cavity, removed
        The scan, and the user's masks if `postop` has any.
    metrics
        If the plan is of one operation: those of the workflow that measures the total.

    The node ``preop`` takes the outputs of `init_preop_wf`, if there is a pre-op scan.

    Outputs
    -------
    files, section, cavity, metrics
        The files to publish by their place in the output folder, this session's part of the reports, its mask, and the
        measurements for quality control.
    """
    name = f"{'operation' if plan.one_operation else 'postop'}_{postop.scan.session}_wf".replace("+", "_")
    workflow, whole = Workflow(name), not settings.segment_only
    supplied = postop.by_user and not automatic
    workflow.__postdesc__ = _SUPPLIED * supplied
    inputnode, outputnode = (
        junction("inputnode", "t1w", "cavity", "removed", "metrics"),
        junction("outputnode", "files", "section", "cavity", "metrics"),
    )
    scans, verdict = junction("scans", *_SCANS, "shown", "probability", "postop_view"), junction("verdict", "result")
    preop, anatomy = junction("preop", *PREOP), junction("anatomy", *ANATOMY, "removed", "warp", "collapse")
    workflow.add_nodes([inputnode, outputnode, preop, scans, *[anatomy] * whole])
    basis = ("user" if supplied else "networks") + (", preop seen" if plan.preop else ", preop estimated") * whole
    assess = Node(
        Assess(basis=basis, expected=plan.expected, notes=list(plan.notes), reviews=list(postop.reviews)), "assess"
    )
    report = Node(SessionReport(subject=plan.label, session=postop.scan.session, viewer=settings.viewer), "report")
    report.inputs.sources = plan.describe_inputs(postop)
    if plan.one_operation and plan.preop:
        report.inputs.since = plan.preop.session

    metrics, merged = _connect_cavity(workflow, postop, plan, settings), Node(DictMerge(), "metrics")
    metrics = [(inputnode, "metrics")] * plan.one_operation + metrics
    if whole:
        metrics += (
            _connect_seen(workflow, postop, settings) if plan.preop else _connect_estimated(workflow, plan, settings)
        )
        intersect, check = Node(Intersect(), "intersect"), Node(CheckRemoval(), "check_removal")
        workflow.connect([(anatomy, check, same(*TABLE, "image", "view", "warp")), (scans, check, same("cavity"))])
        workflow.connect([(anatomy, intersect, same("labels", "removed"))])
        workflow.connect(anatomy, "warp" if plan.preop else "collapse", intersect, "warp")
        workflow.connect([(scans, intersect, same("cavity", "postop_view")), (anatomy, assess, same("removed"))])
        metrics += [(check, "metrics"), (anatomy, "template_metrics")]
    workflow.connect(merge(workflow, "measured", metrics), "out", merged, "in_dicts")
    workflow.connect(
        [(merged, assess, [("out_dict", "metrics")]), (preop, assess, [("to_template", "preop_to_template")])]
    )
    workflow.connect([(scans, assess, same("cavity", "to_template", "postop_view")), (scans, report, same(*_SCANS))])
    workflow.connect(scans, "shown", report, "shown")
    workflow.connect(connect_extras(workflow, assess, postop, plan, settings), "result", verdict, "result")
    workflow.connect([(verdict, report, same("result")), (report, outputnode, same("section"))])
    workflow.connect([(scans, outputnode, same("cavity")), (merged, outputnode, [("out_dict", "metrics")])])
    further = _connect_tables(workflow, report, postop, plan, settings) if whole else []
    connect_outputs(workflow, plan, postop, settings, *[] if plan.one_operation else [report, *further])
    return workflow
