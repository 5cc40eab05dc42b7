"""Carrying the resection between the two scans."""

import numpy as np
from scipy import ndimage

from resectionprep.imaging.masks import carry, grown
from resectionprep.imaging.resampling import resample_support, sample
from resectionprep.imaging.volume import Grid, Volume, bounding_box
from resectionprep.imaging.warp import Warp
from resectionprep.parcellation.regions import indices, select

# The large ventricles are no tissue, even where a cavity opens into them.
_VENTRICLES = (4, 43, 14, 15)
_DARK_MM, _THIN_MM = 3.2, 2.3
_FLUID = 0.45  # Between fluid and grey matter in a standardised scan.


def _distance_mm(mask: np.ndarray, grid: Grid) -> np.ndarray:
    return ndimage.distance_transform_edt(~mask, grid.spacing_mm) if mask.any() else np.full(mask.shape, np.inf)


def _with_peel(carried: Volume, tissue: np.ndarray, postop: Volume, preop: Volume, warp: Warp) -> np.ndarray:
    """The `carried` cavity with the tissue beside it that has turned to fluid, or is too thin to be a remnant.

    Where a cavity is open to the fluid around the brain, nothing shows where it ends. An outline that stops a
    millimetre short would leave a peel of cortex, and cortex is what the table counts.
    """
    grid, away_mm = carried.grid, _distance_mm(carried.data, carried.grid)
    near = carried.with_data(tissue & (away_mm > 0) & (away_mm < _DARK_MM))
    before, after = sample(preop, near.points()), sample(postop, warp.to_fixed(near.points()))
    dark = carried.data.copy()
    dark[near.data] = (after < 0.65 * before) & (after < _FLUID)
    removed = ndimage.binary_propagation(carried.data, mask=dark)
    left = tissue & ~removed
    solid = _distance_mm(_distance_mm(~left, grid) > 1.25, grid) < 1.8 * max(grid.spacing_mm.min(), 1)
    return removed | (left & ~solid & (away_mm < _THIN_MM))


def removed_tissue(
    cavity: Volume, warp: Warp, postop: Volume, preop: Volume, labels: Volume, earlier: Volume
) -> Volume:
    """What lay where the cavity is, on the grid of the pre-op `labels`, less any `earlier` cavity."""
    carried = carry(cavity, labels.grid, warp.to_moving, warp.to_fixed)
    removed = carried.data
    if removed.any():
        box = bounding_box(removed, 6 / labels.grid.spacing_mm)
        tissue = (labels.data[box] > 0) & ~select(labels.data[box], indices("fluid"))
        removed[box] = _with_peel(carried.crop(box), tissue, postop, preop, warp)
    return labels.with_data(removed & ~select(labels.data, _VENTRICLES) & (earlier.data == 0))


def labels_after(labels: Volume, warp: Warp, cavity: Volume) -> Volume:
    """Pre-op `labels` carried to the grid of the post-op `cavity`, with nothing inside it."""
    field = warp.forward
    near = grown(field.with_data(sample(labels, warp.to_moving(field.grid.points()), order=0)), 2.5)
    where = resample_support(near, cavity.grid, order=0).data & (cavity.data == 0)
    return warp.pull_labels(labels, cavity.with_data(where))
