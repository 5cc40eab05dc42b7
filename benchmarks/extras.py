"""The time that targets, tracts and an atlas add to finished patients. Run speed.py --only cohort first."""

import sys

import nibabel as nib
import numpy as np
from common import arguments, judge
from speed import ours

from resectionprep.data import MNI
from resectionprep.imaging.template import template_labels
from resectionprep.remnants.nodes import node_image

STREAMLINES = 1_000_000


def tractogram(path, count):
    """Straight streamlines between the template's nodes, in steps of 1 mm."""
    rng, places = np.random.default_rng(0), node_image(template_labels()).points().astype(np.float32)

    def lines():
        for start, end in places[rng.integers(len(places), size=(count, 2))]:
            steps = int(np.linalg.norm(end - start)) + 2
            yield start + np.arange(steps, dtype=np.float32)[:, None] * ((end - start) / (steps - 1))

    if not path.exists():
        nib.streamlines.save(nib.streamlines.LazyTractogram(lines, affine_to_rasmm=np.eye(4)), path)
    return path


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    bids, out, labels = args.work / "cohort", args.work / "cohort-out", template_labels()
    target = labels.with_data(labels.data == 17).save(args.work / f"space-{MNI}_hippocampus.nii.gz")
    small, large = tractogram(args.work / "bundle.tck", 5000), tractogram(args.work / "whole.tck", STREAMLINES)
    patients = sorted(path.name for path in bids.glob("sub-*"))
    ours(bids, out, keep=True)
    extras = ("--target", f"h={target}", "--atlas", target, "--tracts", small)
    added = ours(bids, out, *extras, keep=True)
    million = ours(bids, out, "--participant-label", patients[0], "--tracts", large, keep=True)
    rows = [("adding a target, an atlas and a bundle (s a patient)", added.seconds / len(patients), "<=", 5)]
    rows += [("a whole run again, with a million streamlines (s)", million.seconds, "<=", 30)]
    sys.exit(judge([*rows, ("its memory (GB)", million.memory.max(), "<=", 2)]))
