"""How far clicks mend the outlines that the networks get wrong. Run hospital.py with the same work folder first.

The simulated user clicks at the deepest point of the largest error.
The real scans are development cases, and their reference outlines are model-labelled.
"""

import sys

import numpy as np
import pandas as pd
from common import arguments, judge, show
from hospital import OUTLINES, labels, mask
from nibabel.affines import apply_affine
from scipy import ndimage

from resectionprep.cavity.clicks import Click, Mender
from resectionprep.cavity.networks import network_view
from resectionprep.imaging.masks import dice, volume_mm3
from resectionprep.imaging.preparation import prepare
from resectionprep.imaging.volume import bounding_box
from resectionprep.registration.scans import align_heads
from resectionprep.system.resources import limit_threads
from resectionprep.training.outlines import outlined

CLICKS, WRONG = 3, 0.7


def next_click(ours, truth):
    box = bounding_box(ours.data | truth.data, 2)
    errors = {True: (truth.data & ~ours.data)[box], False: (ours.data & ~truth.data)[box]}
    depths = {inside: ndimage.distance_transform_edt(error, ours.grid.spacing_mm) for inside, error in errors.items()}
    smooth = {inside: ndimage.gaussian_filter(d, 2 / ours.grid.spacing_mm) * (d > 0) for inside, d in depths.items()}
    inside = max(smooth, key=lambda kind: smooth[kind].max())
    return Click.at(apply_affine(ours.grid.crop(box).affine, ndimage.maximum_position(smooth[inside])), inside)


def scores(mender, ours, truth):
    """The Dice before any click and after each. No click is undone, even if it does harm."""
    clicks, found = [], [dice(ours.data, truth.data)]
    for _ in range(CLICKS):
        clicks.append(next_click(ours, truth))
        ours = mender.mend(ours, clicks)
        found.append(dice(ours.data, truth.data))
    return {"true_ml": volume_mm3(truth) / 1000} | dict(enumerate(found))


def mender_for(bids, label):
    after, *before = (
        prepare(s) for role in ("postop", "preop") for s in bids.glob(f"sub-{label}/ses-{role}/anat/*.gz")
    )
    preop = None
    for scan in before:
        to_preop = align_heads(after.image, after.to_template, scan.image, scan.to_template, seed=1)
        preop = network_view(scan.image.moved(np.linalg.inv(to_preop)), after.to_template)
    return Mender(network_view(after.image, after.to_template), preop, after.to_template)


def simulated(work):
    rows = {}
    for label in labels(bids := work / "hard"):
        truth, ours = mask(bids / "derivatives/truth", label), mask(work / "hard-out", label)
        if dice(ours.data, truth.data) < WRONG:
            rows[label] = scores(mender_for(bids, label), ours, truth)
    show(table := pd.DataFrame.from_dict(rows, orient="index"))
    return [
        (f"{len(table)} wrong simulated outlines, median Dice after one click", table[1].median(), ">=", 0.85),
        ("after three", table[CLICKS].median(), ">=", 0.92),
    ]


def real(work):
    rows = {}
    for label in labels(bids := work / "single"):
        if (truth := outlined(OUTLINES, next(bids.glob(f"sub-{label}/*/anat/*.gz")).resolve())).data.any():
            rows[label] = scores(mender_for(bids, label), mask(work / "single-out", label), truth)
    show(table := pd.DataFrame.from_dict(rows, orient="index"))
    return [
        ("real cavities after three clicks, median Dice", table[CLICKS].median(), ">=", 0.85),
        ("worst", table[CLICKS].min(), ">=", 0.7),
    ]


if __name__ == "__main__":
    work = arguments(__doc__).parse_args().work
    limit_threads()
    sys.exit(judge([*real(work), *simulated(work)]))
