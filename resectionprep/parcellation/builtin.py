"""The bundled parcellator."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage
from scipy.special import softmax

from resectionprep.imaging.resampling import (
    POINTS_AT_ONCE,
    block_mean,
    neighbours,
    resample,
    sample,
)
from resectionprep.imaging.template import COARSE, FINE
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.networks.folder import Network
from resectionprep.networks.inference import logits
from resectionprep.parcellation import encoding
from resectionprep.parcellation.encoding import STRUCTURES, TISSUE_OF_STRUCTURE, TISSUES
from resectionprep.parcellation.regions import GREY, MIRROR

_GREY = [TISSUES.index(tissue) for tissue in GREY]
# The channels of a mirrored head's output, in the order of the unmirrored one's.
_UNMIRROR = np.arange(encoding.OUTPUTS)
_UNMIRROR[encoding.TISSUE_CHANNELS] = np.roll(_UNMIRROR[encoding.TISSUE_CHANNELS], 4 * len(TISSUES))


@dataclass(frozen=True, eq=False)
class Parcellation:
    """FreeSurfer-numbered `labels`, and the probability of grey matter."""

    labels: Volume
    grey: Volume

    @property
    def brain(self) -> Volume:
        """All labelled tissue with its ventricles and sulci."""
        closed = self.labels.with_data(self.labels.data > 0).smoothed(2.0).data > 0.5
        return self.labels.with_data(closed | (self.labels.data > 0))


def _predict(image: np.ndarray, network: Network) -> np.ndarray:
    """Mean logits for the head and its mirror, so that neither side is favoured."""
    output = logits(network, encoding.encode(image, FINE)[None])[0] / 2
    mirrored = logits(network, encoding.encode(image[::-1], FINE)[None])[0]
    scale = np.where(np.arange(encoding.OUTPUTS) == encoding.RIGHT_CHANNEL, -0.5, 0.5).astype(np.float32)
    for plane, other in zip(output, mirrored[::-1], strict=True):
        plane += other.take(_UNMIRROR, axis=-1) * scale
    return output


def _interpolate(channels: np.ndarray, grid: Grid, points: np.ndarray) -> np.ndarray:
    """(points, channels) from an array (*grid.shape, channels)."""
    rows, total = channels.reshape(-1, channels.shape[-1]), np.zeros((len(points), channels.shape[-1]), np.float32)
    for index, weight in neighbours(grid, points):
        total += rows.take(index, axis=0) * weight[:, None]
    return total


def parcellate(scan: Volume, to_template: np.ndarray, grid: Grid, network: Network) -> Parcellation:
    """Label a standardised T1w `scan`. The result lies on `grid`, in the scan's world."""
    output = _predict(resample(scan.moved(to_template), FINE).data, network)
    tissues = encoding.tissue_logits(output)
    right = Volume(output[..., encoding.RIGHT_CHANNEL].copy(), COARSE.affine)
    members = [np.flatnonzero(kind == TISSUE_OF_STRUCTURE) for kind in range(len(TISSUES))]
    structures = [output[..., encoding.STRUCTURE_CHANNELS].take(chosen, axis=-1) for chosen in members]

    # Only the largest body of tissue is the brain.
    any_tissue = block_mean(tissues.argmax(-1) > 0) > 0
    bodies, _ = ndimage.label(any_tissue)
    brain = ndimage.binary_dilation(bodies == np.argmax(np.bincount(bodies[any_tissue], minlength=2)[1:]) + 1)
    placed = Grid(grid.shape, to_template @ grid.affine)
    near = resample(Volume(brain.astype(np.uint8), COARSE.affine), placed, order=0)
    voxels = np.flatnonzero(near.data)

    labels, grey = np.zeros(grid.shape, np.int16), np.zeros(grid.shape, np.float32)
    for start in range(0, len(voxels), POINTS_AT_ONCE):
        chunk = voxels[start : start + POINTS_AT_ONCE]
        points = apply_affine(placed.affine, np.transpose(np.unravel_index(chunk, grid.shape)))
        scores = _interpolate(tissues, FINE, points)
        kinds, found = np.argmax(scores, axis=1), np.zeros(len(chunk), np.int16)
        for kind in range(1, len(TISSUES)):
            best = _interpolate(structures[kind], COARSE, points[kinds == kind]).argmax(1)
            found[kinds == kind] = STRUCTURES[members[kind]][best]
        labels.flat[chunk] = np.where(sample(right, points) > 0, MIRROR[found], found)
        grey.flat[chunk] = softmax(scores, axis=1)[:, _GREY].sum(1)
    return Parcellation(Volume(labels, grid.affine), Volume(grey, grid.affine))
