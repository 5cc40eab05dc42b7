"""How sure each region's percentage is.

Two things move it. The wall of the resection is misplaced by the outline and the warp: that counts by the area in which
the wall cuts the region. And the region's own borders are misplaced: that counts by how much of it lies near the wall.
"""

import numpy as np
import pandas as pd

from resectionprep import qc
from resectionprep.imaging.volume import Volume, bounding_box

_SHARP_MM, _BROAD_MM, _THICKEST_MM = 1.5, 5.0, 2.1
# Half of a 90% interval: in mm for the wall, and in points for a region that lies wholly at it. By whether the anatomy
# was estimated. `benchmarks/intervals.py` fits them.
HALF_WIDTHS = {False: (0.7, 32.0), True: (1.7, 40.0)}


def exposure(labels: Volume, removed: Volume) -> pd.DataFrame:
    """By label: the points by which a wall 1 mm off moves its percentage, and how far it straddles the wall, to 1."""
    sizes = np.maximum(np.bincount(labels.data.ravel()), 1)
    if not removed.data.any():
        return pd.DataFrame(0.0, range(len(sizes)), ["wall", "borders"])
    box = bounding_box(removed.data > 0, 3 * _BROAD_MM / labels.grid.spacing_mm)
    local = labels.crop(box)
    tissue, sums = local.data > 0, {}
    for name, sigma_mm in (("wall", _SHARP_MM), ("borders", _BROAD_MM)):
        gone, whole = (
            local.with_data(tissue & part).smoothed(sigma_mm).data[tissue] for part in (removed.data[box] > 0, True)
        )
        sums[name] = np.bincount(local.data[tissue], 4 * gone / whole * (1 - gone / whole), len(sizes)) / sizes
    # Across a flat wall, 4 s (1 - s) of a Gaussian's step s adds up to 4 sigma / sqrt(pi).
    return pd.DataFrame({"wall": 100 * sums["wall"] * np.sqrt(np.pi) / (4 * _SHARP_MM), "borders": sums["borders"]})


def half_width(exposed: pd.DataFrame, wall_mm: float, borders: float) -> pd.Series:
    return np.hypot(wall_mm * exposed["wall"], borders * exposed["borders"])


def with_intervals(table: pd.DataFrame, labels: Volume, removed: Volume, result: qc.SessionResult) -> pd.DataFrame:
    """A remnant table with the ends of each percentage's 90% interval.

    They are not known if the regions were drawn on thick slices or without contrast, where borders are far less sure.
    """
    half = table["index"].map(half_width(exposure(labels, removed), *HALF_WIDTHS[result.estimated]))
    guessed = any(one.check == "grey_white_contrast" and one.level != qc.PASS for one in result.findings)
    percent = table["resected_percent"] * (np.nan if guessed or labels.grid.spacing_mm.max() > _THICKEST_MM else 1)
    return table.assign(
        resected_low_percent=(percent - half).clip(0), resected_high_percent=(percent + half).clip(0, 100)
    )
