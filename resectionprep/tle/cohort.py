"""The subjects of a study: their labels, and what the participant level made of them."""

import logging
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep.bids.records import DONE, Record
from resectionprep.errors import BadDataError, MissingInputError, NothingMatchedError, UsageError
from resectionprep.system.files import digest
from resectionprep.system.resources import in_parallel
from resectionprep.system.tables import is_missing, read_subjects
from resectionprep.tle import maps
from resectionprep.tle.covariates import HEAD_SIZE, Coding, cells_of
from resectionprep.tle.cubes import cubes_of
from resectionprep.tle.outputs import Names
from resectionprep.tle.planes import planes_of, read_map, shrink
from resectionprep.tle.protocol import READER_PLANES_MM, Protocol

log = logging.getLogger(__name__)

EVERYONE = "all"
_SAME_PERSON = 0.6


def plain(cell: str) -> str:
    """A cell without its letter case and a spreadsheet's ".0"; empty if it is missing."""
    return "" if is_missing(cell.strip()) else re.sub(r"^(-?\d+)\.0+$", r"\1", cell.strip().lower())


@dataclass(frozen=True)
class Question:
    """Which columns of the participants' `table` say what. A subgroup may join columns with `+`."""

    table: Path
    label_column: str
    positive: tuple[str, ...]
    negative: tuple[str, ...] = ()
    subgroups: tuple[str, ...] = ()
    site_column: str | None = None
    covariates: tuple[str, ...] = ()


@dataclass(frozen=True)
class Member:
    """`cells` is the subject's row of the table, and `entry` its `Record`."""

    names: Names
    cells: dict[str, str]
    entry: dict


@dataclass(frozen=True, eq=False)
class Inputs:
    """By map: `planes` (planes, subjects, x, z) for a network, and `cubes` (subjects, x, y, z)."""

    planes: dict[str, np.ndarray]
    cubes: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Cohort:
    """`classes` has the label column's values for class 0 and class 1; `left_out` the reason for each subject."""

    out_dir: Path
    question: Question
    classes: tuple[tuple[str, ...], tuple[str, ...]]
    members: list[Member]
    left_out: dict[str, str]

    def column(self, name: str) -> np.ndarray:
        return np.array([member.cells[name.lower()] for member in self.members])

    @property
    def ids(self) -> np.ndarray:
        return np.array([f"sub-{member.names.label}" for member in self.members])

    @property
    def labels(self) -> np.ndarray:
        return np.isin(self.column(self.question.label_column), self.classes[1]).astype(int)

    @property
    def class_names(self) -> list[str]:
        return [" or ".join(values) for values in self.classes]

    @property
    def sites(self) -> np.ndarray | None:
        if not self.question.site_column:
            return None
        if unknown := self.ids[(sites := self.column(self.question.site_column)) == ""].tolist():
            raise BadDataError(f"The column {self.question.site_column} gives no site for {', '.join(unknown)}.")
        return sites

    @property
    def subgroups(self) -> dict[str, np.ndarray]:
        """Who counts in each. One that lies in a single class, as lesional does, is set against all of the other."""
        found, labels = {EVERYONE: np.ones(len(self.members), bool)}, self.labels
        for columns in (joined.split("+") for joined in self.question.subgroups):
            cells = np.stack([self.column(name) for name in columns], 1)
            for values in np.unique(cells[(cells != "").all(1)], axis=0):
                inside = (cells == values).all(1)
                name = ", ".join(f"{column} = {value}" for column, value in zip(columns, values, strict=True))
                found[name] = inside | ~np.isin(labels, labels[inside])
        return found

    @property
    def hippocampi(self) -> np.ndarray:
        """Both volumes for the size of the head, and the size of their asymmetry."""
        measures = [member.entry["Measures"] for member in self.members]
        left, right = ([m[f"{side}_hippocampus_mm3"] / m["head_size"] for m in measures] for side in ("left", "right"))
        return np.c_[left, right, np.abs(np.subtract(left, right)) / np.maximum(np.add(left, right), 1)]

    @cached_property
    def _covariate_cells(self) -> pd.DataFrame:
        rows = [cells_of(self.question.covariates, m.cells, m.entry["Measures"]["head_size"]) for m in self.members]
        return pd.DataFrame(rows, self.ids)

    @cached_property
    def coding(self) -> Coding:
        return Coding.of(self._covariate_cells)

    @cached_property
    def covariates(self) -> np.ndarray:
        return self.coding.design(self._covariate_cells)

    def read(self, member: Member, protocol: Protocol) -> tuple[dict, dict, np.ndarray]:
        """One subject's part of `Inputs`, and the planes that show their folds."""
        head_size, planes, cubes = member.entry["Measures"]["head_size"], {}, {}
        for which in dict.fromkeys(("unsmoothed", *protocol.maps)):
            values = read_map(self.out_dir / member.names[which], head_size)
            if which == "unsmoothed":
                folds = shrink(planes_of(values, READER_PLANES_MM), 2)
            if which == "unsmoothed" or protocol.whole_map:
                cubes[which] = cubes_of(values)
            if which in protocol.maps and not protocol.whole_map:
                planes[which] = shrink(planes_of(values, protocol.planes), protocol.pixel_mm)
        return planes, cubes, folds

    def inputs(self, protocol: Protocol) -> Inputs:
        """Refuses a cohort in which one person has two labels."""
        planes, cubes, folds = zip(*in_parallel(lambda member: self.read(member, protocol), self.members), strict=True)
        alike = np.triu(likeness(np.array(folds)), 1) > _SAME_PERSON
        if pairs := [" and ".join(self.ids[pair]) for pair in np.argwhere(alike)]:
            raise BadDataError(
                f"These look like one person, who would be on both sides of a split: {'; '.join(pairs[:10])}. "
                f"Set {self.question.label_column} to n/a for one of each pair."
            )
        return Inputs(
            {which: np.stack([each[which] for each in planes], 1) for which in planes[0]},
            {which: np.stack([each[which] for each in cubes]) for which in cubes[0]},
        )


def likeness(planes: np.ndarray) -> np.ndarray:
    """For each two subjects, the correlation of what sets their folds apart from the cohort's."""
    rows = planes.reshape(len(planes), -1)
    return np.corrcoef(rows - rows.mean(0))


def read_table(question: Question) -> dict[str, dict[str, str]]:
    """Each subject's `plain` cells, by label."""
    rows = read_subjects(question.table, plain)
    present = list(next(iter(rows.values()), {}))
    columns = [question.label_column, question.site_column, *"+".join(question.subgroups).split("+")]
    columns += [name for name in question.covariates if name.lower() != HEAD_SIZE]
    if question.label_column.lower() in map(str.lower, question.covariates):
        raise UsageError(f"{question.label_column} cannot be both the label and a covariate.")
    if absent := [name for name in columns if name and name.lower() not in present]:
        raise UsageError(f"{question.table} has no column {absent[0]}. It has: {', '.join(present) or 'no rows'}.")
    return rows


def _classes(question: Question, values: set[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    positive, negative = ({plain(value) for value in given} for given in (question.positive, question.negative))
    listed = f"The column {question.label_column} has: {', '.join(sorted(values)[:20]) or 'nothing'}."
    if absent := sorted((positive | negative) - values):
        raise NothingMatchedError(f"No subject has the value {absent[0] or 'n/a'}. {listed}")
    if positive & negative:
        raise UsageError("A value cannot be both --positive and --negative.")
    if not negative and len(negative := values - positive) != 1:
        raise UsageError(f"{listed} Name the values of the other class with --negative.")
    return tuple(sorted(negative)), tuple(sorted(positive))


def _unfit(root: Path, record: Record) -> str:
    entry = record.read()
    if entry.get("Status") != DONE or not record.is_current(entry["Fingerprint"]):
        return entry.get("Error", "It has no maps.")
    if (root / entry["Scan"]).exists() and digest(root / entry["Scan"]) != entry["SHA256"]:
        return "Its scan has changed since its maps were made."
    return " ".join(maps.faults(entry["Measures"]))


def gather(root: Path, out_dir: Path, labels: list[str], question: Question) -> Cohort:
    """Those of the subjects `labels` who are in one of the two classes, and have maps that passed QC."""
    rows, column = read_table(question), question.label_column.lower()
    classes = _classes(question, {row[column] for row in rows.values()} - {""})
    members, left_out = [], {}
    for label in sorted(labels):
        record = Record(out_dir, label)
        if label not in rows:
            left_out[label] = f"It is not in {question.table.name}."
        elif rows[label][column] not in classes[0] + classes[1]:
            continue
        elif reason := _unfit(root, record):
            left_out[label] = reason
        elif lacking := [name for name in question.covariates if rows[label].get(name.lower()) == ""]:
            left_out[label] = f"It has no {lacking[0]}."
        else:
            members.append(Member(Names(label, record.read()["Session"]), rows[label], record.read()))
    for reason in dict.fromkeys(left_out.values()):
        log.warning("Left out: %s. %s", ", ".join(f"sub-{k}" for k, why in left_out.items() if why == reason), reason)
    if not members:
        raise MissingInputError(
            f"{out_dir} has maps of none of the labelled subjects: run the participant level first."
        )
    return Cohort(out_dir, question, classes, members, left_out)
