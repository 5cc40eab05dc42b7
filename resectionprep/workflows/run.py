"""Running the job over a data set, one subject after another in this process."""

import logging
import re
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from filelock import FileLock

from resectionprep import __version__, derivatives, errors
from resectionprep.cavity.networks import NETWORKS
from resectionprep.dataset import Selection, find_subject, subject_labels
from resectionprep.errors import CannotWriteError, MissingInputError, UsageError, UserError
from resectionprep.files import require_outside, write_text
from resectionprep.networks.folder import Network
from resectionprep.parcellation import antspynet
from resectionprep.plan import Plan, make_plan
from resectionprep.reports import citations
from resectionprep.settings import Settings
from resectionprep.summary import headline

log = logging.getLogger(__name__)


def _check_folders(settings: Settings) -> None:
    for folder in filter(None, (settings.out_dir, settings.work_dir)):
        require_outside(folder, settings.bids_dir)
    if masks := settings.cavity_masks:
        if masks == settings.out_dir:
            raise UsageError("--cavity-masks names the output folder, whose masks would be overwritten. Copy them out.")
        if not any(masks.glob("sub-*/ses-*/anat/*_label-resection_mask.nii*")):
            raise MissingInputError(f"{masks} has no sub-*/ses-*/anat/*_label-resection_mask.nii[.gz].")


def _prepare(settings: Settings) -> None:
    """Refuse what would fail for every subject, before any work starts."""
    _check_folders(settings)
    for name in NETWORKS:
        Network.open(settings.cavity_model, name)
    if settings.antspynet_dir and not settings.segment_only:
        if settings.antspynet_download:
            antspynet.download(settings.antspynet_dir)
        antspynet.require(settings.antspynet_dir)
    try:
        if settings.work_dir:
            settings.work_dir.mkdir(parents=True, exist_ok=True)
        derivatives.describe(settings.out_dir, settings.bids_dir)
    except OSError as error:
        raise CannotWriteError(f"The output or work folder cannot be written: {error}") from error


def _as_user_error(error: Exception) -> Exception:
    """Nipype hands over a node's exception as text; recover the ones that are the user's to mend."""
    if found := re.search(rf"{errors.__name__}\.(\w+): (.*)", str(error)):
        return getattr(errors, found[1])(found[2])
    if found := re.search(r"\[Errno (13|28|30|122)\].*", str(error)):
        return CannotWriteError(found[0])
    return error


def _run_subject(plan: Plan, settings: Settings, work_dir: Path) -> list[str]:
    """Run one subject's graph, log its results, and return its methods text."""
    from resectionprep.workflows.subject import init_subject_wf

    logging.getLogger("nipype").setLevel(logging.CRITICAL)
    for name in ("workflow", "interface", "utils"):
        logging.getLogger(f"nipype.{name}").setLevel(logging.CRITICAL)
    workflow = init_subject_wf(plan, settings)
    # Another release's nodes are never reused.
    workflow.base_dir = work_dir / f"resectionprep_{__version__}"
    workflow.base_dir.mkdir(exist_ok=True)
    workflow.config["execution"] = {
        "stop_on_first_crash": True,
        "crashdump_dir": str(workflow.base_dir),
        "crashfile_format": "txt",
        "remove_unnecessary_outputs": False,
        "create_report": False,
        "check_version": False,
    }
    began = time.monotonic()

    def progress(node: object, event: str) -> None:
        if event == "end":
            log.debug("%6.1f s  %s", time.monotonic() - began, node)

    with FileLock(workflow.base_dir / f"{workflow.name}.lock"), chdir(workflow.base_dir):
        graph = workflow.run("Linear", {"status_callback": progress})
    published = next(node for node in graph if node.name == "publish").result.outputs
    for postop, summary in zip(plan.postops, published.summaries, strict=True):
        log.info("sub-%s ses-%s: %s", plan.label, postop.scan.session, headline(summary))
        for finding in summary["QC"]["Findings"]:
            if "Message" in finding:
                log.warning("sub-%s ses-%s: %s", plan.label, postop.scan.session, finding["Message"])
    return workflow.methods()


def run_participants(settings: Settings, selection: Selection, labels: list[str]) -> int:
    """Process the subjects. Returns 0, or the exit code of the first that failed; the others still run."""
    labels = subject_labels(settings.bids_dir, labels)
    _prepare(settings)
    failures: dict[str, int] = {}
    methods: dict[str, None] = {}
    for label in labels:
        try:
            plan = make_plan(find_subject(settings.bids_dir, label, selection), settings)
            log.info("sub-%s: started", label)
            with tempfile.TemporaryDirectory(prefix="resectionprep-") as scratch:
                methods |= dict.fromkeys(_run_subject(plan, settings, settings.work_dir or Path(scratch)))
            write_text(settings.out_dir / "logs/CITATION.md", citations.markdown(list(methods)))
        except Exception as caught:
            error = caught if isinstance(caught, UserError) else _as_user_error(caught)
            log.error("sub-%s failed: %s", label, error, exc_info=not isinstance(error, UserError))
            failures[label] = getattr(error, "exit_code", 1)
    if failures:
        log.error("%d of %d subjects failed: %s", len(failures), len(labels), ", ".join(failures))
    return next(iter(failures.values()), 0)
