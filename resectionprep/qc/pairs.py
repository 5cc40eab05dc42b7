"""Checks that two scans show one head, in the right order, and were well registered."""

import numpy as np
from nibabel.affines import apply_affine

from resectionprep.imaging.masks import dilated, volume_mm3
from resectionprep.imaging.resampling import resample, resample_support, sample
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.imaging.warp import Warp
from resectionprep.qc.check import Check
from resectionprep.registration.scans import similarity

_ENHANCING = 1.15  # White matter is 1.
CHECKS = {
    "same_head": Check(
        "Likeness of the two scans (correlation)",
        0.45,
        0.35,
        "The two scans do not match: they show different people, one is mirrored, or the alignment failed.",
    ),
    "other_contrast": Check(
        "Post-op scan that is no T1w",
        0.0,
        None,
        "The post-op scan is a FLAIR, a T2w or a CT, so the tissue's shift into the cavity is fitted less exactly.",
        high_is_bad=True,
    ),
    "earlier_cavity_ml": Check(
        "Cavity on the pre-op scan (ml)",
        0.0,
        None,
        "The pre-op scan already shows a cavity. It is not counted as removed by this operation.",
        high_is_bad=True,
    ),
    "preop_lesion_ml": Check(
        "Lesion on the pre-op scan (ml)",
        0.5,
        None,
        "The pre-op scan shows something like a cavity that holds no clear fluid. It is counted as tissue, and the "
        "regions within it are a guess.",
        high_is_bad=True,
    ),
    "vanished_cavity_ml": Check(
        "Cavity on the pre-op scan only (ml)",
        0.5,
        1.5,
        "A cavity on the pre-op scan is gone from the post-op scan: the sessions seem to be swapped.",
        high_is_bad=True,
    ),
    "registration_fit": Check(
        "Fit of the registration around the cavity (correlation)",
        0.5,
        0.15,
        "The pre-op scan does not fit the tissue around the cavity.",
    ),
    "folding": Check(
        "Folded part of the warp (ml)",
        0.1,
        1.0,
        "The warp between the scans folds over itself.",
        high_is_bad=True,
    ),
    "carried_volume": Check(
        "Size of the cavity when carried to the pre-op scan (%)",
        75,
        None,
        "The warp shrinks the cavity on its way to the pre-op scan, though cavities collapse rather than grow.",
    ),
    "squeezed_ml": Check(
        "Cavity lost to a warp that halves it (ml)",
        2.0,
        2.0,
        "The warp squeezes most of the cavity away, so the removed volume would be far too small.",
        high_is_bad=True,
    ),
    "template_fit": Check(
        "Fit of the registration to the template (correlation)",
        0.7,
        None,
        "The scan fits the template poorly, so the template-space results are doubtful.",
    ),
}


def _fold_correlation(
    postop: Volume, preop: Volume, warp: Warp, brain: Volume, cavity: Volume, reach_mm: float
) -> float:
    """How well the folds of the scans agree in the brain around the cavity; with no reach, in all of it."""
    grid = Grid.around((cavity if reach_mm else brain).points(), 2.0, margin_mm=reach_mm + 4)
    hole = Volume(resample_support(cavity, grid).data > 0.1, grid.affine)
    used = (resample(brain, grid, order=0).data > 0) & ~dilated(hole, 2).data
    if reach_mm:
        used &= dilated(hole, reach_mm).data
    return similarity(resample(postop, grid), warp.resample(preop, grid), used)


def same_head(
    first: Volume, second: Volume, to_second: np.ndarray, brain: Volume, cavity: Volume | None = None
) -> float:
    """How well the folds of two rigidly aligned scans agree."""
    nothing = Volume(np.zeros((2, 2, 2), np.uint8), np.eye(4))
    return _fold_correlation(
        first, second, Warp.of_linear(to_second, nothing.grid), brain, cavity or nothing, reach_mm=0
    )


def pair_metrics(
    postop: Volume,
    preop: Volume,
    to_preop: np.ndarray,
    brain: Volume,
    cavity: Volume,
    earlier: Volume,
    lesion: Volume,
    fluid_limit: float,
) -> dict[str, float]:
    """From the rigidly aligned scans, the post-op `cavity`, and the pre-op scan's `earlier` cavity and `lesion`.

    `fluid_limit` is the post-op scan's. A cavity has vanished where that shows brain: neither fluid nor a tumour that
    has grown into it.
    """

    def vanished_mm3(before: Volume) -> float:
        if not before.data.any():
            return 0.0
        points = apply_affine(np.linalg.inv(to_preop), before.points())
        brightness = sample(postop, points)
        solid = (brightness > fluid_limit) & (brightness < _ENHANCING) & (sample(cavity, points, order=0) == 0)
        return float(solid.mean() * volume_mm3(before))

    fluid, solid = vanished_mm3(earlier), vanished_mm3(lesion)
    # A cyst that was resected also vanishes, but leaves a cavity at least as large. A tumour can leave far less.
    unexplained = fluid + solid / 4 > volume_mm3(cavity)
    return {
        "same_head": same_head(postop, preop, to_preop, brain, cavity),
        "earlier_cavity_ml": volume_mm3(earlier) / 1000,
        "preop_lesion_ml": volume_mm3(lesion) / 1000,
        "vanished_cavity_ml": unexplained * (fluid + solid) / 1000,
    }


def warp_metrics(postop: Volume, preop: Volume, warp: Warp, brain: Volume, cavity: Volume) -> dict[str, float]:
    jacobian = warp.jacobian()
    metrics = {"folding": volume_mm3(jacobian.with_data(jacobian.data <= 0)) / 1000}
    if cavity.data.any():
        metrics["registration_fit"] = _fold_correlation(postop, preop, warp, brain, cavity, reach_mm=16)
        share = float(sample(jacobian, cavity.points(), mode="nearest").mean())
        metrics["carried_volume"] = 100 * share
        metrics["squeezed_ml"] = (share < 0.5) * (1 - share) * volume_mm3(cavity) / 1000
    return metrics
