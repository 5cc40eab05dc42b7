"""The finder and the three outliners, trained on a centre's cases."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import keras
import numpy as np

from resectionprep.cavity import encoding
from resectionprep.cavity.networks import KEPT_FINDER, finders, open_model
from resectionprep.imaging.masks import sites
from resectionprep.imaging.resampling import block_mean
from resectionprep.imaging.template import COARSE, FINE
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.networks.folder import Network, save_network
from resectionprep.training import cavity
from resectionprep.training.centre.cases import Case, head_of
from resectionprep.training.centre.method import Method
from resectionprep.training.examples import Example, Subject, simulated_head, simulated_slab, slab_around
from resectionprep.training.fitting import Batch, Schedule, fit, prefers_bfloat16
from resectionprep.training.simulation.anatomy import another_person
from resectionprep.training.simulation.fields import warp
from resectionprep.training.simulation.scanner import Scanner

log = logging.getLogger(__name__)

NETWORKS = ("finder", *encoding.VIEWS)
_LEAST_PAIRED = 0.2
_FIRST_CASES, _KEPT_CASES = 8, 96


def _in_turn(cases: list[Case], rng: np.random.Generator) -> Iterator[Case]:
    while True:
        yield from (cases[number] for number in rng.permutation(len(cases)))


def _heads(cases: list[Case], rng: np.random.Generator) -> Iterator[Subject]:
    for head in map(head_of, _in_turn(cases, rng)):
        yield Subject(head.mirrored() if rng.random() < 0.5 else head)


def _varied(case: Case, grid: Grid, rng: np.random.Generator) -> Example:
    """The case on `grid`, a little deformed, and as slightly different scanners would show it."""
    positions = another_person(grid, rng)

    def read(name: str) -> Volume:
        volume = case.volume(name)
        volume = Volume(block_mean(volume.data), COARSE.affine) if grid is COARSE else volume
        return Volume(warp(volume, positions), grid.affine)

    def scan(name: str) -> Volume:
        image = read(name)
        return image.with_data(Scanner.draw(rng, 0).scan(image, rng)) if rng.random() < 0.7 else image

    return Example(scan("postop"), scan("preop") if case.facts["paired"] else None, read("cavity"))


def _real_head(cases: Iterator[Case], rng: np.random.Generator) -> Example:
    return _varied(next(cases), COARSE, rng)


def _real_slab(cases: Iterator[Case], rng: np.random.Generator) -> Example:
    case = next(cases)
    parts = list(sites(Volume(case.array("cavity") > 0.5, FINE.affine), 6))
    points = parts[rng.integers(len(parts))].points()
    return _varied(case, slab_around((points.mean(0) + rng.choice(points)) / 2, rng), rng)


def _batches(
    name: str,
    cases: list[Case],
    simulated: float,
    paired: bool,
    folder: Path,
    kept: list[Network],
    rng: np.random.Generator,
) -> Iterator[Batch]:
    def mixed(real: Callable, made_up: Callable, usable: list[Case]) -> Callable[[], Example]:
        turns, heads = _in_turn(usable, rng), _heads(cases, rng)

        def draw() -> Example:
            example = made_up(heads, rng) if rng.random() < simulated else real(turns, rng)
            return example if paired else example._replace(preop=None)

        return draw

    first = min(len(cases), _FIRST_CASES)
    if name == "finder":
        pool = cavity.Pool(first, _KEPT_CASES, every=5, shapes=((3, 40), (6, 32)))
        return cavity.finder_patches(mixed(_real_head, simulated_head, cases), pool, rng)
    pool = cavity.Pool(first, _KEPT_CASES, every=16, shapes=((16, 64),))
    draw = mixed(_real_slab, simulated_slab, [case for case in cases if case.facts["operated"]])
    return cavity.outliner_slices(draw, [Network.open(folder, "finder"), *kept], (name,), pool, rng)


def _blind_to_preop(name: str, model: keras.Model) -> None:
    """Zero the weights on the pre-op channels. Examples without a pre-op scan leave them at zero."""
    after, before = np.ones((1, 1, 1), np.float32), np.zeros((1, 1, 1), np.float32)
    seen, unseen = (
        encoding.finder_input(after, preop, after)
        if name == "finder"
        else encoding.outliner_input(after, preop, after, name, np.array([0]))
        for preop in (before, None)
    )
    kernel = model.weights[0]
    kernel.assign(kernel.numpy() * (seen == unseen).reshape(-1, 1))


def train(names: list[str], cases: list[Case], _validation: list[Case], method: Method, folder: Path) -> None:
    """Add these networks to a model folder. An epoch has one step for each case.

    Even with rehearsal a finder forgets some cavities, so the model keeps the finders that it started from.
    """
    real_share = np.mean([case.facts["paired"] for case in cases])
    paired = bool(method.simulated + (1 - method.simulated) * real_share >= _LEAST_PAIRED)
    if not paired:  # What it made of a pre-op scan would be anyone's guess.
        log.warning("Under a fifth of the examples have a pre-op scan, so the model will judge post-op scans alone")
    kept = finders(open_model(method.start)) if method.start and method.simulated and paired else []
    for number, finder in enumerate(kept, 1):
        save_network(folder, f"{KEPT_FINDER}{number}", finder.architecture, finder.build(), finder.training)
    steps = method.epochs * (method.steps_per_epoch or round(len(cases) / (1 - method.simulated)))
    for name in names:
        new = replace(cavity.FINDER, outputs=1) if name == "finder" else cavity.OUTLINER  # Masks show no infarcts.
        seed = method.random_seed + NETWORKS.index(name)
        fit(
            name,
            open_model(method.start)[name] if method.start else new,
            cavity.loss,
            partial(_batches, name, cases, method.simulated, paired, folder, kept),
            Schedule(steps, method.learning_rate, seed=seed, bfloat16=prefers_bfloat16()),
            folder,
            None if paired else partial(_blind_to_preop, name),
        )
