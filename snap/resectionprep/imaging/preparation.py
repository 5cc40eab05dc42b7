"""From a user's file to a scan that the networks can read."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from resectionprep.data import DATA
from resectionprep.errors import BadDataError
from resectionprep.imaging.alignment import align_to_template
from resectionprep.imaging.conform import conform
from resectionprep.imaging.intensity import normalise, standardise
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import shipped_template, template_labels
from resectionprep.imaging.volume import Volume
from resectionprep.networks.folder import Network

LOCATOR = DATA / "locator/locator.npz"
_LEAST_LIKENESS = 0.05
_LEAST_COVERAGE = 0.3
_LEAST_CONTRAST = 1.0
# Hippocampus and amygdala: grey matter that an affine alone finds. The basal ganglia are too bright on some T1ws.
_DEEP_GREY = (17, 53, 18, 54)


@dataclass(frozen=True, eq=False)
class Prepared:
    """A standardised `image` in its own world, its affine `to_template`, and the share of the brain in view."""

    image: Volume
    to_template: np.ndarray
    coverage: float


def white_over_grey(image: Volume, to_template: np.ndarray) -> float:
    """How much brighter white matter is than deep grey matter. It is at most 1 on a T2w, a FLAIR or a CT."""
    labels, levels = template_labels(), []
    for wanted in ((2, 41), _DEEP_GREY):
        points = labels.with_data(np.isin(labels.data, wanted)).points()[::11]
        values = sample(image, apply_affine(np.linalg.inv(to_template), points))
        levels.append(np.percentile(values[values > 0], 60) if values.any() else np.nan)
    return float(levels[0] / levels[1])


def place(scan: Volume, source: Path) -> Prepared:
    """Align and standardise a normalised scan, or refuse `source` if it is no T1-weighted head."""
    template = shipped_template()
    found = align_to_template(scan, template, Network.of(LOCATOR))
    if found.likeness < _LEAST_LIKENESS or found.coverage < _LEAST_COVERAGE:
        raise BadDataError(
            f"{source} does not look like a T1-weighted head (likeness to the template {found.likeness:.2f}, "
            f"{found.coverage:.0%} of the brain in view). Check its contrast and the orientation in its header."
        )
    image = standardise(scan, found.to_template, template)
    if (contrast := white_over_grey(image, found.to_template)) < _LEAST_CONTRAST:
        raise BadDataError(
            f"{source} does not look like a T1-weighted head: its white matter is {contrast:.2f} times as bright as "
            "its grey matter. Is it a FLAIR, a T2w or a CT?"
        )
    return Prepared(image, found.to_template, found.coverage)


def prepare(path: Path) -> Prepared:
    return place(normalise(conform(path)), path)
