"""Threshold-and-subtract, and resseg, on the frozen cases and the pairs. Run cases.py first.

resseg needs an environment of its own: python -m venv ENV && ENV/bin/pip install resseg==0.3.7 antspyx
"""

import subprocess
from pathlib import Path

import numpy as np
from cavities import COLUMNS, COUNTS, score
from common import arguments, prepared, show
from scipy import ndimage

from resectionprep.bids.settings import Settings
from resectionprep.imaging.conform import Source
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.template import shipped_template
from resectionprep.registration.scans import align_heads

TISSUE = 0.45  # Between fluid and grey matter in a standardised scan.


def subtract(postop, preop, output):
    """Brain before and dark after, with our own normalisation and alignment; the largest piece."""
    (after, after_to_template), (before, before_to_template) = prepared(postop), prepared(preop)
    brain = shipped_template().brain_of(after_to_template, margin_mm=2)
    to_preop = align_heads(after, after_to_template, before, before_to_template, Settings.random_seed)
    before = resample(before.moved(np.linalg.inv(to_preop)), after.grid)
    gone = (before.data > TISSUE) & (after.data < TISSUE) & (resample(brain, after.grid, order=0).data > 0)
    pieces, count = ndimage.label(ndimage.binary_opening(gone))
    largest = pieces == (np.bincount(pieces.ravel())[1:].argmax() + 1 if count else -1)
    Source.open(postop).write_like(after.with_data(ndimage.binary_closing(largest, iterations=2)), output)


def jobs(bids, out):
    for scan in sorted(bids.glob("sub-*/ses-postop/anat/*_T1w.nii.gz")):
        mask = out / str(scan.relative_to(bids)).replace("T1w", "label-resection_mask")
        mask.parent.mkdir(parents=True, exist_ok=True)
        if not mask.exists():
            yield scan, mask


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument(
        "--resseg-python", type=Path, help="the Python of resseg's environment; without it, subtraction runs"
    )
    parser.add_argument("--only", nargs="+", choices=["pairs", "simulated"], default=["pairs", "simulated"])
    args = parser.parse_args()
    rival = "resseg" if args.resseg_python else "subtraction"
    for name in args.only:
        bids = args.data / "test/pairs" if name == "pairs" else args.work / name
        out = args.work / f"{name}-{rival}"
        if args.resseg_python:
            files = [path for job in jobs(bids, out) for path in job]
            subprocess.run(
                [args.resseg_python, Path(__file__).with_name("run_resseg.py"), args.data, *files], check=True
            )
        else:
            for scan, mask in jobs(bids, out):
                if (preop := Path(str(scan).replace("ses-postop", "ses-preop"))).exists():
                    subtract(scan, preop, mask)
        print(f"{name}, {rival}")
        show(score(bids, out)[COLUMNS + COUNTS[:4] + COUNTS[-1:]])
