"""Accuracy of the cavity, the removed tissue and the table, on the frozen cases, the pairs and intact heads.

Run cases.py first. Runs that are already in the work folder are scored again, not repeated.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
from common import arguments, command, judge, link_subject, show

from resectionprep.system.resources import available_cores

COLUMNS = ["n", "misses", "dice_median", "dice_worst", "hd95_median_mm", "volume_bias_percent"]
REMNANTS = ["removed_dice_median", "removed_bias_percent", "hippocampus_mae_points", "regions_mae_points"]
REMNANTS += ["regions_bias_points", "regions_within_interval_percent"]
COUNTS = ["sites", "sites_half_found", "controls", "false_positives", "qc_warned", "qc_failed", "no_result"]


def process(bids, out, *options):
    """The subjects that have no report yet, shared among one-core jobs."""
    todo = [path.name for path in sorted(bids.glob("sub-*")) if not (out / f"{path.name}.html").exists()]
    shares = [share for n in range(available_cores()) if (share := todo[n :: available_cores()])]
    words = ("resectionprep", bids, out, "participant", "--nprocs", 1, *options, "--participant-label")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda share: command(*words, *share), shares))


def score(bids, out):
    groups = ["--groups", bids / "participants.tsv"] * (bids / "participants.tsv").exists()
    scores = out.with_name(f"{out.name}-scores")
    command("resectionprep-evaluate", bids / "derivatives/truth", scores, "--results", out, *groups)
    return pd.read_csv(scores / "summary.tsv", sep="\t").set_index(["rule", "grouping", "group"])


def intact(data, work):
    for scan in sorted(data.glob("test/heads_*/*_T1w.nii.gz")):
        link_subject(work / "intact", scan.name.split("_")[0], postop=scan)
    process(work / "intact", work / "intact-out", "--segment-only")
    sidecars = [pd.read_json(path, typ="series") for path in work.glob("intact-out/sub-*/*/anat/*resection_mask.json")]
    heads = len(list(work.glob("intact/sub-*")))
    wrong = heads - sum(not sidecar["CavityFound"] for sidecar in sidecars)
    print(f"Real intact heads given a cavity or no result: {wrong} of {heads}\n")
    return [("real intact heads with a cavity", wrong, "<=", 0)]


def operated(name, bids, work):
    summaries = {}
    for mode, options in (("paired", ()), ("alone", ("--ignore", "preop"))):
        process(bids, work / f"{name}-{mode}", *options)
        summaries[mode] = summary = score(bids, work / f"{name}-{mode}")
        print(f"{name}, {mode}")
        show(summary[COLUMNS + REMNANTS])
        show(summary[COUNTS].head(1))
    paired, alone = (summary.loc["final", "all", "all"] for summary in summaries.values())
    targets = [
        ("median Dice, paired", paired["dice_median"], ">=", 0.94),
        ("median Dice, alone", alone["dice_median"], ">=", 0.90),
        ("worst Dice, paired", paired["dice_worst"], ">=", 0.6),
        ("sites under half found", paired["sites"] - paired["sites_half_found"], "<=", 0),
        ("median HD95 (mm)", paired["hd95_median_mm"], "<=", 1.6),
        ("controls with a cavity", paired["false_positives"] + alone["false_positives"], "<=", 0),
        ("removed tissue, median Dice", paired["removed_dice_median"], ">=", 0.90),
        ("hippocampus error (points)", paired["hippocampus_mae_points"], "<=", 4),
        ("region error (points)", paired["regions_mae_points"], "<=", 5),
    ]
    return [(f"{name}: {what}", *rest) for what, *rest in targets]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=["pairs", "simulated", "intact"], default=["pairs", "simulated", "intact"]
    )
    args, targets = parser.parse_args(), []
    for name in args.only:
        bids = args.data / "test/pairs" if name == "pairs" else args.work / name
        targets += intact(args.data, args.work) if name == "intact" else operated(name, bids, args.work)
    sys.exit(judge(targets))
