"""What kind of scan this is, and whether it lies rightly on the template.

A 2D network, the inspector, answers both from six slices at 2 mm, each beside the template's own.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from nibabel.affines import apply_affine
from scipy.special import expit, softmax

from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.networks.folder import Network
from resectionprep.networks.inference import logits

T1W, T2W, FLAIR, CT = CONTRASTS = ("T1w", "T2w", "FLAIR", "CT")
INPUTS, OUTPUTS = 4, len(CONTRASTS) + 1
SPACING_MM, _SIDE = 2.0, 96
_MIDDLE = np.array([0.0, -17.0, 6.0])
# The axis that each slice lies across, and its place on that axis in template space.
_SLICES = ((2, -16), (2, 6), (2, 30), (1, -22), (0, -26), (0, 26))


@dataclass(frozen=True)
class Inspection:
    """The probability of each of `CONTRASTS`, and that the alignment is right."""

    contrasts: dict[str, float]
    aligned: float

    @property
    def contrast(self) -> str:
        return max(self.contrasts, key=self.contrasts.__getitem__)


@cache
def slice_points() -> np.ndarray:
    """Template coordinates (slices, height, width, 3) of the pixels that the inspector sees."""
    plane = (np.moveaxis(np.indices((_SIDE, _SIDE)), 0, -1) - (_SIDE - 1) / 2) * SPACING_MM
    return np.stack([np.insert(plane + np.delete(_MIDDLE, axis), axis, at, axis=-1) for axis, at in _SLICES])


@cache
def _template_slices() -> tuple[np.ndarray, np.ndarray]:
    template = shipped_template()
    return sample(template.head, slice_points()), sample(template.brain, slice_points())


def encode(slices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The network's input for a scan's values at `slice_points`, and each pixel's weight in the answer."""
    head, brain = _template_slices()
    seen = (brain > 0.5) & (slices > 0)
    scaled = slices / np.median(slices[seen]) if seen.any() else slices
    channels = np.stack([np.clip(2 * scaled - 2, -2, 2), np.log1p(np.minimum(scaled, 50)) - 0.7, head, brain], axis=-1)
    return channels.astype(np.float32), (seen / max(seen.sum(), 1)).astype(np.float32)


def inspect(scan: Volume, to_template: np.ndarray, network: Network) -> Inspection:
    """Judge a normalised `scan`, smoothed to `SPACING_MM`, as `to_template` places it."""
    channels, weights = encode(sample(scan, apply_affine(np.linalg.inv(to_template), slice_points())))
    *contrasts, aligned = np.tensordot(weights, logits(network, channels), 3)
    probabilities = dict(zip(CONTRASTS, softmax(contrasts).tolist(), strict=True))
    return Inspection(probabilities, float(expit(aligned)) if weights.any() else 0.0)
