"""One subject: the pre-op scan once, each post-op session, and the reports."""

from dataclasses import replace

from resectionprep.bids.plan import Plan, Postop
from resectionprep.bids.settings import Settings
from resectionprep.interfaces.cavity import EarlierCavity
from resectionprep.interfaces.remnants import ConnectomeNodes
from resectionprep.interfaces.reports import SubjectReport
from resectionprep.workflows.anatomy import ANATOMY, init_anatomy_wf
from resectionprep.workflows.base import LAST_NODE, METHODS, Node, Workflow, junction, merge, methods_text, same
from resectionprep.workflows.cavity import init_cavity_wf
from resectionprep.workflows.outputs import connect_outputs
from resectionprep.workflows.scan import init_scan_wf
from resectionprep.workflows.session import PREOP, init_session_wf

_SIMULATED = "The cavity networks that ship with it were trained on simulated resections and a few real cavities.\n"
_FURTHER = """
After a further operation, the total was measured against the first scan, and that operation against the scan before it.
"""


def init_preop_wf(plan: Plan, settings: Settings, name: str = "preop_wf") -> Workflow:
    """Prepare the pre-op scan, look for an earlier cavity on it, and label it.

    Inputs
    ------
    t1w
        The scan.

    Outputs
    -------
    earlier, lesion, metrics, files
        Those of `EarlierCavity`, measurements for quality control, and the files to publish.

    The others are those of `init_anatomy_wf`.
    """
    workflow, scan, cavity = Workflow(name), init_scan_wf("preop"), init_cavity_wf(settings.cavity_model)
    inputnode, outputnode = junction("inputnode", "t1w"), junction("outputnode", *PREOP, "files")
    earlier, placed = Node(EarlierCavity(), "earlier_cavity"), same("image", "to_template", source="outputnode")
    workflow.connect([(inputnode, nested, [("t1w", "inputnode.t1w")]) for nested in (scan, cavity)])
    workflow.connect(scan, "outputnode.image", cavity, "inputnode.postop")
    workflow.connect(scan, "outputnode.to_template", cavity, "inputnode.to_template")
    workflow.connect([(scan, earlier, placed), (cavity, earlier, [("outputnode.mask", "outlined")])])
    workflow.connect([(scan, outputnode, [*placed, ("outputnode.metrics", "metrics")])])
    workflow.connect([(inputnode, outputnode, same("t1w")), (earlier, outputnode, same("earlier", "lesion"))])
    if not settings.segment_only:
        anatomy, nodes = init_anatomy_wf(plan, settings), Node(ConnectomeNodes(), "nodes")
        workflow.connect([(scan, anatomy, same("image", "to_template", source="outputnode", target="inputnode"))])
        workflow.connect(inputnode, "t1w", anatomy, "inputnode.t1w")
        workflow.connect(earlier, "earlier", anatomy, "inputnode.cavity")
        workflow.connect([(anatomy, outputnode, same(*ANATOMY[3:], source="outputnode"))])
        workflow.connect(anatomy, "outputnode.labels", nodes, "labels")
    if not (settings.segment_only or plan.one_operation):
        connect_outputs(workflow, plan, None, settings)
    return workflow


def _connect_operation(workflow: Workflow, total: Workflow, postop: Postop, plan: Plan, settings: Settings) -> Workflow:
    """Measure a further operation alone. It gets the cavity of the workflow that measures the `total`."""
    alone = plan.of_operation(postop)
    assert alone.preop
    settings = replace(settings, parcellation="antspynet" if settings.antspynet_dir else "builtin")
    before = init_preop_wf(alone, settings, f"before_{postop.scan.session}_wf".replace("+", "_"))
    session = init_session_wf(alone.postops[0], alone, settings, automatic=not postop.by_user)
    session.__postdesc__ += _FURTHER
    before.get_node("inputnode").inputs.t1w = str(alone.preop.path)
    session.get_node("inputnode").inputs.t1w = str(postop.scan.path)
    workflow.connect([(before, session, same(*PREOP, source="outputnode", target="preop"))])
    workflow.connect([(total, session, same("cavity", "metrics", source="outputnode", target="inputnode"))])
    return session


def init_subject_wf(plan: Plan, settings: Settings) -> Workflow:
    """Process a subject's scans, as the BIDS-App does.

    The last node lists the files to publish, by their place in the output folder: first those of each post-op session,
    then the reports, then those of the pre-op scan and of further operations.
    """
    workflow, sessions = Workflow(f"sub_{plan.label}_wf".replace("+", "_")), []
    workflow.__desc__ = METHODS + _SIMULATED * (settings.cavity_model == Settings.cavity_model)
    for postop in plan.postops:
        sessions.append(session := init_session_wf(postop, plan, settings))
        given = {"t1w": postop.scan.path, "cavity": postop.cavity, "removed": postop.removed}
        session.get_node("inputnode").inputs.trait_set(**{name: str(path) for name, path in given.items() if path})
    report = Node(SubjectReport(subject=plan.label), "report")
    files = [*((session, "outputnode.files") for session in sessions), (report, "files")]
    if plan.preop:
        preop = init_preop_wf(plan, settings)
        preop.get_node("inputnode").inputs.t1w = str(plan.preop.path)
        workflow.connect([(preop, session, same(*PREOP, source="outputnode", target="preop")) for session in sessions])
        files.append((preop, "outputnode.files"))
    for total, postop in zip(list(sessions), plan.postops, strict=True):
        if postop.previous and not settings.segment_only:
            sessions.append(_connect_operation(workflow, total, postop, plan, settings))
            files.append((sessions[-1], "outputnode.files"))
    sections = merge(workflow, "sections", [(session, "outputnode.section") for session in sessions])
    workflow.connect(sections, "out", report, "sections")
    merge(workflow, LAST_NODE, files)
    report.inputs.methods = methods_text(workflow)
    return workflow
