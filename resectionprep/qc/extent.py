"""Checks of where the cavity lies, and of how much of it and of the brain is in view."""

import numpy as np

from resectionprep.imaging.field_of_view import FieldOfView
from resectionprep.imaging.masks import dilated, volume_mm3
from resectionprep.imaging.preparation import SURELY_ALIGNED
from resectionprep.imaging.volume import Volume, bounding_box
from resectionprep.qc import supplied
from resectionprep.qc.check import WARN, Check, Finding

_MISALIGNED = "The {} scan may lie wrongly on the template, which would make the side and the regions wrong."
CHECKS = {
    "cavity_cut": Check(
        "Cavity on the edge of the field of view (% of its surface)",
        0.5,
        4,
        "The cavity runs out of the post-op scan's field of view, so its size is not known.",
        high_is_bad=True,
    ),
    "postop_alignment": Check(
        "Post-op scan rightly aligned (probability)", SURELY_ALIGNED, None, _MISALIGNED.format("post-op")
    ),
    "preop_alignment": Check(
        "Pre-op scan rightly aligned (probability)", SURELY_ALIGNED, None, _MISALIGNED.format("pre-op")
    ),
    "postop_coverage": Check(
        "Brain in view after surgery (%)",
        90,
        None,
        "Part of the brain is outside the post-op scan, and a cavity there would be missed.",
    ),
    "preop_coverage": Check(
        "Brain in view before surgery (%)",
        90,
        None,
        "Part of the brain is outside the pre-op scan; the regions that are cut have no volumes.",
    ),
    "removed_out_of_view": Check(
        "Removed tissue outside the pre-op scan (%)",
        2,
        25,
        "Part of what was removed lies outside the pre-op scan, so the regions there lost more than is given.",
        high_is_bad=True,
    ),
    "outlying_ml": Check(
        "Specks away from the operation (ml)",
        0.0,
        None,
        "The mask has small parts far from the cavity or on the other side. They count as removed, but do not decide "
        "the side. Look at each, and erase those that are no cavity.",
        high_is_bad=True,
    ),
    "grey_white_contrast": Check(
        "White over grey matter on the labelled scan",
        1.07,  # Real scans with gadolinium give up to 1.06, and others 1.09 or more.
        None,
        "The scan that the regions were drawn on shows almost no contrast between grey and white matter. The cavity "
        "can be right, but the regions' borders are a guess.",
    ),
    "removed_in_brain": Check(
        "Removed volume that was brain (%)",
        60,
        30,
        "Much of the mask lies where the pre-op scan has no brain.",
    ),
    "stated_side": Check(
        "Cavity on the side in the surgery table (%)",
        80,
        20,
        "The cavity is not on the side that the surgery table states. Check the table, and left and right in the scan.",
    ),
    "stated_lobe": Check(
        "Cavity in the lobe in the surgery table (%)",
        40,
        None,
        "The cavity is not in the lobe that the surgery table states.",
    ),
} | supplied.CHECKS


UNSEEN_CAVITY = Finding(
    "supplied_mask",
    WARN,
    None,
    "The supplied pre-op mask marks a resection, but no cavity was found on the post-op scan.",
)


def cavity_metrics(cavity: Volume, view: FieldOfView) -> dict[str, float]:
    """The percentage of the cavity's surface, taken as a sphere's, that lies on the edge of the field of view."""
    if not cavity.data.any():
        return {}
    area_mm2 = view.edge_at(cavity.points()).sum() * cavity.grid.voxel_mm3
    return {"cavity_cut": float(100 * area_mm2 / (4.836 * volume_mm3(cavity) ** (2 / 3)))}


def preop_view_metrics(carried: np.ndarray, view: FieldOfView) -> dict[str, float]:
    """`carried` are the cavity's points (n, 3) in the world of the pre-op scan, whose `view` this is."""
    return {"removed_out_of_view": float(100 * np.mean(~view.shows(carried)))} if len(carried) else {}


def removal_metrics(removed: Volume, labels: Volume) -> dict[str, float]:
    """`labels` may lack white matter, so anything close to a label counts as brain."""
    if not removed.data.any():
        return {}
    box = bounding_box(removed.data > 0, 8)
    return {"removed_in_brain": float(100 * dilated(labels.crop(box), 3).data[removed.data[box] > 0].mean())}
