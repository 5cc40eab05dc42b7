"""Tissue that remains, but that the resection has cut off from the brain."""

import numpy as np
from scipy import ndimage

from resectionprep.imaging.volume import Volume, bounding_box
from resectionprep.parcellation.regions import indices, select

_LEAST_MM3 = 100  # Smaller pieces are the ragged edge of the mask.


def _cut_off(part: np.ndarray, removed: np.ndarray, voxel_mm3: float) -> np.ndarray:
    """The pieces of `part` that belonged to its main body and no longer do."""
    pieces, count = ndimage.label(part & ~removed, np.ones((3, 3, 3)))
    if count < 2:
        return np.zeros_like(part)
    sizes = np.bincount(pieces[pieces > 0])
    sizes[sizes.argmax()] = 0
    large = sizes * voxel_mm3 >= _LEAST_MM3
    if not large.any():
        return np.zeros_like(part)
    before, _ = ndimage.label(part, np.ones((3, 3, 3)))
    return large[pieces] & (before == np.bincount(before[part]).argmax())


def disconnected(labels: Volume, removed: Volume) -> Volume:
    """Islands of tissue, white matter with no path through white or deep grey matter, and the cortex over it.

    Neighbouring gyri touch, so a lobe whose white matter is cut is seldom an island.
    """
    result, box = np.zeros(labels.grid.shape, bool), bounding_box(labels.data > 0)
    local, gone, voxel_mm3 = labels.data[box], removed.data[box] > 0, labels.grid.voxel_mm3
    tissue, core = (local > 0) & ~select(local, indices("fluid")), select(local, indices("white", "deep"))
    if gone.any():
        result[box] = _cut_off(tissue, gone, voxel_mm3)
        if np.isin(local[::4, ::4, ::4], (2, 41)).any() and (white := _cut_off(core, gone, voxel_mm3)).any():
            near = bounding_box(white, 12 / labels.grid.spacing_mm)
            nearest = ndimage.distance_transform_edt(~core[near], labels.grid.spacing_mm, False, return_indices=True)
            around = ndimage.distance_transform_edt(~white[near], labels.grid.spacing_mm) < 6
            result[box][near] |= white[near][*nearest] & around & tissue[near] & ~gone[near]
    return labels.with_data(result)
