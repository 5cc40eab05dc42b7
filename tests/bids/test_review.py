"""The review folder, which every run and the group level obey."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import MASK, anat, facts, put, voxels
from replay import Replay, edit

from resectionprep.bids.dataset import Selection
from resectionprep.bids.ratings import read_reviews, save_review, table_of
from resectionprep.errors import UsageError
from resectionprep.imaging.volume import Volume
from resectionprep.qc.review import Review
from resectionprep.remnants.table import read_table
from resectionprep.training.centre.sessions import find_sessions


@pytest.fixture
def study(demo, tmp_path, monkeypatch):
    study = Replay(demo, tmp_path, monkeypatch)
    for label in "ab":
        study.add(label, "preop", "postop")
    assert study.run() == 0
    return study


def mask(root, label="a"):
    return anat(root, label, "postop", MASK)


def patients(study):
    assert study.run(level="group") == 0
    return read_table(study.out / "group_seg-DKT_desc-patients_volumes.tsv").set_index("participant_id")


def rate(study, label, rating, comment="", reviewer="A"):
    review = Review(rating, comment, reviewer, facts(study.out, label)["VoxelChecksum"])
    save_review(study.out, label, "postop", review, Review())


def type_in(out, text):
    table_of(out).parent.mkdir(exist_ok=True)
    table_of(out).write_text(text)


@pytest.mark.parametrize("ending", [None, ".seg.nrrd", ".voi"])
def test_an_edit_in_the_outputs_is_taken_in_and_used_by_every_later_run(study, ending):
    count = np.count_nonzero(voxels(mask(study.out)))
    edited = edit(mask(study.out), 0, ending)
    saved = edited.read_bytes()
    assert patients(study).loc["sub-a", "status"] == "edited"
    for options in ((), ("--cavity-model", study.other_model)):
        assert study.run(*options) == 0
        assert np.count_nonzero(voxels(mask(study.out))) == count + 1
        assert mask(study.out / "review").with_name(edited.name).read_bytes() == saved
    assert patients(study)["basis"].tolist() == ["user, preop seen", "networks, preop seen"]

    edit(mask(study.out), 3)
    assert study.run() == 0
    assert np.count_nonzero(voxels(mask(study.out))) == count + 2
    assert [path.read_bytes() for path in study.out.glob("review/earlier/*/sub-a/*/anat/*")] == [saved]


def test_a_correction_that_changes_during_a_run_is_not_taken_for_measured(study):
    correction = edit(put(mask(study.out / "review"), Volume.load(mask(study.out))), 0)
    study.during = lambda: edit(correction, 1)
    assert study.run() == 0
    assert patients(study).loc["sub-a", "status"] == "edited"
    study.during = lambda: None
    assert study.run() == 0
    np.testing.assert_array_equal(voxels(mask(study.out)), voxels(correction))


def test_a_correction_is_never_put_on_another_scan(study, caplog):
    edit(mask(study.out), 0)
    assert study.run() == 0
    study.add("a", "postop")
    assert study.run() == 64
    assert "corrects another scan" in caplog.text


def test_an_unusable_case_stays_listed_with_the_reason_until_its_mask_changes(study):
    rate(study, "a", "unusable", "=an infarct")
    rate(study, "a", "good", reviewer="B")
    row = patients(study).loc["sub-a"]
    assert (row["status"], row["rating"], row["reviewer"]) == ("unusable", "unusable", "A; B")
    assert row["excluded_because"] == "rated unusable: =an infarct"
    assert row.filter(regex="resected|remnant|cavity_mm3").isna().all()
    assert "\t'=an infarct\t" in table_of(study.out).read_text()
    assert "=an infarct" in (study.out / "group.html").read_text()

    edit(mask(study.out), 0)
    assert study.run() == 0
    assert patients(study).loc["sub-a", "status"] == "pass"
    assert len(read_reviews(study.out, "a", "postop")) == 2


@pytest.mark.parametrize(
    "text",
    [
        "participant_id\tsession\trating\nsub-b\tpostop\tunusable\n",
        "\ufeffOur ratings\n\nParticipant ID;Rating;Session\n;;\nb; Unusable ;ses-postop\nsub-a;;\n",
        "participant_id,rating,mask_sha256\r\nsub-b,UNUSABLE,n/a\r\n",
    ],
)
def test_ratings_may_be_typed_in_a_spreadsheet(study, text):
    type_in(study.out, text)
    assert patients(study)["status"].tolist() == ["pass", "unusable"]
    save_review(
        study.out, "b", "postop", Review("good", mask=facts(study.out, "b")["VoxelChecksum"]), Review("unusable")
    )
    assert patients(study)["rating"].tolist()[1] == "good"


@pytest.mark.parametrize(
    ("row", "cause"), [("sub-b\tbad", "line 2: the rating 'bad'"), ("sub-1\tgood", "sub-1, which")]
)
def test_a_row_that_is_not_understood_is_never_passed_over(study, caplog, row, cause):
    type_in(study.out, f"participant_id\trating\n{row}\n")
    assert study.run(level="group") == 65
    assert cause in caplog.text


def test_reviewers_at_the_same_time_lose_nothing(tmp_path):
    type_in(tmp_path, "participant_id\tsession\trating\treviewer\tsurgeon\nsub-0\tpostop\tgood\tA\tX\n")

    def save(number):
        review = Review("minor errors", f"note {number}", "A", "0" * 64)
        return save_review(tmp_path, str(number % 4), "postop", review, Review("good"))

    with ThreadPoolExecutor(8) as pool:
        saved = list(pool.map(save, range(16)))
    assert {review for label in "0123" for review in read_reviews(tmp_path, label, "postop")} == set(saved)
    assert sorted(review.reviewer for review in saved[::4]) == ["A", "A (2)", "A (3)", "A (4)"]
    assert read_table(table_of(tmp_path))["surgeon"].tolist().count("X") == 1

    save_review(tmp_path, "1", "postop", Review("", "", saved[1].reviewer, "0" * 64), saved[1])
    assert set(read_reviews(tmp_path, "1", "postop")) == set(saved[5::4])


def test_training_takes_corrections_and_good_masks_and_never_rejected_ones(study):
    for label in "cde":
        study.add(label, "preop", "postop")
    assert study.run() == 0
    for label in "ae":
        edit(mask(study.out, label), 0)
    assert study.run() == 0
    for label, rating in {"b": "good", "c": "minor errors", "e": "unusable"}.items():
        rate(study, label, rating)
    sessions, faults = find_sessions(study.bids, study.out / "review", list("abcde"), Selection(), True)
    assert not faults
    assert [session.mask for session in sessions] == [mask(study.out / "review"), mask(study.out, "b")]
    with pytest.raises(UsageError, match="holds ratings"):
        find_sessions(study.bids, (study.out / "review").rename(study.root / "mine"), ["a"], Selection(), True)
