"""Changes of anatomy that are not surgery."""

import numpy as np
from scipy.spatial.transform import Rotation

from resectionprep.imaging.resampling import resample
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.training.simulation.fields import contraction, warp, wobble

_CENTRE = np.array([0, -18, 10], np.float32)


def posed(grid: Grid, rng: np.random.Generator, degrees: float, stretch: float, shift_mm: float) -> np.ndarray:
    """The grid's coordinates (3, *shape) under a random affine with these standard deviations."""
    pose = np.eye(4)
    turn = Rotation.from_rotvec(rng.normal(0, degrees, 3), degrees=True).as_matrix()
    pose[:3, :3] = turn * np.exp(rng.normal(0, stretch, 3))
    pose[:3, 3] = _CENTRE - pose[:3, :3] @ _CENTRE + rng.normal(0, shift_mm, 3)
    return Grid(grid.shape, pose @ grid.affine).coordinates()


def another_person(grid: Grid, rng: np.random.Generator) -> np.ndarray:
    """Positions (3, *shape) at which to read a head so that it gets a new shape and pose."""
    positions = posed(grid, rng, degrees=3, stretch=0.03, shift_mm=1.5)
    return positions + wobble(grid, rng.uniform(18, 40), rng.uniform(0, 2), rng)


def shrink(structure: Volume, loss: float, reach_mm: float, positions: np.ndarray) -> np.ndarray:
    """Move `positions` (3, ...) so that `structure` loses the share `loss`, or swells if that is negative."""
    around = Grid.around(structure.points(), max(reach_mm / 3, 1.5), margin_mm=3 * reach_mm)
    field = contraction(resample(structure, around), loss, reach_mm)
    low, high = (around.corners()[[0, -1]]).reshape(2, 3, *[1] * (positions.ndim - 1))
    near = ((positions > low) & (positions < high)).all(0)
    positions, chosen = positions.copy(), positions[:, near]
    positions[:, near] += np.stack([warp(Volume(part, around.affine), chosen) for part in field])
    return positions
