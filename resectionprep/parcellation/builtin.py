"""The bundled parcellator."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage
from scipy.special import softmax

from resectionprep.data import DATA
from resectionprep.imaging.resampling import (
    POINTS_AT_ONCE,
    block_mean,
    resample,
    resample_support,
    sample,
    sample_channels,
)
from resectionprep.imaging.template import COARSE, FINE
from resectionprep.imaging.volume import Grid, Volume, bounding_box
from resectionprep.networks.folder import Network
from resectionprep.networks.inference import features, head
from resectionprep.parcellation import encoding
from resectionprep.parcellation.encoding import STRUCTURES, TISSUE_OF_STRUCTURE, TISSUES
from resectionprep.parcellation.regions import GREY, MIRROR
from resectionprep.system.resources import in_parallel

WEIGHTS = DATA / "parcellator/parcellator.npz"
_GREY = [TISSUES.index(tissue) for tissue in GREY]
_MEMBERS = [np.flatnonzero(kind == TISSUE_OF_STRUCTURE) for kind in range(len(TISSUES))]


@dataclass(frozen=True, eq=False)
class Parcellation:
    """FreeSurfer-numbered `labels`, and the probability of grey matter."""

    labels: Volume
    grey: Volume

    @property
    def brain(self) -> Volume:
        """All labelled tissue with its ventricles and sulci."""
        brain = self.labels.with_data(self.labels.data > 0)
        box = bounding_box(brain.data, 4)
        brain.data[box] |= brain.crop(box).smoothed(2.0).data > 0.5
        return brain


def _predict(image: np.ndarray, network: Network) -> tuple[Volume, list[Volume], Volume]:
    """Logits of the tissues, of each tissue's structures, and of the right side.

    They are the mean for the head and its mirror, so that neither side is favoured.
    """
    members = [encoding.STRUCTURE_CHANNELS.start + numbers for numbers in _MEMBERS]
    tissues = np.zeros((*FINE.shape, len(TISSUES)), np.float32)
    structures = [np.zeros((*COARSE.shape, len(numbers)), np.float32) for numbers in members]
    right = Volume(np.zeros(COARSE.shape, np.float32), COARSE.affine)

    def add(output: np.ndarray, step: int, plane: int) -> None:
        half = head(network, output[plane]) / 2
        tissues[2 * plane : 2 * plane + 2] += encoding.tissue_logits(half[None])[::step]
        right.data[plane] += step * half[..., encoding.RIGHT_CHANNEL]
        for scores, numbers in zip(structures, members, strict=True):
            scores[plane] += half.take(numbers, axis=-1)

    for step in (1, -1):
        output = features(network, encoding.encode(image[::step], FINE)[None])[0, ::step]
        in_parallel(partial(add, output, step), range(len(output)))
        del output
    return Volume(tissues, FINE.affine), [Volume(scores, COARSE.affine) for scores in structures], right


def parcellate(scan: Volume, to_template: np.ndarray, grid: Grid, network: Network) -> Parcellation:
    """Label a standardised T1w `scan`. The result lies on `grid`, in the scan's world."""
    tissues, structures, right = _predict(resample(scan.moved(to_template), FINE).data, network)

    # Only the largest body of tissue is the brain.
    any_tissue = block_mean(np.stack(in_parallel(lambda plane: plane.argmax(-1) > 0, tissues.data))) > 0
    bodies, _ = ndimage.label(any_tissue)
    brain = ndimage.binary_dilation(bodies == np.argmax(np.bincount(bodies[any_tissue], minlength=2)[1:]) + 1)
    placed = Grid(grid.shape, to_template @ grid.affine)
    voxels = np.flatnonzero(resample_support(Volume(brain.astype(np.uint8), COARSE.affine), placed, order=0).data)
    labels, grey = np.zeros(grid.shape, np.int16), np.zeros(grid.shape, np.float32)

    def label(chunk: np.ndarray) -> None:
        points = apply_affine(placed.affine, np.transpose(np.unravel_index(chunk, grid.shape)))
        scores = sample_channels(tissues, points)
        kinds, found = np.argmax(scores, axis=1), np.zeros(len(chunk), np.int16)
        for kind in range(1, len(TISSUES)):
            best = sample_channels(structures[kind], points[kinds == kind]).argmax(1)
            found[kinds == kind] = STRUCTURES[_MEMBERS[kind]][best]
        labels.flat[chunk] = np.where(sample(right, points) > 0, MIRROR[found], found)
        grey.flat[chunk] = softmax(scores.T.copy(), axis=0)[_GREY].sum(0)

    in_parallel(label, np.array_split(voxels, 4 * len(voxels) // POINTS_AT_ONCE + 1))
    return Parcellation(Volume(labels, grid.affine), Volume(grey, grid.affine))
