"""The classifier's two levels, end to end. The study's cohort is made of drawn maps."""

import json
import re
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from conftest import ball, dataset, put, scans
from scipy import ndimage

from resectionprep.bids.derivatives import write_description
from resectionprep.bids.records import Record
from resectionprep.cli.tle import main
from resectionprep.errors import BadDataError
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.imaging.warp import Warp
from resectionprep.registration.mni import GRID
from resectionprep.tle import maps, outcome
from resectionprep.tle.model import Model
from resectionprep.tle.outputs import FORMAT_KEY, Names

LOSS_AT = np.array([-28, -16, -14])
PATIENTS, SUBJECTS = 24, 52
STUDY = ("--label-column", "Group", "--positive", "TLE", "--quick", "--maps", "unsmoothed", "--planes", -26, -16)
SHORT = ("--repeats", 3, "--permutations", 4, "--folds", 2)


def tle(bids, out, level, *options):
    return main([*map(str, (bids, out, level, *options))])


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Random folds on every plane, and in patients a loss on the left, around y = -16 alone."""
    root, rng, rows = tmp_path_factory.mktemp("tle"), np.random.default_rng(0), []
    bids, out = dataset(root / "bids"), root / "out"
    write_description(out, "drawn maps", {}, FORMAT_KEY)
    loss = ball(GRID, LOSS_AT, 9).data[:, 116]
    for number in range(SUBJECTS):
        label, patient = f"{number:02}", number < PATIENTS
        names, grey = Names(label, ""), np.zeros(GRID.shape, np.float32)
        folds = 0.6 + 0.5 * ndimage.gaussian_filter(rng.normal(size=(80, 80)), 1.5)
        grey[40:120, 89:139, 30:110] = folds[:, None]
        grey[:, 112:121] *= 1 - 0.6 * patient * loss[:, None]
        (root / "mosaic").write_text(label)
        files = {"unsmoothed": maps.save(Volume(grey, GRID.affine), root / "map.nii"), "mosaic": root / "mosaic"}
        files["smoothed"] = files["unsmoothed"]
        measures = {"head_size": 1, "coverage_percent": 100 - 20 * (number == SUBJECTS - 1), "template_overlap": 0.8}
        measures |= {f"{side}_hippocampus_mm3": rng.normal(4000, 200) for side in ("left", "right")}
        entry = {"Fingerprint": label, "Session": "", "Scan": "gone", "SHA256": label, "Measures": measures}
        Record(out, label).publish({out / names[key]: path for key, path in files.items()}, [], entry)
        (bids / f"sub-{label}").mkdir()
        lesion = ["<b>yes", "no"][number % 2] if patient else "n/a"
        age = "" if number == 30 else 20 + 17 * number % 50
        rows.append(f"sub-{label};{'tle' if patient else 'Control'};{'AB'[number // 2 % 2]};{lesion};{age}")
    (bids / "participants.tsv").write_text("\n".join(["Our cohort", "participant_id;group;site;lesion;Age", *rows, ""]))
    return bids, out


@pytest.fixture(scope="module")
def study(cohort):
    assert tle(*cohort, "group", *STUDY, *SHORT, "--site-column", "site", "--subgroups", "lesion") == 0
    return cohort[1] / "group/Group/cnn"


@pytest.fixture(scope="module")
def default_study(cohort):
    options = ("--quick", "--covariates", "age", "site", "head_size", "--site-column", "site")
    assert tle(*cohort, "group", *STUDY[:4], *options) == 0
    return cohort[1] / "group/Group/whole-map"


def table(path):
    return pd.read_csv(path, sep="\t")


@pytest.mark.slow
def test_a_study_finds_the_loss_and_its_plane(study):
    metrics = table(study / "metrics.tsv").set_index("metric")
    assert list(metrics) == ["mean", "sd", "null_mean", "null_sd", "p"]
    assert set(metrics.index) == {"auc", "accuracy", "ppv", "npv", "sensitivity", "specificity"}
    assert metrics.loc["auc", "mean"] > 0.95 > 0.75 > metrics.loc["auc", "null_mean"]
    assert metrics.loc["auc", "p"] == pytest.approx(1 / 5)
    assert set(table(study / "choices.tsv").query("kind == 'real'")["plane_mm"]) == {-16}
    evidence = Volume.load(next(study.glob("maps/*conv1_evidence.nii.gz")))
    assert np.linalg.norm(evidence.with_data(evidence.data > 0.9).points().mean(0) - LOSS_AT) < 9

    aucs = table(study / "comparison.tsv").query("metric == 'auc'").set_index(["subgroup", "method"])
    assert aucs.loc["all", "mean"]["hippocampal volumes"] < 0.8
    assert tuple(aucs.loc["lesion = no", "network, unsmoothed"][["positives", "negatives"]]) == (12, 27)
    sites = table(study / "sites.tsv").query("method != 'hippocampal volumes'")
    assert (list(sites["site"]), sites["auc"].min() > 0.9) == (["a", "b"], True)
    assert list(json.loads((study / "study.json").read_text())["left_out"]) == [str(SUBJECTS - 1)]
    assert "&lt;b&gt;yes" in (study / "report.html").read_text()


@pytest.mark.slow
def test_the_default_is_the_whole_map_beside_its_baselines(default_study):
    aucs = table(default_study / "comparison.tsv").query("metric == 'auc'").set_index("method")["mean"]
    assert list(aucs.index) == ["whole map, unsmoothed", "hippocampal volumes", "linear model", "covariates alone"]
    assert aucs.iloc[0] > 0.9 > 0.75 > aucs["covariates alone"]
    assert table(default_study / "metrics.tsv")["null_mean"][0] < 0.7
    assert len(table(default_study / "sites.tsv")) == 8
    evidence = Volume.load(next(default_study.glob("maps/*_evidence.nii.gz")))
    assert np.linalg.norm(evidence.with_data(evidence.data > 0.9).points().mean(0) - LOSS_AT) < 15
    assert json.loads((default_study / "study.json").read_text())["left_out"]["30"] == "It has no age."
    assert "Adjusted for age, site, head_size" in (default_study / "report.html").read_text()


@pytest.mark.slow
def test_a_networks_model_folder_answers_alike_in_format_1_and_a_damaged_one_is_refused(cohort, study, tmp_path):
    def predict(folder, label):
        files = {"unsmoothed": cohort[1] / Names(label, "")["unsmoothed"]}
        return Model.open(folder).predict(files, 1.0, np.zeros((1, 0)))

    (patient, drawn), (control, _) = (predict(study / "model", label) for label in ("00", "40"))
    assert patient > 0.5 > control
    assert np.flatnonzero(drawn["activation"].data.any((0, 2))).tolist() == [116]
    assert sample(drawn["zscore"], LOSS_AT[None])[0] < -2

    old = shutil.copytree(study / "model", tmp_path / "old")
    (old / "study.npz").write_bytes(b"cut")
    with pytest.raises(BadDataError, match="its checksum is not"):
        Model.open(old)
    manifest = json.loads((old / "model.json").read_text()) | {"format_version": 1}
    del manifest["study"]["sha256"], manifest["study"]["covariates"]
    (old / "model.json").write_text(json.dumps(manifest))
    probability, drawn = predict(old, "00")
    assert (probability, set(drawn)) == (pytest.approx(patient), {"activation", "evidence"})


@pytest.mark.slow
def test_ratings_are_read_back_and_no_fit_is_repeated(cohort, study, monkeypatch):
    key = table(study / "reader_key.tsv")
    patient = key["participant_id"].str[4:].astype(int) < PATIENTS
    assert not any("sub-" in path.name for path in (study / "for_readers").iterdir())
    assert (study / f"for_readers/{key['case'][0]}.jpg").read_text() == key["participant_id"][0][4:]
    right, ratings = np.where(patient, "TLE", "control"), study / "for_readers/ratings.tsv"
    pd.DataFrame({"case": key["case"], "ann": right, "bo": right, "cy": "control"}).to_csv(ratings, index=False)
    filled = ratings.read_text()

    monkeypatch.setattr(outcome, "fit", None)
    options = ("--site-column", "site", "--subgroups", "lesion", "--ratings", ratings)
    assert tle(*cohort, "group", *STUDY, *SHORT, *options) == 0
    assert ratings.read_text() == filled
    rows = table(study / "readers.tsv").query("subgroup == 'all' and metric == 'sensitivity'")
    assert dict(zip(rows["reader"], rows["value"], strict=True)) == {"majority vote": 1, "ann": 1, "bo": 1, "cy": 0}


@pytest.mark.slow
def test_the_number_of_fits_and_their_time_are_said_first(cohort, caplog):
    small = ("--pixel-mm", 4, "--kernels", "3,3,3")
    for options, fits in ((["--architecture", "cnn", "--quick"], "287"), ([], "201"), (small, "60,501")):
        caplog.clear()
        assert tle(*cohort, "group", *STUDY[:4], *options, "--dry-run") == 0
        assert f"The study is {fits} fits" in caplog.text
        assert re.search(r"expect about .*\d:\d\d:\d\d on this machine", caplog.text)
        assert ("if no fit stops early" in caplog.text) == (options == small)


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        (("--label-column", "diagnosis", "--positive", "TLE"), 64, "has no column diagnosis"),
        (("--label-column", "group", "--positive", "left"), 18, "No subject has the value left"),
        (("--label-column", "lesion", "--positive", "no", "--folds", 2), 65, "are needed for SMOTE"),
        ((*STUDY[:4], "--covariates", "sex"), 64, "has no column sex"),
        ((*STUDY[:4], "--covariates", "GROUP"), 64, "both the label and a covariate"),
        ((*STUDY[:4], "--architecture", "whole-map", "--epochs", 3), 64, "--epochs is for --architecture cnn"),
    ],
)
def test_a_study_that_cannot_be_done_is_refused(cohort, caplog, options, code, cause):
    assert tle(*cohort, "group", *options) == code
    assert cause in caplog.text


def test_one_person_under_two_labels_is_refused(cohort, tmp_path, caplog):
    out, names = shutil.copytree(cohort[1], tmp_path / "out"), [Names(label, "") for label in ("20", "21")]
    record = Record(out, "21")
    record.publish({out / names[1]["unsmoothed"]: out / names[0]["unsmoothed"]}, [], record.read())
    assert tle(cohort[0], out, "group", *STUDY) == 65
    assert "sub-20 and sub-21" in caplog.text


def test_a_participant_gets_maps_and_a_probability(demo, default_study, tmp_path, caplog):
    bids, out, names = dataset(tmp_path / "bids"), tmp_path / "out", Names("a", "")
    put(bids / "sub-a/anat/sub-a_T1w.nii.gz", scans(demo)["preop"])
    assert tle(bids, out, "participant", "--model", default_study / "model") == 65
    assert "The model adjusts for age" in caplog.text
    (bids / "participants.tsv").write_text("participant_id\tage\tSite\nsub-a\t33\tB\n")
    assert tle(bids, out, "participant", "--model", default_study / "model") == 0
    measures = table(out / names["volumes"]).iloc[0]
    assert measures["status"] == "pass"
    assert 2500 < measures["left_hippocampus_mm3"] < 5500
    images = [nib.load(out / names[which]) for which in ("unsmoothed", "smoothed", "zscore", "evidence")]
    assert all(Grid(image.shape, image.affine).matches(GRID) for image in images)
    sharp, smooth, z, _ = (image.get_fdata(dtype=np.float32) for image in images)
    assert sharp.sum() == pytest.approx(measures["grey_matter_mm3"], rel=0.03)
    assert np.abs(ndimage.gaussian_filter(sharp, 8 / 2.3548) - smooth).max() < 0.01
    assert z.any() and not z[:, :60].any()
    prediction = table(out / names["prediction"]).iloc[0]
    assert (0 <= prediction["probability"] <= 1, prediction["positive"]) == (True, "tle")
    assert all(words in (out / "sub-a.html").read_text() for words in ("Probability of tle", "Against the controls"))


def test_modulation_keeps_the_volume_that_the_warp_takes_away():
    """The warp blows a shrunken, off-centre structure up to the template's size."""
    grid = Grid.around(np.array([LOSS_AT - 30, LOSS_AT + 30]), 1.0)
    offsets = np.moveaxis(grid.points() - LOSS_AT, -1, 0).astype(np.float32)
    warp = Warp(np.eye(4), *(Volume(np.moveaxis(offsets * gain, 0, -1), grid.affine) for gain in (0.25, -0.2)))
    small = ball(grid, LOSS_AT, 8)
    modulated, _ = maps.modulate(small.with_data(small.data.astype(np.float32)), warp, head_size=1.1)
    assert modulated.data.sum() == pytest.approx(1.1 * small.data.sum(), rel=0.03)
    inside = modulated.with_data(modulated.data > 0.28)
    assert inside.data.sum() == pytest.approx(small.data.sum() * 1.25**3, rel=0.05)
    np.testing.assert_allclose(inside.points().mean(0), LOSS_AT, atol=0.5)
