"""The group level on simulated cohorts whose outcomes have a known cause, and its speed. Run it on idle cores."""

import argparse
import resource
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import command, judge

from resectionprep.bids.dataset import Selection
from resectionprep.bids.members import members_in_order
from resectionprep.group import maps, statistics, tables
from resectionprep.group.outcomes import VOLUME, Analysis, Question
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import template_labels
from resectionprep.system.resources import limit_threads
from resectionprep.training.simulation.cohort import planted, write_cohort

PATIENTS, MANY, CAUSE = 100, 500, "ipsi_Hippocampus_resected_percent"


def made(root, count):
    if not (root / "out").exists():
        write_cohort(root, count, np.random.default_rng(0))
    return root


def findings(work):
    root, rng = made(work / "cohort", PATIENTS), np.random.default_rng(1)
    labels = [f"{number:03}" for number in range(1, PATIENTS + 1)]
    cohort = [one for label in labels for one in members_in_order(root / "bids", root / "out", label, Selection())]
    table, placed = tables.wide_table(cohort, False), maps.place(cohort)

    def analysed(free):
        return Analysis.of(table.assign(free=np.where(free, "yes", "no")), Question("free"))

    family = analysed(planted(table[VOLUME], 0, rng)).effects(list(table)).dropna(subset="p_corrected")["measure"]

    def flagged(free, voxels):
        """Whether any measure, and any voxel, is significant. A corrected p is never below the permutation's."""
        analysis = analysed(free)
        arrays = analysis.outcome.values.to_numpy(), table[family].to_numpy(float), analysis.design().to_numpy(float)
        measure = statistics.permutation_test(*arrays, True)[1].min() < 0.05
        return measure, maps.outcome_map(analysis, placed).p.data.min() < 0.05 if voxels else np.nan

    null = pd.DataFrame([flagged(planted(table[VOLUME], 0, rng), True) for _ in range(200)], dtype=float).mean()
    causes = [table[VOLUME], np.log(table[VOLUME])] * 50
    volume = pd.DataFrame([flagged(planted(cause, 1.5, rng), True) for cause in causes], dtype=float).mean()
    found = []
    for analysis in (analysed(planted(table[CAUSE], 1.5, rng)) for _ in range(20)):
        effects, voxels = analysis.effects(list(table)).set_index("measure"), maps.outcome_map(analysis, placed)
        peak = voxels.t.with_data(voxels.t.data == voxels.t.data.max()).points()[0]
        hippocampus = template_labels().with_data(template_labels().data == 17).points()
        near = np.linalg.norm(hippocampus - peak, axis=1).min() <= 5 and sample(voxels.p, peak[None], 0)[0] < 0.05
        found.append([effects.loc[CAUSE, "p_corrected"] < 0.05, "ippocampus" in effects.index[0], near])
    significant, first, localised = np.mean(found, axis=0)
    print(f"{len(family)} measures are tested.")
    return [
        ("200 null outcomes: share with a significant measure", null[0], "<=", 0.08),
        ("the same, with a significant voxel", null[1], "<=", 0.08),
        ("100 outcomes of the volume alone: share with a significant measure", volume[0], "<=", 0.08),
        ("the same, with a significant voxel", volume[1], "<=", 0.08),
        ("20 planted effects of the hippocampus: share significant", significant, ">=", 0.8),
        ("share with a measure of the hippocampus first", first, ">=", 0.5),
        ("share with a significant peak within 5 mm of it", localised, ">=", 0.5),
    ]


def speed(work):
    """The cohort is those 100 patients five times over."""
    small, root = made(work / "cohort", PATIENTS), work / "many"
    for path in (path for folder in ("bids", "out") for path in (small / folder).rglob("[!.]*")):
        name = str(path.relative_to(small))
        for copy in range(MANY // PATIENTS):
            (target := root / name.replace("sub-", f"sub-{copy}")).parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                target.mkdir(exist_ok=True)
            elif not name.startswith(("out/group", "out/figures")):
                content = path.read_bytes()
                target.write_bytes(content.replace(b"sub-", b"sub-%d" % copy) if path.suffix == ".json" else content)
    people, rng = sorted(path.name for path in root.glob("bids/sub-*")), np.random.default_rng(2)
    outcomes = {"participant_id": people, "age": rng.integers(18, 70, MANY), "engel": rng.choice(["I", "III"], MANY)}
    pd.DataFrame(outcomes).to_csv(root / "bids/participants.tsv", sep="\t", index=False)
    seconds = []
    for options in ((), ("--outcome", "engel", "--covariates", "age")):
        began = time.monotonic()
        if command("resectionprep", root / "bids", root / "out", "group", *options):
            sys.exit(1)
        seconds.append(time.monotonic() - began)
    return [
        (f"{MANY} patients (s)", seconds[0], "<=", 20),
        ("with an outcome (s)", seconds[1], "<=", 300),
        ("its memory (GB)", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20, "<=", 4),
    ]


if __name__ == "__main__":
    parser, parts = argparse.ArgumentParser(description=__doc__), {part.__name__: part for part in (findings, speed)}
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    limit_threads()
    sys.exit(judge([row for name in args.only for row in parts[name](args.work)]))
