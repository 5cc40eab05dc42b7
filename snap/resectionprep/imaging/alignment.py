"""Affine alignment of a head to the template.

A small network says, for every 5 mm voxel, whether it lies in the brain and where in the template it
belongs; a robust least-squares fit turns that into an affine. There is no search to get stuck in, so the
neck, the origin, a missing scalp, gadolinium and a missing lobe do not matter.
"""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.special import expit

from resectionprep.imaging.resampling import downsample, in_view, resample, sample
from resectionprep.imaging.template import Template
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.networks.folder import Network
from resectionprep.networks.inference import logits

SPACING_MM = 5.0
CANONICAL = Grid((48, 48, 48), from_matvec(np.eye(3) * SPACING_MM, [-117.5, -135.0, -115.0]))
# The network gives template coordinates as (position - CENTRE) / SCALE_MM.
CENTRE = np.array([0.0, -18.0, 10.0], np.float32)
SCALE_MM = 20.0
_FEWEST_VOXELS = 1000


@dataclass(frozen=True, eq=False)
class Alignment:
    """`to_template` takes the scan's world to the template's.

    `likeness` is the correlation of the aligned brain with the template's: positive for a T1w head, near 0
    for anything that is no head, negative for a T2w. `coverage` is the share of the brain in view.
    """

    to_template: np.ndarray
    likeness: float
    coverage: float


def soften(scan: Volume) -> Volume:
    """The scan at 2.5 mm, smooth enough to be read at `SPACING_MM` in any pose."""
    return downsample(scan, Grid.around(scan.grid.corners(), SPACING_MM / 2)).smoothed(1.5)


def encode(image: np.ndarray) -> np.ndarray:
    """Network input: brightness against that of typical tissue, and its root, which flattens fat."""
    tissue = image[image > image.mean()]
    scaled = np.clip(image / np.median(tissue), 0, 3) if tissue.size else image
    return np.stack([scaled - 0.5, np.sqrt(scaled) - 0.5], axis=-1, dtype=np.float32)


def _fit(image: Volume, network: Network) -> np.ndarray:
    """The affine from `image`'s world to the template, from the network's view of it and of its mirror."""
    plain, mirrored = logits(network, np.stack([encode(image.data), encode(image.data[::-1])]), exact=True)
    output = (plain + mirrored[::-1] * [-1, 1, 1, 1]) / 2
    brain = expit(output[..., 3]) > 0.5
    if brain.sum() < _FEWEST_VOXELS:
        return np.eye(4)
    points = image.with_data(brain).points()
    design = np.c_[points - points.mean(0), np.ones(len(points))]
    target, weights = output[brain][:, :3] * SCALE_MM + CENTRE, np.ones((len(points), 1))
    for _ in range(8):
        solution = np.linalg.lstsq(design * weights, target * weights, rcond=None)[0]
        error_mm = np.linalg.norm(design @ solution - target, axis=1, keepdims=True)
        weights = 1 / np.sqrt(1 + (error_mm / np.median(error_mm)) ** 2)
    matrix = solution[:3].T
    if not 0.3 < np.linalg.det(matrix) < 8:
        return np.eye(4)
    return from_matvec(matrix, solution[3] - matrix @ points.mean(0))


def align_to_template(scan: Volume, template: Template, network: Network) -> Alignment:
    """Find the affine that lays a normalised T1w `scan` on the template."""
    soft = soften(scan)
    to_template = _fit(resample(soft, Grid.around(scan.grid.corners(), SPACING_MM)), network)
    for _ in range(2):
        to_template = _fit(resample(soft.moved(to_template), CANONICAL), network) @ to_template

    points = template.brain.with_data(template.brain.data > 0.5).points()[::7]
    places = apply_affine(np.linalg.inv(to_template), points)
    values = sample(soft, places)
    seen = in_view(scan.grid, places) & (values > 0.01 * soft.data.max())
    likeness = 0.0
    if seen.sum() > 100 and values[seen].std() > 0:
        likeness = float(np.corrcoef(values[seen], sample(template.head, points[seen]))[0, 1])
    return Alignment(to_template, likeness, float(seen.mean()))
