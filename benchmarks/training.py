"""Two studies of resectionprep-train, on simulated operations in real heads. No test head is ever trained on.

fine-tuning: ten cavities that are packed in a way that the shipped networks never saw, then six others of that kind
and the frozen cases. Run cases.py first.
efficientnet: the paper's network, from random weights and on a short schedule, then through the pipeline.
"""

import shutil
import sys
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import pandas as pd
from common import arguments, command, judge, labels_of, prepared, show

from resectionprep.imaging.template import HEAD
from resectionprep.imaging.volume import Grid
from resectionprep.training.simulation import appearance
from resectionprep.training.simulation.dataset import start_dataset, write_patient
from resectionprep.training.simulation.fields import noise, soft_step
from resectionprep.training.simulation.head import Head
from resectionprep.training.simulation.operations import plan
from resectionprep.training.simulation.patient import simulate
from resectionprep.training.simulation.scanner import Scanner

HEADS = {"train": ["piop01", "ds00242202", "mneecog", "piop02", "ds00242207"], "test": ["ds00242209", "ds00242210"]}
OPERATIONS = ["temporal_lobectomy", "lesionectomy", "lobectomy"]
COLUMNS = ["n", "misses", "dice_median", "dice_mean", "dice_worst", "hd95_median_mm"]
SPACING_MM = 1.4


def packing(_kind, hole, _fluid_level, rng):
    """A graft that fills the whole cavity: lobules as bright as brain, with dark seams between them."""
    seams = soft_step(0.2 - np.abs(noise(hole.grid, 7, rng)), 0.3)
    return appearance.blend(np.full(hole.grid.shape, rng.uniform(0.8, 1.1)), 0.3, seams)


@cache
def head_of(folder, name):
    image, to_template = prepared(folder / f"{name}_T1w.nii.gz")
    labels = labels_of(folder / f"{name}_dkt_dseg.nii.gz").moved(to_template)
    return Head.of(image.moved(to_template), labels), np.linalg.inv(to_template)


def make(data, root, part, seeds, operations, filling=appearance.filling):
    """Add a patient for each seed from the heads of one `part`, train or test, and return their labels."""
    start_dataset(root, "Simulated operations in real heads")
    labels = [f"{part}{number + 1:02}" for number in range(len(seeds))]
    for number, label in enumerate(labels):
        if any(root.glob(f"derivatives/truth/sub-{label}/*/*/*space-preop*")):
            continue
        head, to_head = head_of(data / part / "heads_1mm", HEADS[part][number % len(HEADS[part])])
        rng = np.random.default_rng(seeds[number])
        scanners = tuple(replace(Scanner.draw(rng, 0.3), slice_mm=0) for _ in range(2))
        sites, grid = plan(head, operations[number % len(operations)], rng), Grid.around(HEAD.corners(), SPACING_MM)
        with mock.patch.object(appearance, "filling", filling):
            patient = simulate(head, sites, grid, rng, varied=False, filling="fluid", scanners=scanners)
        write_patient(root, label, patient, to_head, rng, (1.2,) * 3, (1.2,) * 3)
    return labels


def train(bids, model, *options):
    if command("resectionprep-train", bids, model, "--masks", bids / "derivatives/truth", "--nprocs", 1, *options):
        sys.exit("Training failed.")


def overall(scores):
    return pd.read_csv(scores / "summary.tsv", sep="\t").loc[0, COLUMNS]


def score(bids, scores, *options):
    words = ("--bids-dir", bids, "--segment-only", "--nprocs", 1, *options)
    command("resectionprep-evaluate", bids / "derivatives/truth", scores, *words)
    return overall(scores)


def fine_tuning(data, work):
    make(data, work / "packed-train", "train", range(100, 110), OPERATIONS, packing)
    make(data, work / "packed-test", "test", range(200, 206), OPERATIONS, packing)
    make(data, work / "fluid-test", "test", range(300, 303), OPERATIONS)
    train(work / "packed-train", work / "tuned", "--fine-tune", "--epochs", 30, "--trust-masks")
    rows = {}
    for kind, mode in (("packed", "paired"), ("packed", "alone"), ("fluid", "alone"), ("simulated", "paired")):
        bids = work / (kind if kind == "simulated" else f"{kind}-test")
        for model, options in (("shipped", []), ("tuned", ["--cavity-model", work / "tuned"])):
            if model == "tuned":  # The alignments are the same.
                stages = (work / f"{kind}-{mode}-{each}/resectionprep/stages" for each in ("shipped", "tuned"))
                shutil.copytree(*stages, dirs_exist_ok=True)
            options += ["--ignore", "preop"] * (mode == "alone")
            rows[kind, mode, model] = score(bids, work / f"{kind}-{mode}-{model}", *options)
    show(pd.DataFrame(rows).T.astype(float))
    dice = pd.DataFrame(rows).loc["dice_mean"].astype(float).unstack()
    loss = dice["shipped"] - dice["tuned"]
    return [
        ("mean Dice of the new kind", dice["tuned"]["packed", "paired"], ">=", 0.9),
        ("its gain without a pre-op scan", -loss["packed", "alone"], ">=", 0.05),
        ("loss on plain fluid without a pre-op scan", loss["fluid", "alone"], "<=", 0.01),
        ("loss on the frozen cases", loss["simulated", "paired"], "<=", 0.01),
    ]


def efficientnet(data, work):
    bids, scores = work / "temporal", work / "efficientnet-scores"
    make(data, bids, "train", range(400, 406), OPERATIONS[:1])
    held_out = make(data, bids, "test", range(500, 502), OPERATIONS[:1])
    short = ("--epochs", 2, "--steps-per-epoch", 60, "--batch-size", 4, "--learning-rate", 0.001)
    options = ("--architecture", "efficientnet", "--imagenet", "none", "--ignore", "preop", *short)
    train(bids, work / "efficientnet", *options, "--scores-dir", scores, "--held-out", *held_out)
    show(pd.DataFrame([row := overall(scores / "held-out")]).astype(float))
    return [("EfficientNet, worst held-out Dice", row["dice_worst"], ">=", 0.5)]


if __name__ == "__main__":
    studies = {"fine-tuning": fine_tuning, "efficientnet": efficientnet}
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(studies), default=list(studies))
    args = parser.parse_args()
    sys.exit(judge([target for name in args.only for target in studies[name](args.data, args.work)]))
