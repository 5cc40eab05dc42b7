"""Binary masks."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
from scipy import ndimage

from resectionprep.imaging.resampling import resample_support, sample
from resectionprep.imaging.volume import Grid, Volume, bounding_box


def volume_mm3(mask: Volume) -> float:
    return np.count_nonzero(mask.data) * mask.grid.voxel_mm3


def dice(first: np.ndarray, second: np.ndarray) -> float:
    """Overlap of two boolean arrays; 1 if both are empty."""
    sizes = np.count_nonzero(first) + np.count_nonzero(second)
    return 2 * np.count_nonzero(first & second) / sizes if sizes else 1.0


def agreement(masks: list[np.ndarray]) -> float:
    """The mean Dice of all pairs."""
    return float(np.mean([dice(*pair) for pair in combinations(masks, 2)]))


def dilated(mask: Volume, margin_mm: float) -> Volume:
    """The mask, dilated by a box that reaches `margin_mm` along each axis."""
    size = 2 * np.rint(margin_mm / mask.grid.spacing_mm).astype(int) + 1
    return mask.with_data(ndimage.maximum_filter(mask.data > 0, size))


def sites(mask: Volume, gap_mm: float, cropped: bool = True) -> Iterator[Volume]:
    """The separate parts of a mask. Pieces less than `gap_mm` apart are one part."""
    if not mask.data.any():
        return
    local = mask.crop(bounding_box(mask.data > 0)) if cropped else mask
    numbers, count = ndimage.label(dilated(local, gap_mm / 2).data)
    for number in range(1, count + 1):
        yield local.with_data((numbers == number) & (local.data > 0))


def on_grid(mask: Volume, grid: Grid) -> Volume:
    """A boolean mask on another grid in the same world."""
    if mask.grid.matches(grid):
        return Volume(mask.data, grid.affine)
    return Volume(resample_support(mask.with_data(mask.data.astype(np.uint8)), grid).data > 0.5, grid.affine)


def warp_mask(mask: Volume, grid: Grid, there: Callable, back: Callable) -> Volume:
    """A mask resampled onto `grid` through a non-linear mapping, and cut at one half.

    `there` takes points (n, 3) from the mask's world to the grid's, and `back` is its inverse.
    """
    result = np.zeros(grid.shape, bool)
    if (mask.data > 0.5).any():
        points = mask.with_data(mask.data > 0.5).points()
        box = grid.box_around(there(points[:: len(points) // 50_000 + 1]), 5 + mask.grid.spacing_mm.max())
        if result[box].size:
            result[box] = sample(mask, back(grid.crop(box).points())) > 0.5
    return Volume(result, grid.affine)
