"""How surgery, disease and contrast agent look on a T1-weighted scan. White matter is 1, grey about 0.6."""

import numpy as np

from resectionprep.imaging.volume import Grid, Volume
from resectionprep.training.simulation.fields import noise, soft_step

# How often each filling is drawn for training. "sponge" never is: it tests an appearance not met before.
FILLINGS = {"fluid": 0.41, "murky": 0.17, "debris": 0.2, "blood": 0.16, "air": 0.06, "sponge": 0.0}


def draw_filling(rng: np.random.Generator) -> str:
    return str(rng.choice(list(FILLINGS), p=list(FILLINGS.values())))


def blend(image: np.ndarray, value: np.ndarray | float, weight: np.ndarray) -> np.ndarray:
    return (image + weight * (value - image)).astype(np.float32, copy=False)


def _level(hole: Volume, share: float, rng: np.random.Generator) -> np.ndarray:
    """1 below a fluid level that has `share` of the hole under it. The patient lies on their back."""
    height = np.tensordot(np.array([0, 1, 0.2]) + rng.normal(0, 0.2, 3), hole.grid.coordinates(), 1)
    return soft_step(np.quantile(height[hole.data >= hole.data.max() / 2], share) - height, 1.5)


def filling(kind: str, hole: Volume, fluid_level: float, rng: np.random.Generator) -> np.ndarray:
    """What the hole holds."""
    grid = hole.grid
    level = fluid_level * rng.uniform(0.6, 1.35) if rng.random() < 0.7 else rng.uniform(0.06, 0.35)
    if kind == "murky":
        level = rng.uniform(0.3, 0.52)
    inside = level + rng.uniform(0, 0.025) * noise(grid, rng.uniform(4, 20), rng)
    inside += rng.uniform(0, 0.03) * noise(grid, 1.3, rng)
    if kind == "debris" or rng.random() < 0.15:
        lumps = soft_step(noise(grid, rng.uniform(3, 12), rng) - rng.uniform(0.6, 2), rng.uniform(0.3, 1.5))
        inside = blend(inside, rng.uniform(0.35, 1.2), lumps)
    if rng.random() < 0.12:  # Membranes.
        inside = blend(inside, rng.uniform(0.35, 0.7), soft_step(0.06 - np.abs(noise(grid, 25, rng)), 0.12))
    if kind == "blood":
        clot = rng.uniform(0.45, 1.6) * (1 + 0.12 * noise(grid, rng.uniform(3, 8), rng))
        inside = blend(inside, clot, _level(hole, rng.uniform(0.1, 0.7), rng))
    if kind == "air":
        inside = blend(inside, 0.02, 1 - _level(hole, rng.uniform(0.4, 0.9), rng))
    if kind == "sponge":
        pores = soft_step(noise(grid, 2.5, rng) - 0.3, 0.8)
        packed = _level(hole, rng.uniform(0.3, 0.7), rng)
        inside = blend(inside, blend(np.full(grid.shape, rng.uniform(0.45, 0.7)), 0.05, pores), packed)
    return np.maximum(inside, 0)


def ablation(margin_mm: np.ndarray, grid: Grid, fluid_level: float, rng: np.random.Generator) -> np.ndarray:
    """A laser lesion: a bright core in a dark ring at first, and a cyst later."""
    ring = rng.uniform(fluid_level, 0.48)
    if rng.random() < 0.25:
        return ring * (1 + 0.1 * noise(grid, 4, rng))
    ring_mm = rng.uniform(1, 3.5)
    inside = blend(np.full(grid.shape, ring), rng.uniform(0.7, 1.6), soft_step(margin_mm - ring_mm, 1.5))
    if rng.random() < 0.4:  # The probe's own track.
        inside = blend(inside, ring, soft_step(margin_mm - ring_mm - rng.uniform(2, 4), 1.5))
    return inside * (1 + 0.08 * noise(grid, 4, rng))


def wall(image: np.ndarray, hole: Volume, brain: np.ndarray, enhanced: bool, rng: np.random.Generator) -> np.ndarray:
    """Gliosis or oedema around a hole, and a rim of blood or enhancement."""
    if rng.random() < 0.7:
        near = np.clip(hole.smoothed(1.2 + 5 * rng.random() ** 2).data * 2.5, 0, 1) * brain
        patchy = np.clip(rng.uniform(0.3, 0.9) + 0.3 * noise(hole.grid, 12, rng), 0, 1)
        image = blend(image, np.minimum(image, rng.uniform(0.4, 0.7)), near * patchy)
    if rng.random() < (0.7 if enhanced else 0.12):
        near = np.clip(hole.smoothed(rng.uniform(0.8, 1.8)).data * 4, 0, 1)
        patchy = soft_step(noise(hole.grid, 15, rng) + rng.uniform(-0.5, 1.5), 1.5)
        image = blend(image, rng.uniform(0.9, 2.0 if enhanced else 1.3), near * patchy)
    return image


def craniotomy(image: Volume, depth_mm: np.ndarray, entry: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A bone flap: its cut, thickened dura or a collection under it, a swollen scalp, and metal."""
    data, grid, present = image.data, image.grid, image.data > 0.01
    distance = np.linalg.norm(grid.coordinates() - entry.astype(np.float32).reshape(3, 1, 1, 1), axis=0)
    radius = rng.uniform(12, 50)
    flap, bone = soft_step(radius - distance, 6), soft_step(4.5 - np.abs(depth_mm + 8), 2) * present
    data = blend(data, rng.uniform(0.1, 0.7), bone * soft_step(rng.uniform(1, 3) - np.abs(distance - radius), 1.5))
    dura = soft_step(rng.uniform(0.5, 2.5) - np.abs(depth_mm + rng.uniform(2.5, 5)), 1.5) * present
    data = blend(data, rng.uniform(0.15, 1.3), dura * flap)
    scalp = soft_step(-depth_mm - 11, 3) * soft_step(data - 0.3, 0.3)
    data = blend(data, rng.uniform(0.3, 0.9), scalp * flap * rng.random())
    metal = soft_step(noise(grid, 8, rng) - 1.3, 0.6) * soft_step(6 - np.abs(distance - radius), 3)
    return data * (1 - metal * soft_step(-depth_mm, 4))


def gadolinium(image: Volume, depth_mm: np.ndarray, tissue: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Bright vessels in the sulci and cisterns, and bright dura, sinuses and mucosa."""
    data, grid = image.data, image.grid
    scale_mm = rng.uniform(8, 16)
    vessels = soft_step(rng.uniform(0.02, 0.2) - np.hypot(noise(grid, scale_mm, rng), noise(grid, scale_mm, rng)), 0.3)
    data = blend(data, rng.uniform(1.2, 2.4), vessels * soft_step(0.93 - tissue, 0.15) * soft_step(depth_mm + 3, 2))
    soft_tissue = soft_step(0.25 - tissue, 0.2) * soft_step(data - 0.35, 0.25)
    return data * (1 + soft_tissue * rng.uniform(0.2, 1.2) * soft_step(noise(grid, 20, rng) + 0.7, 1.5))


def lesion(image: Volume, weight: np.ndarray, enhanced: bool, rng: np.random.Generator) -> np.ndarray:
    """Tumour, dysplasia or oedema where `weight` is 1: diseased tissue, which is no cavity."""
    texture = noise(image.grid, rng.uniform(4, 12), rng)
    data = blend(image.data, rng.uniform(0.5, 0.8) + 0.05 * texture, weight * rng.uniform(0.5, 1))
    if enhanced:
        data = blend(data, rng.uniform(1.1, 2), weight * soft_step(texture + rng.uniform(-1, 1), 1))
    return data
