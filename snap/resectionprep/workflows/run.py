"""Running the job over subjects. One that is finished is not run again, and one that fails stops no other."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from resectionprep import derivatives, publishing
from resectionprep.cavity.networks import open_model
from resectionprep.errors import MissingInputError, UsageError, UserError, as_user_error
from resectionprep.files import write_text
from resectionprep.imaging.conform import Source
from resectionprep.parcellation import antspynet
from resectionprep.plan import Plan
from resectionprep.records import Record
from resectionprep.reports import citations
from resectionprep.settings import Settings
from resectionprep.summary import headline
from resectionprep.workflows.execution import Runner

log = logging.getLogger(__name__)

_LEAST_GB, _BYTES_PER_VOXEL = 2.3, 16


def prepare(settings: Settings, links: dict[str, Path]) -> None:
    """Refuse what would fail for every subject, before any work starts; then describe the output folder."""
    if masks := settings.cavity_masks:
        if masks == settings.out_dir:
            raise UsageError("--cavity-masks names the output folder, whose masks would be overwritten. Copy them out.")
        if not any(masks.glob("sub-*/ses-*/anat/*_label-resection_mask.nii*")):
            raise MissingInputError(f"{masks} has no sub-*/ses-*/anat/*_label-resection_mask.nii[.gz].")
    open_model(settings.cavity_model)
    if settings.antspynet_dir and not settings.segment_only:
        antspynet.require(settings.antspynet_dir)
    derivatives.describe(settings.out_dir, links)
    if settings.templateflow_home:
        derivatives.write_description(settings.out_dir / "atlases", "each patient's connectome nodes", {})


def require_memory(scans: list[Path], runner: Runner) -> None:
    """A message is better than the kernel's kill halfway through."""
    for scan in scans:
        needed_gb = _LEAST_GB + _BYTES_PER_VOXEL * Source.open(scan).stored.size / 2**30
        if needed_gb > runner.memory_gb:
            raise UsageError(f"{scan} needs about {needed_gb:.1f} GB of memory; this job has {runner.memory_gb:.1f}.")


def _announce(plan: Plan, out_dir: Path) -> None:
    for session in (postop.scan.session for postop in plan.postops):
        summary = derivatives.facts(derivatives.path_of(out_dir, plan.label, session, "cavity"))
        log.info("sub-%s ses-%s: %s", plan.label, session, headline(summary))
        messages = [finding["Message"] for finding in summary["QC"]["Findings"] if "Message" in finding]
        for message in (*messages, *summary["Notes"]):
            log.warning("sub-%s ses-%s: %s", plan.label, session, message)


def run_subjects(
    labels: list[str], out_dir: Path, runner: Runner, start: Callable[[str], tuple | None], quiet: bool = False
) -> dict[str, Exception]:
    """Returns the errors of the subjects that failed, and unless `quiet` logs them.

    `start` gives a subject's workflow and the function that takes its results, or None if it is already done.
    """
    failures: dict[str, Exception] = {}

    def fail(label: str, error: Exception) -> None:
        if not quiet:
            log.error("sub-%s failed: %s", label, error, exc_info=None if isinstance(error, UserError) else error)
        failures[label] = error
        if label.replace("+", "").isalnum():
            with suppress(OSError):  # The disk may be what failed.
                Record(out_dir, label).fail(str(error).strip().splitlines()[-1])

    def run_together(batch: list[str]) -> None:
        graphs, finishers = {}, {}
        for label in batch:
            try:
                if job := start(label):
                    log.info("sub-%s: started", label)
                    graphs[label], finishers[job[0].name] = job
                else:
                    log.info("sub-%s: already done, from the same inputs and options", label)
            except Exception as error:
                fail(label, as_user_error(error))
        errors = runner.run(list(graphs.values()), lambda name, results: finishers[name](results)) if graphs else {}
        for label, graph in graphs.items():
            if graph.name in errors:
                fail(label, errors[graph.name])

    for first in range(0, len(labels), runner.batch):
        run_together(labels[first : first + runner.batch])
    if failures and not quiet:
        log.error("%d of %d subjects failed: %s", len(failures), len(labels), ", ".join(failures))
    return failures


def run_participants(
    labels: list[str], plan_for: Callable[[str], Plan], settings: Settings, runner: Runner, quiet: bool = False
) -> dict[str, Exception]:
    """The main job, for subjects whose plans `plan_for` makes."""

    def start(label: str) -> tuple | None:
        plan = plan_for(label)
        publishing.protect_corrections(plan, settings.out_dir)
        if Record(settings.out_dir, label).is_current(publishing.fingerprint_of(plan, settings)):
            _announce(plan, settings.out_dir)
            return None
        require_memory([scan.path for scan in (plan.preop, *(p.scan for p in plan.postops)) if scan], runner)
        from resectionprep.workflows.subject import init_subject_wf

        workflow = init_subject_wf(plan, settings)

        def finish(results: dict) -> None:
            publishing.publish(plan, settings, results)
            write_text(settings.out_dir / "logs/CITATION.md", citations.markdown(workflow.methods()))
            _announce(plan, settings.out_dir)

        return workflow, finish

    return run_subjects(labels, settings.out_dir, runner, start, quiet)


def exit_code(failures: dict[str, Exception]) -> int:
    """That of the first failure."""
    return next((getattr(error, "exit_code", 1) for error in failures.values()), 0)
