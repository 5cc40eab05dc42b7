"""Training the finder and the outliners on simulated or real patients."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import cycle, repeat
from typing import NamedTuple, TypeVar

import numpy as np
from keras import ops
from scipy import ndimage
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
_FINDER_BATCHES = ((3, 40), (6, 32))  # Patches and their side, in turn: the small ones show twice as many sites.
_OUTLINER_SLICES, _OUTLINER_SIDE = 16, 64
_SLAB = (FINE.shape[0], 80, 80)

Case = TypeVar("Case")


class Example(NamedTuple):
    """Aligned scans on one grid in template space, and the share of each voxel that is cavity.

    `earlier` is the same share on the pre-op scan, where that is known.
    """

    postop: Volume
    preop: Volume | None
    cavity: Volume
    earlier: Volume | None = None

    def halved(self) -> "Example":
        """In half the memory."""
        return Example(*(part and part.with_data(part.data.astype(np.float16)) for part in self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Pool:
    """Batches are cut from the `kept` latest cases, since simulating one costs more than a step does.

    A network leans to the habits of the last patients that it saw, so a long schedule wants hundreds.
    """

    first: int
    kept: int

    def states(self, make: Callable[[], Case], every: int) -> Iterator[deque[Case]]:
        """The pool at each step. It starts with the `first` few cases, and gets a new one `every` so many steps."""
        cases = deque((make() for _ in range(self.first)), maxlen=self.kept)
        while True:
            cases.append(make())
            yield from repeat(cases, every)


@cache
def _head(person: Person, spacing_mm: float = 1) -> Head:
    """Without the detail that `spacing_mm` cannot hold, which the pipeline averages away too."""
    head = Head.of(Volume.load(person.path("T1w")), Volume.load(person.path("model_dseg")))
    return replace(head, image=head.image.smoothed(head.image.grid.blur_for(0.8 * spacing_mm)))


def _heads(people: list[Person], fine_share: float, spacing_mm: float, rng: np.random.Generator) -> Iterator[Head]:
    """Random training heads, mirrored or not; `fine_share` of them are 1 mm scans."""
    usable = [person for person in people if not (person.held_out or person.drawn or person.is_template)]
    fine = np.array([person.fine for person in usable])
    odds = np.array([3.0 if person.skull else 1.0 for person in usable])
    odds *= np.where(fine, fine_share / odds[fine].sum(), (1 - fine_share) / max(odds[~fine].sum(), 1))
    while True:
        head = _head(usable[rng.choice(len(usable), p=odds / odds.sum())], spacing_mm)
        yield head.mirrored() if rng.random() < 0.5 else head


def _window(centre: np.ndarray, sides: tuple[int, ...], shape: tuple[int, ...]) -> Box:
    start = np.clip(centre - np.array(sides) / 2, 0, np.array(shape) - sides).astype(int)
    return tuple(slice(low, low + side) for low, side in zip(start, sides, strict=True))


def slab_around(centre_mm: np.ndarray, rng: np.random.Generator) -> Grid:
    """A part of `FINE` that holds this point and both hemispheres."""
    return FINE.crop(_window(centre_mm - FINE.affine[:3, 3] + rng.normal(0, 5, 3), _SLAB, FINE.shape))


def simulated_head(heads: Iterator[Head], rng: np.random.Generator, grid: Grid = COARSE) -> Example:
    """A whole head, which at times is intact. Small sites are the hard ones to find, so it may have a few more."""
    head, operations = next(heads), []
    if rng.random() > 0.1:
        operations = [draw_operation(rng), *rng.choice(["small_lesionectomy", "ablation"], rng.poisson(0.9))]
    patient = simulate(head, [site for operation in operations for site in plan(head, operation, rng)], grid, rng)
    return Example(patient.postop, patient.preop, patient.cavity, patient.earlier)


def simulated_slab(heads: Iterator[Head], rng: np.random.Generator) -> Example:
    head = next(heads)
    planned = plan(head, draw_operation(rng), rng)
    margin = planned[-1].margin
    patient = simulate(head, planned, slab_around(margin.with_data(margin.data > 0).points().mean(0), rng), rng)
    return Example(patient.postop, patient.preop, patient.cavity)


def finder_batches(people: list[Person], pool: Pool, rng: np.random.Generator) -> Iterator[Batch]:
    return finder_patches(partial(simulated_head, _heads(people, 0.45, 2, rng), rng), pool, rng)


def outliner_batches(people: list[Person], finder: Network, pool: Pool, rng: np.random.Generator) -> Iterator[Batch]:
    """Of all three views."""
    draw = partial(simulated_slab, _heads(people, 0.8, 1, rng), rng)
    return outliner_slices(draw, finder, tuple(encoding.VIEWS), pool, rng)


def _decoy(patient: Example, brain: np.ndarray) -> np.ndarray | None:
    """Where the brain has darkened most between the scans, away from any cavity."""
    if patient.preop is None:
        return None
    seen = brain & (patient.postop.data > 0) & (ndimage.maximum_filter(patient.cavity.data, 9) < 0.1)
    darkened = ndimage.uniform_filter((patient.preop.data - patient.postop.data) * seen, 5)
    return np.array(np.unravel_index(darkened.argmax(), darkened.shape))


def finder_patches(draw: Callable[[], Example], pool: Pool, rng: np.random.Generator) -> Iterator[Batch]:
    """Batches from examples on `COARSE`."""
    context = encoding.finder_context(COARSE)
    brain = np.argwhere(context > 0.1)

    def make() -> tuple[Example, list[np.ndarray], np.ndarray | None]:
        patient = draw()
        cavity = patient.cavity.with_data(patient.cavity.data > 0.5)
        holes = [np.argwhere(site.data).astype(np.int16) for site in sites(cavity, 6, cropped=False)]
        return patient.halved(), holes, _decoy(patient, context > 0.1)

    def patch(patient: Example, holes: list[np.ndarray], decoy: np.ndarray | None, side: int) -> Batch:
        scan, preop, target, centre = patient.postop, patient.preop, patient.cavity, rng.choice(brain)
        kind = rng.choice(["site", "before", "decoy", "anywhere"], p=(0.58, 0.12, 0.08, 0.22))
        if kind in ("site", "before") and holes:  # A small second site is drawn as often as a large first one.
            centre = rng.choice(holes[rng.integers(len(holes))])
        if kind == "decoy" and decoy is not None:
            centre = decoy
        if kind == "before" and preop and patient.earlier:  # The pipeline searches the pre-op scan too, lesion and all.
            scan, preop, target = preop, None, patient.earlier
        across, *others = _window(centre + rng.uniform(-0.35, 0.35, 3) * side, (side,) * 3, COARSE.shape)
        slab = (slice(None, None, rng.choice([-1, 1])), *others)
        before = None if preop is None or rng.random() < _WITHOUT_PREOP else preop.data[slab].astype(np.float32)
        channels = encoding.finder_input(scan.data[slab].astype(np.float32), before, context[slab])
        return channels[across], target.data[slab][across]

    for cases, (count, side) in zip(pool.states(make, 4), cycle(_FINDER_BATCHES)):
        yield _stacked([patch(*cases[rng.integers(len(cases))], side) for _ in range(count)])


def outliner_slices(
    draw: Callable[[], Example], finder: Network, views: tuple[str, ...], pool: Pool, rng: np.random.Generator
) -> Iterator[Batch]:
    """Batches from examples on grids from `slab_around`."""

    def make() -> tuple[Example, list[tuple[np.ndarray, np.ndarray]]]:
        """A patient, and the finder's answer with the places worth a look: without the pre-op scan, then with it."""
        patient = draw()
        grid, coarse = patient.postop.grid, patient.postop.grid.coarser(2)
        postop, context = block_mean(patient.postop.data), encoding.finder_context(coarse)
        preops = [None] if patient.preop is None else [None, block_mean(patient.preop.data)]
        ways = []
        for found in expit(logits(finder, np.stack([encoding.finder_input(postop, p, context) for p in preops]))):
            found = resample(Volume(found[..., 0], coarse.affine), grid).data
            places = np.argwhere((found > 0.3) | (patient.cavity.data > 0.5)).astype(np.int16)
            ways.append((found.astype(np.float16), places if len(places) else np.array([_SLAB]) // 2))
        return patient.halved(), ways

    def one(patient: Example, ways: list[tuple[np.ndarray, np.ndarray]]) -> Batch:
        preop = None if rng.random() < _WITHOUT_PREOP else patient.preop
        (found, places), view = ways[preop is not None], str(rng.choice(views))
        axis = encoding.VIEWS[view]
        centre = rng.choice(places) + rng.normal(0, np.where(np.arange(3) == axis, 3, 9))
        box = _window(centre, tuple(9 if a == axis else _OUTLINER_SIDE for a in range(3)), _SLAB)
        step = rng.choice([-1, 1])

        def cut(image: np.ndarray) -> np.ndarray:
            return image[box][::step].astype(np.float32)

        before = None if preop is None else cut(preop.data)
        channels = encoding.outliner_input(cut(patient.postop.data), before, cut(found), view, np.array([4]))
        return channels[0], cut(patient.cavity.data).take(4, axis=axis)

    for cases in pool.states(make, 16):
        yield _stacked([one(*cases[rng.integers(len(cases))]) for _ in range(_OUTLINER_SLICES)])


def _stacked(pairs: list[Batch]) -> Batch:
    inputs, targets = zip(*pairs, strict=True)
    return np.stack(inputs), np.stack(targets, dtype=np.float32)[..., None]


def loss(target: Tensor, output: Tensor) -> Tensor:
    """Cross-entropy, and a Dice term for each example so that a small cavity counts as much as a large one.

    A slice that only grazes a cavity is no small cavity, so slices get more slack than patches of the finder.
    """
    space, probability = tuple(range(1, len(output.shape))), ops.sigmoid(output)
    overlap, sizes = ops.sum(probability * target, space), ops.sum(probability**2 + target**2, space)
    entropy = ops.mean(ops.binary_crossentropy(target, output, from_logits=True))
    slack = 20 if len(output.shape) == 5 else 150
    return 4 * entropy + 1 - ops.mean((2 * overlap + slack) / (sizes + slack))
