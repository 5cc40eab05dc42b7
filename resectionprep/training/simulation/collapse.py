"""Unrelated ways in which tissue falls into a cavity, so that no method can fit one simulator's.

Each gives a displacement (3, *shape) in mm, on a 3 mm grid: a post-op voxel at x lay at x + u(x).
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage
from scipy.sparse.linalg import LinearOperator, cg

from resectionprep.imaging.resampling import resample
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.training.simulation.body import Body
from resectionprep.training.simulation.fields import contraction, soft_step

_SPACING_MM = 3.0


def _radius_mm(mask: Volume) -> float:
    return float(mask.data.sum() * mask.grid.voxel_mm3 / 4.19) ** (1 / 3)


def _wall(mask: Volume) -> tuple[np.ndarray, np.ndarray]:
    """The distance from a mask, 0 inside it; and the direction away from it, which fades along its middle."""
    inside = mask.data > min(0.5, mask.data.max() / 2)
    outside_mm, inside_mm = (ndimage.distance_transform_edt(part, _SPACING_MM) for part in (~inside, inside))
    away = np.array(np.gradient(mask.with_data(outside_mm - inside_mm).smoothed(3.0).data, _SPACING_MM))
    return np.maximum(outside_mm - _SPACING_MM / 2, 0), away / np.maximum(np.linalg.norm(away, axis=0), 0.7)


def _contraction(mask: Volume, _: Body, rng: np.random.Generator) -> np.ndarray:
    """The cavity shrinks as a whole, and drifts."""
    radius_mm = _radius_mm(mask)
    field = contraction(mask, rng.uniform(0, 0.5) * min(30 / radius_mm, 1), radius_mm * rng.uniform(0.4, 1) + 2)
    near = mask.smoothed(radius_mm + 6).data
    return field + rng.normal(0, 0.05 * min(radius_mm, 25), (3, 1, 1, 1)) * near / near.max()


def _sag(mask: Volume, _: Body, rng: np.random.Generator) -> np.ndarray:
    """It is largest at the wall, and fades over 5 to 20 mm."""
    distance_mm, away = _wall(mask)
    fading = np.exp(-((distance_mm / rng.uniform(4, 14)) ** rng.uniform(1, 2)))
    return away * fading * min(rng.uniform(1, 4), 0.25 * _radius_mm(mask))


def _gravity(mask: Volume, _: Body, rng: np.random.Generator) -> np.ndarray:
    """The brain above the cavity sinks into it, as the patient stands or lies."""
    distance_mm, away = _wall(mask)
    up = np.array([0, np.sin(tilt := rng.uniform(0, np.pi / 2)), np.cos(tilt)])
    above = mask.with_data(soft_step(np.tensordot(up, away, 1) + 0.2, 1.2)).smoothed(4.0).data
    size_mm = min(rng.uniform(2, 6), 0.4 * _radius_mm(mask))
    return up[:, None, None, None] * above * size_mm * np.exp(-distance_mm / rng.uniform(15, 35))


def _ventricles(mask: Volume, body: Body, rng: np.random.Generator) -> np.ndarray:
    """They swell towards the cavity, and push the tissue between into it."""
    hollow = resample(body.image.with_data(((body.tissue < 0.5) & (body.depth_mm > 12)).view(np.uint8)), mask.grid)
    near = hollow.with_data(hollow.data * np.exp(-_wall(mask)[0] / 25))
    return contraction(near, -rng.uniform(0.5, 2), rng.uniform(12, 22)) if near.data.any() else 0 * _wall(mask)[1]


def _fold(mask: Volume, body: Body, rng: np.random.Generator) -> np.ndarray:
    """One part of the wall folds in."""
    distance_mm, away = _wall(mask)
    depth_mm = resample(body.image.with_data(body.depth_mm), mask.grid).data
    wall = np.argwhere((distance_mm > 0) & (distance_mm < 4) & (depth_mm >= min(6, depth_mm[distance_mm == 0].max())))
    spot = tuple(rng.choice(wall))
    offset_mm = np.linalg.norm(mask.grid.points() - mask.grid.points()[spot], axis=-1)
    bump = np.exp(-0.5 * (offset_mm / rng.uniform(9, 15)) ** 2) * min(rng.uniform(3, 7), 0.5 * _radius_mm(mask))
    return away[:, *spot, None, None, None] * bump


def _elastic(mask: Volume, body: Body, rng: np.random.Generator) -> np.ndarray:
    """A linear-elastic brain, held by the skull, whose wall is pulled into a soft cavity. It is kept for testing."""
    free = resample(body.image.with_data(body.depth_mm + 40), mask.grid).data > 37
    shear, ratio = (1 - 0.9 * mask.data).astype(np.float32), rng.uniform(1, 6)
    pull = -np.array(np.gradient(mask.smoothed(2.0).data)) * free

    def forces(vector: np.ndarray) -> np.ndarray:
        u = vector.reshape(pull.shape) * free
        slopes = np.array([np.roll(u, -1, axis) - u for axis in (1, 2, 3)])
        stress = shear * (slopes + slopes.swapaxes(0, 1) + ratio * np.eye(3)[..., None, None, None] * np.trace(slopes))
        return (free * sum(np.roll(stress[axis], 1, axis + 1) - stress[axis] for axis in range(3))).ravel()

    field = cg(LinearOperator((pull.size,) * 2, forces, dtype=float), pull.ravel(), rtol=0.02, maxiter=80)[0]
    field = np.array([mask.with_data(part).smoothed(2.0).data for part in field.reshape(pull.shape)])
    return field * min(rng.uniform(2, 6), 0.35 * _radius_mm(mask)) / np.linalg.norm(field, axis=0).max()


KINDS: dict[str, Callable[[Volume, Body, np.random.Generator], np.ndarray]] = {
    "contraction": _contraction,
    "sag": _sag,
    "gravity": _gravity,
    "ventricles": _ventricles,
    "fold": _fold,
    "elastic": _elastic,
}


def collapse(kind: str, removed: Volume, body: Body, rng: np.random.Generator) -> np.ndarray:
    """The displacement of one of the `KINDS`, on the grid of the `removed` tissue."""
    mask = resample(removed, Grid.around(removed.grid.corners(), _SPACING_MM, margin_mm=3))
    if mask.data.sum() < 1:
        return np.zeros((3, *removed.data.shape), np.float32)
    field = np.stack([resample(mask.with_data(part), removed.grid).data for part in KINDS[kind](mask, body, rng)])
    if rng.random() < 0.75:  # The skull stands still. Otherwise the flap sinks in too.
        field *= soft_step(body.depth_mm + 1, rng.uniform(6, 14))
    return field
