"""Summing up iEEG contacts by the user's own columns: "3 of 4 onset contacts removed"."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from resectionprep.system.tables import NO, YES, is_missing

COLUMNS = ["name", "contacts", "resected", "resected_percent", "nearest_spared_mm"]
_GROUPING = re.compile(r"soz|onset|zone|group|category|role")
_MEASURES = ("size", "impedance", "dimension")  # BIDS's own columns, which may be 1 throughout.


def _groups(marks: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    """A column of yes and no marks one group. One whose name says so marks a group for each of its values."""
    yield "all", pd.Series(True, marks.index)
    for name in marks.columns.difference(_MEASURES, sort=False):
        cells = marks[name].fillna("").astype(str).str.lower()
        values = sorted(value for value in set(cells) if not is_missing(value))
        if values and set(values) <= {*YES, *NO, "x"}:
            yield name, cells.isin((*YES, "x"))
        elif _GROUPING.search(name):
            yield from ((f"{name} {value}", cells == value) for value in values)


def group_table(contacts: pd.DataFrame, marks: pd.DataFrame) -> pd.DataFrame:
    """A row for each group, from the table of `contacts` and the user's columns. Those with no place do not count."""
    rows = []
    for name, chosen in _groups(marks):
        distance_mm = contacts.loc[chosen & contacts["x"].notna(), "distance_mm"]
        gone = (distance_mm < 0).sum() if distance_mm.notna().any() else np.nan
        count = len(distance_mm)
        rows.append([name, count, gone, 100 * gone / max(count, 1), distance_mm[distance_mm > 0].min()])
    return pd.DataFrame(rows, columns=COLUMNS).astype({"resected": "Int64"})
