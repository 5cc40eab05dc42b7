"""The classifier on the 110 IXI heads: a real label, shuffled labels and simulated atrophy; and its speed."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from atrophy import deform
from common import arguments, command, judge, link_subject, show

from resectionprep.imaging.conform import Source
from resectionprep.imaging.template import template_labels
from resectionprep.imaging.volume import Volume
from resectionprep.parcellation.regions import HIPPOCAMPUS
from resectionprep.registration.mni import template_file
from resectionprep.system.resources import limit_threads
from resectionprep.tle.fitting import Trained, fit
from resectionprep.tle.planes import read_planes
from resectionprep.tle.protocol import PRESETS

CASES, LOSS = 40, (0.15, 0.35)


def make_data(data, work):
    """Two BIDS data sets: the IXI heads as they are, and those that have labels with atrophy or a sham."""
    scans = pd.read_csv(data / "scans.tsv", sep="\t").query("t1w.str.contains('/ixi', na=False)")
    scans["label"] = scans.t1w.str.extract(r"(ixi\d+)")
    scans = scans.sort_values("label").set_index("label")
    rng = np.random.default_rng(1)
    for label, scan in scans.t1w.items():
        link_subject(work / "real", label, preop=data / scan)
    real = scans[["age", "sex"]].assign(age_group=np.where(scans.age > scans.age.median(), "older", "younger"))
    real.loc[real.age.isna(), "age_group"] = "n/a"
    real["shuffled"] = rng.permutation(np.arange(len(real)) % 2)
    real["unbalanced"] = rng.permutation(np.arange(len(real)) % 4 == 0).astype(int)

    labelled, rows = scans.dropna(subset="labels"), {}
    for (label, scan), rank in zip(labelled.iterrows(), rng.permutation(len(labelled)), strict=True):
        path, sham = work / f"scans/{label}.nii.gz", rank >= CASES
        volumes = (Source.open(data / name).read() for name in (scan.t1w, scan.labels))
        image, loss = deform(*volumes, rng.uniform(*LOSS), sham, rng)
        path.parent.mkdir(exist_ok=True)
        image.save(path)
        link_subject(work / "simulated", label, preop=path)
        size = "n/a" if sham else "marked" if loss > np.mean(LOSS) else "mild"
        rows[label] = {"group": "sham" if sham else "atrophy", "size": size, "loss": round(loss, 3)}
    for name, table in (("real", real), ("simulated", pd.DataFrame(rows).T)):
        table = table.rename(index="sub-{}".format).rename_axis("participant_id")
        table.to_csv(work / name / "participants.tsv", sep="\t", na_rep="n/a")


def timed(*words):
    began = time.monotonic()
    if command("resectionprep-tle", *words):
        sys.exit("resectionprep-tle failed.")
    return time.monotonic() - began


def study(work, name, column, positive, *options):
    """Run the quick protocol, and return its folder, its AUC's row and its seconds."""
    words = (work / name, work / f"{name}-out")
    timed(*words, "participant")
    seconds = timed(*words, "group", "--quick", "--label-column", column, "--positive", positive, *options)
    folder = work / f"{name}-out/group/{column}" / ("dag-cnn" if "dag-cnn" in options else "cnn")
    print(f"{folder.relative_to(work)}: {seconds:.0f} s")
    show(metrics := pd.read_csv(folder / "metrics.tsv", sep="\t", index_col="metric"))
    show(pd.read_csv(folder / "comparison.tsv", sep="\t").query("metric == 'auc'"))
    return folder, metrics.loc["auc"], seconds


def age(data, work):
    _, auc, seconds = study(work, "real", "age_group", "older")
    return [("older against younger, AUC", auc["mean"], ">=", 0.8), ("--quick (s)", seconds, "<=", 600)]


def chance(data, work):
    targets = []
    for column in ("shuffled", "unbalanced"):
        _, auc, _ = study(work, "real", column, 1, "--maps", "smoothed")
        targets += [(f"{column}, p", auc["p"], ">=", 0.05)]
        targets += [(f"{column}, null AUC off 0.5 by", abs(auc["null_mean"] - 0.5), "<=", 0.07)]
    return targets


def atrophy(data, work):
    labels, targets = template_labels(), []
    hippocampus = labels.with_data(labels.data == HIPPOCAMPUS["L"]).points()
    for architecture in ("cnn", "dag-cnn"):
        options = ("--architecture", architecture, "--subgroups", "size")
        folder, auc, _ = study(work, "simulated", "group", "atrophy", *options)
        targets += [(f"{architecture}: p", auc["p"], "<=", 0.05)]
        for path in sorted(folder.glob("maps/*_evidence.nii.gz")):
            evidence = Volume.load(path)
            peak = evidence.with_data(evidence.data == evidence.data.max()).points().mean(0)
            away_mm = np.linalg.norm(hippocampus - peak, axis=1).min()
            layer = path.name.split("_")[1].removeprefix("desc-")
            targets += [(f"{architecture}, {layer}: peak to the left hippocampus (mm)", away_mm, "<=", 8)]
    return targets


SYN = "import sys, ants; ants.registration(*map(ants.image_read, sys.argv[1:]), 'SyN')"


def maps_speed(data, work):
    """Whole processes, from a cold start."""
    template, rows = template_file(data / "templateflow"), {}
    for scan in sorted(data.glob("test/heads_1mm/*_T1w.nii.gz")):
        with tempfile.TemporaryDirectory() as folder:
            link_subject(Path(folder, "bids"), "01", preop=scan)
            ours, began = timed(f"{folder}/bids", f"{folder}/out", "participant"), time.monotonic()
            subprocess.run([sys.executable, "-c", SYN, template, scan], check=True, env=os.environ | {"TMPDIR": folder})
            rows[scan.name] = {"maps": ours, "SyN": time.monotonic() - began}
    show(table := pd.DataFrame(rows).T)
    return [("maps over SyN", (table["maps"] / table["SyN"]).max(), "<=", 0.5)]


def fit_speed(data, work):
    """Two steps of each published network, once its graph is traced."""
    limit_threads()
    paths, targets = sorted(work.glob("real-out/sub-*/*/anat/*desc-smoothed*.nii.gz"))[:48], []
    planes, labels = np.concatenate([read_planes(path, (-21,), 1) for path in paths]), np.arange(32) % 2
    for name, protocol in PRESETS.items():
        setting, seconds, answers = replace(protocol.settings[0], epochs=1), [], []
        for fast in (False, True):
            fit(planes[:16], labels[:16], setting, 1, fast)
            began = time.monotonic()
            weights = fit(planes[:32], labels, setting, 1, fast)
            seconds.append(time.monotonic() - began)
            answers.append(Trained(setting.network, weights).probabilities(planes[32:]))
        print(f"{name}: {seconds[0] / 2:.2f} s a step with Keras's layers, {seconds[1] / 2:.2f} s with ours")
        print(f"Probabilities from {answers[0].min():.3f} to {answers[0].max():.3f}")
        targets += [(f"{name}: times as fast", seconds[0] / seconds[1], ">=", 2)]
        targets += [(f"{name}: probabilities differ by", np.abs(np.subtract(*answers)).max(), "<=", 0.001)]
    return targets


if __name__ == "__main__":
    parser, parts = arguments(__doc__), {part.__name__: part for part in (age, chance, atrophy, maps_speed, fit_speed)}
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    args = parser.parse_args()
    if not (args.work / "simulated/participants.tsv").exists():
        make_data(args.data, args.work)
    sys.exit(judge([row for name in args.only for row in parts[name](args.data, args.work)]))
