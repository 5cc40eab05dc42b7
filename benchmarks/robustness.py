"""Provoked failures, which QC must catch; all 48 axis orders, and keeping the warp after a slight correction."""

import json
import shutil
import sys
from itertools import permutations, product

import nibabel as nib
import numpy as np
import pandas as pd
from cavities import process
from common import arguments, command, judge, link_subject, show
from nibabel.affines import from_matvec
from scipy import ndimage

from resectionprep.bids.derivatives import path_of
from resectionprep.imaging.conform import Source, conform
from resectionprep.imaging.masks import dice
from resectionprep.remnants.table import read_table
from resectionprep.training.simulation.fields import warp, wobble

PAIRED = ("01", "02", "03")


def scan(data, subject, session):
    return data / f"test/pairs/sub-{subject}/ses-{session}/anat/sub-{subject}_ses-{session}_T1w.nii.gz"


def sidecars(out):
    return {
        path.parts[-4]: json.loads(path.read_text())
        for path in sorted(out.glob("sub-*/*/anat/*postop_label-resection_mask.json"))
    }


def failures(data, work):
    made, rng = work / "provoked-scans", np.random.default_rng(0)
    made.mkdir(parents=True, exist_ok=True)
    before, after = (conform(scan(data, "03", session)) for session in ("preop", "postop"))
    cavity = Source.open(
        next(data.glob("test/pairs/derivatives/truth/sub-03/*/anat/*postop_label-resection_mask.nii.gz"))
    ).read()
    middle = int(np.median(np.argwhere(cavity.data)[:, 2]))
    near = cavity.smoothed(12).data
    scrambled = warp(
        after, after.grid.coordinates() + wobble(after.grid, 10, 7, rng) * np.clip(4 * near / near.max(), 0, 1)
    )
    edits = {
        "cut": after.crop((slice(None), slice(None), slice(middle, None))),
        "mirrored": before.moved(from_matvec(np.diag([-1, 1, 1]))),
        "scrambled": after.with_data(scrambled),
        "noisy": after.with_data(
            np.abs(after.data + rng.normal(0, 0.35 * np.percentile(after.data, 95), after.data.shape)).astype(
                np.float32
            )
        ),
    }
    edits = {name: volume.save(made / f"{name}.nii.gz") for name, volume in edits.items()}
    cases = {
        "swapped01": (scan(data, "01", "postop"), scan(data, "01", "preop")),
        "swapped03": (scan(data, "03", "postop"), scan(data, "03", "preop")),
        "stranger01": (scan(data, "02", "preop"), scan(data, "01", "postop")),
        "stranger03": (scan(data, "05", "preop"), scan(data, "03", "postop")),
        "mirrored": (edits["mirrored"], scan(data, "03", "postop")),
        **{name: (scan(data, "03", "preop"), edits[name]) for name in ("cut", "scrambled", "noisy")},
    }
    for name, (preop, postop) in cases.items():
        link_subject(work / "provoked", name, preop=preop, postop=postop)
    process(work / "provoked", work / "provoked-out")
    rows = {
        name: {
            "status": facts["QC"]["Status"],
            "checks": ", ".join(
                f"{f['Check']} {f['Value']:.2f} {f['Level']}" for f in facts["QC"]["Findings"] if f["Level"] != "pass"
            ),
        }
        for name, facts in sidecars(work / "provoked-out").items()
    }
    show(pd.DataFrame(rows).T)
    return [
        (
            "provoked failures not flagged",
            len(cases) - sum(row["status"] in ("warn", "fail") for row in rows.values()),
            "<=",
            0,
        )
    ]


def orders(data, work):
    image, made = nib.load(scan(data, "04", "postop")), work / "order-scans"
    made.mkdir(parents=True, exist_ok=True)
    for number, (axes, flips) in enumerate(product(permutations(range(3)), product((1, -1), repeat=3))):
        image.as_reoriented(np.c_[axes, flips]).to_filename(made / f"{number}.nii.gz")
        link_subject(work / "orders", f"{number:02}", postop=made / f"{number}.nii.gz")
    process(work / "orders", work / "orders-out", "--segment-only")
    masks = (Source.open(path).read() for path in sorted(work.glob("orders-out/sub-*/*/anat/*resection_mask.nii.gz")))
    first = next(masks)
    scores = [
        dice(first.data > 0, mask.data > 0) * (first.grid.matches(mask.grid) and first.data.any()) for mask in masks
    ]
    return [
        ("axis orders with a mask", len(scores) + 1, ">=", 48),
        ("least Dice between axis orders", min(scores), ">=", 0.999),
    ]


def corrections(data, work):
    """How far the table is from that of a new fit, when a slight correction keeps the warp of the networks' mask."""
    bids, out, rows = work / "corrected", work / "corrected-out", {}
    for subject in PAIRED:
        link_subject(bids, subject, preop=scan(data, subject, "preop"), postop=scan(data, subject, "postop"))
    command("resectionprep", bids, out, "participant")
    for number, subject in enumerate(PAIRED):
        source = Source.open(path_of(out, subject, "postop", "cavity"))
        mask = (found := source.read()).data > 0
        changed = ndimage.binary_dilation(mask, iterations=2) & ~mask if number % 2 else mask
        order = np.flatnonzero(changed)[np.argsort(found.grid.coordinates()[1][changed])]
        mask.flat[order[: int(0.09 * mask.sum())]] ^= True  # The back is cut off, or widened.
        (target := path_of(work / "corrections", subject, "postop", "cavity")).parent.mkdir(parents=True, exist_ok=True)
        source.write_like(found.with_data(mask), target)
    kept, fitted = (shutil.copytree(out, work / name, dirs_exist_ok=True) for name in ("warp-kept", "warp-fitted"))
    shutil.copytree(work / "corrections", kept / "review", dirs_exist_ok=True)
    command("resectionprep", bids, kept, "participant")
    command("resectionprep", bids, fitted, "participant", "--cavity-masks", work / "corrections")
    for subject in PAIRED:
        one, other = (read_table(path_of(root, subject, "postop", "volumes")) for root in (kept, fitted))
        apart = (one["resected_percent"] - other["resected_percent"])[other["resected_percent"] > 1].abs()
        volume = 100 * (one["resected_mm3"].sum() / other["resected_mm3"].sum() - 1)
        rows[subject] = {"mean_points": apart.mean(), "most_points": apart.max(), "volume_percent": volume}
    show(table := pd.DataFrame(rows).T)
    return [("mean difference of the percentages (points)", table["mean_points"].max(), "<=", 1)]


if __name__ == "__main__":
    parser, parts = arguments(__doc__), {part.__name__: part for part in (failures, orders, corrections)}
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    sys.exit(judge([row for name in args.only for row in parts[name](args.data, args.work)]))
