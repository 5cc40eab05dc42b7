import nibabel as nib
import numpy as np
import pytest
from conftest import anat, dataset, put
from hypothesis import given
from hypothesis import strategies as st

from resectionprep.dataset import Selection, find_subject, sort_sessions, subject_labels
from resectionprep.errors import BadDataError, InvalidDatasetError, NothingMatchedError, UsageError
from resectionprep.imaging.volume import Volume

SCAN = Volume(np.ones((3, 3, 3), np.uint8), np.eye(4))


def any_case(labels):
    return st.sampled_from(labels).flatmap(
        lambda text: st.tuples(*(st.sampled_from([c, c.upper()]) for c in text)).map("".join)
    )


@given(
    any_case(["preop", "pre", "presurgery", "preoperative"]),
    any_case(["postop", "post", "postop6m", "3mpostop", "postsurgery2y"]),
)
def test_usual_labels_in_any_case(pre, post):
    assert sort_sessions([post, "postimplant", pre], Selection()) == (pre, [post])


@pytest.mark.parametrize(
    "found",
    [
        ["01", "02"],
        ["preimplant", "postimplant"],
        ["preop", "postimplant"],
        ["01", "postop"],
        ["pre", "preop", "post"],
        ["preop"],
    ],
)
def test_other_labels_are_never_guessed(found):
    with pytest.raises(NothingMatchedError, match=rf"{', '.join(found)}.*--preop-session"):
        sort_sessions(found, Selection())


def test_flags_settle_sessions():
    assert sort_sessions(["01", "02", "03"], Selection("01", ("02", "03"))) == ("01", ["02", "03"])
    assert sort_sessions(["02"], Selection("01", ("02",))) == (None, ["02"])
    assert sort_sessions(["01", "postop"], Selection(ignore_preop=True)) == (None, ["postop"])
    assert sort_sessions(["postop", "postop6m"], Selection()) == (None, ["postop", "postop6m"])
    with pytest.raises(UsageError):
        sort_sessions(["01"], Selection("01", ("01",)))


def test_one_scan_is_chosen_by_the_stated_rule(tmp_path):
    root = dataset(tmp_path / "sub-7/ses-z/bids", a={"pre": SCAN}, ab={"pre": SCAN, "post": SCAN})
    thick = Volume(SCAN.data, np.diag([1.0, 1, 4, 1]))
    for name, scan in {
        "run-2": SCAN,
        "run-10": SCAN,
        "ce-gad_run-11": SCAN,
        "run-12": thick,
        "run-13_part-phase": SCAN,
    }.items():
        put(anat(root, "a", "post", f"{name}_T1w.nii.gz"), scan)
    (root / "sub-a/ses-post/anat/._sub-a_ses-post_run-14_T1w.nii.gz").write_text("resource fork")
    subject = find_subject(root, "a", Selection())
    assert subject.preop.path == anat(root, "a", "pre", "T1w.nii.gz")
    assert [(scan.path.name, scan.candidates) for scan in subject.postops] == [("sub-a_ses-post_run-10_T1w.nii.gz", 4)]
    chosen = find_subject(root, "a", Selection(filters={"postop": {"ceagent": "gad"}})).postops[0]
    assert "ce-gad" in chosen.path.name
    assert nib.load(chosen.path).shape == (3, 3, 3)


def test_preop_scans_in_a_second_data_set(tmp_path):
    after = dataset(tmp_path / "après", a={"postop": SCAN}, b={"postop": SCAN})
    before = dataset(tmp_path / "av ant", a={"baseline": SCAN})
    found = find_subject(after, "a", Selection(preop_bids_dir=before)).preop
    assert (found.path, found.uri[:11]) == (anat(before, "a", "baseline", "T1w.nii.gz"), "bids:preop:")
    assert find_subject(after, "b", Selection(preop_bids_dir=before)).preop is None


def test_a_scan_in_another_subjects_folder_is_refused(tmp_path):
    root = dataset(tmp_path, a={"post": SCAN})
    put(root / "sub-a/ses-post/anat/sub-b_ses-post_T1w.nii.gz", SCAN)
    with pytest.raises(BadDataError, match="another subject"):
        find_subject(root, "a", Selection())


def test_subject_labels(tmp_path):
    with pytest.raises(InvalidDatasetError):
        subject_labels(tmp_path, [])
    dataset(tmp_path, b={"post": SCAN}, a={"post": SCAN})
    assert subject_labels(tmp_path, []) == ["a", "b"]
    assert subject_labels(tmp_path, ["sub-b", "b"]) == ["b"]
    with pytest.raises(NothingMatchedError, match="no subject"):
        find_subject(tmp_path, "c", Selection())
