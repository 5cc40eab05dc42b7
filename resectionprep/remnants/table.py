"""The remnant table. What is not known is NaN here and n/a on disk, never 0."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep.imaging.volume import Volume
from resectionprep.parcellation.regions import REGIONS, Region
from resectionprep.qc import SessionResult

UNASSIGNED = "removed-outside-any-region"
_NUMBERS = re.compile(r"_(mm3?|percent|share)$|^(dropped|resected|streamlines|cut|[xyz])$")
_TEXT = {"session": str, "name": str}


def label_volumes(labels: Volume, removed: Volume) -> tuple[pd.DataFrame, float]:
    """Pre-op and resected mm³ by label, and the removed mm³ in no region. Both lie on one grid."""
    if not labels.grid.matches(removed.grid):
        raise ValueError("The labels and the mask lie on different grids; resample one of them first.")
    preop = np.bincount(labels.data.ravel())
    resected = np.bincount(labels.data[removed.data > 0], minlength=len(preop))
    known = preop > 0
    known[0] = False
    volumes = pd.DataFrame({"preop_mm3": preop, "resected_mm3": resected})[known]
    return volumes * labels.grid.voxel_mm3, float(resected[~known].sum()) * labels.grid.voxel_mm3


def remnant_table(
    volumes: pd.DataFrame, unassigned_mm3: float, result: SessionResult, regions: Sequence[Region] = REGIONS
) -> pd.DataFrame:
    """A row for index 0 and one for every region. What was removed is given only if the `result` is usable."""
    rows = [(0, UNASSIGNED, "n/a"), *((region.index, region.name, region.hemisphere) for region in regions)]
    table = pd.DataFrame(rows, columns=["index", "name", "hemisphere"]).join(volumes, on="index")
    table.loc[0, "resected_mm3"] = unassigned_mm3
    table["resected_mm3"] *= 1 if result.usable else np.nan
    table["remnant_mm3"] = table["preop_mm3"] - table["resected_mm3"]
    table["resected_percent"] = 100 * table["resected_mm3"] / table["preop_mm3"]
    return table.assign(status=result.status, basis=result.basis)


def blank_table(result: SessionResult, regions: Sequence[Region] = REGIONS) -> pd.DataFrame:
    """The table with every volume unknown."""
    return remnant_table(pd.DataFrame(columns=["preop_mm3", "resected_mm3"], dtype=float), np.nan, result, regions)


def read_table(path: Path | str) -> pd.DataFrame:
    """One of our tables, with NaN for n/a in its numbers. Its text stays as it is."""
    lines = Path(path).read_text(encoding="utf-8")
    numbers = dict.fromkeys(filter(_NUMBERS.search, lines.partition("\n")[0].split("\t")), ("n/a", ""))
    return pd.read_csv(io.StringIO(lines), sep="\t", keep_default_na=False, na_values=numbers, dtype=_TEXT)
