"""The classifier's group level. Each fit of a network is a node, and each round a graph whose outcome is kept."""

import functools
import logging
import re
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from datetime import timedelta
from hashlib import sha256
from pathlib import Path

import numpy as np

from resectionprep.bids import derivatives
from resectionprep.bids.records import Record
from resectionprep.runner.engine import Job, Runner
from resectionprep.runner.staleness import software_digest
from resectionprep.system.files import atomic, copy, digest, fingerprint
from resectionprep.system.resources import in_parallel
from resectionprep.tle import readers
from resectionprep.tle.cohort import Cohort, Question, gather
from resectionprep.tle.forecast import expected_seconds
from resectionprep.tle.outcome import Outcome, conclude_whole
from resectionprep.tle.outputs import FORMAT_KEY
from resectionprep.tle.places import template_places
from resectionprep.tle.protocol import Protocol
from resectionprep.tle.rounds import Round, plan_rounds
from resectionprep.tle.study import Study
from resectionprep.tle.workflows import MAPS_METHODS, init_round_wf
from resectionprep.workflows.base import METHODS

log = logging.getLogger(__name__)

_NODES_AT_ONCE = 2000  # Nipype's scheduler slows down on larger graphs.


@dataclass(frozen=True)
class StudyRecord(Record):
    """A study's entry. Its `label` is its folder within `group`."""

    @property
    def path(self) -> Path:
        return self.out_dir / f"logs/group/{self.label}.json"

    @property
    def page(self) -> Path:
        return self.out_dir / f"group/{self.label}/report.html"


def run_rounds(
    planes: dict[str, np.ndarray], protocol: Protocol, rounds: list[Round], kept: Path, runner: Runner
) -> list[Outcome]:
    """Outcomes are `kept` under a checksum of all that decides them, so no round is run twice."""
    # More repeats, or another map, leave the rounds that are done as they are.
    protocol = replace(protocol, maps=(), repeats=0, permutations=0)
    software = software_digest("tle")
    checksums = {which: sha256(array.tobytes()).hexdigest() for which, array in planes.items()}
    names = ["round_" + fingerprint(software, checksums[part.map], protocol, part)[:24] for part in rounds]
    waiting = [(name, part) for name, part in zip(names, rounds, strict=True) if not (kept / f"{name}.npz").exists()]
    done, each = len(rounds) - len(waiting), protocol.fits_per_round
    log.info("%s fits are done, and %s are to do", f"{done * each:,}", f"{len(waiting) * each:,}")

    def finish(name: str, results: dict) -> None:
        nonlocal done
        with atomic(kept / f"{name}.npz") as partial:
            copy(Path(results["outcome"]), partial)
        log.info("Round %d of %d is done", done := done + 1, len(rounds))

    with tempfile.TemporaryDirectory(prefix="resectionprep-") as scratch:
        files = {
            which: Path(runner.work_dir or scratch, f"planes_{each[:24]}.npy") for which, each in checksums.items()
        }
        for which, path in files.items():
            if not path.exists():
                with atomic(path) as partial:
                    np.save(partial, planes[which])
        batch = min(runner.batch, max(_NODES_AT_ONCE // each, 1))
        for first in range(0, len(waiting), batch):
            jobs = [
                Job(name, init_round_wf(name, files[part.map], protocol, part), functools.partial(finish, name))
                for name, part in waiting[first:][:batch]
            ]
            for error in runner.run(jobs).values():
                raise error
    return [Outcome.load(kept / f"{name}.npz") for name in names]


def _announce(cohort: Cohort, protocol: Protocol, rounds: list[Round]) -> None:
    (negative, positive), counts = cohort.class_names, np.bincount(cohort.labels)
    log.info("%d subjects are %s (positive), and %d are %s", counts[1], positive, counts[0], negative)
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(part.kind for part in rounds).items())
    fits = f"{len(rounds) * protocol.fits_per_round:,}"
    log.info("The study is %s fits: %d in each of %d rounds (%s)", fits, protocol.fits_per_round, len(rounds), kinds)
    usual, longest = (timedelta(seconds=round(each)) for each in expected_seconds(cohort, protocol, rounds))
    worst = f", or {longest} if no fit stops early" * (longest > usual)
    log.info("From the start, expect about %s on this machine%s", usual, worst)


def _publish(folder: Path, record: StudyRecord) -> None:
    """Replace the last study's files with those in `folder`, except a ratings table that someone has filled in."""
    home, before = record.page.parent, record.read()
    files = {home / path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    outdated = [record.out_dir / name for name in before.get("Files", ())]
    blank = home / readers.BLANK
    if blank.exists() and digest(blank) != before.get("BlankRatings"):
        del files[blank]
        outdated = [path for path in outdated if path != blank]
    record.publish(files, outdated, {"BlankRatings": digest(folder / readers.BLANK)})


def run_study(
    root: Path,
    out_dir: Path,
    labels: list[str],
    question: Question,
    protocol: Protocol,
    runner: Runner,
    ratings: Path | None = None,
    reader_cases: int = 100,
    dry_run: bool = False,
) -> None:
    """Whatever can be refused is refused before the first fit."""
    derivatives.require_ours(out_dir, FORMAT_KEY)
    cohort = gather(root, out_dir, labels, question)
    rounds = plan_rounds(cohort.labels, cohort.sites, cohort.covariates, protocol)
    rated = readers.read_ratings(ratings, cohort) if ratings else None
    _announce(cohort, protocol, rounds)
    if dry_run:
        return
    inputs = cohort.inputs(protocol)
    if protocol.whole_map:
        rounds = [part for part in rounds if part.test]
        measures = {which: template_places().measure(inputs.cubes[which]) for which in protocol.maps}
        outcomes = in_parallel(lambda part: conclude_whole(measures[part.map], part), rounds)
    else:
        outcomes = run_rounds(inputs.planes, protocol, rounds, out_dir / "logs/rounds", runner)
    study = Study(cohort, protocol, inputs, list(zip(rounds, outcomes, strict=True)))
    record = StudyRecord(out_dir, re.sub(r"[^\w+-]", "_", question.label_column) + f"/{protocol.architecture}")
    with tempfile.TemporaryDirectory(prefix="resectionprep-") as scratch:
        study.write(Path(scratch), rated, [METHODS, MAPS_METHODS])
        readers.write_cases(cohort, reader_cases, Path(scratch))
        _publish(Path(scratch), record)
    for method, scores in study.scores.items():
        log.info("AUC %.2f, accuracy %.2f: %s", scores.auc.mean(), scores.accuracy.mean(), method)
    log.info("Report: %s", record.page)
