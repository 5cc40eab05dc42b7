"""x"""

import sys

import numpy as np
import pandas as pd
from atrophy import deform
from common import arguments, command, link_subject

from resectionprep.imaging.conform import Source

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


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    make_data(args.data, args.work)
