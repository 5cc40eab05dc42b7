"""The user's table of participants, and reading its outcomes and covariates as people type them."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep.errors import BadDataError, UsageError
from resectionprep.system.tables import NO, YES, is_missing, read_subjects

_ROMAN = {"i": "1", "ii": "2", "iii": "3", "iv": "4"}
_CLASS = re.compile(r"(engel|ilae)?(?:class|grade)?(iv|i{1,3}|[0-9]+)([a-z]?)")
_CLASSES = {
    "Engel": {"1": "abcd", "2": "abcd", "3": "ab", "4": "abc"},
    "ILAE": {"1": "a", **dict.fromkeys("23456", "")},
}


def read_participants(path: Path) -> pd.DataFrame:
    """Its cells as text, by `participant_id`, with None for what is not given."""
    subjects = read_subjects(path, lambda cell: "" if is_missing(cell) else cell)
    table = pd.DataFrame(list(subjects.values()), [f"sub-{label}" for label in subjects], dtype=object)
    return table.where(table.notna() & (table != ""), None).rename_axis("participant_id")


def column(table: pd.DataFrame, name: str) -> pd.Series:
    """In any letter case. A misspelt name is refused, with the nearest ones."""
    names = {str(known).lower(): known for known in table}
    if name.lower() not in names:
        near = difflib.get_close_matches(name.lower(), names, 3, 0.5)
        raise UsageError(f"There is no column {name}." + f" Is it {' or '.join(near)}?" * bool(near))
    cells = table[names[name.lower()]]
    return cells.mask(cells.isin(["n/a"]))


def as_numbers(cells: pd.Series) -> pd.Series:
    """NaN for what is no number. A decimal comma will do."""
    numbers = pd.to_numeric(cells.astype("string").str.replace(",", ".").str.replace("−", "-"), errors="coerce")
    return numbers.astype(float).replace([np.inf, -np.inf], np.nan)


def _refuse(cells: pd.Series, wrong: pd.Series, why: str) -> None:
    if wrong.any():
        who = wrong.index[wrong][0]
        raise BadDataError(f"{cells.name} of {who} is {cells[who]!r}, which is {why}. Correct it, or write n/a.")


def covariate(cells: pd.Series) -> pd.Series:
    """Numbers if most of its cells are, and else categories in lower case."""
    numbers, given = as_numbers(cells), cells.notna()
    if 2 * numbers.notna().sum() <= given.sum():
        return cells.astype("string").str.lower().astype(object).where(given, None)
    _refuse(cells, given & numbers.isna(), "no number, as the others are")
    return numbers


@dataclass(frozen=True, eq=False)
class Outcome:
    """`values` by participant. If it is `binary`, 1 stands for the first of its two `groups`, and 0 for the other."""

    name: str
    values: pd.Series
    groups: tuple[str, ...] = ()

    @property
    def binary(self) -> bool:
        return bool(self.groups)


def _plain(text: str) -> str:
    return re.sub(r"[\s_-]|\.0+$|\.", "", str(text).lower())


def _scale(cells: pd.Series) -> str | None:
    """Engel or ILAE, if the column's name or its cells say so."""
    found = [match for cell in cells.dropna() if (match := _CLASS.fullmatch(_plain(cell)))]
    said = {match[1] for match in found if match[1]} | set(re.findall("engel|ilae", str(cells.name).lower()))
    if 2 * len(found) <= cells.count():
        return None
    if len(said) > 1:
        raise BadDataError(f"{cells.name} mixes Engel and ILAE classes.")
    return "ILAE" if "ilae" in said else "Engel" if said or any(match[2] in _ROMAN for match in found) else None


def _class_of(text: str, scale: str) -> str | None:
    """As "1" or "1a"; None if the scale has no such class."""
    if not (match := _CLASS.fullmatch(_plain(text))):
        return None
    number = _ROMAN.get(match[2], match[2])
    return number + match[3] if number in _CLASSES[scale] and match[3] in _CLASSES[scale][number] else None


def _of_classes(cells: pd.Series, scale: str, positive: list[str]) -> Outcome:
    classes = cells.dropna().map(lambda cell: _class_of(cell, scale))
    _refuse(cells, classes.isna(), f"no {scale} class")
    wanted = [_class_of(value, scale) or "" for value in positive or ["1"]]
    if not all(wanted):
        raise UsageError(f"--positive {positive[wanted.index('')]} is no {scale} class.")
    vague = classes.isin([one[0] for one in wanted if one[1:] and one[0] not in wanted and scale == "Engel"])
    _refuse(cells, vague, "without the letter that --positive asks for")
    name = f"{scale} {', '.join(positive or ['I' if scale == 'Engel' else '1'])}"
    values = classes.map(lambda one: float(one.startswith(tuple(wanted)))).reindex(cells.index)
    return Outcome(str(cells.name), values, (name, f"not {name}"))


def read_outcome(cells: pd.Series, positive: list[str]) -> Outcome:
    """Engel or ILAE classes, yes and no, or numbers; or any two groups, of which `positive` names the one."""
    if not cells.count():
        raise BadDataError(f"No patient has a value for {cells.name}.")
    if scale := _scale(cells):
        return _of_classes(cells, scale, positive)
    name, numbers = str(cells.name), as_numbers(cells.dropna())
    words = cells.dropna().map(lambda cell: re.sub(r"[.,]0+$", "", " ".join(str(cell).lower().split())))
    if 2 * (answers := words.isin((*YES, *NO))).sum() > len(words) and (numbers.isna().any() or answers.all()):
        _refuse(cells, ~answers, "neither yes nor no")
        words = words.isin(YES).map({True: "yes", False: "no"})
        positive = ["yes" if v.lower() in YES else "no" if v.lower() in NO else v for v in positive] or ["yes"]
    if positive:
        if unknown := [value for value in positive if value.lower() not in set(words)]:
            raise UsageError(f"No patient's {name} is {unknown[0]}. They are: {', '.join(sorted(set(words)))}.")
        chosen = words.isin([value.lower() for value in positive])
        groups = (f"{name} {', '.join(sorted(set(words[chosen == side])))}" for side in (True, False))
        return Outcome(name, chosen.astype(float).reindex(cells.index), tuple(groups))
    if 2 * numbers.count() <= len(numbers) or numbers.isin(range(1, 7)).all():
        raise UsageError(
            f"{name} holds {', '.join(sorted(set(words))[:8])}. Say which of these are a good outcome with --positive "
            "or, if they are classes, put engel or ilae in the column's name."
        )
    _refuse(cells, numbers.isna(), "no number, as the others are")
    return Outcome(name, numbers.reindex(cells.index))
