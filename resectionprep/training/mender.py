"""Training the mender, which corrects an outline at a click, on the networks' own errors and simulated clicks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from resectionprep.cavity import encoding
from resectionprep.imaging.masks import sites
from resectionprep.imaging.template import COARSE
from resectionprep.imaging.volume import window
from resectionprep.networks.folder import Network
from resectionprep.networks.inference import logits
from resectionprep.training import cavity
from resectionprep.training.clinic import ClinicScan
from resectionprep.training.corpus import Person
from resectionprep.training.examples import Example, simulated_head, subjects
from resectionprep.training.fitting import Batch

ARCHITECTURE = replace(cavity.FINDER, inputs=encoding.MENDER_INPUTS, outputs=1)
_SIDE, _MOST_SITES = 40, 3


@dataclass(frozen=True)
class _Attempt:
    """A box of the finder's input with the `truth` (negative where unknown), an outline, and the clicks so far."""

    channels: np.ndarray
    truth: np.ndarray
    mask: np.ndarray
    clicks: tuple[np.ndarray, ...] = ()

    def clicked(self, rng: np.random.Generator) -> "_Attempt":
        """With one more click, likelier the deeper it lies in an error."""
        errors = (self.truth > 0.5) & ~self.mask, (self.truth >= 0) & (self.truth <= 0.5) & self.mask
        odds = np.ravel(sum(ndimage.distance_transform_cdt(error, "taxicab") ** 5.0 for error in errors))
        if not odds.any():
            return self
        click = np.unravel_index(rng.choice(odds.size, p=odds / odds.sum()), self.mask.shape)
        return replace(self, clicks=(*self.clicks, np.array(click)))

    def inputs(self, rng: np.random.Generator) -> np.ndarray:
        clicks = np.array(self.clicks, int).reshape(-1, 3)
        inside, clicks = self.truth[*clicks.T] > 0.5, clicks + rng.uniform(-0.4, 0.4, clicks.shape)
        return encoding.mender_input(self.channels, self.mask, clicks[inside], clicks[~inside])

    def spoilt(self, rng: np.random.Generator) -> "_Attempt":
        """With an error that the finder makes too seldom in simulation: it misses all or a part, or leaks."""
        voxels, points = np.moveaxis(np.indices(self.mask.shape), 0, -1), np.argwhere(self.mask)
        kind = rng.choice(["missed", "part", "leak"], p=(0.4, 0.25, 0.35)) if len(points) else "leak"
        if kind == "missed":
            return replace(self, mask=np.zeros_like(self.mask))
        offsets = voxels - (rng.choice(points) if len(points) else _SIDE / 2)
        rough = 12 * ndimage.gaussian_filter(rng.normal(size=self.mask.shape), 2)
        if kind == "part":
            return replace(self, mask=self.mask & (offsets @ rng.normal(0, 0.6, 3) + rough > 0))
        brightness = ndimage.gaussian_filter(self.channels[..., 0].astype(np.float32), 0.6)
        distance = np.linalg.norm((offsets - rng.normal(0, 4, 3)) * rng.uniform(0.7, 1.4, 3), axis=-1)
        leak = distance + rough + rng.uniform(0, 12) * (brightness - 0.2) < rng.uniform(2, 8)
        return replace(self, mask=self.mask | (leak & (self.channels[..., 5] > -0.9)))


def _finders_attempts(patient: Example, finder: Network, rng: np.random.Generator) -> Iterator[_Attempt]:
    """Around each site and each infarct, and at times somewhere else; with the pre-op scan and without."""
    context = encoding.finder_context(COARSE)
    masks = [share.with_data(share.data > 0.5) for share in (patient.cavity, patient.defect) if share]
    places = [np.argwhere(site.data) for mask in masks for site in sites(mask, 6, cropped=False)]
    places += [np.argwhere(context > 0.1)] * (not places or rng.random() < 0.15)
    for preop in (None, patient.preop):
        channels = encoding.finder_input(patient.postop.data, preop.data if preop else None, context)
        for points in places[:_MOST_SITES]:
            box = window(rng.choice(points), (_SIDE,) * 3, COARSE.shape)
            unknown = patient.unsure.data[box] > 0.2 if patient.unsure else False
            truth = np.where(unknown, cavity.UNKNOWN, patient.cavity.data[box]).astype(np.float16)
            yield _Attempt(channels[box].astype(np.float16), truth, logits(finder, channels[box][None])[0, ..., 0] > 0)


def batches(
    people: list[Person],
    clinic: list[ClinicScan],
    finder: Network,
    earlier: Network | None,
    pool: cavity.Pool,
    rng: np.random.Generator,
) -> Iterator[Batch]:
    """Errors come from the `finder`, and those that are left after a click from an `earlier` mender."""
    heads = subjects(people, clinic, 0.55, 2, rng)

    def wrongness(attempt: _Attempt) -> float:
        truth, known = attempt.truth > 0.5, attempt.truth >= 0
        return float(((truth ^ attempt.mask) & known).sum() / (truth.sum() + attempt.mask.sum() + 20))

    def make() -> tuple[list[_Attempt], np.ndarray]:
        attempts = list(_finders_attempts(simulated_head(heads, rng), finder, rng))
        if earlier:
            begun = max(attempts, key=wrongness)
            for _ in range(2):
                begun = (begun if wrongness(begun) > 0.15 else begun.spoilt(rng)).clicked(rng)
                attempts.append(begun := replace(begun, mask=logits(earlier, begun.inputs(rng)[None])[0, ..., 0] > 0))
        odds = np.array([0.1 + wrongness(attempt) for attempt in attempts])
        return attempts, odds / odds.sum()

    def patch(case: tuple[list[_Attempt], np.ndarray], side: int) -> Batch:
        attempt = case[0][rng.choice(len(case[0]), p=case[1])]
        if not attempt.clicks and rng.random() > 3 * wrongness(attempt):
            attempt = attempt.spoilt(rng)
        attempt = attempt.clicked(rng)
        centre = attempt.clicks[-1] if attempt.clicks else np.full(3, _SIDE / 2)
        box, step = window(centre + rng.normal(0, 3, 3), (side,) * 3, attempt.mask.shape), rng.choice([-1, 1])
        return attempt.inputs(rng)[box][::step], attempt.truth[box][::step, ..., None]

    return pool.batches(make, patch, rng)
