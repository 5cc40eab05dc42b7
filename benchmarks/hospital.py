"""The main job on real hospital scans, and quality control on a hard simulated set.

The real scans are development cases. Their reference outlines (outlines.tsv) are model-labelled. Runs that are already
in the work folder are scored again, not repeated.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from cavities import process
from common import arguments, judge, link_subject, show
from hospital_cases import TWO_VISITS, hard_set, operated_visits, visit
from nibabel.affines import apply_affine

from resectionprep.bids import derivatives
from resectionprep.imaging.conform import Source, conform
from resectionprep.imaging.intensity import normalise
from resectionprep.imaging.masks import dice, volume_mm3
from resectionprep.imaging.preparation import SURELY_ALIGNED, recognise
from resectionprep.system.files import read_sidecar
from resectionprep.training.outlines import outlined

OUTLINES = Path(__file__).with_name("outlines.tsv")
HARD_CASES = 27


def mask(root, label, output="cavity"):
    found = Source.open(derivatives.path_of(root, label, "postop", output)).read()
    return found.with_data(found.data > 0)


def summary(out, label):
    return read_sidecar(derivatives.path_of(out, label, "postop", "cavity"))


def verdict(out, label):
    qc = summary(out, label)["QC"]
    return {"status": qc["Status"], "doubts": " ".join(f["Check"] for f in qc["Findings"] if f["Level"] != "pass")}


def labels(bids):
    return [path.name.removeprefix("sub-") for path in sorted(bids.glob("sub-*"))]


def contrasts(data, _work):
    """Every real test scan, whatever it is named."""
    folders = (
        "clinic/sub-*/*/anat",
        "real_cavities/sub-*/*/anat",
        "pairs/sub-*/ses-preop/anat",
        "heads_*",
        "mindboggle",
    )
    rows = []
    for scan in (scan for folder in folders for scan in sorted(data.glob(f"test/{folder}/*.nii.gz"))):
        if (contrast := scan.name.split("_")[-1].partition(".")[0]) != "dseg":
            _, seen = recognise(normalise(conform(scan)))
            rows.append({"contrast": contrast, "probability": seen.contrasts[contrast], "aligned": seen.aligned})
    table = pd.DataFrame(rows)
    show(table.groupby("contrast").agg(n=("aligned", "size"), least=("probability", "min"), aligned=("aligned", "min")))
    wrong = (table["probability"] <= 0.5) | (table["aligned"] < SURELY_ALIGNED)
    return [("real scans misnamed or not aligned", wrong.sum(), "<=", 0)]


def cavities(data, work):
    """Each real scan alone: those with an outline, and those to be looked at."""
    found = [*data.glob("test/clinic/sub-*/*/anat/*T1w.nii.gz"), *data.glob("test/real_cavities/sub-*/*/anat/*.nii.gz")]
    scans, rows = {scan.parts[-4][4:] + scan.parts[-3][4:]: scan for scan in sorted(found)}, {}
    for label, scan in scans.items():
        link_subject(work / "single", label, postop=scan)
    process(work / "single", out := work / "single-out")
    for label, scan in scans.items():
        reference, ours = outlined(OUTLINES, scan), mask(out, label)
        score = dice(reference.data, ours.data) if reference.data.any() else np.nan
        volumes = {"reference_ml": volume_mm3(reference) / 1000, "found_ml": volume_mm3(ours) / 1000}
        rows[label] = {"dice": score} | volumes | verdict(out, label)
    show(table := pd.DataFrame.from_dict(rows, orient="index"))
    return [
        ("real cavities, median Dice", table["dice"].median(), ">=", 0.8),
        ("real cavities, worst Dice", table["dice"].min(), ">=", 0.5),
        ("real intact heads with a cavity", (table.filter(regex="ms|ideas", axis=0)["found_ml"] > 0).sum(), "<=", 0),
        ("infarct warned of", int("infarct_ml" in rows["strokepostop"]["doubts"]), ">=", 1),
    ]


def pairs(data, work):
    """Two real visits with nothing removed between them. The networks were trained on the last three people."""
    visits = {subject: [visit(data, subject, session) for session in ("preop", "postop")] for subject in TWO_VISITS}
    for first in sorted(data.glob("train/clinic/*visit1_T1w.nii.gz")):
        visits[first.name.split("_")[0]] = [first, first.with_name(first.name.replace("visit1", "visit2"))]
    for label, (before, after) in visits.items():
        link_subject(work / "visits", label, preop=before, postop=after)
    process(work / "visits", out := work / "visits-out")
    rows = {}
    for label, (_, after) in visits.items():
        reference, values = outlined(OUTLINES, after), summary(out, label)["QC"]["Findings"]
        rows[label] = {
            "dice": dice(reference.data, mask(out, label).data) if reference.data.any() else np.nan,
            "removed_ml": volume_mm3(mask(out, label, "removed")) / 1000,
            **{f["Check"]: f["Value"] for f in values if f["Check"] in ("same_head", "registration_fit")},
        } | verdict(out, label)
    show(table := pd.DataFrame.from_dict(rows, orient="index"))
    return [
        ("real pairs that fail QC", (table["status"] == "fail").sum(), "<=", 0),
        ("real pairs, most removed (ml)", table["removed_ml"].max(), "<=", 2),
    ]


def operated(data, work):
    """Scored on the right side, where the simulated operations are."""
    if not (bids := work / "operated").exists():
        operated_visits(data, bids)
    process(bids, out := work / "operated-out", "--segment-only")
    rows = {}
    for label in labels(bids):
        truth, ours = mask(bids / "derivatives/truth", label), mask(out, label)
        ours.data[ours.data] = apply_affine(summary(out, label)["PostopToTemplate"], ours.points())[:, 0] > -5
        volumes = {"true_ml": volume_mm3(truth) / 1000, "found_ml": volume_mm3(ours) / 1000}
        rows[label] = {"dice": dice(truth.data, ours.data)} | volumes | verdict(out, label)
    show(table := pd.DataFrame.from_dict(rows, orient="index"))
    return [("operations in real visits, median Dice", table["dice"].median(), ">=", 0.85)]


def hard(data, work):
    if not (bids := work / "hard").exists():
        hard_set(data, bids, HARD_CASES)
    process(bids, out := work / "hard-out", "--segment-only")
    rows = {
        label: {"dice": dice(mask(bids / "derivatives/truth", label).data, mask(out, label).data)} | verdict(out, label)
        for label in labels(bids)
    }
    table = pd.DataFrame.from_dict(rows, orient="index")
    wrong, right = table[table["dice"] < 0.7], table[table["dice"] > 0.9]
    show(pd.concat([wrong, right[right["status"] != "pass"]]))
    print(f"Of {len(table)} outlines, {len(wrong)} are wrong and {len(right)} are right.\n")
    return [
        ("wrong outlines that are not pass", (wrong["status"] != "pass").mean(), ">=", 0.95),
        ("right outlines that are pass", (right["status"] == "pass").mean(), ">=", 0.9),
    ]


if __name__ == "__main__":
    parser, parts = arguments(__doc__), {part.__name__: part for part in (contrasts, cavities, pairs, operated, hard)}
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    sys.exit(judge([row for name in args.only for row in parts[name](args.data, args.work)]))
