"""Carrying the resection between the two scans."""

import numpy as np
from scipy import ndimage

from resectionprep.imaging.intensity import BRIGHTEST_FLUID
from resectionprep.imaging.masks import dilated, sites, warp_mask
from resectionprep.imaging.resampling import resample_support, sample
from resectionprep.imaging.volume import Grid, Volume, bounding_box
from resectionprep.imaging.warp import Warp
from resectionprep.parcellation.regions import indices, select

# The large ventricles are no tissue, even where a cavity opens into them.
_VENTRICLES = (4, 43, 14, 15)
_DARK_MM, _THIN_MM = 3.2, 2.3
_CLEAR_FLUID, _MURKY_FLUID, _SAME_BRIGHTNESS, _GONE = 0.33, 0.75, 0.15, 0.25
_SULCUS_MM, _LEAST_DEFECT_MM3 = 3.5, 500  # The radius of a ball that no sulcus holds.
_SLIVER_MM, _SAME_CAVITY_SHARE = 2.5, 0.25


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
    dark[near.data] = (after < 0.65 * before) & (after < BRIGHTEST_FLUID)
    removed = ndimage.binary_propagation(carried.data, mask=dark)
    left = tissue & ~removed
    solid = _distance_mm(_distance_mm(~left, grid) > 1.25, grid) < 1.8 * max(grid.spacing_mm.min(), 1)
    return removed | (left & ~solid & (away_mm < _THIN_MM))


def _thick(mask: np.ndarray, grid: Grid, radius_mm: float) -> np.ndarray:
    """The parts of a mask that a ball of this radius can fill."""
    return _distance_mm(_distance_mm(~mask, grid) > radius_mm, grid) <= radius_mm


def _already_there(
    carried: Volume, before: np.ndarray, after: np.ndarray, labels: np.ndarray, outlined: Volume
) -> np.ndarray:
    """What the `carried` cavity holds that was no tissue `before` surgery either.

    That is a body of fluid too thick for a sulcus, such as a cyst or an infarct; and what the networks `outlined` on
    the pre-op scan, if it looks the same `after` surgery: an earlier cavity whose contents are murky. Tissue
    within that outline that has turned to clear fluid was still there.
    """
    grid = carried.grid
    fluid = _thick(carried.data & (before < _CLEAR_FLUID) & ~select(labels, indices("fluid")), grid, _SULCUS_MM)
    known = fluid if fluid.sum() * grid.voxel_mm3 > _LEAST_DEFECT_MM3 else np.zeros_like(fluid)
    for site in sites(outlined, 6, cropped=False):
        both = site.data & carried.data
        if (
            both.any()
            and np.median(before[both]) < _MURKY_FLUID
            and np.median((before - after)[both]) < _SAME_BRIGHTNESS
        ):
            known |= site.data & ~((before - after > _GONE) & (after < _CLEAR_FLUID))
    return known


def _newly_removed(removed: Volume, known: np.ndarray, least_mm: float) -> np.ndarray:
    """`removed` less what is `known` to have been a cavity, and less the slivers between its two outlines."""
    new = removed.data & ~known
    for site in sites(removed, 6, cropped=False):
        if (site.data & known).sum() > _SAME_CAVITY_SHARE * site.data.sum():
            solid = _thick(new & site.data, removed.grid, least_mm)
            new &= ~site.data | (_distance_mm(solid, removed.grid) < least_mm)
    return new


def removed_tissue(
    cavity: Volume, warp: Warp, postop: Volume, preop: Volume, labels: Volume, earlier: Volume, lesion: Volume
) -> Volume:
    """What lay where the cavity is, on the grid of the pre-op `labels`, less what was gone already.

    Both scans have had their fluid darkened. `earlier` and `lesion` are what the networks outlined on the pre-op scan.
    """
    carried = warp_mask(cavity, labels.grid, warp.to_moving, warp.to_fixed)
    removed = carried.data
    if removed.any():
        box = bounding_box(removed, 6 / labels.grid.spacing_mm)
        local, near = carried.crop(box), labels.data[box]
        before, after = np.zeros((2, *local.grid.shape), np.float32)
        before[local.data], after[local.data] = (
            sample(preop, local.points()),
            sample(postop, warp.to_fixed(local.points())),
        )
        outlined = local.with_data((earlier.data[box] | lesion.data[box]) > 0)
        known = _already_there(local, before, after, near, outlined) | (earlier.data[box] > 0)
        whole = _with_peel(local, (near > 0) & ~select(near, indices("fluid")), postop, preop, warp)
        slice_mm = max(postop.grid.spacing_mm.max(), preop.grid.spacing_mm.max())
        removed[box] = _newly_removed(local.with_data(whole), known, max(_SLIVER_MM, 0.7 * slice_mm))
    return labels.with_data(removed & ~select(labels.data, _VENTRICLES))


def labels_after(labels: Volume, warp: Warp, cavity: Volume) -> Volume:
    """Pre-op `labels` carried to the grid of the post-op `cavity`, with nothing inside it."""
    field = warp.forward
    near = dilated(field.with_data(sample(labels, warp.to_moving(field.grid.points()), order=0)), 2.5)
    where = resample_support(near, cavity.grid, order=0).data & (cavity.data == 0)
    return warp.resample_labels(labels, cavity.with_data(where))
