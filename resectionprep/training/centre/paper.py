"""The recipe of Arnold et al. (2022), sections 2.2 to 2.7: three EfficientNet U-Nets on whole 256×256 slices."""

import logging
import math
from collections.abc import Iterator
from functools import cache, partial
from itertools import cycle
from pathlib import Path

import keras
import numpy as np
from PIL import Image
from scipy import ndimage

from resectionprep.cavity.encoding import PAPER_SIDE, VIEWS, paper_scale, paper_slices
from resectionprep.imaging.masks import dice
from resectionprep.imaging.template import FINE
from resectionprep.networks.efficientnet import EfficientUNet, imagenet_weights, start_encoder
from resectionprep.networks.folder import Network
from resectionprep.system.files import atomic
from resectionprep.system.resources import in_parallel
from resectionprep.training import cavity
from resectionprep.training.centre.cases import Case, head_of
from resectionprep.training.centre.method import DOWNLOAD, Method
from resectionprep.training.examples import Example, Subject, simulated_head
from resectionprep.training.fitting import Batch, SteadyAdam, Tensor, Validation, fit, prefers_bfloat16

log = logging.getLogger(__name__)

NETWORKS = tuple(VIEWS)
_DEGREES, _SHIFT = 10, 0.1
_SLICES_AT_ONCE, _LARGEST_STRIDE = 16, 8


@cache
def encoder_start(imagenet: Path | str | None) -> list[np.ndarray] | None:
    if isinstance(imagenet, Path):
        return imagenet_weights(imagenet)
    return imagenet_weights(None) if imagenet == DOWNLOAD else None


def slices(case: Case, view: str, numbers: np.ndarray) -> Batch:
    """Images from 0 to 1 and their masks, both (slices, 256, 256, 1)."""
    image, share = (case.array(name).take(numbers, VIEWS[view]).astype(np.float32) for name in ("postop", "cavity"))
    return paper_slices(paper_scale(image), view), paper_slices(share > 0.5, view).astype(np.float32)


def export_png(case: Case, name: str, folder: Path) -> None:
    for view, axis in VIEWS.items():
        for kind, stack in zip(("images", "masks"), slices(case, view, np.arange(FINE.shape[axis])), strict=True):
            for number, picture in enumerate(np.rint(255 * stack[..., 0]).astype(np.uint8)):
                with atomic(folder / view / kind / f"{name}_{number:03}.png") as path:
                    Image.fromarray(picture).save(path, compress_level=2)


def draw_move(rng: np.random.Generator) -> np.ndarray:
    """From an augmented slice's pixels to the original's (2, 3): flips, a turn and a shift."""
    angle, middle = np.radians(rng.uniform(-_DEGREES, _DEGREES)), np.full(2, (PAPER_SIDE - 1) / 2)
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * rng.choice([-1, 1], 2)
    return np.c_[matrix, middle - matrix @ (middle + rng.uniform(-_SHIFT, _SHIFT, 2) * PAPER_SIDE)]


def _epoch(cases: list[Case], view: str, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` rows of case and slice number. If that is not enough for every slice, half go through a cavity."""
    others = tuple(axis for axis in range(3) if axis != VIEWS[view])
    operated = np.stack([_operated_slices(case, others) for case in cases])
    every = np.argwhere(np.ones_like(operated))
    rows = np.resize(rng.permutation(every), (count, 2))
    if count < len(every):
        rows[::2] = np.resize(rng.permutation(np.argwhere(operated)), rows[::2].shape)
    return rows


@cache
def _operated_slices(case: Case, others: tuple[int, ...]) -> np.ndarray:
    return (case.array("cavity") > 0.5).max(others)


def batches(cases: list[Case], view: str, steps: int, size: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Epochs of `steps` augmented batches."""

    def augmented(job: tuple[np.ndarray, np.ndarray]) -> list[np.ndarray]:
        row, move = job
        return [
            ndimage.affine_transform(part[0, ..., 0], move, order=1) for part in slices(cases[row[0]], view, row[1:])
        ]

    while True:
        for rows in _epoch(cases, view, steps * size, rng).reshape(steps, size, 2):
            jobs = [(row, draw_move(rng)) for row in rows]
            pairs: np.ndarray = np.array(in_parallel(augmented, jobs))
            yield pairs[:, 0, ..., None], pairs[:, 1, ..., None]


def loss(target: Tensor, output: Tensor) -> Tensor:
    """Most slices hold no cavity, so the Dice term is the whole batch's."""
    return cavity.loss(target[None], output[None])


def mean_dice(cases: list[Case], view: str, stride: int, model: keras.Model) -> float:
    scores = []
    for case in cases:
        images, masks = slices(case, view, np.arange(0, FINE.shape[VIEWS[view]], stride))
        starts = range(0, len(images), _SLICES_AT_ONCE)
        found = [np.asarray(model.predict_on_batch(images[n : n + _SLICES_AT_ONCE]), np.float32) for n in starts]
        scores.append(dice(np.concatenate(found) > 0, masks > 0))
    return float(np.mean(scores))


def _simulated(cases: list[Case], method: Method) -> list[Case]:
    """Whole heads at 1 mm are slow to simulate, so one set serves every epoch and view."""
    made, count = [], math.ceil(len(cases) * method.simulated / (1 - method.simulated))
    for number, source in zip(range(count), cycle(cases)):
        made.append(case := Case(source.folder / f"simulated-{method.random_seed}-{number}"))
        if not case.exists:
            log.info("Simulating an operation (%d of %d)", number + 1, count)
            rng = np.random.default_rng([method.random_seed, number])
            example = simulated_head(iter([Subject(head_of(source))]), rng, FINE)
            case.save(Example(example.postop, None, example.cavity))
    return made


def train(names: list[str], cases: list[Case], validation: list[Case], method: Method, folder: Path) -> None:
    """Add these views' networks to a model folder, each as it was after its best epoch on the `validation` cases."""
    cases, encoder, size = cases + _simulated(cases, method), encoder_start(method.imagenet), method.batch_size or 1
    for view in names:
        whole = math.ceil(len(cases) * FINE.shape[VIEWS[view]] / size)
        steps, seed = method.steps_per_epoch or whole, method.random_seed + VIEWS[view]
        stride = min(math.ceil(whole / steps), _LARGEST_STRIDE)
        fit(
            view,
            Network.open(method.start, view) if method.start else EfficientUNet(),
            loss,
            partial(batches, cases, view, steps, size),
            SteadyAdam(method.epochs * steps, method.learning_rate, seed=seed, bfloat16=prefers_bfloat16()),
            folder,
            partial(start_encoder, encoder) if encoder else None,
            Validation(steps, partial(mean_dice, validation, view, stride)) if validation else None,
        )
