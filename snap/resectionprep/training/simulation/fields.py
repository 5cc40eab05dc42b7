"""Smooth random fields and deformations."""

import numpy as np
from scipy import ndimage

from resectionprep.imaging.resampling import stretch
from resectionprep.imaging.volume import Grid, Volume


def noise(grid: Grid, scale_mm: float, rng: np.random.Generator) -> np.ndarray:
    """A random field with a standard deviation near 1 and features about `scale_mm` across."""
    step = max(scale_mm / float(grid.spacing_mm.mean()), 1.0)
    knots = rng.standard_normal([int(n / step) + 2 for n in grid.shape], np.float32)
    if step >= 6:  # Round off the corners that linear interpolation would leave.
        knots = ndimage.gaussian_filter(stretch(knots, tuple(2 * n - 1 for n in knots.shape), 2), 0.6) * 1.15
        step /= 2
    return stretch(knots * 1.7, grid.shape, step)


def wobble(grid: Grid, scale_mm: float, size_mm: float, rng: np.random.Generator) -> np.ndarray:
    """A smooth random displacement, (3, *shape)."""
    return np.stack([noise(grid, scale_mm, rng) * np.float32(size_mm) for _ in range(3)])


def contraction(mask: Volume, loss: float, reach_mm: float) -> np.ndarray:
    """A displacement u (3, *shape), in mm, such that reading an image at x + u(x) shrinks `mask`.

    It points out of the mask, fades over about `reach_mm`, and takes roughly the share `loss` of its
    volume. A negative `loss` swells it. The grid must be axis-aligned.
    """
    spacing_mm = mask.grid.spacing_mm.tolist()
    potential = sum(mask.smoothed(sigma).data * sigma**2 for sigma in (reach_mm / 2, reach_mm))
    field = -np.stack(np.gradient(potential, *spacing_mm))
    divergence = sum(np.gradient(field[axis], spacing_mm[axis], axis=axis) for axis in range(3))
    wanted = 3 * ((1 - loss) ** (-1 / 3) - 1)
    return field * np.float32(wanted / np.average(divergence, weights=mask.data))


def warp(volume: Volume, positions: np.ndarray, order: int = 1, outside: float = 0) -> np.ndarray:
    """Read `volume` at world `positions` (3, ...)."""
    inverse = np.linalg.inv(volume.affine).astype(np.float32)
    voxels = inverse[:3, :3] @ positions.reshape(3, -1) + inverse[:3, 3:]
    output = np.float32 if order else None
    values = ndimage.map_coordinates(volume.data, voxels, output=output, order=order, cval=outside)
    return values.reshape(positions.shape[1:])


def soft_step(values: np.ndarray, width: float) -> np.ndarray:
    """0 well below zero, 1 well above, and a ramp `width` wide between."""
    return np.clip(values / np.float32(width) + 0.5, 0, 1)
