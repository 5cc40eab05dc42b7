"""Which of a subject's results go into the output folder, and which older ones leave it."""

import logging
from pathlib import Path

from resectionprep.bids import derivatives
from resectionprep.bids.corrections import CORRECTABLE, MaskFiles, automatic_checksums
from resectionprep.bids.plan import Plan
from resectionprep.bids.records import Record
from resectionprep.bids.review import is_safe
from resectionprep.bids.settings import Settings
from resectionprep.errors import UsageError
from resectionprep.parcellation import antspynet
from resectionprep.runner.staleness import software_digest
from resectionprep.system.files import atomic, copy, digest, fingerprint, read_sidecar, sidecar_of

log = logging.getLogger(__name__)


def _models(settings: Settings) -> list[Path]:
    engine = [settings.antspynet_dir / name for name in antspynet.FILES] if settings.antspynet_dir else []
    return [settings.cavity_model / "model.json", *engine]


def fingerprint_of(plan: Plan, settings: Settings) -> str:
    """Everything that decides this subject's results. What the settings only point to is in the plan."""
    choices = {name: value for name, value in vars(settings).items() if isinstance(value, str | int)}
    return fingerprint(software_digest("results"), plan, choices, _models(settings))


def _preop_fingerprint(plan: Plan, settings: Settings) -> str | None:
    """What decides the pre-op results, which all post-op sessions share; None if this run makes none."""
    if settings.segment_only or not plan.preop:
        return None
    return fingerprint(plan.preop.path, plan.freesurfer_labels, settings.parcellation, _models(settings))


def _displaced(plan: Plan, settings: Settings, entry: dict) -> dict[str, str]:
    """The sessions of earlier runs that this run leaves out and whose results cannot stay, each with the reason."""
    preop, planned, reasons = _preop_fingerprint(plan, settings), [postop.scan.session for postop in plan.postops], {}
    for name, session in entry.get("Sessions", {}).items():
        if name in planned:
            continue
        scan = derivatives.resolve(settings.out_dir, session["Source"])
        if name in entry.get("Unfinished", ()):
            reasons[name] = "a run was stopped while it saved them"
        elif scan and digest(scan) != session["Digest"]:
            reasons[name] = "its scan has changed"
        elif preop and session["Preop"] not in (None, preop):
            reasons[name] = "they were made with another pre-op scan, model or parcellation"
    return reasons


def protect_corrections(plan: Plan, settings: Settings) -> None:
    """Refuse to replace or remove a mask that was edited in the output folder, unless that edit has a copy."""
    supplied = {postop.scan.session: (postop.cavity, postop.removed) for postop in plan.postops}
    displaced = _displaced(plan, settings, Record(settings.out_dir, plan.label).read())
    for session, given in (dict.fromkeys(displaced, (None, None)) | supplied).items():
        for output, file in zip(CORRECTABLE, given, strict=True):
            mask = MaskFiles(settings.out_dir, plan.label, session, output)
            if mask.edited_in_place() and not is_safe(mask.path, mask, file):
                raise UsageError(
                    f"{mask.path} has been edited during this run, or its scan has changed since. Run again to use the "
                    "edit, or move the file away if it is of another scan."
                )


def _keep_if_users(mask: MaskFiles, successor: Path | None) -> None:
    """Before a person's mask gives way to another or to none, keep a copy: the one that they passed may be gone.

    `successor` is the sidecar of the mask that takes its place.
    """
    if not mask.path.is_file():
        return
    current, coming = mask.current_checksum(), read_sidecar(successor) if successor else {}
    ours = mask.was_automatic and current == mask.sidecar["VoxelChecksum"]
    if ours or (current and (current == coming.get("VoxelChecksum") or is_safe(mask.path, mask, None))):
        return
    kept = mask.root / derivatives.REPLACED / digest(mask.path)[:8] / mask.path.relative_to(mask.root)
    with atomic(kept) as partial:
        copy(mask.path, partial)
    log.warning(
        "sub-%s ses-%s: your earlier mask is no longer used. It is kept as %s", mask.subject, mask.session, kept
    )


def _sessions(plan: Plan, settings: Settings, made: list[dict[str, str]]) -> dict[str, dict]:
    """What the record says of this run's post-op sessions."""
    preop = _preop_fingerprint(plan, settings)
    return {
        postop.scan.session: {
            "Source": postop.scan.uri,
            "Digest": digest(postop.scan.path),
            "Operation": postop.operation,
            "Preop": preop,
            "PreopSession": plan.preop.session if preop and plan.preop else None,
            "Others": [name for name in names if "/anat/" not in name],
        }
        for postop, names in zip(plan.postops, made, strict=False)
    }


def publish(plan: Plan, settings: Settings, made: list[dict[str, str]], about: dict) -> None:
    """Put a subject's files in place of its earlier ones. `made` is the output of `init_subject_wf`.

    `about` is what the record is to say of the run as it began: a correction may have changed since.
    """
    out_dir, record = settings.out_dir, Record(settings.out_dir, plan.label)
    files = {out_dir / place: Path(file) for part in made for place, file in part.items()}
    now = _sessions(plan, settings, made)
    with record.locked():
        protect_corrections(plan, settings)  # Again: a mask may have been edited while the graph ran.
        entry = record.read()
        earlier, displaced = entry.get("Sessions", {}), _displaced(plan, settings, entry)
        gone = {name: session for name, session in earlier.items() if name in now or name in displaced}
        kept = {name: session for name, session in earlier.items() if name not in gone}
        preops = {session["PreopSession"] for session in gone.values()} - {s["PreopSession"] for s in kept.values()}
        outdated = [out_dir / name for session in gone.values() for name in session["Others"]]
        for name in {*now, *gone, *preops} - {None}:
            outdated += derivatives.named_like_ours(out_dir, plan.label, name)
            for mask in (MaskFiles(out_dir, plan.label, name, output) for output in CORRECTABLE):
                _keep_if_users(mask, files.get(sidecar_of(mask.path)))
        for name, reason in displaced.items():
            log.warning("sub-%s ses-%s: its results are removed, as %s. Run it again.", plan.label, name, reason)
        known = {"AutomaticMasks": automatic_checksums(out_dir, plan.label)}
        done = known | about | {"Sessions": kept | now}
        record.replace(files, outdated, done, known | {"Sessions": earlier | now, "Unfinished": [*now, *displaced]})
