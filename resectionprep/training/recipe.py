"""The steps that made the shipped template and models."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from resectionprep.cavity.encoding import VIEWS
from resectionprep.imaging.template import FINE, Template
from resectionprep.networks.folder import Network, save_network
from resectionprep.networks.unet import UNet
from resectionprep.parcellation.builtin import parcellate
from resectionprep.training import cavity, corpus, locator, parcellator
from resectionprep.training.fitting import Schedule, fit


@dataclass(frozen=True)
class Recipe:
    """Each method is a stage, and needs those above it."""

    data: Path
    work: Path
    out: Path
    length: float = 1.0
    bfloat16: bool = False

    @cached_property
    def _people(self) -> list[corpus.Person]:
        return corpus.people(self.work / "corpus")

    def _schedule(
        self, steps: int, rate: float = Schedule.rate, decay: float = Schedule.decay, seed: int = 0
    ) -> Schedule:
        return Schedule(max(round(steps * self.length), 1), rate, decay, seed, self.bfloat16)

    def prepare(self) -> None:
        corpus.prepare(self.data, self.work / "corpus")
        corpus.average(self.data, self.work / "corpus").save(self.out / "template")

    def locator(self) -> None:
        batches = partial(locator.batches, self._people)
        fit("locator", locator.ARCHITECTURE, locator.loss, batches, self._schedule(3500), self.out / "locator")

    def first_parcellator(self) -> None:
        batches = partial(parcellator.batches, self._people, parcellator.SHARES)
        fit(
            "parcellator",
            parcellator.ARCHITECTURE,
            parcellator.loss,
            batches,
            self._schedule(1500),
            self.work / "first",
        )

    def label(self) -> None:
        networks = (
            Network.open(self.out / "locator", "locator"),
            Network.open(self.work / "first", "parcellator"),
        )
        corpus.label(self.work / "corpus", Template.load(self.out / "template"), *networks)

    def parcellator(self) -> None:
        folder, start = self.out / "parcellator", Network.open(self.work / "first", "parcellator")
        batches = partial(parcellator.batches, self._people)
        broad, final = partial(batches, parcellator.SHARES), partial(batches, parcellator.FINAL_SHARES)
        fit("parcellator", start, parcellator.loss, broad, self._schedule(9000, seed=1), self.work / "broad")
        start, schedule = Network.open(self.work / "broad", "parcellator"), self._schedule(1500, 5e-4, 1, seed=2)
        fit("parcellator", start, parcellator.loss, final, schedule, folder)
        icbm = next(person for person in self._people if person.name == "mni2009casym")
        labels = parcellate(icbm.image, np.eye(4), FINE, Network.open(folder, "parcellator")).labels
        labels.save(self.out / "template/dseg.nii.gz")

    def _in_rounds(self, name: str, start: UNet | Network, batches: Callable, *rounds: Schedule) -> list[Network]:
        """Each round raises the rate again, and leaves its network in a work folder of its own."""
        pool, trained = cavity.Pool(first=math.ceil(60 * min(self.length, 1)), kept=400), list[Network]()
        for number, schedule in enumerate(rounds, 1):
            folder = self.work / f"{name}-{number}"
            fit(name, trained[-1] if trained else start, cavity.loss, partial(batches, pool), schedule, folder)
            trained.append(Network.open(folder, name))
        return trained

    def finder(self) -> None:
        rounds = self._schedule(8000), self._schedule(2600, 1e-3, 0.8, 1), self._schedule(9000, 1.2e-3, 0.9, 2)
        _, before, last = self._in_rounds(
            "finder", cavity.FINDER, partial(cavity.finder_batches, self._people), *rounds
        )
        save_finder(before, last, self.out / "cavity")

    def outliners(self) -> None:
        """One network learns all three views, which triples what each has seen.

        It is taught with the finder of the round before the last, whose mistakes it learns to mend.
        """
        rounds = self._schedule(10000), self._schedule(3600, 1e-3, 0.8, 4), self._schedule(17000, 1.2e-3, 0.9, 5)
        batches = partial(cavity.outliner_batches, self._people, Network.open(self.work / "finder-2", "finder"))
        save_outliners(self._in_rounds("outliner", cavity.OUTLINER, batches, *rounds)[-1], self.out / "cavity")


def save_finder(before: Network, last: Network, folder: Path) -> None:
    """A blend of two rounds, made more decisive. The `last` alone is too unsure of a real defect in dark gliosis."""
    model = last.build()
    pairs = zip(before.build().get_weights(), model.get_weights(), strict=True)
    *hidden, kernel, bias = (0.25 * old + 0.75 * new for old, new in pairs)
    model.set_weights([*hidden, 1.5 * kernel, 1.5 * bias + 0.7])
    save_network(folder, "finder", last.architecture, model, last.training)


def save_outliners(outliner: Network, folder: Path) -> None:
    """A copy for each view, since a centre's fine-tuning changes each in its own way."""
    model = outliner.build()
    for view in VIEWS:
        save_network(folder, view, outliner.architecture, model, outliner.training)
