"""The steps that made the shipped template and models."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from scipy.special import logit

from resectionprep.cavity.encoding import VIEWS
from resectionprep.imaging.template import FINE, Template
from resectionprep.networks.folder import Network, save_network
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

    def finder(self) -> None:
        batches, first = partial(cavity.finder_batches, self._people), self.work / "finder"
        fit("finder", cavity.FINDER, cavity.loss, batches, self._schedule(8000), first)
        again = self._schedule(2600, 1e-3, 0.8, seed=1)
        fit("finder", Network.open(first, "finder"), cavity.loss, batches, again, self.out / "cavity")

    def outliners(self) -> None:
        """One network learns all three views, which triples what each has seen; then each view gets its own copy."""
        folder, first, shared, tuned = self.out / "cavity", *(self.work / name for name in ("2d", "shared", "views"))
        batches = partial(cavity.outliner_batches, self._people, Network.open(folder, "finder"))
        every, again = partial(batches, tuple(VIEWS)), self._schedule(3600, 1e-3, 0.8, seed=4)
        fit("outliner", cavity.OUTLINER, cavity.loss, every, self._schedule(10000), first)
        fit("outliner", Network.open(first, "outliner"), cavity.loss, every, again, shared)
        for seed, view in enumerate(VIEWS, 5):
            schedule = self._schedule(150, 2e-4, 1, seed)
            fit(view, Network.open(shared, "outliner"), cavity.loss, partial(batches, (view,)), schedule, tuned)
            lean_to_cavity(Network.open(tuned, view), folder)


def lean_to_cavity(outliner: Network, folder: Path) -> None:
    """Save an outliner that says cavity from a probability of 0.4. At 0.5 it draws held-out cavities too small."""
    model = outliner.build()
    model.layers[-1].bias.assign_add([-logit(0.4)])
    save_network(folder, outliner.weights.stem, outliner.architecture, model, outliner.training)
