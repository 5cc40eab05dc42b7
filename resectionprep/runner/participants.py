"""The main job: the participant level of the BIDS-App."""

import logging
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from resectionprep import __version__
from resectionprep.bids import derivatives
from resectionprep.bids.corrections import FORMATS, looks_like_a_mask, sessions_with_masks
from resectionprep.bids.plan import Plan
from resectionprep.bids.records import NO_POSTOP, Record
from resectionprep.bids.review import correction_digests, with_review
from resectionprep.bids.settings import Settings
from resectionprep.cavity.networks import open_model
from resectionprep.errors import MissingInputError, UsageError
from resectionprep.imaging.conform import Source
from resectionprep.networks.folder import read_manifest
from resectionprep.parcellation import antspynet
from resectionprep.reports import citations
from resectionprep.runner import publishing
from resectionprep.runner.engine import Job, Runner
from resectionprep.runner.events import Listener, log_event
from resectionprep.runner.staleness import software_digest
from resectionprep.runner.subjects import require_memory, run_subjects
from resectionprep.system.files import write_text

log = logging.getLogger(__name__)


def _check_masks_folder(masks: Path, out_dir: Path) -> None:
    if masks == out_dir:
        raise UsageError("--cavity-masks names the output folder, whose masks would be overwritten. Copy them out.")
    if not any(sessions_with_masks(masks, folder.name.removeprefix("sub-")) for folder in masks.glob("sub-*")):
        others = [path.name for path in islice(filter(looks_like_a_mask, masks.glob("**/*")), 5)]
        raise MissingInputError(
            f"{masks} has no sub-*/ses-*/anat/*_label-resection_mask with {FORMATS}."
            + f" These are named or placed otherwise: {', '.join(others)}." * bool(others)
        )
    for path in sorted(filter(looks_like_a_mask, masks.glob("*"))):
        if not path.name.startswith(("sub-", "group_")):
            log.warning("%s looks like a mask, but lies in no session's anat folder, and is not used", path)


def prepare(settings: Settings, links: dict[str, Path]) -> None:
    """Refuse what would fail for every subject, before any work starts; then describe the output folder."""
    if settings.cavity_masks:
        _check_masks_folder(settings.cavity_masks, settings.out_dir)
    open_model(settings.cavity_model)
    if settings.antspynet_dir and not settings.segment_only:
        antspynet.require(settings.antspynet_dir)
    derivatives.describe(settings.out_dir, links)
    if settings.output_spaces:
        derivatives.write_description(settings.out_dir / "atlases", "each patient's connectome nodes", {})


def needs_tensorflow(settings: Settings) -> bool:
    """It does for ANTsPyNet and for the paper's networks, which come without a finder."""
    return settings.parcellation == "antspynet" or "finder" not in read_manifest(settings.cavity_model)["networks"]


def _announce(plan: Plan, out_dir: Path) -> None:
    for session in (postop.scan.session for postop in plan.postops):
        result = derivatives.read_result(out_dir, plan.label, session)
        log.info("sub-%s ses-%s: %s", plan.label, session, result.headline)
        for message in dict.fromkeys((*result.warnings, *result.notes, *plan.notes)):
            log.warning("sub-%s ses-%s: %s", plan.label, session, message)


def _inputs(plan: Plan) -> dict[Path, str]:
    """A plan's scans, masks and labels, each with the name that it has in files that users share."""
    masks = filter(None, (mask for postop in plan.postops for mask in (postop.cavity, postop.removed)))
    names = {mask: mask.name if mask.name.startswith(f"sub-{plan.label}_") else "the supplied mask" for mask in masks}
    names |= {plan.freesurfer_labels: "the FreeSurfer labels"} if plan.freesurfer_labels else {}
    return names | {scan.path: scan.name for scan in plan.scans}


def run_participants(
    labels: list[str],
    plan_for: Callable[[str], Plan],
    settings: Settings,
    runner: Runner,
    listen: Listener = log_event,
    options: dict | None = None,
) -> dict[str, Exception]:
    """Process the subjects, whose plans `plan_for` makes. Returns the errors of those that failed.

    `options` are noted in each subject's record, for `again.recorded_options`.
    """
    out_dir, shared_names = settings.out_dir, dict[Path, str]()

    def job_for(label: str) -> Job | None:
        shared_names.update(inputs := _inputs(plan := plan_for(label)))
        for path in inputs:  # A wrong file may be huge, and the fingerprint reads it whole.
            Source.open(path).require_3d()
        plan = with_review(plan, settings)
        publishing.protect_corrections(plan, settings)
        about: dict = {"Fingerprint": publishing.fingerprint_of(plan, settings), "Options": options}
        about |= {"Version": __version__, "Software": software_digest("stages")}
        about["Corrections"] = Record(out_dir, label).read().get("Corrections", {}) | {
            postop.scan.session: correction_digests(out_dir, label, postop.scan.session) for postop in plan.postops
        }
        if Record(out_dir, label).is_current(about["Fingerprint"]):
            _announce(plan, out_dir)
            return None
        require_memory([scan.path for scan in plan.scans], runner, needs_tensorflow(settings))
        from resectionprep.workflows.subject import init_subject_wf, methods_text

        workflow = init_subject_wf(plan, settings)

        def finish(outputs: dict) -> None:
            publishing.publish(plan, settings, outputs["out"], about | {"Methods": methods_text(workflow)})
            write_text(out_dir / "logs/CITATION.md", citations.markdown(methods_text(workflow)))
            _announce(plan, out_dir)

        return Job(label, workflow, finish, out_dir / derivatives.STAGES / f"sub-{label}")

    failures = run_subjects(labels, out_dir, runner, job_for, listen, shared_names)
    for record in (Record(out_dir, label) for label in failures if options is not None):
        with suppress(OSError):  # The disk may be what failed.
            record.note_options(options)
    return failures


def pass_over(labels: list[str], out_dir: Path) -> None:
    """List the subjects that have no post-op scan. That is no failure, and any earlier results stay as they are."""
    for record in (Record(out_dir, label) for label in labels):
        if not record.page.exists():
            record.fail("No post-op scan.", NO_POSTOP)
    if labels:
        log.warning("No post-op scan, so not processed: %s", ", ".join(f"sub-{label}" for label in labels))
