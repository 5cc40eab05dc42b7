"""The classifier on the IXI heads: real labels, shuffled labels and two simulated diseases; and its speed."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from atrophy import deform
from common import arguments, command, judge, link_subject, show

from resectionprep.imaging.conform import Source
from resectionprep.registration.mni import template_file

RIGHT = 18  # Of the 54 heads with a small hippocampus.


def make_head(data, work, seed, row):
    label, head = row
    volumes = (Source.open(data / name).read() for name in (head.t1w, head.labels))
    image, losses = deform(*volumes, head.disease, head.side, np.random.default_rng([1, seed]))
    link_subject(work / "bids", label, preop=image.save(work / f"scans/{label}.nii.gz"))
    return losses


def make_heads(data, work):
    """Half of the labelled heads get shams. Each of the others is there twice, once with each disease."""
    scans = pd.read_csv(data / "scans.tsv", sep="\t").query("t1w.str.contains('/ixi', na=False) and labels.notna()")
    scans = scans.set_index(scans.t1w.str.extract(r"(ixi\d+)")[0]).sort_index().sample(frac=1, random_state=1)
    shams, patients = scans[: len(scans) // 2].assign(side="left"), scans[len(scans) // 2 :].assign(side="left")
    sides = np.where(np.arange(len(patients)) < RIGHT, "right", "left")
    groups = {"sham": shams, "hippocampal": patients.assign(side=sides), "spread": patients}
    heads = pd.concat(part.assign(disease=name).rename(index=f"{{}}{name}".format) for name, part in groups.items())
    (work / "scans").mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(2) as pool:
        losses = pool.map(partial(make_head, data, work), range(len(heads)), heads.iterrows())
        losses = pd.DataFrame(losses, heads.index)
    heads[["age", "sex", "disease", "side"]].join(losses).to_csv(work / "heads.tsv", sep="\t")


def write_labels(work):
    """A column for each question, with 1 for the positive class. No question has a head twice."""
    heads, rng = pd.read_csv(work / "heads.tsv", sep="\t", index_col=0), np.random.default_rng(1)
    sham, small, left = heads.disease == "sham", heads.disease == "hippocampal", heads.side == "left"
    questions = {
        "spread": (~sham, ~small),
        "hippocampal": (small, (sham | small) & left),
        "either_side": (small, sham | small),
        "left": (left, small),
        "older": (heads.age > heads.age[~small].median(), ~small & heads.age.notna()),
        "shuffled": (rng.random(len(heads)) < 0.5, ~small),
        "unbalanced": (rng.random(len(heads)) < 0.25, ~small),
    }
    table = heads[["age", "sex"]].assign(
        **{name: np.where(who, 1 * yes, np.nan) for name, (yes, who) in questions.items()}
    )
    table = table.rename(index="sub-{}".format).rename_axis("participant_id")
    table.to_csv(work / "bids/participants.tsv", sep="\t", na_rep="n/a")


def timed(*words):
    began = time.monotonic()
    if command("resectionprep-tle", *words):
        sys.exit("resectionprep-tle failed.")
    return time.monotonic() - began


def study(args, column, *options, architecture="whole-map"):
    """Each method's mean AUC, with the null's mean, p and the seconds that the study took."""
    words = (args.work / "bids", args.work / "out", "group", "--label-column", column, "--positive", 1)
    seconds = timed(*words, "--architecture", architecture, *options)
    folder = args.work / f"out/group/{column}/{architecture}"
    auc = pd.read_csv(folder / "metrics.tsv", sep="\t", index_col="metric").loc["auc"]
    methods = pd.read_csv(folder / "comparison.tsv", sep="\t", index_col="method").query("metric == 'auc'")["mean"]
    found = pd.concat([auc, methods, pd.Series({"s": seconds})])
    show(found.to_frame(f"{column}, {architecture}").T)
    return found


ROUNDS = ("--repeats", 30, "--permutations", 20)


def diseases(args):
    spread, *others = (study(args, column, *ROUNDS) for column in ("spread", "hippocampal", "either_side", "left"))
    least = {"left hippocampal atrophy": 0.98, "atrophy on either side": 0.98, "left against right": 0.95}
    return [
        ("spread-out loss, AUC", spread["mean"], ">=", 0.85),
        ("above hippocampal volumes by", spread["mean"] - spread["hippocampal volumes"], ">=", 0.2),
        ("above the linear model by", spread["mean"] - spread["linear model"], ">=", 0),
        *((f"{name}, AUC", found["mean"], ">=", auc) for (name, auc), found in zip(least.items(), others, strict=True)),
    ]


def chance(args):
    plain, adjusted = (study(args, "older", *ROUNDS, *more) for more in ((), ("--covariates", "age")))
    targets = [
        ("older against younger, AUC", plain["mean"], ">=", 0.8),
        ("adjusted for age, p", adjusted["p"], ">=", 0.05),
    ]
    for column in ("shuffled", "unbalanced"):
        found = study(args, column, *ROUNDS)
        targets += [(f"{column}, p", found["p"], ">=", 0.05)]
        targets += [(f"{column}, null AUC off 0.5 by", abs(found["null_mean"] - 0.5), "<=", 0.07)]
    return targets


def published(args):
    """One plane and one setting."""
    targets, rounds = [], ("--repeats", args.repeats, "--permutations", args.permutations, "--maps", "smoothed")
    for name, rate in (("cnn", 0.0006), ("dag-cnn", 0.0004)):
        found = study(args, "hippocampal", "--planes", -21, "--learning-rates", rate, *rounds, architecture=name)
        targets += [(f"{name}, AUC", found["mean"], ">=", 0.9)]
        if (args.repeats, args.permutations) == (10, 20):
            targets += [(f"{name}, minutes", found["s"] / 60, "<=", 30)]
    return targets


SYN = "import sys, ants; ants.registration(*map(ants.image_read, sys.argv[1:]), 'SyN')"


def maps_speed(args):
    """Whole processes, from a cold start."""
    os.environ["TEMPLATEFLOW_HOME"], rows = str(args.data / "templateflow"), {}
    for scan in sorted(args.data.glob("test/heads_1mm/*_T1w.nii.gz")):
        with tempfile.TemporaryDirectory() as folder:
            link_subject(Path(folder, "bids"), "01", preop=scan)
            ours, began = timed(f"{folder}/bids", f"{folder}/out", "participant"), time.monotonic()
            words = [sys.executable, "-c", SYN, template_file(), scan]
            subprocess.run(words, check=True, env=os.environ | {"TMPDIR": folder})
            rows[scan.name] = {"maps": ours, "SyN": time.monotonic() - began}
    show(table := pd.DataFrame(rows).T)
    return [("maps over SyN", (table["maps"] / table["SyN"]).max(), "<=", 0.5)]


if __name__ == "__main__":
    parser, parts = arguments(__doc__), {part.__name__: part for part in (diseases, chance, published, maps_speed)}
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=10, help="for the published networks")
    parser.add_argument("--permutations", type=int, default=20, help="for the published networks")
    args = parser.parse_args()
    if not (args.work / "heads.tsv").exists():
        make_heads(args.data, args.work)
    if not (args.work / "bids/participants.tsv").exists():
        timed(args.work / "bids", args.work / "out", "participant")
        write_labels(args.work)
    sys.exit(judge([row for name in args.only for row in parts[name](args)]))
