"""The steps that made the shipped template and models."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import keras
import numpy as np

from resectionprep.cavity.networks import SHARED_OUTLINER, open_model
from resectionprep.imaging.template import FINE, Template
from resectionprep.networks.folder import Network, save_network
from resectionprep.networks.unet import UNet
from resectionprep.parcellation.builtin import parcellate
from resectionprep.training import cavity, clinic, corpus, inspector, locator, mender, parcellator
from resectionprep.training.fitting import Schedule, fit


@dataclass(frozen=True)
class Recipe:
    """Each method is a stage, and needs those above it.

    `start` is the `data` folder of an earlier release, whose locator and cavity networks are trained further.
    """

    data: Path
    work: Path
    out: Path
    start: Path
    length: float = 1.0
    bfloat16: bool = False

    @cached_property
    def _people(self) -> list[corpus.Person]:
        return corpus.people(self.work / "corpus")

    @cached_property
    def _clinic(self) -> list[clinic.ClinicScan]:
        return clinic.scans(self.work / "clinic")

    def _schedule(
        self, steps: int, rate: float = Schedule.rate, decay: float = Schedule.decay, seed: int = 0
    ) -> Schedule:
        return Schedule(max(round(steps * self.length), 1), rate, decay, seed, self.bfloat16)

    def prepare(self) -> None:
        corpus.prepare(self.data, self.work / "corpus")
        corpus.average(self.data, self.work / "corpus").save(self.out / "template")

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

    def _label(self, parcellator: Path) -> tuple[Network, Network]:
        networks = Network.open(self.start / "locator", "locator"), Network.open(parcellator, "parcellator")
        corpus.label(self.work / "corpus", Template.load(self.out / "template"), *networks)
        return networks

    def label(self) -> None:
        self._label(self.work / "first")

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

    def relabel(self) -> None:
        """The finished parcellator's labels for every scan, hospital scans included. Surgery is planned on them."""
        clinic.prepare(self.data, self.work / "clinic", *self._label(self.out / "parcellator"))

    def locator(self) -> None:
        start, schedule = Network.open(self.start / "locator", "locator"), self._schedule(3500, 1.2e-3, 0.8, seed=1)
        batches = partial(locator.batches, self._people, self._clinic)
        fit("locator", start, locator.loss, batches, schedule, self.out / "locator")

    def inspector(self) -> None:
        batches = partial(inspector.batches, self._people, self._clinic)
        fit("inspector", inspector.ARCHITECTURE, inspector.loss, batches, self._schedule(2400), self.out / "locator")

    def _pool(self, every: int, *shapes: tuple[int, int]) -> cavity.Pool:
        return cavity.Pool(math.ceil(30 * min(self.length, 1)), 400, every, shapes)

    def finder(self) -> None:
        """Further training teaches hospital scans, but costs some of what was known. A blend of both keeps most."""
        start = _reshaped(open_model(self.start / "cavity")["finder"], cavity.FINDER, self.work / "start")
        batches = partial(cavity.finder_batches, self._people, self._clinic, self._pool(6, (3, 40), (6, 32), (6, 32)))
        fit("finder", start, cavity.loss, batches, self._schedule(2800, 1.3e-3, 0.7, seed=3), self.work / "last")
        _blend("finder", start, Network.open(self.work / "last", "finder"), 0.8, self.out / "cavity")

    def outliner(self) -> None:
        """One network learns all three views, and to mend the mistakes of the earlier release's finder."""
        start, first = open_model(self.start / "cavity"), self.work / "first"
        pool = self._pool(14, (16, 64))
        batches = partial(cavity.outliner_batches, self._people, self._clinic, start["finder"], pool)
        fit(SHARED_OUTLINER, start["axial"], cavity.loss, batches, self._schedule(2500, 1.5e-3, 0.2, seed=5), first)
        begun, schedule = Network.open(first, SHARED_OUTLINER), self._schedule(3300, 1e-3, 0.9, seed=6)
        fit(SHARED_OUTLINER, begun, cavity.loss, batches, schedule, self.out / "cavity")

    def mender(self) -> None:
        """It starts as the finder, and learns from the finder's errors first, then from its own too."""
        finder, first = Network.open(self.out / "cavity", "finder"), self.work / "first"
        start, pool = _reshaped(finder, mender.ARCHITECTURE, self.work / "start"), self._pool(8, (4, 32), (8, 24))
        batches = partial(mender.batches, self._people, self._clinic, finder)
        fit("mender", start, cavity.loss, partial(batches, None, pool), self._schedule(1000, 1.3e-3, 0.2, 7), first)
        begun, schedule = Network.open(first, "mender"), self._schedule(2400, 1e-3, 0.9, seed=8)
        fit("mender", begun, cavity.loss, partial(batches, begun, pool), schedule, self.out / "mender")

    def sclerosis(self) -> None:
        """The parcellator learns to follow a hippocampus of any size."""
        start, batches = Network.open(self.out / "parcellator", "parcellator"), parcellator.sclerosis_batches
        schedule = self._schedule(1400, 4e-4, 1, seed=9)
        fit("parcellator", start, parcellator.loss, partial(batches, self._people), schedule, self.out / "parcellator")


def _reshaped(finder: Network, architecture: UNet, folder: Path) -> Network:
    """A `finder` in another shape. New channels start at random and feed no old one, so its answer stays."""
    keras.utils.set_random_seed(0)
    model = architecture.build()
    weights = model.get_weights()
    weights[-1] -= 6  # A new output starts by seeing nothing.
    for new, old in zip(weights, finder.build().get_weights(), strict=True):
        shared = tuple(map(slice, np.minimum(new.shape, old.shape)))
        new[..., : old.shape[-1]] = 0
        new[shared] = old[shared]
    model.set_weights(weights)
    save_network(folder, "finder", architecture, model, finder.training)
    return Network.open(folder, "finder")


def _blend(name: str, start: Network, trained: Network, share: float, folder: Path) -> None:
    """Save the weights that lie this `share` of the way from `start` to `trained`."""
    model = trained.build()
    pairs = zip(start.build().get_weights(), model.get_weights(), strict=True)
    model.set_weights([old + share * (new - old) for old, new in pairs])
    save_network(folder, name, trained.architecture, model, [*trained.training, {"blend": share}])
