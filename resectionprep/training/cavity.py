"""Training the finder and the outliners on simulated or real patients."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle

import numpy as np
from keras import ops
from scipy import ndimage
from scipy.special import expit

from resectionprep.cavity import encoding
from resectionprep.imaging.masks import sites
from resectionprep.imaging.resampling import block_mean, resample
from resectionprep.imaging.template import COARSE
from resectionprep.imaging.volume import Box, Volume, window
from resectionprep.networks.folder import Network
from resectionprep.networks.inference import logits
from resectionprep.networks.unet import UNet
from resectionprep.training.clinic import ClinicScan
from resectionprep.training.corpus import Person
from resectionprep.training.examples import SLAB, Example, simulated_head, simulated_slab, subjects
from resectionprep.training.fitting import Batch, Tensor

FINDER = UNet(3, encoding.FINDER_INPUTS, 2, widths=(16, 32, 48, 64), head_width=16)
OUTLINER = UNet(2, encoding.OUTLINER_INPUTS, 1, widths=(32, 48, 64, 96), head_width=32)

_WITHOUT_PREOP = 0.5
UNKNOWN = -1


@dataclass(frozen=True)
class Pool:
    """Batches are cut from the `kept` latest cases, since simulating one costs more than a step does.

    The pool starts with the `first` few cases, and gets a new one `every` so many steps. A network leans to the habits
    of the last patients that it saw, so a long schedule wants hundreds. The steps take the `shapes` in turn: each is
    a number of patches or slices, and their side.
    """

    first: int
    kept: int
    every: int
    shapes: tuple[tuple[int, int], ...]

    def batches[Case](
        self, make: Callable[[], Case], cut: Callable[[Case, int], Batch], rng: np.random.Generator
    ) -> Iterator[Batch]:
        cases = deque((make() for _ in range(self.first)), maxlen=self.kept)
        for step, (count, side) in enumerate(cycle(self.shapes)):
            if step % self.every == 0:
                cases.append(make())
            inputs, targets = zip(*(cut(cases[rng.integers(len(cases))], side) for _ in range(count)), strict=True)
            yield np.stack(inputs, dtype=np.float16), np.stack(targets, dtype=np.float16)


def finder_batches(
    people: list[Person], clinic: list[ClinicScan], pool: Pool, rng: np.random.Generator
) -> Iterator[Batch]:
    return finder_patches(partial(simulated_head, subjects(people, clinic, 0.45, 2, rng), rng), pool, rng)


def outliner_batches(
    people: list[Person], clinic: list[ClinicScan], finder: Network, pool: Pool, rng: np.random.Generator
) -> Iterator[Batch]:
    """Of all three views."""
    draw = partial(simulated_slab, subjects(people, clinic, 0.8, 1, rng), rng)
    return outliner_slices(draw, [finder], tuple(encoding.VIEWS), pool, rng)


def _targets(patient: Example, cavity: Volume, box: Box, paired: bool) -> np.ndarray:
    """(*shape, 2): the shares of `cavity` and of other defects in a box, and `UNKNOWN` where either is not judged.

    Without a pre-op scan an infarct may be outlined or not: the second channel then gives the warning.
    """
    share = cavity.data[box]
    unknown = patient.unsure.data[box] > 0.2 if patient.unsure else False
    if patient.defect is None:
        return np.stack([np.where(unknown, UNKNOWN, share), np.full_like(share, UNKNOWN)], axis=-1)
    defect = patient.defect.data[box]
    return np.stack([np.where(unknown | ((defect > 0.1) & (not paired)), UNKNOWN, share), defect], axis=-1)


def _decoys(patient: Example, brain: np.ndarray) -> list[np.ndarray]:
    """Away from any cavity: where the brain is brightest, and where it has darkened most between the scans."""
    seen = brain & (patient.postop.data > 0) & (ndimage.maximum_filter(patient.cavity.data, 9) < 0.1)
    scores = [patient.postop.data, *([patient.preop.data - patient.postop.data] if patient.preop else [])]
    return [np.array(np.unravel_index(ndimage.uniform_filter(s * seen, 5).argmax(), seen.shape)) for s in scores]


def finder_patches(draw: Callable[[], Example], pool: Pool, rng: np.random.Generator) -> Iterator[Batch]:
    """Batches from examples on `COARSE`."""
    context = encoding.finder_context(COARSE)
    brain = np.argwhere(context > 0.1)

    def make() -> tuple[Example, list[np.ndarray], list[np.ndarray]]:
        patient = draw()
        masks = [share.with_data(share.data > 0.5) for share in (patient.cavity, patient.defect) if share]
        holes = [np.argwhere(site.data).astype(np.int16) for mask in masks for site in sites(mask, 6, cropped=False)]
        return patient.halved(), holes, _decoys(patient, context > 0.1)

    def patch(case: tuple[Example, list[np.ndarray], list[np.ndarray]], side: int) -> Batch:
        patient, holes, decoys = case
        scan, preop, target, centre = patient.postop, patient.preop, patient.cavity, rng.choice(brain)
        kind = rng.choice(["site", "before", "decoy", "anywhere"], p=(0.58, 0.1, 0.12, 0.2))
        if kind in ("site", "before") and holes:  # A small second site is drawn as often as a large first one.
            centre = rng.choice(holes[rng.integers(len(holes))])
        if kind == "decoy":
            centre = rng.choice(decoys)
        if kind == "before" and preop and patient.earlier:  # The pipeline searches the pre-op scan too, lesion and all.
            scan, preop, target = preop, None, patient.earlier
        across, *others = window(centre + rng.uniform(-0.35, 0.35, 3) * side, (side,) * 3, COARSE.shape)
        slab = (slice(None, None, rng.choice([-1, 1])), *others)
        before = None if preop is None or rng.random() < _WITHOUT_PREOP else preop.data[slab].astype(np.float32)
        channels = encoding.finder_input(scan.data[slab].astype(np.float32), before, context[slab])
        return channels[across], _targets(patient, target, slab, before is not None)[across]

    return pool.batches(make, patch, rng)


def outliner_slices(
    draw: Callable[[], Example], finders: list[Network], views: tuple[str, ...], pool: Pool, rng: np.random.Generator
) -> Iterator[Batch]:
    """Batches from examples on grids from `slab_around`."""

    def make() -> tuple[Example, list[tuple[np.ndarray, np.ndarray]]]:
        """A patient, and the finder's answer with the places worth a look: without the pre-op scan, then with it."""
        patient = draw()
        grid, coarse = patient.postop.grid, patient.postop.grid.coarser(2)
        postop, context = block_mean(patient.postop.data), encoding.finder_context(coarse)
        preops = [None] if patient.preop is None else [None, block_mean(patient.preop.data)]
        channels, ways = np.stack([encoding.finder_input(postop, preop, context) for preop in preops]), []
        for found in expit(np.max([logits(finder, channels)[..., 0] for finder in finders], axis=0)):
            found = resample(Volume(found, coarse.affine), grid).data
            places = np.argwhere((found > 0.3) | (patient.cavity.data > 0.5)).astype(np.int16)
            ways.append((found.astype(np.float16), places if len(places) else np.array([SLAB]) // 2))
        return patient._replace(earlier=None, defect=None).halved(), ways

    def one(case: tuple[Example, list[tuple[np.ndarray, np.ndarray]]], side: int) -> Batch:
        patient, ways = case
        preop = None if rng.random() < _WITHOUT_PREOP else patient.preop
        (found, places), view = ways[preop is not None], str(rng.choice(views))
        axis = encoding.VIEWS[view]
        centre = rng.choice(places) + rng.normal(0, np.where(np.arange(3) == axis, 3, 9))
        box = window(centre, tuple(9 if a == axis else side for a in range(3)), SLAB)
        step = rng.choice([-1, 1])

        def cut(image: np.ndarray) -> np.ndarray:
            return image[box][::step].astype(np.float32)

        before = None if preop is None else cut(preop.data)
        channels = encoding.outliner_input(cut(patient.postop.data), before, cut(found), view, np.array([4]))
        return channels[0], _targets(patient, patient.cavity, box, preop is not None)[::step].take(4, axis=axis)

    return pool.batches(make, one, rng)


def _soft_dice(target: Tensor, probability: Tensor, axes: tuple[int, ...], slack: float) -> Tensor:
    overlap, sizes = ops.sum(probability * target, axes), ops.sum(probability**2 + target**2, axes)
    return ops.mean((2 * overlap + slack) / (sizes + slack))


def loss(target: Tensor, output: Tensor) -> Tensor:
    """Cross-entropy, and a Dice term for each example so that a small cavity counts as much as a large one.

    A slice that only grazes a cavity is no small cavity, so slices get more slack than patches of the finder.
    Other defects are rare, and such a Dice term would teach a finder never to see one: they get a weighted entropy.
    """
    target, space = target[..., : output.shape[-1]], tuple(range(1, len(output.shape) - 1))
    known = ops.cast(target >= 0, output.dtype)
    target, probability = target * known, ops.sigmoid(output) * known
    entropy = known * ops.binary_crossentropy(target, output, from_logits=True)
    dice = _soft_dice(target[..., 0], probability[..., 0], space, slack=20 if len(space) == 3 else 150)
    total = 4 * ops.mean(entropy[..., 0]) + 1 - dice
    return total + 2 * ops.mean(entropy[..., 1] * (1 + 4 * target[..., 1])) if output.shape[-1] > 1 else total
