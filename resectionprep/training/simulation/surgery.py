"""Cutting a planned site out of a body."""

from dataclasses import dataclass

import numpy as np

from resectionprep.imaging.volume import Box, Volume
from resectionprep.training.simulation import appearance, disease
from resectionprep.training.simulation.appearance import blend
from resectionprep.training.simulation.body import Body
from resectionprep.training.simulation.fields import noise, soft_step, warp
from resectionprep.training.simulation.operations import Site


@dataclass(frozen=True)
class Healing:
    """How a hole looks: its `filling`, and whether the scan is `enhanced` by gadolinium.

    It may be `walled` by tissue that enhances, or `scarred`: set in a broad band of dark gliosis.
    """

    fluid_level: float
    filling: str
    enhanced: bool = False
    walled: bool = False
    scarred: bool = False


@dataclass(frozen=True, eq=False)
class Cut:
    """A site's ragged margin on the pre-op anatomy, within a box of the grid."""

    site: Site
    box: Box
    margin: Volume


def cut_out(site: Site, body: Body, positions: np.ndarray, rng: np.random.Generator) -> Cut | None:
    box = body.image.grid.box_around(site.margin.grid.corners(), 8)
    local = body.image.crop(box)
    if min(local.data.shape) < 4:
        return None
    margin = warp(site.margin, positions[:, *box], outside=-12)
    size = min(float(site.margin.data.max()) / 8, 1.0) * (0.4 if site.ablated else 1.0)
    rough = rng.uniform(0, 2.2) * noise(local.grid, rng.uniform(8, 20), rng)
    rough += 1.3 * rng.random() ** 2 * noise(local.grid, rng.uniform(2.5, 6), rng)
    rough += rng.normal(0, 2.5) * (np.minimum(local.data, 1) - 0.75)  # The surgeon follows the tissue.
    margin += size * rough * soft_step(margin + 3.5, 2)
    return Cut(site, box, local.with_data(margin))


def operate(body: Body, cut: Cut, margin_mm: np.ndarray, healing: Healing, rng: np.random.Generator) -> np.ndarray:
    """Edit `body` in place within the cut's box, and return the hole there."""
    local, tissue = body.image.crop(cut.box), body.tissue[cut.box]
    spacing_mm = float(local.grid.spacing_mm.mean())
    hole = local.with_data(body.hole(cut.box, margin_mm))
    if hole.data.max() < 0.1:
        return hole.data
    if cut.site.ablated:
        inside = appearance.ablation(margin_mm, local.grid, healing.fluid_level, rng)
    else:
        inside = appearance.filling(healing.filling, hole, healing.fluid_level, rng)
    data = appearance.wall(local.data, hole, soft_step(tissue - 0.4, 0.3), healing.enhanced, rng)
    if not cut.site.ablated and rng.random() < 0.85:  # No peel of cortex or pia stays over the hole.
        peel = soft_step(margin_mm, spacing_mm) * soft_step(tissue - rng.uniform(0.08, 0.3), 0.15)
        data = blend(data, np.minimum(data, max(min(float(np.median(inside)), 0.5), 0.1)), peel)
    if healing.scarred and not cut.site.ablated:
        data = disease.gliosis(local.with_data(data), hole, tissue, rng)
    if healing.walled and not cut.site.ablated:
        protein = rng.uniform(0, 0.38) * (1 + rng.uniform(0.15, 0.6) * noise(local.grid, rng.uniform(4, 12), rng))
        inside = inside + protein
        data = disease.enhancing_wall(local.with_data(data), hole.data, body.depth_mm[cut.box], rng)
    body.image.data[cut.box] = blend(data, inside, hole.data)
    return hole.data
