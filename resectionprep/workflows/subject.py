"""One subject: the pre-op scan once, each post-op session, the report, and publishing."""

from resectionprep import __version__
from resectionprep.dataset import Scan
from resectionprep.interfaces.outputs import Publish, SubjectReport
from resectionprep.plan import Plan
from resectionprep.settings import Settings
from resectionprep.workflows.anatomy import engine, init_anatomy_wf
from resectionprep.workflows.base import Port, Workflow, outputs
from resectionprep.workflows.cavity import init_cavity_wf
from resectionprep.workflows.outputs import Saver
from resectionprep.workflows.scan import init_scan_wf
from resectionprep.workflows.session import init_session_wf

_METHODS = f"Scans were processed with resectionprep {__version__}, which is built on Nipype [@nipype]."
_SIMULATED = "The cavity networks that ship with it were trained on simulated resections."


def init_preop_wf(scan: Scan, plan: Plan, settings: Settings) -> Workflow:
    """Prepare the pre-op scan, look for an earlier cavity on it, and label it.

    Outputs: those of `session.PREOP_INPUTS` that the settings call for, and the named `files` to publish.
    """
    workflow = Workflow("preop_wf")
    prepared = workflow.add(init_scan_wf(scan.path, "preop"))
    placed = outputs(prepared, "image", "to_template")
    earlier = workflow.add(init_cavity_wf(scan.path, settings.cavity_model, paired=False), **placed)
    ports = placed | {"measures": (prepared, "measures"), "earlier": (earlier, "mask")}
    if settings.segment_only:
        return workflow.returns(**ports)
    anatomy = workflow.add(init_anatomy_wf(scan.path, plan, settings), earlier=(earlier, "mask"), **placed)
    saver = Saver(workflow, settings.bids_dir, scan.path)
    saver.save("dseg", (anatomy, "labels"), Parcellation=engine(plan, settings))
    saver.save("brain", (anatomy, "brain"))
    saver.save("grey", (anatomy, "grey"))
    ports |= outputs(anatomy, *(name for name in anatomy.returned if name != "grey"))
    return workflow.returns(files=workflow.gather("files", saver.files), **ports)


def init_subject_wf(plan: Plan, settings: Settings) -> Workflow:
    """The whole job. Its `publish` node returns a summary for each post-op session."""
    shipped = settings.cavity_model == Settings.cavity_model
    workflow = Workflow(f"sub_{plan.label}_wf".replace("+", "_"), methods=_METHODS + f" {_SIMULATED}" * shipped)
    before: dict[str, Port] = {}
    if plan.preop:
        preop = workflow.add(init_preop_wf(plan.preop, plan, settings))
        before = outputs(preop, *preop.returned)
    files = [before.pop("files")] if "files" in before else []
    sessions = [workflow.add(init_session_wf(postop, plan, settings), **before) for postop in plan.postops]

    def each(output: str) -> list[Port]:
        return [(session, output) for session in sessions]

    sections = workflow.gather("sections", each("section"))
    report = workflow.add(SubjectReport(), "report", subject=plan.label, sections=sections, methods=workflow.methods())
    publish = workflow.add(
        Publish(),
        "publish",
        out_dir=str(settings.out_dir),
        subject=plan.label,
        sessions=[postop.scan.session for postop in plan.postops],
        summaries=workflow.gather("summaries", each("summary")),
        files=workflow.gather("files", files + each("files")),
        report=(report, "page"),
    )
    publish.overwrite = True
    return workflow
