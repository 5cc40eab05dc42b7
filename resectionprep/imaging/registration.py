"""Registration of a pre-op scan to a post-op scan, with ANTs."""

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import linalg

from resectionprep.imaging.itk import register_linear, register_syn, to_ants
from resectionprep.imaging.masks import sites
from resectionprep.imaging.resampling import downsample, resample, resample_support
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.imaging.warp import Warp

FIELD_SPACING_MM = 2.5
_CORRELATION = {"syn_metric": "CC", "syn_sampling": 2, "grad_step": 0.3, "reg_iterations": (6,)}
# Around a cavity: the finest spacing and the margin in mm, the most voxels, and the number of passes.
_FINE_LEVELS = ((2.5, 22, 90_000, 2), (1.6, 10, 160_000, 1))


def nearest_rigid(affine: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The rotation closest to `affine`, placed so that both send `centre` to the same point."""
    rotation, _ = linalg.polar(affine[:3, :3])
    return from_matvec(rotation, apply_affine(affine, centre) - rotation @ centre)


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
    if where.sum() < 100:
        return 0.0
    weight = np.maximum(first.with_data(where).smoothed(3.0).data, 1e-6)
    folds = []
    for image in (first, second):
        image = image.with_data(np.minimum(image.data, 1.1)).smoothed(1.0)
        detail = (image.data - image.with_data(image.data * where).smoothed(3.0).data / weight)[where]
        folds.append(np.tanh(detail / (np.median(np.abs(detail)) + 1e-6)))
    return float(np.nan_to_num(np.corrcoef(folds)[0, 1]))


def _pass(warp: Warp, postop: Volume, preop: Volume, hole: np.ndarray, brain: np.ndarray, **options: object) -> Warp:
    """One SyN run on `postop`'s grid, with the hole masked and filled from the pre-op scan as it lies so far.

    The mask alone would not do: the dark hole would still reach its neighbours through the smoothing
    and the metric's window, and push the tissue back out.
    """
    moving = warp.pull(preop, postop.grid)
    used = (hole < 0.1) & (postop.data > 0) & (moving.data > 0)
    if (used & brain).sum() < 100:
        return warp
    moving = moving.with_data(match_intensity(moving.data, postop.data, used & brain))
    hidden = np.maximum(np.clip(4 * hole, 0, 1), (postop.data <= 0) | (moving.data <= 0))
    filled = postop.with_data(postop.data + hidden * (moving.data - postop.data))
    return warp.after(*register_syn(filled, moving, postop.with_data(used), **options))


def _level(
    warp: Warp, postop: Volume, preop: Volume, cavity: Volume, brain: Volume, grid: Grid, passes: list[dict]
) -> Warp:
    spacing_mm = float(grid.spacing_mm[0])
    fixed, moving = downsample(postop, grid), preop.smoothed(preop.grid.blur_for(spacing_mm))
    hole = resample_support(cavity.smoothed(cavity.grid.blur_for(spacing_mm)), grid).data
    inside = resample(brain, grid, order=0).data > 0
    for options in passes:
        warp = _pass(warp, fixed, moving, hole, inside, **options)
    return warp


def deformable(postop: Volume, preop: Volume, linear: np.ndarray, cavity: Volume, brain: Volume) -> Warp:
    """Cost-masked SyN from post-op to pre-op points: coarse over the `brain`, then fine around each cavity."""
    points = brain.points()
    warp = Warp.of_linear(linear, Grid.around(points, FIELD_SPACING_MM, margin_mm=12))
    whole = Grid.around(points, 4.0, margin_mm=8)
    warp = _level(warp, postop, preop, cavity, brain, whole, [{"reg_iterations": (8,)}])
    for site in sites(cavity, gap_mm=20):
        spots = site.points()
        for finest_mm, margin_mm, voxels, passes in _FINE_LEVELS:
            spacing_mm = max(np.cbrt(np.prod(np.ptp(spots, axis=0) + 2 * margin_mm) / voxels), finest_mm)
            grid = Grid.around(spots, spacing_mm, margin_mm)
            warp = _level(warp, postop, preop, cavity, brain, grid, [_CORRELATION] * passes)
    return warp
