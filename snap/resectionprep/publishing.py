"""Which of a subject's results go into the output folder, and which older ones leave it."""

from pathlib import Path

from resectionprep import derivatives, qc
from resectionprep.cavity.supplied import was_edited
from resectionprep.errors import UsageError
from resectionprep.files import digest
from resectionprep.parcellation import antspynet
from resectionprep.plan import Plan
from resectionprep.records import Record, fingerprint, release_digest
from resectionprep.settings import Settings

# Pipelines read these without their sidecars. After a missed cavity they would pass for an intact brain's.
_NEED_A_CAVITY = ("nodes", "nodes_preop", "reference_mask", "reference_nodes", "reference_intact", "cut_off")
_NEED_GOOD_QC = (*_NEED_A_CAVITY, "remnant", "remnant_preop", "template_removed", "template_cavity")


def _models(settings: Settings) -> list[Path]:
    engine = [settings.antspynet_dir / name for name in antspynet.FILES] if settings.antspynet_dir else []
    return [settings.cavity_model / "model.json", *engine]


def fingerprint_of(plan: Plan, settings: Settings) -> str:
    """Everything that decides this subject's results. What the settings only point to is in the plan."""
    choices = {name: value for name, value in vars(settings).items() if isinstance(value, str | int)}
    return fingerprint(release_digest(), plan, choices, _models(settings))


def protect_corrections(plan: Plan, out_dir: Path) -> None:
    """Refuse to overwrite a mask that was edited in the output folder, unless the user passes a copy of it."""
    for postop in plan.postops:
        for output, supplied in (("cavity", postop.cavity), ("removed", postop.removed)):
            mask = derivatives.path_of(out_dir, plan.label, postop.scan.session, output)
            if mask.exists() and was_edited(mask) and not (supplied and digest(supplied) == digest(mask)):
                raise UsageError(
                    f"{mask} has been edited, and this run would overwrite it. Copy the output folder and pass the "
                    "copy with --cavity-masks, or delete the file."
                )


def _withheld(plan: Plan, summaries: list[dict]) -> set[str]:
    held = {qc.FAIL: _NEED_GOOD_QC, qc.NO_CAVITY: _NEED_A_CAVITY}
    return {
        derivatives.stem(plan.label, postop.scan.session, output)
        for postop, summary in zip(plan.postops, summaries, strict=True)
        for output in held.get(summary["QC"]["Status"], ())
    }


def _still_holds(session: dict, preop: str | None) -> bool:
    """Whether a post-op session of an earlier run still goes with its scan and with the pre-op results."""
    scan = Path(session["Scan"])
    return (not scan.is_file() or digest(scan) == session["Digest"]) and (
        preop is None or session["Preop"] in (None, preop)
    )


def publish(plan: Plan, settings: Settings, results: dict) -> None:
    """`results` are the outputs of the subject's `collect` node."""
    out_dir, withheld = settings.out_dir, _withheld(plan, results["summaries"])
    others = dict(zip((postop.scan.session for postop in plan.postops), results["others"], strict=True))
    files = {out_dir / name: Path(file) for part in (results["pages"], *others.values()) for name, file in part.items()}
    for named in map(Path, results["files"]):
        if named.name.partition(".")[0] not in withheld:
            target = out_dir.joinpath(*named.parts[-4:-1], named.name + ".gz" * (named.suffix == ".nii"))
            files |= {target: named, derivatives.sidecar(target): derivatives.sidecar(named)}

    labelled = None if settings.segment_only else plan.preop
    preop = None
    if labelled:
        preop = fingerprint(labelled.path, plan.freesurfer_labels, settings.parcellation, _models(settings))
    record, now = Record(out_dir, plan.label), {}
    for scan in (postop.scan for postop in plan.postops):
        now[scan.session] = {
            "Scan": str(scan.path),
            "Source": scan.uri,
            "Digest": digest(scan.path),
            "Preop": preop,
            "PreopSession": labelled and labelled.session,
            "Others": list(others[scan.session]),
        }
    earlier = record.read().get("Sessions", {})
    kept = {name: session for name, session in earlier.items() if name not in now and _still_holds(session, preop)}
    gone = {name: session for name, session in earlier.items() if name not in kept}
    preops = {session["PreopSession"] for session in gone.values()} - {s["PreopSession"] for s in kept.values()}
    outdated = [out_dir / name for session in gone.values() for name in session["Others"]]
    for name in {*now, *gone, *preops} - {None}:
        outdated += derivatives.named_like_ours(out_dir, plan.label, name)
    entry = {"Fingerprint": fingerprint_of(plan, settings), "Sessions": kept | now}
    record.publish(files, outdated, entry)
