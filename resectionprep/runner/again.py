"""Running subjects with options that go on record, and again as they were last run, to measure a correction."""

import os
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from resectionprep.bids import derivatives
from resectionprep.bids.corrections import MaskFiles
from resectionprep.bids.dataset import Selection
from resectionprep.bids.plan import Planner
from resectionprep.bids.records import Record
from resectionprep.bids.review import corrections_of, editing
from resectionprep.bids.settings import Execution, Settings
from resectionprep.bids.subjects import find_subject
from resectionprep.errors import UsageError
from resectionprep.imaging.conform import Source, conform
from resectionprep.imaging.inspection import T1W
from resectionprep.imaging.intensity import normalise
from resectionprep.imaging.preparation import recognise
from resectionprep.imaging.volume import Volume
from resectionprep.runner.engine import Runner
from resectionprep.runner.events import Listener
from resectionprep.runner.participants import run_participants
from resectionprep.system.files import atomic


def as_record(settings: Settings, selection: Selection) -> dict:
    """A run's options, less those at their defaults. Paths are relative to the output folder, as its links are."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(plain, value))
        return {"Path": os.path.relpath(value, settings.out_dir)} if isinstance(value, Path) else value

    usual = asdict(Settings(settings.out_dir)) | asdict(Selection())
    return {
        name: plain(value) for name, value in (asdict(settings) | asdict(selection)).items() if value != usual[name]
    }


def recorded_options(out_dir: Path, label: str) -> tuple[Settings, Selection]:
    """The options of a subject's latest run. They are never guessed, as others would give other numbers."""

    def restored(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(restored, value))
        return Path(os.path.normpath(out_dir / value["Path"])) if isinstance(value, dict) and "Path" in value else value

    if (options := Record(out_dir, label).read().get("Options")) is None:
        raise UsageError("The options of this run are not on record, so run your resectionprep command again.")
    given = [
        {f.name: restored(options[f.name]) for f in fields(kind) if f.name in options} for kind in (Settings, Selection)
    ]
    settings, selection = Settings(out_dir, **given[0]), Selection(**given[1])
    if settings.cavity_masks and not settings.cavity_masks.is_dir():
        raise UsageError(f"These results were made with the masks in {settings.cavity_masks}, which is not there.")
    return settings, selection


def run_cohort(
    planner: Planner, selection: Selection, labels: list[str], runner: Runner, listen: Listener
) -> dict[str, Exception]:
    """Process these subjects of the planner's data set, and return the errors of those that failed."""
    settings = planner.settings
    options = as_record(settings, selection)
    return run_participants(
        labels, lambda label: planner.plan(planner.find(label, selection)), settings, runner, listen, options
    )


def run_subject(
    bids_dir: Path, label: str, settings: Settings, selection: Selection, nprocs: int | None, listen: Listener
) -> None:
    """Bring a subject's results up to date with the review folder, or raise the error that prevents it."""
    derivatives.ignore_extras(settings.out_dir)
    runner = Runner.of(Execution(nprocs=nprocs))
    planner = Planner(settings, tuple(filter(None, (bids_dir, selection.preop_bids_dir))))
    for error in run_cohort(planner, selection, [label], runner, listen).values():
        raise error


def start_drawing(bids_dir: Path, label: str, settings: Settings, selection: Selection) -> None:
    """Give a subject's post-op scans that are no T1w an empty mask, so that a run prepares them for drawing."""
    sessions = [folder.name.removeprefix("ses-") for folder in bids_dir.glob(f"sub-{label}/ses-*")]
    for scan in find_subject(bids_dir, label, selection, settings.out_dir, sessions).postops:
        mask, source = (
            corrections_of(MaskFiles(settings.out_dir, label, scan.session, "cavity")),
            Source.open(scan.path),
        )
        if not (mask.files or scan.mask) and recognise(normalise(conform(scan.path)))[1].contrast != T1W:
            with editing(settings.out_dir), atomic(mask.path) as partial:
                source.write_like(Volume(np.zeros(source.grid.shape, bool), source.grid.affine), partial)
