"""The group level on a simulated cohort whose outcomes have a known cause."""

import shutil

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import job

from resectionprep.data import MNI
from resectionprep.imaging.template import template_labels
from resectionprep.imaging.volume import Volume
from resectionprep.remnants.table import read_table
from resectionprep.training.simulation.cohort import planted, write_cohort

pytestmark = pytest.mark.slow
COUNT, CAUSE = 50, "ipsi_Hippocampus_resected_percent"
PATIENTS, EFFECTS = "group_seg-DKT_desc-patients_volumes.tsv", "group_desc-outcome_statistics.tsv"


def group(root, *options):
    return job(root / "bids", root / "out", *options, level="group")


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """sub-001 is rated unusable, and sub-002 has no outcome."""
    write_cohort(root := tmp_path_factory.mktemp("cohort"), COUNT, rng := np.random.default_rng(0))
    assert group(root) == 0
    table = read_table(root / "out" / PATIENTS)
    people = pd.DataFrame({"Participant_ID": table["participant_id"], "Age": rng.integers(18, 70, COUNT)})
    people["Engel"] = np.where(planted(table[CAUSE], 4, rng), "IA", "Engel III")
    people["Size"] = table["removed_mm3"] / 1000 + rng.normal(0, 3, COUNT)
    people["Note"], people["Rare"] = "=1+1", ["yes"] * 4 + ["no"] * (COUNT - 4)
    people.loc[1, "Engel"] = ""
    people.to_csv(root / "bids/participants.tsv", sep=";", index=False)
    (root / "out/review").mkdir(exist_ok=True)
    (root / "out/review/reviews.tsv").write_text("participant_id\tsession\trating\nsub-001\tpostop\tunusable")
    assert group(root, "--outcome", "Engel", "--covariates", "age") == 0
    return root


def test_a_planted_effect_is_found_and_localised(cohort):
    effects, patients = (
        pd.read_csv(cohort / "out" / EFFECTS, sep="\t").set_index("measure"),
        read_table(cohort / "out" / PATIENTS),
    )
    assert effects.loc[CAUSE, "p_corrected"] < 0.05 < effects.loc["ipsi_Temporal-Pole_resected_percent", "p_corrected"]
    assert all("ippocampus" in measure for measure in effects.index[:3])
    assert "patients lost" in effects.loc["ipsi_Thalamus_resected_percent", "not_tested_because"]
    assert set(effects.index) <= set(patients)
    rows = patients[2:].assign(free=lambda table: (table["engel"] == "IA").astype(int))
    fit = smf.logit(f"free ~ I({CAUSE} / 10) + age + removed_mm3", rows).fit(disp=False)
    theirs = np.exp([fit.params.iloc[1], *fit.conf_int().iloc[1]])
    np.testing.assert_allclose(effects.loc[CAUSE, ["effect", "ci_low", "ci_high"]].astype(float), theirs, rtol=1e-3)

    t, p = (Volume.load(cohort / f"out/group_space-{MNI}_label-resection_desc-outcome{k}_statmap.nii.gz") for k in "tp")
    peak = t.with_data(t.data == t.data.max())
    hippocampus = template_labels().with_data(template_labels().data == 17).points()
    assert np.linalg.norm(hippocampus - peak.points()[0], axis=1).min() < 8
    assert p.data[peak.data].max() < 0.05


def test_the_flow_table_1_and_the_methods_count_everyone(cohort):
    flow = read_table(cohort / "out/group_desc-flow_statistics.tsv").set_index("step")
    assert flow["n"].tolist() == [COUNT, 1, 1, COUNT - 2]
    assert flow.loc[["left out: rated unusable", "left out: no engel"], "participant_ids"].tolist() == [
        "sub-001",
        "sub-002",
    ]
    first = read_table(cohort / "out/group_desc-baseline_statistics.tsv").iloc[0]
    assert int(first["Engel I"]) + int(first["not Engel I"]) == int(first["all"]) == COUNT - 2
    methods = (cohort / "out/group_methods.md").read_text()
    assert all(
        words in methods for words in (f"Of {COUNT} patients, {COUNT - 1} had", "age and the total volume removed")
    )
    assert "\t'=1+1" in (cohort / "out" / PATIENTS).read_text()


def test_each_figure_is_a_file_and_on_the_page(cohort):
    page = (cohort / "out/group.html").read_text()
    for name in ("overlap", "overlapbyoutcome", "glassbrain", "cortex", "heatmap", "forest", "outcomemap", "tested"):
        assert f"figures/group_desc-{name}.pdf" in page
        assert min((cohort / f"out/figures/group_desc-{name}.{kind}").stat().st_size for kind in ("pdf", "png")) > 5000


def test_the_volume_alone_flags_no_region_and_an_earlier_question_leaves_no_file(cohort, tmp_path):
    root = shutil.copytree(cohort, tmp_path / "copy")
    assert group(root, "--outcome", "size") == 0
    effects = pd.read_csv(root / "out" / EFFECTS, sep="\t").set_index("measure")
    assert effects.loc["removed_mm3", "ci_low"] < 10 < effects.loc["removed_mm3", "ci_high"]
    assert effects["p_corrected"].min() > 0.05
    assert not list(root.glob("out/figures/*byoutcome*"))


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        (["--outcome", "engle"], 64, "Is it engel"),
        (["--outcome", "engel", "--covariates", "ag"], 64, "no column ag"),
        (["--outcome", "engel", "--positive", "V"], 64, "no Engel class"),
        (["--outcome", "rare"], 65, "Too few patients"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused_and_changes_nothing(cohort, caplog, options, code, cause):
    before = (cohort / "out" / EFFECTS).read_bytes()
    assert group(cohort, *options) == code
    assert cause in caplog.text
    assert (cohort / "out" / EFFECTS).read_bytes() == before
