"""Affine alignment of a head to the template.

A small network, the locator, says for every 5 mm voxel whether it lies in the brain and where in the template it
belongs; a robust least-squares fit turns that into an affine. There is no search to get stuck in, so the neck, the
origin, the contrast, a missing scalp and a missing lobe do not matter. The head must lie within about 60° of upright,
so one that lies otherwise is first turned by right angles.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from resectionprep.imaging.resampling import downsample, in_view, resample, sample
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.networks.folder import Network
from resectionprep.networks.inference import logits

SPACING_MM = 5.0
CANONICAL = Grid((48, 48, 48), from_matvec(np.eye(3) * SPACING_MM, [-117.5, -135.0, -115.0]))
# The network gives template coordinates as (position - CENTRE) / SCALE_MM.
CENTRE = np.array([0.0, -18.0, 10.0], np.float32)
SCALE_MM = 20.0
# The 24 ways to turn a box onto itself, from no turn at all.
TURNS = sorted((from_matvec(turn.round()) for turn in Rotation.create_group("O").as_matrix()), key=np.trace)[::-1]
_FEWEST_VOXELS = 1000
_TURNS_REFINED = 3
_CLOSE_FIT_MM, _EVEN_STRETCH = 2.0, 1.25
_REFINEMENTS, _SETTLED_MM = 6, 1.0
_BRAIN_CORNERS = CENTRE + (np.array(list(np.ndindex(2, 2, 2))) - 0.5) * [80, 100, 80]
_NEIGHBOURS_MM = 2 * np.r_[np.eye(3), -np.eye(3)]


@dataclass(frozen=True, eq=False)
class Alignment:
    """`to_template` takes the scan's world to the template's.

    `error_mm` is the median distance between where it sends a brain voxel and where the locator does. It is
    infinite if the locator saw no brain.
    """

    to_template: np.ndarray
    error_mm: float

    @property
    def fits_well(self) -> bool:
        """Whether the fit is as close, and stretches the head as evenly, as no wrong pose's does."""
        most, _, least = np.linalg.svd(self.to_template[:3, :3], compute_uv=False)
        return bool(self.error_mm < _CLOSE_FIT_MM and most < _EVEN_STRETCH * least)


def soften(scan: Volume) -> Volume:
    """The scan at 2.5 mm, smooth enough to be read at `SPACING_MM` in any pose."""
    return downsample(scan, Grid.around(scan.grid.corners(), SPACING_MM / 2)).smoothed(1.5)


def encode(image: np.ndarray) -> np.ndarray:
    """Network input: brightness against that of typical tissue, and its root, which flattens fat."""
    tissue = image[image > image.mean()]
    scaled = np.clip(image / np.median(tissue), 0, 3) if tissue.size else image
    return np.stack([scaled - 0.5, np.sqrt(scaled) - 0.5], axis=-1, dtype=np.float32)


def _refit(soft: Volume, start: np.ndarray, grid: Grid, network: Network) -> Alignment:
    """Improve the affine `start`, from the locator's view of the scan so placed on `grid`, and of its mirror."""
    image = resample(soft.moved(start), grid)
    plain, mirrored = logits(network, np.stack([encode(image.data), encode(image.data[::-1])]))
    output = (plain + mirrored[::-1] * [-1, 1, 1, 1]) / 2
    bodies, _ = ndimage.label(output[..., 3] > 0)
    brain = bodies == np.bincount(bodies.ravel(), minlength=2)[1:].argmax() + 1
    if brain.sum() < _FEWEST_VOXELS:
        return Alignment(start, np.inf)
    points = image.with_data(brain).points()
    design = np.c_[points - points.mean(0), np.ones(len(points))]
    target, weights = output[brain][:, :3] * SCALE_MM + CENTRE, np.ones((len(points), 1))
    for _ in range(8):
        solution = np.linalg.lstsq(design * weights, target * weights, rcond=None)[0]
        error_mm = np.linalg.norm(design @ solution - target, axis=1, keepdims=True)
        weights = 1 / np.sqrt(1 + (error_mm / np.median(error_mm)) ** 2)
    matrix = solution[:3].T
    if not 0.3 < np.linalg.det(matrix) < 8:
        return Alignment(start, np.inf)
    return Alignment(from_matvec(matrix, solution[3] - matrix @ points.mean(0)) @ start, float(np.median(error_mm)))


def alignments(scan: Volume, network: Network) -> Iterator[Alignment]:
    """Ways to lay a normalised `scan` on the template: from its header's pose, then from the most promising turns."""
    soft = soften(scan)

    def rough(turn: np.ndarray) -> Alignment:
        return _refit(soft, turn, Grid.around(apply_affine(turn, scan.grid.corners()), SPACING_MM), network)

    def refined(found: Alignment) -> Alignment:
        for _ in range(_REFINEMENTS):
            before, found = found, _refit(soft, found.to_template, CANONICAL, network)
            corners = apply_affine(found.to_template @ np.linalg.inv(before.to_template), _BRAIN_CORNERS)
            if np.abs(corners - _BRAIN_CORNERS).max() < _SETTLED_MM:
                break
        return found

    yield refined(rough(TURNS[0]))
    yield from map(refined, sorted(map(rough, TURNS[1:]), key=lambda found: found.error_mm)[:_TURNS_REFINED])


def coverage(scan: Volume, to_template: np.ndarray) -> float:
    """The share of the template's brain for which a normalised `scan` has signal."""
    brain = shipped_template().brain
    places = apply_affine(np.linalg.inv(to_template), brain.with_data(brain.data > 0.5).points()[::7])
    near = places[:, None] + _NEIGHBOURS_MM  # Fluid can be 0 in places, but not all around.
    return float(np.mean(in_view(scan.grid, places) & (sample(scan, near, order=0).max(1) > 0)))
