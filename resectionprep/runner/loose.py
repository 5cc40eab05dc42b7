"""The main job on loose files, which belong to no BIDS data set."""

import logging
import re
import tempfile
from dataclasses import replace
from pathlib import Path

from resectionprep.bids.dataset import Scan
from resectionprep.bids.plan import Plan, Postop
from resectionprep.bids.records import Record
from resectionprep.bids.scans_table import LABEL
from resectionprep.bids.settings import Execution, Settings
from resectionprep.bids.subjects import converted_scan, loose_scan
from resectionprep.cavity.clicks import Click
from resectionprep.errors import UsageError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.dicom import convert, is_dicom
from resectionprep.runner.engine import Runner
from resectionprep.runner.events import Listener
from resectionprep.runner.participants import prepare, run_participants
from resectionprep.system.files import atomic, copy, digest, require_file, require_outside

log = logging.getLogger(__name__)


def _read(given: Path, session: str, scratch: Path) -> Scan:
    """DICOM is converted in `scratch`."""
    if is_dicom(given):
        (folder := scratch / session).mkdir()
        path, chosen = folder / "T1w.nii.gz", convert(given, folder)
        copy(chosen.image, path)
        series: str | None = chosen.title
    else:
        Source.open(given).require_3d()  # Before the checksum, which takes minutes for a huge file.
        path, series = given, None
    if series:
        log.info("The %s scan is DICOM %s", session, series)
    return loose_scan(session, path, series)


def _kept(scan: Scan, label: str, out_dir: Path, scratch: Path) -> Scan:
    """Converted DICOM goes into the output's `sourcedata`: the masks lie on that image's grid."""
    if not scan.path.is_relative_to(scratch):
        return scan
    path = converted_scan(out_dir, label, scan.session)
    with atomic(path) as partial:
        copy(scan.path, partial)
    return replace(scan, path=path, uri=f"bids::{path.relative_to(out_dir).as_posix()}")


def _check_output(out_dir: Path, inputs: list[Path], work_dir: Path | None) -> None:
    for given in inputs:
        require_file(given)
        data_sets = [parent for parent in given.parents if (parent / "dataset_description.json").is_file()]
        if (
            given.resolve().is_relative_to(out_dir.resolve())
            and out_dir in data_sets
            and "sourcedata" not in given.parts
        ):
            raise UsageError(f"{given} lies in the output folder, where it could be overwritten. Copy it out.")
        for root in [given] if given.is_dir() else [root for root in data_sets if root != out_dir]:
            for written in filter(None, (out_dir, work_dir)):
                require_outside(written.resolve(), root.resolve())


def run_loose(
    files: dict[str, Path],
    clicks: tuple[Click, ...],
    participant_label: str | None,
    settings: Settings,
    execution: Execution,
    listen: Listener,
) -> str:
    """Process one patient, and return their label. `files` has `postop`, and any of `preop`, `mask` and `labels`."""
    out, after = settings.out_dir, files["postop"]
    before, cavity, labels = map(files.get, ("preop", "mask", "labels"))
    if labels and (not before or settings.antspynet_dir):
        raise UsageError("FreeSurfer's labels need the pre-op scan that they were made from, and no other engine.")
    label = (participant_label or "01").removeprefix("sub-")
    if not re.fullmatch(LABEL, label):
        raise UsageError(f"The label {label!r} must be letters and digits.")
    _check_output(out, list(files.values()), execution.work_dir)
    engine = "freesurfer" if labels else "antspynet" if settings.antspynet_dir else "builtin"
    settings, runner = replace(settings, parcellation=engine), Runner.of(execution)

    with tempfile.TemporaryDirectory(prefix="resectionprep-") as scratch:
        given = {"postop": after, "preop": before}
        scans = {session: _read(path, session, Path(scratch)) for session, path in given.items() if path}
        if before and scans["preop"].uri == scans["postop"].uri:
            raise UsageError(f"{after} and {before} are the same scan.")
        earlier = Record(out, label).read().get("Sessions", {}).get("postop")
        if earlier and earlier["Digest"] != digest(scans["postop"].path) and not participant_label:
            raise UsageError(f"{out} holds the results of another scan. Use a new folder, or give a participant label.")
        prepare(settings, {})
        scans = {session: _kept(scan, label, out, Path(scratch)) for session, scan in scans.items()}
    plan = Plan(label, scans.get("preop"), (Postop(scans["postop"], cavity, clicks=clicks),), labels)
    for error in run_participants([label], lambda _: plan, settings, runner, listen).values():
        raise error
    used = [scan.path for scan in scans.values()]
    for converted in {converted_scan(out, label, role) for role in ("preop", "postop")} - {p.resolve() for p in used}:
        converted.unlink(missing_ok=True)
    return label
