"""A quick non-linear registration of two images in which the same tissue has the same brightness.

It is Thirion's demons, with symmetric forces and composed updates (Vercauteren et al. 2009). On maps of the tissues it
overlaps as well as SyN, which spends most of its time on inverting its fields at every step.
"""

import numpy as np
from scipy import ndimage

from resectionprep.imaging.resampling import downsample, sample, stretch
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.imaging.warp import displace, inverse_of
from resectionprep.system.resources import in_parallel

_STEPS = {4: 20, 2: 20, 1: 5}  # By how many times coarser than the images each level is.
_FLUID, _ELASTIC = 1.0, 0.7  # The smoothing of each update and of the whole field, in voxels.


def _smoothed(field: np.ndarray, sigma: float) -> np.ndarray:
    """Of a field (3, *shape). It comes back as (*shape, 3)."""
    parts = in_parallel(lambda part: ndimage.gaussian_filter(part, sigma, truncate=2.5, mode="constant"), field)
    return np.stack(parts, axis=-1)


def _fit(fixed: Volume, moving: Volume, used: np.ndarray, field: Volume, steps: int) -> Volume:
    points, slopes = np.ascontiguousarray(fixed.grid.points()), np.array(np.gradient(fixed.data))
    for _ in range(steps):
        warped = sample(moving, points + field.data)
        residual, slope = fixed.data - warped, (slopes + np.gradient(warped)) / 2
        force = slope * (used * residual / ((slope**2).sum(0) + residual**2 / 4 + 1e-3))  # At most a voxel.
        update = _smoothed(force * np.float32(fixed.grid.spacing_mm[0]), _FLUID)
        field = field.with_data(_smoothed(np.moveaxis(displace(field, points + update) - points, -1, 0), _ELASTIC))
    return field


def register_demons(fixed: Volume, moving: Volume, used: Volume) -> tuple[Volume, Volume]:
    """The displacement from fixed to moving points and its inverse, judged where `used` is true.

    All lie on one axis-aligned, isotropic grid.
    """
    data = np.zeros((3, *fixed.grid.shape), np.float32)
    for factor, steps in _STEPS.items():
        grid = Grid(tuple((n - 1) // factor + 1 for n in fixed.grid.shape), fixed.affine @ np.diag([factor] * 3 + [1]))
        start = Volume(np.stack([stretch(part, grid.shape, 2) for part in data], axis=-1), grid.affine)
        one, other, weight = (downsample(image, grid) if factor > 1 else image for image in (fixed, moving, used))
        field = _fit(one, other, weight.data > 0.5, start, steps)
        data = np.moveaxis(field.data, -1, 0)
    return field, inverse_of(field, 5)
