"""A patient before and after surgery. The scanner comes last, so no edge or texture betrays the editing."""

from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from resectionprep.imaging.resampling import resample
from resectionprep.imaging.volume import Box, Grid, Volume
from resectionprep.training.simulation import appearance
from resectionprep.training.simulation.anatomy import another_person, posed, shrink
from resectionprep.training.simulation.appearance import blend
from resectionprep.training.simulation.fields import contraction, noise, soft_step, warp, wobble
from resectionprep.training.simulation.head import VENTRICLES, Head
from resectionprep.training.simulation.operations import Site
from resectionprep.training.simulation.scanner import Scanner


@dataclass(frozen=True, eq=False)
class Patient:
    """Two roughly aligned scans on one grid. `cavity` and `removed` are shares of a voxel, after and before."""

    preop: Volume
    postop: Volume
    cavity: Volume
    removed: Volume


@dataclass(frozen=True, eq=False)
class _Body:
    """A head read at some positions: what it looks like, and the maps that go with it."""

    image: Volume
    tissue: np.ndarray
    depth_mm: np.ndarray
    surface: float

    @classmethod
    def read(cls, head: Head, grid: Grid, positions: np.ndarray, surface: float) -> "_Body":
        image, depth_mm = Volume(warp(head.image, positions), grid.affine), warp(head.depth, positions, outside=-40)
        return cls(image, warp(head.tissue, positions) / 100, depth_mm, surface)

    def looking(self, data: np.ndarray) -> "_Body":
        return replace(self, image=self.image.with_data(data))

    def hole(self, box: Box, margin_mm: np.ndarray) -> np.ndarray:
        """The share of each voxel in `box` that was brain, sulci included, and lies inside the margin."""
        spacing_mm = float(self.image.grid.spacing_mm.mean())
        ramp = 0.2 * spacing_mm * min(self.surface / 0.3, 1)
        return soft_step(margin_mm, spacing_mm) * soft_step(self.tissue[box] - self.surface, ramp)


@dataclass(frozen=True, eq=False)
class _Cut:
    """A site's ragged margin on the pre-op anatomy, within a box of the grid."""

    site: Site
    box: Box
    margin: Volume


def _cut(site: Site, body: _Body, positions: np.ndarray, rng: np.random.Generator) -> _Cut | None:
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
    return _Cut(site, box, local.with_data(margin))


def _collapse(removed: Volume, body: _Body, rng: np.random.Generator) -> np.ndarray:
    """Where each post-op voxel was before (3, *shape), as a displacement: tissue falls in, and the brain sags."""
    sparse = Grid.around(removed.grid.corners(), 3.0, margin_mm=3)
    mask = resample(removed, sparse)
    if mask.data.sum() < 1:
        return np.zeros((3, *removed.data.shape), np.float32)
    radius_mm = (mask.data.sum() * sparse.voxel_mm3 / 4.19) ** (1 / 3)
    field = contraction(mask, rng.uniform(0, 0.5) * min(30 / radius_mm, 1), radius_mm * rng.uniform(0.4, 1) + 2)
    near = mask.smoothed(radius_mm + 6).data
    field += rng.normal(0, 0.05 * min(radius_mm, 25), (3, 1, 1, 1)) * near / near.max()
    field = np.stack([resample(mask.with_data(part), removed.grid).data for part in field])
    if rng.random() < 0.75:  # The skull stands still. Otherwise the flap sinks in too.
        field *= soft_step(body.depth_mm + 1, rng.uniform(6, 14))
    return field


def _operate(
    body: _Body, cut: _Cut, margin_mm: np.ndarray, fluid_level: float, filling: str, enhanced: bool,
    rng: np.random.Generator,
) -> np.ndarray:  # fmt: skip
    """Edit `body` in place within the cut's box, and return the hole there."""
    local, tissue = body.image.crop(cut.box), body.tissue[cut.box]
    spacing_mm = float(local.grid.spacing_mm.mean())
    hole = local.with_data(body.hole(cut.box, margin_mm))
    if hole.data.max() < 0.1:
        return hole.data
    if cut.site.ablated:
        inside = appearance.ablation(margin_mm, local.grid, fluid_level, rng)
    else:
        inside = appearance.filling(filling, hole, fluid_level, rng)
    data = appearance.wall(local.data, hole, soft_step(tissue - 0.4, 0.3), enhanced, rng)
    if not cut.site.ablated and rng.random() < 0.85:  # No peel of cortex or pia stays over the hole.
        peel = soft_step(margin_mm, spacing_mm) * soft_step(tissue - rng.uniform(0.08, 0.3), 0.15)
        data = blend(data, np.minimum(data, max(min(float(np.median(inside)), 0.5), 0.1)), peel)
    body.image.data[cut.box] = blend(data, inside, hole.data)
    return hole.data


def _sham(body: _Body, enhanced: bool, rng: np.random.Generator) -> None:
    """Disease that is no cavity, anywhere in the brain."""
    spots = np.argwhere(body.tissue[::4, ::4, ::4] > 0.95) * 4
    if len(spots):
        centre = apply_affine(body.image.affine, rng.choice(spots))
        radius_mm = rng.uniform(4, 22)
        box = body.image.grid.box_around(centre[None], radius_mm + 10)
        local = body.image.crop(box)
        distance = np.linalg.norm(local.grid.coordinates() - centre.reshape(3, 1, 1, 1), axis=0)
        weight = soft_step(radius_mm * (1 + 0.2 * noise(local.grid, 12, rng)) - distance, rng.uniform(1, 8))
        weight *= soft_step(body.tissue[box] - 0.7, 0.3)
        body.image.data[box] = appearance.lesion(local, weight, enhanced, rng)


def _acquire(
    body: _Body, hole: np.ndarray, enhanced: bool, scanner: Scanner, masked: bool, rng: np.random.Generator
) -> tuple[Volume, np.ndarray]:
    """The scan, and its field of view."""
    image, grid = body.image, body.image.grid
    if enhanced:
        image = image.with_data(appearance.gadolinium(image, body.depth_mm, body.tissue * (1 - hole) + hole, rng))
    data, seen = scanner.scan(image, rng) * np.float32(np.exp(rng.normal(0, 0.05))), np.ones(grid.shape, bool)
    if not masked:
        return image.with_data(data), seen
    place = grid.coordinates()
    if rng.random() < 0.18:  # Skull-stripped; the mask may or may not keep the cavity.
        kept_mm = rng.choice([rng.uniform(-0.5, 3), rng.uniform(3, 14)]) + noise(grid, 25, rng)
        data *= body.depth_mm > -kept_mm
        if rng.random() < 0.3:
            data *= (hole < 0.9) | (body.depth_mm > rng.uniform(5, 25))
    if rng.random() < 0.3:  # Defaced.
        data *= (place[1] < rng.uniform(25, 60)) | (place[2] > rng.uniform(-40, -5)) | (body.depth_mm > -2)
    if rng.random() < 0.15:  # A field of view that cuts the brain.
        axis = rng.choice(3, p=(0.15, 0.1, 0.75))
        normal = (np.eye(3)[axis] * rng.choice([-1, 1]) + rng.normal(0, 0.15, 3)).astype(np.float32)
        seen = np.tensordot(normal, place, 1) < normal @ [0, -18, 8] + rng.uniform(42, 75)
    return image.with_data(data * seen), seen


def vary(head: Head, grid: Grid, rng: np.random.Generator) -> np.ndarray:
    """Positions that make another person of `head`, at times with large ventricles or a sclerotic hippocampus."""
    positions = another_person(grid, rng)
    if rng.random() < 0.2:
        ventricles = [VENTRICLES, (4, 5), (43, 44), (5, 44, 4, 43)][rng.integers(4)]
        positions = shrink(head.region(ventricles), -rng.uniform(0.3, 2.5), rng.uniform(7, 14), positions)
    if rng.random() < 0.25:
        positions = shrink(head.region([rng.choice([17, 53])]), rng.uniform(0.1, 0.5), 5, positions)
    return positions


def simulate(
    head: Head,
    sites: list[Site],
    grid: Grid,
    rng: np.random.Generator,
    *,
    varied: bool = True,
    filling: str | None = None,
    scanners: tuple[Scanner, Scanner] | None = None,
) -> Patient:
    """Operate on `head` and scan it twice on `grid`, an axis-aligned grid in template space.

    Without `varied` the pre-op anatomy is exactly the head's, so its labels still hold, and the scans are
    neither masked nor cut. `filling` and the pre-op and post-op `scanners` are drawn unless given.
    """
    place, spacing_mm = grid.coordinates(), float(grid.spacing_mm.mean())
    positions = vary(head, grid, rng) if varied else place
    # Where the brain ends, as a level of `tissue`: raters put it from 0.2 to 1.7 mm outside the cortex.
    before = _Body.read(head, grid, positions, surface=rng.uniform(0.15, 0.45) if varied else 0.42)
    cuts = [cut for site in sites if (cut := _cut(site, before, positions, rng))]
    removed, cavity = np.zeros((2, *grid.shape), np.float32)
    for cut in cuts:
        removed[cut.box] = np.maximum(removed[cut.box], before.hole(cut.box, cut.margin.data))

    # What rigid alignment leaves: its own error, and the scanners' distortions.
    moved = posed(grid, rng, degrees=0.3, stretch=0.003, shift_mm=0.4) - place
    moved += wobble(grid, rng.uniform(25, 60), rng.uniform(0, 0.9), rng)
    moved += _collapse(Volume(removed, grid.affine), before, rng)
    later = positions + moved
    if varied and rng.random() < 0.2:  # The ventricles widen after surgery, or with the years.
        swelling = shrink(head.region(VENTRICLES), -rng.uniform(0.1, 0.8), 10, later) - later
        moved, later = moved + swelling, later + swelling
    after = _Body.read(head, grid, later, before.surface)

    if varied and rng.random() < 0.15:  # Atrophy: wide sulci.
        share = rng.uniform(0.2, 0.8) / spacing_mm * soft_step(noise(grid, 60, rng) + 0.8, 1.5)
        before, after = (
            body.looking(
                blend(body.image.data, ndimage.minimum_filter(body.image.data, 3), share * (body.depth_mm > -2))
            )
            for body in (before, after)
        )
    enhanced_before, enhanced_after = rng.random(2) < 0.17
    for body, enhanced in ((before, enhanced_before), (after, enhanced_after)):
        if varied and rng.random() < 0.25:
            _sham(body, enhanced, rng)
    filling = filling or appearance.draw_filling(rng)
    for cut in cuts:
        if varied and rng.random() < 0.06:  # A second operation: part of the hole was there already.
            earlier = cut.margin.data - rng.uniform(1, 5) + 3 * noise(cut.margin.grid, 30, rng)
            earlier = np.minimum(earlier, cut.margin.data)
            removed[cut.box] *= 1 - _operate(before, cut, earlier, head.fluid_level, "fluid", False, rng)
        elif rng.random() < 0.2:  # The lesion that the surgeon is after.
            weight = soft_step(cut.margin.data - rng.uniform(1, 4), 3) * soft_step(before.tissue[cut.box] - 0.7, 0.3)
            before.image.data[cut.box] = appearance.lesion(before.image.crop(cut.box), weight, enhanced_before, rng)
        margin_mm = warp(cut.margin, place[:, *cut.box] + moved[:, *cut.box], outside=-12)
        hole = _operate(after, cut, margin_mm, head.fluid_level, filling, enhanced_after, rng)
        cavity[cut.box] = np.maximum(cavity[cut.box], hole)

    entries = [site.entry for site in sites if not site.ablated and rng.random() < 0.7]
    if not sites and rng.random() < 0.4:  # A craniotomy alone is no resection.
        entries = [rng.choice(head.depth.with_data(np.abs(head.depth.data) < 1).points())]
    for entry in entries:
        box = grid.box_around(entry[None], 58)
        if min(after.depth_mm[box].shape) > 1:
            after.image.data[box] = appearance.craniotomy(after.image.crop(box), after.depth_mm[box], entry, rng)

    scanners = scanners or (Scanner.draw(rng, rng.random()), Scanner.draw(rng, rng.choice([0.4, 1.0])))
    preop, _ = _acquire(before, np.zeros_like(cavity), enhanced_before, scanners[0], varied, rng)
    postop, seen = _acquire(after, cavity, enhanced_after, scanners[1], varied, rng)
    return Patient(preop, postop, Volume(cavity * seen, grid.affine), Volume(removed, grid.affine))
