"""The bias of the table, on operations in the test heads that collapse in several ways, and on the pairs.

Nothing was fitted to these heads, or to the elastic collapse. Runs that are in the work folder are not repeated.
"""

import sys

import pandas as pd
from cases import make
from cavities import process, score
from common import arguments, judge, show

from resectionprep.cavity.supplied import read_mask
from resectionprep.imaging.masks import volume_mm3
from resectionprep.remnants.table import read_table

LOBE, SELECTIVE = "temporal_lobectomy", "amygdalohippocampectomy"
CASES = [
    *((operation, "elastic") for operation in (LOBE, LOBE, SELECTIVE, "lobectomy", "ablation")),
    *((operation, "sag") for operation in (LOBE, SELECTIVE, "ablation")),
    *((LOBE, "gravity"), (LOBE, "ventricles"), (SELECTIVE, "fold"), ("ablation", "contraction")),
]
COLUMNS = ["n", "misses", "regions", "regions_mae_points", "regions_bias_points", "regions_within_interval_percent"]


def cases():
    table = pd.DataFrame(CASES, columns=["operation", "falling"]).assign(filling="fluid", slice_mm=1.0)
    heads = [f"ds002422{9 + n % 2:02}" for n in table.index]
    return table.assign(participant_id=[f"sub-{n + 1:02}" for n in table.index], head=heads, seed=9000 + table.index)


def volume_errors(bids, out):
    """Of the table's total, in percent of the true mask; NaN for a miss."""
    errors = {}
    for truth in sorted(bids.glob("derivatives/truth/sub-*/*/anat/*space-preop_label-resection_mask.nii.gz")):
        for table in out.glob(f"{truth.name.split('_')[0]}/*/anat/*DKT_desc-remnant_volumes.tsv"):
            if true_mm3 := volume_mm3(read_mask(truth)):
                errors[truth.name.split("_")[0]] = (
                    100 * read_table(table)["resected_mm3"].sum(min_count=1) / true_mm3 - 100
                )
    return pd.Series(errors)


def measure(name, bids, work):
    rows, volumes = {}, {}
    for mode, options in (("paired", ()), ("alone", ("--ignore", "preop"))):
        process(bids, out := work / f"{name}-{mode}", *options)
        rows[mode], volumes[mode] = score(bids, out).loc[("final", "all", "all"), COLUMNS], volume_errors(bids, out)
    about = cases().set_index("participant_id")[["operation", "falling"]].head(len(CASES) * (name == "collapse"))
    print(f"{name}: error of the removed volume (%)")
    show(volumes := pd.DataFrame(volumes).join(about))
    show(table := pd.DataFrame(rows).T.astype(float))
    ablated = volumes["operation"] == "ablation"
    error, within = volumes["paired"][~ablated], table["regions_within_interval_percent"]
    targets = [
        ("median error of the volume (%)", abs(error.median()), "<=", 4),
        ("its worst (%)", error.abs().max(), "<=", 15),
        *[("median error of an ablation's (%)", abs(volumes["paired"][ablated].median()), "<=", 10)]
        * int(ablated.any()),
        ("error of a region (points)", table["regions_mae_points"]["paired"], "<=", 3),
        ("the same with no pre-op scan", table["regions_mae_points"]["alone"], "<=", 5),
        ("its lean", abs(table["regions_bias_points"]["alone"]), "<=", 2.5),
        ("intervals that hold the truth (%), least", within.min(), ">=", 85),
        ("most", within.max(), "<=", 95),
    ]
    return [(f"{name}: {what}", *rest) for what, *rest in targets]


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    if not (args.work / "collapse/participants.tsv").exists():
        make(args.data, args.work / "collapse", cases())
    sets = {"collapse": args.work / "collapse", "pairs": args.data / "test/pairs"}
    sys.exit(judge([row for name, bids in sets.items() for row in measure(name, bids, args.work)]))
