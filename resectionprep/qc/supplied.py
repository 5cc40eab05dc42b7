"""Checks that a mask from the user fits the scan that it was given for.

They use no network, since a mask is often supplied where the networks went wrong.
"""

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from resectionprep.imaging.field_of_view import NO_SIGNAL
from resectionprep.imaging.masks import dice, dilated, on_grid, volume_mm3, warp_mask
from resectionprep.imaging.preparation import fluid_limit
from resectionprep.imaging.resampling import downsample, resample, sample
from resectionprep.imaging.template import MIRROR_X, shipped_template, template_labels
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.imaging.warp import Warp
from resectionprep.parcellation.regions import indices, select
from resectionprep.qc.check import Check
from resectionprep.registration.scans import match_intensity

_ELSEWHERE = "Was it drawn on another scan, or for another person?"
CHECKS = {
    "mask_unchanged": Check(
        "Supplied mask on brain that is as it was before surgery (%)",
        12,
        60,
        f"Part of the supplied mask lies on brain that looks as it did before surgery. {_ELSEWHERE}",
        high_is_bad=True,
    ),
    "mask_like_tissue": Check(
        "Supplied mask that looks like brain (%)",
        40,
        None,
        f"Much of the supplied mask looks like brain. Unless the cavity holds a clot, it is misplaced. {_ELSEWHERE}",
        high_is_bad=True,
    ),
    "mask_left_out": Check(
        "Cavity that the supplied mask leaves out (%)",
        15,
        None,
        f"The supplied mask leaves out fluid beside it that seems to belong to the cavity. {_ELSEWHERE}",
        high_is_bad=True,
    ),
    "mask_outside_brain_ml": Check(
        "Supplied mask over 10 mm outside the brain (ml)",
        0.02,
        None,
        "Part of the supplied mask lies in the skull or the scalp, and counts towards its volume.",
        high_is_bad=True,
    ),
    "preop_mask_outside_brain_ml": Check(
        "Supplied pre-op mask over 10 mm outside the brain (ml)",
        0.02,
        None,
        "Part of the supplied pre-op mask lies in the skull or the scalp, and counts towards its volume.",
        high_is_bad=True,
    ),
    "masks_agreement": Check(
        "Agreement of the supplied pre-op mask with the cavity (Dice)",
        0.7,
        None,
        f"The supplied pre-op mask does not lie where the cavity is. {_ELSEWHERE}",
    ),
}

_SPACING_MM, _AROUND_MM = 1.5, 20
_OUTSIDE_BRAIN_MM = 10
_BRIGHTEST_TISSUE = 1.2  # White matter is 1.
_SAME_BRIGHTNESS, _SAME_PATTERN, _PATTERN_MM = 0.15, 0.5, 3.0


def _local_correlation(first: Volume, second: Volume, where: np.ndarray) -> np.ndarray:
    """Around each voxel, the correlation of two images over the voxels `where`."""
    weight = np.maximum(first.with_data(where).smoothed(_PATTERN_MM).data, 1e-6)

    def mean(values: np.ndarray) -> np.ndarray:
        return first.with_data(values * where).smoothed(_PATTERN_MM).data / weight

    a, b = first.data, second.data
    mean_a, mean_b = mean(a), mean(b)
    variances = (mean(a * a) - mean_a**2) * (mean(b * b) - mean_b**2)
    return (mean(a * b) - mean_a * mean_b) / np.sqrt(np.maximum(variances, 1e-12))


def _left_out_mm3(mask: Volume, emptied: np.ndarray) -> float:
    """The volume of the solid bodies of `emptied` voxels that touch the mask and lie beyond its wall."""
    near = dilated(mask, 1.5)
    bodies = ndimage.binary_opening(emptied & ~near.data, np.ones((3, 3, 3)))
    touching = ndimage.binary_propagation(bodies & dilated(near, 1.5).data, mask=bodies)
    return volume_mm3(mask.with_data(touching))


def _outside_brain_ml(mask: Volume, to_template: np.ndarray) -> float:
    outside_mm = sample(shipped_template().outside_mm, apply_affine(to_template, mask.points()), mode="nearest")
    return np.count_nonzero(outside_mm > _OUTSIDE_BRAIN_MM) * mask.grid.voxel_mm3 / 1000


def removed_metrics(removed: Volume, cavity: Volume, warp: Warp, to_template: np.ndarray) -> dict[str, float]:
    """For a supplied mask of the `removed` tissue on the pre-op scan. `warp` takes the `cavity`'s points there."""
    metrics = {"preop_mask_outside_brain_ml": _outside_brain_ml(removed, to_template)}
    if cavity.data.any():
        carried = warp_mask(cavity, removed.grid, warp.to_moving, warp.to_fixed)
        metrics["masks_agreement"] = dice(carried.data, removed.data > 0)
    return metrics


def cavity_metrics(cavity: Volume, postop: Volume, to_template: np.ndarray, preop: Volume | None) -> dict[str, float]:
    """Both scans are standardised, and `preop` has been moved rigidly into the post-op scan's world.

    Without it, the other hemisphere says where there was tissue.
    """
    if not cavity.data.any():
        return {}
    metrics = {"mask_outside_brain_ml": _outside_brain_ml(cavity, to_template)}
    grid = Grid.around(cavity.points(), _SPACING_MM, _AROUND_MM)
    mask, after = on_grid(cavity, grid), downsample(postop, grid)
    before = downsample(preop or postop.moved(np.linalg.inv(to_template) @ MIRROR_X @ to_template), grid)
    labels = resample(template_labels().moved(np.linalg.inv(to_template)), grid, order=0)
    seen = (after.data > NO_SIGNAL) & (before.data > NO_SIGNAL)
    if (around := seen & (labels.data > 0) & ~dilated(mask, 3).data).any():
        before = before.with_data(match_intensity(before.data, after.data, around))
    fluid = fluid_limit(postop, to_template)

    ventricles = dilated(labels.with_data(select(labels.data, indices("fluid"))), 3).data
    emptied = seen & (labels.data > 0) & ~ventricles & (after.data < fluid) & (before.data > fluid + 0.1)
    left_out_mm3 = _left_out_mm3(mask, emptied)
    metrics["mask_left_out"] = 100 * left_out_mm3 / (left_out_mm3 + volume_mm3(cavity))
    tissue = (after.data > fluid) & (after.data < _BRIGHTEST_TISSUE)
    alike = abs(after.data - before.data) < _SAME_BRIGHTNESS
    if preop:
        tissue &= alike & (_local_correlation(after, before, mask.data) > _SAME_PATTERN)
    else:  # Opposite a mask on the wrong side lies the cavity.
        tissue &= alike | (before.data < fluid + 0.1)
    comparable = mask.data & (before.data > NO_SIGNAL) if preop else mask.data
    share = float(100 * tissue[comparable].mean()) if comparable.sum() > mask.data.sum() / 2 else np.nan
    return metrics | {"mask_unchanged" if preop else "mask_like_tissue": share}
