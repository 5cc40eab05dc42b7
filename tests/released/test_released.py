"""What users stored with an earlier release opens whole. The files are ones that it really wrote: see make.py.

The app's cases are in tests/web/test_web_cases.py.
"""

import numpy as np
import pandas as pd
import pytest
from conftest import MASK, TABLE, anat, facts, job, truth, voxels
from web_app import released

from resectionprep.bids.derivatives import read_result
from resectionprep.cavity.encoding import VIEWS
from resectionprep.cavity.networks import expects_dark_fluid, open_model
from resectionprep.cli import evaluate, export
from resectionprep.imaging.masks import dice
from resectionprep.remnants.table import read_table


@pytest.fixture
def stored(tmp_path):
    return released(tmp_path)


def test_a_sidecar_is_read_without_loss(stored):
    written, again = facts(stored / "out", "demo"), read_result(stored / "out", "demo", "postop").to_sidecar()
    for site in again["Components"]:
        del site["Outlying"]
    assert again.pop("OutOfView") == []
    assert again == {key: written[key] for key in again}


def test_the_group_level_gives_the_numbers_that_the_release_gave(stored):
    names = [f"group_seg-DKT_desc-{desc}_volumes.tsv" for desc in ("remnant", "patients")]
    before = [read_table(stored / "out" / name) for name in names]
    assert job(stored / "bids", stored / "out", level="group") == 0
    for name, old in zip(names, before, strict=True):
        old = old.rename(columns={"hippocampus_left_length_mm": "hippocampus_remaining_length_mm"})
        pd.testing.assert_frame_equal(read_table(stored / "out" / name)[old.columns], old)
    assert before[1]["ipsi_Hippocampus_resected_percent"][0] > 0


def test_derivatives_are_scored_and_exported(stored):
    assert (
        evaluate.main(
            [str(stored / "bids/derivatives/truth"), str(stored / "scores"), "--results", str(stored / "out")]
        )
        == 0
    )
    assert read_table(stored / "scores/summary.tsv")["dice_median"][0] > 0.8
    assert export.main([str(stored / "out"), str(stored / "bids")]) == 0
    exported = voxels(anat(stored / "bids", "demo", "postop", "label-lesion_roi.nii.gz"))
    np.testing.assert_array_equal(exported, voxels(anat(stored / "out", "demo", "postop", MASK)))


@pytest.mark.slow
def test_a_model_folder_still_finds_the_cavity_and_the_run_replaces_the_old_results(stored):
    assert {network.weights.stem for network in open_model(stored / "model").values()} == {"finder", *VIEWS}
    assert not expects_dark_fluid(stored / "model")
    options = ("--segment-only", "--ignore", "preop", "--cavity-model", stored / "model")
    assert job(stored / "bids", stored / "out", *options) == 0
    assert dice(voxels(anat(stored / "out", "demo", "postop", MASK)) > 0, voxels(truth(stored)) > 0) > 0.8
    assert not anat(stored / "out", "demo", "postop", TABLE).exists()
