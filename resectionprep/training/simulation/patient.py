"""A patient before and after surgery. The scanner comes last, so no edge or texture betrays the editing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from resectionprep.imaging.intensity import USUAL_FLUID
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.training.simulation import appearance, disease
from resectionprep.training.simulation.acquisition import acquire, as_spin_echo, gentle_scanner, with_thick_edits
from resectionprep.training.simulation.anatomy import another_person, posed, shrink
from resectionprep.training.simulation.appearance import blend
from resectionprep.training.simulation.body import Body
from resectionprep.training.simulation.collapse import collapse
from resectionprep.training.simulation.fields import noise, soft_step, warp, wobble
from resectionprep.training.simulation.head import VENTRICLES, Head
from resectionprep.training.simulation.operations import Site
from resectionprep.training.simulation.scanner import Scanner
from resectionprep.training.simulation.surgery import Cut, Healing, cut_out, operate

# What a cavity holds when it has an enhancing wall.
_WALLED_FILLINGS = {"murky": 0.55, "fluid": 0.22, "debris": 0.18, "blood": 0.05}


@dataclass(frozen=True, eq=False)
class Patient:
    """Two roughly aligned scans on one grid, and how bright fluid is on each.

    The rest are shares of a voxel. After surgery: the `cavity`, a `defect` that is an infarct or a cyst, and what
    nobody could tell from a cavity and is `unsure`. Before it: the tissue to be `removed`, and the cavity of an
    `earlier` operation.
    """

    preop: Volume
    postop: Volume
    fluid_levels: tuple[float, float]
    cavity: Volume
    defect: Volume
    unsure: Volume
    removed: Volume
    earlier: Volume


@dataclass(frozen=True)
class _Protocol:
    """How one visit is scanned."""

    spin_echo: bool
    enhanced: bool


def vary(head: Head, grid: Grid, rng: np.random.Generator) -> np.ndarray:
    """Positions that make another person of `head`, at times with large ventricles or a sclerotic hippocampus."""
    positions = another_person(grid, rng)
    if rng.random() < 0.2:
        ventricles = [VENTRICLES, (4, 5), (43, 44), (5, 44, 4, 43)][rng.integers(4)]
        positions = shrink(head.region(ventricles), -rng.uniform(0.3, 2.5), rng.uniform(7, 14), positions)
    if rng.random() < 0.25:
        positions = shrink(head.region([rng.choice([17, 53])]), rng.uniform(0.1, 0.5), 5, positions)
    return positions


def _protocols(head: Head, varied: bool, rng: np.random.Generator) -> tuple[_Protocol, _Protocol]:
    """Before and after surgery. A hospital that scans by spin echo mostly does so twice, and gives gadolinium."""
    chances, spin_echo = rng.random(2), [False, False]
    if varied and not head.slice_mm:
        spin_echo[1] = rng.random() < 0.28
        spin_echo[0] = rng.random() < (0.6 if spin_echo[1] else 0.08)
    usual = 0.65 if head.slice_mm else 0.2 if varied else 0.17
    before, after = (_Protocol(se, c < (0.85 if se else usual)) for se, c in zip(spin_echo, chances, strict=True))
    return before, after


def _scanners(head: Head, protocols: Sequence[_Protocol], rng: np.random.Generator) -> tuple[Scanner, Scanner]:
    if head.slice_mm:
        return gentle_scanner(rng), gentle_scanner(rng)
    before, after = Scanner.draw(rng, rng.random()), Scanner.draw(rng, rng.choice([0.4, 1.0]))
    return (
        Scanner.draw_spin_echo(rng) if protocols[0].spin_echo else before,
        Scanner.draw_spin_echo(rng) if protocols[1].spin_echo else after,
    )


def _with_wide_sulci(bodies: list[Body], rng: np.random.Generator) -> list[Body]:
    grid = bodies[0].image.grid
    share = rng.uniform(0.2, 0.8) / grid.spacing_mm.mean() * soft_step(noise(grid, 60, rng) + 0.8, 1.5)
    return [
        body.looking(blend(body.image.data, ndimage.minimum_filter(body.image.data, 3), share * (body.depth_mm > -2)))
        for body in bodies
    ]


def _fall_ill(bodies: list[Body], protocols: Sequence[_Protocol], fluid_level: float, rng: np.random.Generator) -> None:
    """What is no resection: some of it at both visits, some at one."""
    if rng.random() < 0.12:
        disease.wide_fissure(bodies, rng)
    if rng.random() < 0.08:
        disease.cyst(bodies, fluid_level, rng)
    for body, protocol in zip(bodies, protocols, strict=True):
        for _ in range(rng.poisson(0.7 if protocol.enhanced else 0.3)):
            disease.mass(body, protocol.enhanced, rng)
    if rng.random() < 0.08:
        disease.electrode_tracks(bodies[1], rng)


def _operate_earlier(before: Body, cut: Cut, healing: Healing, rng: np.random.Generator) -> np.ndarray:
    """The hole of an earlier operation: part of today's, or all of it."""
    margin_mm = cut.margin.data
    if rng.random() < 0.5:
        return operate(before, cut, margin_mm, healing, rng)
    smaller = margin_mm - rng.uniform(1, 5) + 3 * noise(cut.margin.grid, 30, rng)
    return operate(before, cut, np.minimum(smaller, margin_mm), Healing(healing.fluid_level, "fluid"), rng)


def _open_skull(after: Body, head: Head, sites: list[Site], rng: np.random.Generator) -> None:
    entries = [site.entry for site in sites if not site.ablated and rng.random() < 0.7]
    if not sites and rng.random() < 0.4:  # A craniotomy alone is no resection.
        entries = [rng.choice(head.depth.with_data(np.abs(head.depth.data) < 1).points())]
    for entry in entries:
        box = after.image.grid.box_around(entry[None], 58)
        if min(after.depth_mm[box].shape) > 1:
            after.image.data[box] = appearance.craniotomy(after.image.crop(box), after.depth_mm[box], entry, rng)


def simulate(
    head: Head,
    sites: list[Site],
    grid: Grid,
    rng: np.random.Generator,
    *,
    varied: bool = True,
    filling: str | None = None,
    scanners: tuple[Scanner, Scanner] | None = None,
    other_visit: Head | None = None,
    donor: Head | None = None,
    falling: str = "contraction",
) -> Patient:
    """Operate on `head` and scan it twice on `grid`, an axis-aligned grid in template space.

    Without `varied` the pre-op anatomy is exactly the head's, so its labels still hold; there is no other disease,
    and the scans are neither masked nor cut. `filling` and the pre-op and post-op `scanners` are drawn unless given.
    The same person's `other_visit` serves as the pre-op scan. A `donor`'s real cavity is set into the head.
    `falling` is the kind of collapse.
    """
    infarcts, sites = [s for s in sites if s.kind == "infarct"], [s for s in sites if s.kind != "infarct"]
    place = grid.coordinates()
    positions = vary(head, grid, rng) if varied else place
    for site in infarcts:  # The ventricle on that side widens.
        positions = shrink(head.region((4,) if site.entry[0] < 0 else (43,)), -rng.uniform(0.1, 1.5), 10, positions)
    # Where the brain ends, as a level of `tissue`: raters put it from 0.2 to 1.7 mm outside the cortex.
    before = Body.read(other_visit or head, grid, positions, surface=rng.uniform(0.15, 0.45) if varied else 0.42)
    cuts = [cut for site in sites if (cut := cut_out(site, before, positions, rng))]
    removed, cavity, earlier = np.zeros((3, *grid.shape), np.float32)
    for cut in cuts:
        removed[cut.box] = np.maximum(removed[cut.box], before.hole(cut.box, cut.margin.data))

    # What rigid alignment leaves: its own error, and the scanners' distortions.
    moved = posed(grid, rng, degrees=0.3, stretch=0.003, shift_mm=0.4) - place
    moved += wobble(grid, rng.uniform(25, 60), rng.uniform(0, 0.9), rng)
    moved += collapse(falling, Volume(removed, grid.affine), before, rng)
    later = positions + moved
    if varied and rng.random() < 0.2:  # The ventricles widen after surgery, or with the years.
        swelling = shrink(head.region(VENTRICLES), -rng.uniform(0.1, 0.8), 10, later) - later
        moved, later = moved + swelling, later + swelling
    bodies = [before, Body.read(head, grid, later, before.surface)]

    if varied and rng.random() < 0.15:
        bodies = _with_wide_sulci(bodies, rng)
    untouched, protocols = [body.image.data.copy() for body in bodies], _protocols(head, varied, rng)
    for site in infarcts:
        disease.infarct(bodies, site, head.fluid_level, rng)
    fluid = [USUAL_FLUID if protocol.spin_echo else head.fluid_level for protocol in protocols]
    bodies = [
        as_spin_echo(b, head.fluid_level, rng) if p.spin_echo else b for b, p in zip(bodies, protocols, strict=True)
    ]
    if varied:
        _fall_ill(bodies, protocols, head.fluid_level, rng)
    if donor:
        disease.graft(bodies[rng.random() < 0.65 :], donor, rng)

    before, after = bodies
    walled = varied and protocols[1].enhanced and rng.random() < 0.6
    scarred = varied and rng.random() < 0.15
    if walled and not filling:
        filling = str(rng.choice(list(_WALLED_FILLINGS), p=list(_WALLED_FILLINGS.values())))
    healing = Healing(fluid[1], filling or appearance.draw_filling(rng), protocols[1].enhanced, walled, scarred)
    for cut in cuts:
        if varied and rng.random() < (0.3 if walled else 0.07):
            hole = _operate_earlier(before, cut, replace(healing, fluid_level=fluid[0]), rng)
            earlier[cut.box] = np.maximum(earlier[cut.box], hole)
        elif rng.random() < (0.45 if varied else 0.2):  # The lesion that the surgeon is after.
            weight = soft_step(cut.margin.data - rng.uniform(1, 4), 3) * soft_step(before.tissue[cut.box] - 0.7, 0.3)
            enhanced = protocols[0].enhanced or (varied and rng.random() < 0.2)
            before.image.data[cut.box] = appearance.lesion(before.image.crop(cut.box), weight, enhanced, rng)
        margin_mm = warp(cut.margin, place[:, *cut.box] + moved[:, *cut.box], outside=-12)
        cavity[cut.box] = np.maximum(cavity[cut.box], operate(after, cut, margin_mm, healing, rng))
    _open_skull(after, head, sites, rng)

    scanners, scans = scanners or _scanners(head, protocols, rng), []
    for body, plain, hole, protocol, scanner in zip(
        bodies, untouched, (0 * cavity, cavity), protocols, scanners, strict=True
    ):
        body = with_thick_edits(body, plain, head.slice_mm, rng) if head.slice_mm else body
        scans.append(acquire(body, hole, protocol.enhanced and not head.slice_mm, scanner, varied, rng))
    (preop, seen_before), (postop, seen) = scans
    cavity, earlier = np.maximum(cavity, after.marks), np.maximum(earlier, before.marks)
    unsure = np.maximum(-np.minimum(after.marks, before.marks), 0) * (1 - cavity)
    shares = cavity * seen, after.defect * (1 - cavity) * seen, unsure, removed * (1 - earlier), earlier * seen_before
    levels = scanners[0].brightness(fluid[0]), scanners[1].brightness(fluid[1])
    return Patient(preop, postop, levels, *map(postop.with_data, shares))
