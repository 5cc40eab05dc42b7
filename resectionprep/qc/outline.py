"""Checks of the networks' outline."""

import numpy as np
from scipy import ndimage

from resectionprep.imaging.masks import agreement, dice, dilated, volume_mm3
from resectionprep.imaging.resampling import block_mean, block_repeat
from resectionprep.imaging.volume import Volume
from resectionprep.qc.check import Check

# The finder's second output is faint, even on a large real infarct. The rim of a sure cavity raises it too.
_DEFECT_ELSEWHERE, _DEFECT_AT_CAVITY = 0.02, 0.2
_GLIMPSED = 0.25
CHECKS = {
    "view_agreement": Check(
        "Agreement of the three views (Dice)",
        0.85,
        0.35,
        "The axial, coronal and sagittal networks disagree about the cavity's outline.",
    ),
    "finder_agreement": Check(
        "Agreement of the outline with the finder (Dice)",
        0.7,
        None,
        "The outline differs from what the finder saw, so part of the cavity may be missing from it.",
    ),
    "preop_agreement": Check(
        "Agreement with and without the pre-op scan (Dice)",
        0.5,
        None,
        "The cavity looks quite different when the post-op scan is judged alone.",
    ),
    "infarct_ml": Check(
        "Defect that looks like an infarct or a cyst (ml)",
        3.0,
        None,
        "The scan shows a defect that looks more like an old infarct or a cyst than a resection. "
        "Without a pre-op scan the two cannot be told apart for sure.",
        high_is_bad=True,
    ),
    "dropped_ml": Check(
        "Possible cavity left out of the mask (ml)",
        0.15,
        None,
        "Something that may be a cavity was left out of the mask.",
        high_is_bad=True,
    ),
}


def network_metrics(
    views: list[Volume], kept: Volume, found: Volume, alone: Volume | None, defect: Volume | None
) -> dict[str, float]:
    """From template-space probabilities: the views', the cavity's, and the finder's with and without pre-op."""
    mask = kept.with_data(kept.data > 0.5)
    coarse = found.with_data(block_mean(mask.data))
    near = dilated(coarse, 6)
    # A clear find that any view outlines, or a faint one that two do. What every view rejects is no cavity.
    votes = block_mean(np.array([view.data > 0.5 for view in views]).sum(0, np.uint8))
    possible = ((found.data > 0.5) & (votes > 0.5)) | ((found.data > _GLIMPSED) & (votes > 1.5))
    metrics = {"dropped_ml": volume_mm3(found.with_data(possible & ~near.data)) / 1000}
    if defect is not None:
        limit = np.where(ndimage.maximum_filter(found.data, 5) > 0.9, _DEFECT_AT_CAVITY, _DEFECT_ELSEWHERE)
        metrics["infarct_ml"] = volume_mm3(defect.with_data(defect.data > limit)) / 1000
    if mask.data.any():
        around = block_repeat(near.data)
        outlines = [(view.data > 0.5) & around for view in views]
        metrics["view_agreement"] = agreement(outlines)
        metrics["finder_agreement"] = dice(found.data > 0.5, coarse.data > 0.5)
        if alone is not None:
            metrics["preop_agreement"] = dice(found.data > 0.5, alone.data > 0.5)
    return metrics
