"""Registration of a pre-op scan to a post-op scan."""

import numpy as np
from scipy import ndimage

from resectionprep.imaging.itk import register_linear, register_syn, seed_ants, to_ants
from resectionprep.imaging.masks import dice, dilated, sites
from resectionprep.imaging.resampling import downsample, resample
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Grid, Volume, bounding_box, nearest_rigid
from resectionprep.imaging.warp import Warp
from resectionprep.registration.collapse import fit_collapse

_FIELD_MM, _COARSE_MM = 2.5, 4.0
_AROUND_MM, _FINE_VOXELS = 20, 280_000
_WALL_MM = 3.2  # Gliosis, blood and the outline's own error lie this close to a cavity.
_ENHANCING_MM = 8  # A wall may enhance this far out. In a histogram it would pass for the brightest tissue.
_BRIGHTER, _DARKER = 0.15, 0.12  # White matter is 1.
_FEWEST_VOXELS = 100
_ALIKE_DICE, _ALIKE_MM = 0.95, 4


def rigid(postop: Volume, preop: Volume, guess: np.ndarray, brain: Volume) -> np.ndarray:
    """The rigid transform from post-op to pre-op points, from an affine `guess` and a post-op `brain` mask."""
    points = brain.points()
    start, grid = nearest_rigid(guess, points.mean(0)), Grid.around(points, 2.0, margin_mm=10)
    fixed, moving = downsample(postop, grid), downsample(preop.moved(np.linalg.inv(start)), grid)
    used = resample(brain, grid, order=0)
    return start @ register_linear(
        fixed,
        moving,
        "Rigid",
        initial_transform="Identity",
        mask=to_ants(used.with_data(used.data * (fixed.data > 0) * (moving.data > 0))),
        mask_all_stages=True,
        aff_iterations=(60, 25),
        aff_shrink_factors=(2, 1),
        aff_smoothing_sigmas=(1, 0),
        aff_random_sampling_rate=0.25,
    )


def align_heads(
    first: Volume, first_to_template: np.ndarray, second: Volume, second_to_template: np.ndarray, seed: int
) -> np.ndarray:
    """The rigid transform from the `first` scan's points to the `second`'s, for two scans of one person."""
    seed_ants(seed)
    guess = np.linalg.inv(second_to_template) @ first_to_template
    return rigid(first, second, guess, shipped_template().brain_of(first_to_template))


def match_intensity(source: np.ndarray, target: np.ndarray, where: np.ndarray) -> np.ndarray:
    """`source` under the monotonic map that gives it `target`'s histogram at the voxels `where`."""
    levels = np.linspace(0.002, 0.998, 33)
    old, new = (np.r_[0, np.quantile(image[where], levels)] for image in (source, target))
    return np.interp(source, old, new).astype(np.float32)


def similarity(first: Volume, second: Volume, where: np.ndarray) -> float:
    """Correlation of the fine folds of two images on one grid.

    Strong edges count no more than faint ones: the ventricles and the brain's outline are alike in everyone.
    """
    where = where & (first.data > 0) & (second.data > 0)
    if where.sum() < _FEWEST_VOXELS:
        return 0.0
    weight = np.maximum(first.with_data(where).smoothed(3.0).data, 1e-6)
    folds = []
    for image in (first, second):
        image = image.with_data(np.minimum(image.data, 1.1)).smoothed(1.0)
        detail = (image.data - image.with_data(image.data * where).smoothed(3.0).data / weight)[where]
        folds.append(np.tanh(detail / (np.median(np.abs(detail)) + 1e-6)))
    return float(np.nan_to_num(np.corrcoef(folds)[0, 1]))


def _coarse(warp: Warp, postop: Volume, preop: Volume, cavity: Volume, brain: Volume) -> Warp:
    """SyN over the brain, with the cavity masked and filled from the pre-op scan.

    The mask alone would not do: the dark hole would still reach its neighbours through the smoothing
    and the metric's window, and push the tissue back out.
    """
    grid = Grid.around(brain.points(), _COARSE_MM, margin_mm=8)
    fixed, moving = downsample(postop, grid), downsample(preop.moved(np.linalg.inv(warp.linear)), grid)
    hole, inside = downsample(cavity, grid).data, resample(brain, grid, order=0).data > 0
    seen = (fixed.data > 0) & (moving.data > 0)
    used = seen & (hole < 0.1)
    if (used & inside).sum() < _FEWEST_VOXELS:
        return warp
    moving = moving.with_data(match_intensity(moving.data, fixed.data, used & inside))
    filled = fixed.with_data(fixed.data + np.maximum(np.clip(4 * hole, 0, 1), ~seen) * (moving.data - fixed.data))
    return warp.after(*register_syn(filled, moving, fixed.with_data(used), reg_iterations=(8,)))


def _changed(fixed: Volume, moving: Volume) -> np.ndarray:
    """Where `fixed` is brighter or darker than anything near it in `moving`: enhancement, blood and gliosis.

    No small shift explains these, and a fit that tried would drag the wall far out of place.
    """
    after, before = (image.smoothed(0.7).data for image in (fixed, moving))
    brighter = after > ndimage.maximum_filter(before, 5) + _BRIGHTER
    return ndimage.binary_dilation(brighter | (after < ndimage.minimum_filter(before, 5) - _DARKER))


def with_collapse(warp: Warp, postop: Volume, preop: Volume, cavity: Volume, site: Volume) -> Warp:
    """A `warp`, refined by how the tissue has fallen in around one `site` of the cavity."""
    spots = site.points()
    spacing_mm = max(np.cbrt(np.prod(np.ptp(spots, axis=0) + 2 * _AROUND_MM) / _FINE_VOXELS), 1.0)
    grid = Grid.around(spots, spacing_mm, _AROUND_MM)
    fixed, moving = downsample(postop, grid), warp.resample(preop.smoothed(preop.grid.blur_for(spacing_mm)), grid)
    holes, hole = (resample(mask.with_data(mask.data.astype(np.uint8)), grid) for mask in (cavity, site))
    away_mm = ndimage.distance_transform_edt(holes.data < 0.3, spacing_mm) * (fixed.data * moving.data > 0)
    used, plain = away_mm > _WALL_MM, away_mm > _ENHANCING_MM
    if plain.sum() < _FEWEST_VOXELS or not hole.data.any():
        return warp
    moving = moving.with_data(match_intensity(moving.data, fixed.data, plain))
    used &= ~_changed(fixed, moving)
    return warp.after(*fit_collapse(fixed, moving, hole, used)) if used.sum() >= _FEWEST_VOXELS else warp


def undeformed(linear: np.ndarray, brain: Volume) -> Warp:
    return Warp.of_linear(linear, Grid.around(brain.points(), _FIELD_MM, margin_mm=12))


def deformable(postop: Volume, preop: Volume, linear: np.ndarray, cavity: Volume, brain: Volume) -> Warp:
    """From post-op to pre-op points: cost-masked SyN over the `brain`, then the collapse of each cavity."""
    warp = _coarse(undeformed(linear, brain), postop, preop, cavity, brain)
    for site in sites(cavity, gap_mm=20):
        warp = with_collapse(warp, postop, preop, cavity, site)
    return warp


def alike(corrected: Volume, first: Volume) -> bool:
    """Whether a warp that was fitted with the `first` mask of a cavity also holds for a `corrected` one on its grid."""
    now, before = corrected.data > 0, first.data > 0
    if not before.any() or dice(now, before) < _ALIKE_DICE:
        return False
    box = bounding_box(now | before)
    return bool(dilated(first.crop(box), _ALIKE_MM).data[now[box]].all())
