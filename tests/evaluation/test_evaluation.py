import shutil

import numpy as np
import pandas as pd
import pytest
from conftest import anat, ball, put

from resectionprep.cli.evaluate import main
from resectionprep.evaluation.metrics import compare
from resectionprep.imaging.volume import Grid

GRID = Grid((60, 60, 30), np.diag([1.0, 1, 2, 1]))
MASK = "label-resection_mask.nii.gz"


def summary(folder):
    return pd.read_csv(folder / "summary.tsv", sep="\t").set_index(["rule", "grouping", "group"])


def test_metrics_of_nested_balls():
    row = compare(ball(GRID, [20, 30, 30], 14), ball(GRID, [20, 30, 30], 10))
    assert row["dice"] == pytest.approx(2 * 10**3 / (10**3 + 14**3), abs=0.02)
    assert row["hd95_mm"] == pytest.approx(4.5, abs=0.6)
    assert (row["missed"], row["sites"], row["sites_half_found"]) == (0, 1, 0)


def test_misses_missing_results_and_controls_are_counted(tmp_path):
    blob, empty = ball(GRID, [20, 30, 30], 10), ball(GRID, [-99, 0, 0], 1)
    cases = {
        "a": (blob, blob),
        "b": (blob, empty),
        "c": (blob, None),
        "d": (empty, blob),
        "e": (empty, empty),
    }
    for subject, masks in cases.items():
        for folder, mask in zip(("truth", "results"), masks, strict=True):
            if mask:
                put(anat(tmp_path / folder, subject, "postop", MASK), mask)
    (tmp_path / "groups.csv").write_text("Participant_ID;Operation\nsub-a;=ATL\nb;laser\nc;laser\n")
    words = [
        tmp_path / "truth",
        tmp_path / "out",
        "--results",
        tmp_path / "results",
        "--groups",
        tmp_path / "groups.csv",
    ]
    assert main(list(map(str, words))) == 0
    table = summary(tmp_path / "out")
    overall = table.loc["final", "all", "all"]
    assert overall[["n", "misses", "dice_median", "controls", "false_positives", "no_result"]].tolist() == [
        3,
        2,
        0,
        2,
        1,
        1,
    ]
    assert overall["hd95_median_mm"] == np.inf
    assert table.loc[("final", "operation", "'=ATL"), "dice_median"] == 1
    assert (tmp_path / "out/accuracy.png").exists()


@pytest.mark.parametrize("with_removed", [True, False])
def test_views_rules_and_remnants(demo, tmp_path, with_removed):
    truth = shutil.copytree(demo / "bids/derivatives/truth", tmp_path / "truth")
    if not with_removed:
        anat(truth, "demo", "postop", f"space-preop_{MASK}").unlink()
    assert main([str(truth), str(tmp_path / "out"), "--results", str(demo / "out")]) == 0
    rules = summary(tmp_path / "out").xs(("all", "all"), level=(1, 2))
    assert rules.index.tolist() == ["final", "sagittal", "coronal", "axial", "1 of 3", "2 of 3", "3 of 3"]
    assert (rules["dice_median"] > 0.8).all()
    assert rules.loc["1 of 3", "volume_bias_percent"] > rules.loc["3 of 3", "volume_bias_percent"]
    assert 0 < rules.loc["final", "regions_mae_points"] < 8
    assert (tmp_path / "out/remnants.png").exists()


def test_episurg_in_one_command(demo, tmp_path):
    stem = tmp_path / "EPISURG/subjects/sub-0001/postop/sub-0001_postop"
    put(stem.with_name(f"{stem.name}-t1mri-1.nii.gz"), anat(demo / "bids", "demo", "postop", "T1w.nii.gz"))
    put(
        stem.with_name(f"{stem.name}-seg-1.nii.gz"),
        anat(demo / "bids/derivatives/truth", "demo", "postop", MASK),
    )
    assert main([str(tmp_path / "EPISURG"), str(tmp_path / "out"), "--segment-only"]) == 0
    assert summary(tmp_path / "out").loc[("final", "all", "all"), "dice_median"] > 0.85
    assert main([str(tmp_path / "EPISURG"), str(tmp_path / "EPISURG/out")]) == 64
