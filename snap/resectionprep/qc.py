"""Quality control: measurements that show a result to be doubtful or wrong, and their limits."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from nibabel.affines import apply_affine

from resectionprep.imaging.masks import dice, field_of_view_edge, grown, volume_mm3
from resectionprep.imaging.registration import similarity
from resectionprep.imaging.resampling import block_mean, block_repeat, resample, resample_support, sample
from resectionprep.imaging.volume import Grid, Volume, bounding_box
from resectionprep.imaging.warp import Warp

PASS, WARN, FAIL, NO_CAVITY = "pass", "warn", "fail", "no cavity found"


@dataclass(frozen=True)
class Check:
    """A measurement and its limits. Low values are the bad ones, unless `high_is_bad`."""

    title: str
    warn: float
    fail: float | None
    trouble: str
    high_is_bad: bool = False

    def level(self, value: float) -> str:
        sign = -1 if self.high_is_bad else 1
        if self.fail is not None and sign * value < sign * self.fail:
            return FAIL
        return WARN if sign * value < sign * self.warn else PASS


CHECKS = {
    "view_agreement": Check(
        "Agreement of the three views (Dice)", 0.75, 0.5,
        "The axial, coronal and sagittal networks disagree about the cavity's outline.",
    ),
    "preop_agreement": Check(
        "Agreement with and without the pre-op scan (Dice)", 0.5, None,
        "The cavity looks quite different when the post-op scan is judged alone.",
    ),
    "dropped_ml": Check(
        "Possible cavity left out of the mask (ml)", 0.5, None,
        "Something that may be a cavity was left out of the mask.", high_is_bad=True,
    ),
    "cavity_cut": Check(
        "Cavity on the edge of the field of view (% of its surface)", 0.5, 4,
        "The cavity runs out of the post-op scan's field of view, so its size is not known.", high_is_bad=True,
    ),
    "postop_coverage": Check(
        "Brain in view after surgery (%)", 90, None,
        "Part of the brain is outside the post-op scan, and a cavity there would be missed.",
    ),
    "preop_coverage": Check(
        "Brain in view before surgery (%)", 90, None,
        "Part of the brain is outside the pre-op scan; the regions that are cut have no volumes.",
    ),
    "same_head": Check(
        "Likeness of the two scans (correlation)", 0.5, 0.37,
        "The two scans do not match: they show different people, one is mirrored, or the alignment failed.",
    ),
    "earlier_cavity_ml": Check(
        "Cavity on the pre-op scan (ml)", 0.0, None,
        "The pre-op scan already shows a cavity. It is not counted as removed by this operation.", high_is_bad=True,
    ),
    "vanished_cavity_ml": Check(
        "Cavity on the pre-op scan only (ml)", 0.5, 1.5,
        "A cavity on the pre-op scan is gone from the post-op scan: the sessions seem to be swapped.",
        high_is_bad=True,
    ),
    "registration_fit": Check(
        "Fit of the registration around the cavity (correlation)", 0.6, 0.4,
        "The pre-op scan does not fit the tissue around the cavity.",
    ),
    "folding": Check(
        "Folded part of the warp (ml)", 0.1, 1.0,
        "The warp between the scans folds over itself.", high_is_bad=True,
    ),
    "removed_in_brain": Check(
        "Removed volume that was brain (%)", 60, 30,
        "Much of the mask lies where the pre-op scan has no brain.",
    ),
    "stated_side": Check(
        "Cavity on the side in the surgery table (%)", 80, 20,
        "The cavity is not on the side that the surgery table states. Check the table, and left and right in the scan.",
    ),
    "stated_lobe": Check(
        "Cavity in the lobe in the surgery table (%)", 40, None,
        "The cavity is not in the lobe that the surgery table states.",
    ),
    "template_fit": Check(
        "Fit of the registration to the template (correlation)", 0.7, None,
        "The scan fits the template poorly, so the template-space results are doubtful.",
    ),
}  # fmt: skip
UNSEEN_CAVITY = {
    "Check": "supplied_mask",
    "Level": WARN,
    "Message": "The supplied pre-op mask marks a resection, but no cavity was found on the post-op scan.",
}


def findings(measures: dict[str, float]) -> list[dict]:
    """One record for each check that was measured, in the order of `CHECKS`."""
    records = []
    for name, check in CHECKS.items():
        if name in measures:
            level = check.level(measures[name])
            record = {"Check": name, "Value": round(measures[name], 3), "Level": level}
            records.append(record if level == PASS else record | {"Message": check.trouble})
    return records


def status(records: Iterable[dict], found: bool) -> str:
    levels = {record["Level"] for record in records}
    return FAIL if FAIL in levels else NO_CAVITY if not found else WARN if WARN in levels else PASS


def network_measures(views: list[Volume], kept: Volume, found: Volume, alone: Volume | None) -> dict[str, float]:
    """From template-space probabilities: the views', the cavity's, and the finder's with and without pre-op."""
    mask = kept.with_data(kept.data > 0.5)
    near = grown(found.with_data(block_mean(mask.data)), 6)
    measures = {"dropped_ml": volume_mm3(found.with_data((found.data > 0.5) & ~near.data)) / 1000}
    if mask.data.any():
        around = block_repeat(near.data)
        outlines = [(view.data > 0.5) & around for view in views]
        measures["view_agreement"] = float(np.mean([dice(a, b) for a, b in combinations(outlines, 2)]))
        if alone is not None:
            measures["preop_agreement"] = dice(found.data > 0.5, alone.data > 0.5)
    return measures


def cavity_cut(cavity: Volume, scan: Volume) -> float:
    """The percentage of the cavity's surface, taken as a sphere's, that lies on the edge of the field of view."""
    if not cavity.data.any():
        return 0.0
    edge = field_of_view_edge(scan)
    touching = edge.with_data(edge.data & (resample_support(cavity, scan.grid).data > 0.5))
    area_mm2 = volume_mm3(touching) / scan.grid.spacing_mm.max()
    return float(100 * area_mm2 / (4.836 * volume_mm3(cavity) ** (2 / 3)))


def _likeness(postop: Volume, preop: Volume, warp: Warp, brain: Volume, cavity: Volume, reach_mm: float) -> float:
    """How well the folds of the scans agree in the brain around the cavity; with no reach, in all of it."""
    grid = Grid.around((cavity if reach_mm else brain).points(), 2.0, margin_mm=reach_mm + 4)
    hole = Volume(resample_support(cavity, grid).data > 0.1, grid.affine)
    used = (resample(brain, grid, order=0).data > 0) & ~grown(hole, 2).data
    if reach_mm:
        used &= grown(hole, reach_mm).data
    return similarity(resample(postop, grid), warp.pull(preop, grid), used)


def same_head(
    first: Volume, second: Volume, to_second: np.ndarray, brain: Volume, cavity: Volume | None = None
) -> float:
    """How well the folds of two rigidly aligned scans agree."""
    nothing = Volume(np.zeros((2, 2, 2), np.uint8), np.eye(4))
    return _likeness(first, second, Warp.of_linear(to_second, nothing.grid), brain, cavity or nothing, reach_mm=0)


def pair_measures(
    postop: Volume, preop: Volume, to_preop: np.ndarray, brain: Volume, cavity: Volume, earlier: Volume
) -> dict[str, float]:
    """From the rigidly aligned scans and the cavity on each."""
    vanished_ml = 0.0
    if earlier.data.any():
        points = apply_affine(np.linalg.inv(to_preop), earlier.points())
        solid = np.mean((sample(postop, points) > 0.5) & (sample(cavity, points, order=0) == 0))
        # A cyst that was resected also vanishes, but leaves a cavity at least as large.
        if solid * volume_mm3(earlier) > volume_mm3(cavity):
            vanished_ml = float(solid * volume_mm3(earlier) / 1000)
    return {
        "same_head": same_head(postop, preop, to_preop, brain, cavity),
        "earlier_cavity_ml": volume_mm3(earlier) / 1000,
        "vanished_cavity_ml": vanished_ml,
    }


def warp_measures(postop: Volume, preop: Volume, warp: Warp, brain: Volume, cavity: Volume) -> dict[str, float]:
    jacobian = warp.jacobian()
    measures = {"folding": volume_mm3(jacobian.with_data(jacobian.data <= 0)) / 1000}
    if cavity.data.any():
        measures["registration_fit"] = _likeness(postop, preop, warp, brain, cavity, reach_mm=16)
    return measures


def removal_measures(removed: Volume, labels: Volume) -> dict[str, float]:
    """`labels` may lack white matter, so anything close to a label counts as brain."""
    if not removed.data.any():
        return {}
    box = bounding_box(removed.data > 0, 8)
    return {"removed_in_brain": float(100 * grown(labels.crop(box), 3).data[removed.data[box] > 0].mean())}
