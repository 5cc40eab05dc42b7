"""One subject: the pre-op scan once, each post-op session, and the reports."""

from resectionprep.bids.plan import Plan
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


def init_preop_wf(plan: Plan, settings: Settings) -> Workflow:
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
    workflow, scan, cavity = Workflow("preop_wf"), init_scan_wf("preop"), init_cavity_wf(settings.cavity_model)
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
        connect_outputs(workflow, plan, None, settings)
    return workflow


def init_subject_wf(plan: Plan, settings: Settings) -> Workflow:
    """Process a subject's scans, as the BIDS-App does.

    The last node lists the files to publish, by their place in the output folder: first those of each post-op session,
    then the reports, then those of the pre-op scan.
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
    sections = merge(workflow, "sections", [(session, "outputnode.section") for session in sessions])
    workflow.connect(sections, "out", report, "sections")
    merge(workflow, LAST_NODE, files)
    report.inputs.methods = methods_text(workflow)
    return workflow
