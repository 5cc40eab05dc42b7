"""Training the finder and the outliners on simulated or real patients."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple, TypeVar

import numpy as np
from keras import ops
from scipy.special import expit

from resectionprep.cavity import encoding
from resectionprep.imaging.masks import sites
from resectionprep.imaging.resampling import block_mean, resample
from resectionprep.imaging.template import COARSE, FINE
from resectionprep.imaging.volume import Box, Grid, Volume
from resectionprep.networks.folder import Network
from resectionprep.networks.inference import logits
from resectionprep.networks.unet import UNet
from resectionprep.training.corpus import Person
from resectionprep.training.fitting import Batch, Tensor
from resectionprep.training.simulation.head import Head
from resectionprep.training.simulation.operations import draw_operation, plan
from resectionprep.training.simulation.patient import simulate

FINDER = UNet(3, encoding.FINDER_INPUTS, 1, widths=(16, 32, 48, 64), head_width=16)
OUTLINER = UNet(2, encoding.OUTLINER_INPUTS, 1, widths=(32, 48, 64, 96), head_width=32)

_WITHOUT_PREOP = 0.5
_FINDER_PATCHES, _FINDER_SIDE = 3, 40
_OUTLINER_SLICES, _OUTLINER_SIDE = 16, 64
_SLAB = (FINE.shape[0], 80, 80)
_FIRST_CASES = 8

Case = TypeVar("Case")


class Example(NamedTuple):
    """Aligned scans on one grid in template space, and the share of each voxel that is cavity."""

    postop: Volume
    preop: Volume | None
    cavity: Volume


@cache
def _head(person: Person) -> Head:
    return Head.of(Volume.load(person.path("T1w")), Volume.load(person.path("model_dseg")))


def _heads(people: list[Person], fine_share: float, rng: np.random.Generator) -> Iterator[Head]:
    """Random training heads, mirrored or not; `fine_share` of them are 1 mm scans."""
    usable = [person for person in people if not (person.held_out or person.drawn or person.is_template)]
    fine = np.array([person.fine for person in usable])
    odds = np.array([3.0 if person.skull else 1.0 for person in usable])
    odds *= np.where(fine, fine_share / odds[fine].sum(), (1 - fine_share) / max(odds[~fine].sum(), 1))
    while True:
        head = _head(usable[rng.choice(len(usable), p=odds / odds.sum())])
        yield head.mirrored() if rng.random() < 0.5 else head


def _recent(make: Callable[[], Case], every: int, first: int) -> Iterator[deque[Case]]:
    """A pool of the latest cases, with a new one every few steps: simulating costs more than a step does."""
    pool = deque((make() for _ in range(first)), maxlen=48)
    while True:
        pool.append(make())
        for _ in range(every):
            yield pool


def _window(centre: np.ndarray, sides: tuple[int, ...], shape: tuple[int, ...]) -> Box:
    start = np.clip(centre - np.array(sides) / 2, 0, np.array(shape) - sides).astype(int)
    return tuple(slice(low, low + side) for low, side in zip(start, sides, strict=True))


def slab_around(centre_mm: np.ndarray, rng: np.random.Generator) -> Grid:
    """A part of `FINE` that holds this point and both hemispheres."""
    return FINE.crop(_window(centre_mm - FINE.affine[:3, 3] + rng.normal(0, 5, 3), _SLAB, FINE.shape))


def simulated_head(heads: Iterator[Head], rng: np.random.Generator, grid: Grid = COARSE) -> Example:
    """A whole head, which at times is intact."""
    head = next(heads)
    operation = "intact" if rng.random() < 0.12 else draw_operation(rng)
    patient = simulate(head, plan(head, operation, rng), grid, rng)
    return Example(patient.postop, patient.preop, patient.cavity)


def simulated_slab(heads: Iterator[Head], rng: np.random.Generator) -> Example:
    head = next(heads)
    planned = plan(head, draw_operation(rng), rng)
    margin = planned[-1].margin
    patient = simulate(head, planned, slab_around(margin.with_data(margin.data > 0).points().mean(0), rng), rng)
    return Example(patient.postop, patient.preop, patient.cavity)


def finder_batches(people: list[Person], rng: np.random.Generator) -> Iterator[Batch]:
    return finder_patches(partial(simulated_head, _heads(people, 0.45, rng), rng), rng)


def outliner_batches(
    people: list[Person], finder: Network, views: tuple[str, ...], rng: np.random.Generator
) -> Iterator[Batch]:
    return outliner_slices(partial(simulated_slab, _heads(people, 0.75, rng), rng), finder, views, rng)


def finder_patches(draw: Callable[[], Example], rng: np.random.Generator, first: int = _FIRST_CASES) -> Iterator[Batch]:
    """Batches from examples on `COARSE`. The `first` few are drawn before any batch."""
    context = encoding.finder_context(COARSE)
    brain = np.argwhere(context > 0.1)

    def make() -> tuple[Example, list[np.ndarray]]:
        patient = draw()
        cavity = patient.cavity.with_data(patient.cavity.data > 0.5)
        return patient, [np.argwhere(site.data) for site in sites(cavity, 6, cropped=False)]

    for pool in _recent(make, 3, first):
        inputs, targets = [], []
        for patch in range(_FINDER_PATCHES):
            patient, holes = pool[rng.integers(len(pool))]
            # A small second site is drawn as often as a large first one.
            centre = rng.choice(holes[rng.integers(len(holes))] if patch and holes else brain) + rng.uniform(-14, 14, 3)
            across, *others = _window(centre, (_FINDER_SIDE,) * 3, COARSE.shape)
            slab = (slice(None, None, rng.choice([-1, 1])), *others)
            preop = None if rng.random() < _WITHOUT_PREOP or patient.preop is None else patient.preop.data[slab]
            inputs.append(encoding.finder_input(patient.postop.data[slab], preop, context[slab])[across])
            targets.append(patient.cavity.data[slab][across])
        yield np.stack(inputs), np.stack(targets)[..., None]


def outliner_slices(
    draw: Callable[[], Example], finder: Network, views: tuple[str, ...], rng: np.random.Generator,
    first: int = _FIRST_CASES,
) -> Iterator[Batch]:  # fmt: skip
    """Batches from examples on grids from `slab_around`."""

    def make() -> tuple[Example, list[tuple[np.ndarray | None, np.ndarray, np.ndarray]]]:
        patient = draw()
        grid, coarse = patient.postop.grid, patient.postop.grid.coarser(2)
        postop, context = block_mean(patient.postop.data), encoding.finder_context(coarse)
        preops = [None] if patient.preop is None else [patient.preop.data, None]
        both = [encoding.finder_input(postop, None if p is None else block_mean(p), context) for p in preops]
        ways = []
        for preop, found in zip(preops, expit(logits(finder, np.stack(both))), strict=True):
            found = resample(Volume(found[..., 0], coarse.affine), grid).data
            places = np.argwhere((found > 0.3) | (patient.cavity.data > 0.5))
            ways.append((preop, found, places if len(places) else np.array([_SLAB]) // 2))
        return patient, ways

    for pool in _recent(make, 14, first):
        inputs, targets = [], []
        for _ in range(_OUTLINER_SLICES):
            patient, ways = pool[rng.integers(len(pool))]
            preop, found, places = ways[-1 if rng.random() < _WITHOUT_PREOP else 0]
            view = str(rng.choice(views))
            axis = encoding.VIEWS[view]
            centre = rng.choice(places) + rng.normal(0, np.where(np.arange(3) == axis, 3, 9))
            box = _window(centre, tuple(9 if a == axis else _OUTLINER_SIDE for a in range(3)), _SLAB)
            step = rng.choice([-1, 1])
            postop, hint, cavity = (image[box][::step] for image in (patient.postop.data, found, patient.cavity.data))
            before = None if preop is None else preop[box][::step]
            inputs.append(encoding.outliner_input(postop, before, hint, view, np.array([4]))[0])
            targets.append(cavity.take(4, axis=axis))
        yield np.stack(inputs), np.stack(targets)[..., None]


def loss(target: Tensor, output: Tensor) -> Tensor:
    """Cross-entropy, and a Dice term for each example so that a small cavity counts as much as a large one."""
    space, probability = tuple(range(1, len(output.shape))), ops.sigmoid(output)
    overlap, sizes = ops.sum(probability * target, space), ops.sum(probability**2 + target**2, space)
    entropy = ops.mean(ops.binary_crossentropy(target, output, from_logits=True))
    return 4 * entropy + 1 - ops.mean((2 * overlap + 20) / (sizes + 20))
