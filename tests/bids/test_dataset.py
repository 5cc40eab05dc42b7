import json

import nibabel as nib
import numpy as np
import pytest
from conftest import anat, dataset, put
from hypothesis import given
from hypothesis import strategies as st

from resectionprep.bids.chronology import in_order
from resectionprep.bids.dataset import Selection, find_subject, has_postop, sort_sessions, subject_labels
from resectionprep.errors import BadDataError, InvalidDatasetError, MissingInputError, NothingMatchedError, UsageError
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


@pytest.mark.parametrize(
    ("best", "others"),
    [
        ("echo-1", ["echo-2", "echo-4"]),
        ("acq-rms", ["echo-1", "run-2_echo-4"]),
        ("acq-mprage", ["acq-mpragegad", "acq-mprageCE", "acq-postcontrast", "acq-t1Gd", "rec-gado"]),
        ("acq-anogad", ["acq-gad"]),
        ("acq-aprecontrast", ["acq-contrast"]),
        ("acq-space", ["acq-spacegad"]),
        ("ce-none", ["ce-xgad"]),
        ("ce-gad", ["chunk-1", "chunk-2"]),
        ("acq-uni", ["inv-1", "inv-2"]),
    ],
)
def test_the_choice_falls_on_the_plain_whole_scan(tmp_path, best, others):
    for name in (best, *others):
        put(anat(dataset(tmp_path), "a", "post", f"{name}_T1w.nii.gz"), SCAN)
    assert find_subject(tmp_path, "a", Selection()).postops[0].name == f"sub-a_ses-post_{best}_T1w.nii.gz"


def test_the_choice_reads_the_scans_own_parameters(tmp_path):
    head = Volume(np.ones((30, 30, 30), np.uint8), np.diag([6.0, 6, 6, 1]))
    slab = Volume(np.ones((40, 40, 8), np.uint8), np.diag([5.0, 5, 5, 1]))
    for run, (scan, facts) in enumerate(
        [
            (head, {"SeriesDescription": "T1 MPRAGE w/o contrast"}),
            (head, {"ContrastBolusIngredient": "GADOLINIUM"}),
            (head, {"SeriesDescription": "AX T1 +C"}),
            (slab, {}),
        ]
    ):
        put(anat(dataset(tmp_path), "a", "post", f"run-{run}_T1w.nii.gz"), scan)
        anat(tmp_path, "a", "post", f"run-{run}_T1w.json").write_text(json.dumps(facts))
    assert "run-0" in find_subject(tmp_path, "a", Selection()).postops[0].name


def test_a_scan_in_parts_is_refused(tmp_path):
    for chunk in (1, 2):
        put(anat(dataset(tmp_path), "a", "post", f"chunk-{chunk}_T1w.nii.gz"), SCAN)
    with pytest.raises(NothingMatchedError, match=r"only in parts.*chunk-1.*chunk-2"):
        find_subject(tmp_path, "a", Selection())


def test_only_the_scans_that_are_used_must_have_been_fetched(tmp_path):
    annexed = tmp_path / ".git/annex/objects/absent"
    root = dataset(tmp_path, a={"pre": SCAN, "post": SCAN, "implant": annexed}, b={"post": annexed})
    for ending in ("ce-gad_T1w.nii.gz", "FLAIR.nii.gz", "T1w.json"):
        put(anat(root, "a", "post", ending), annexed)
    subject = find_subject(root, "a", Selection())
    assert subject.postops[0].path == anat(root, "a", "post", "T1w.nii.gz")
    assert [note.split()[0] for note in subject.notes] == ["sub-a_ses-post_ce-gad_T1w.nii.gz"]
    with pytest.raises(MissingInputError, match="datalad get"):
        find_subject(root, "b", Selection())


def test_a_session_without_a_t1w_is_named(tmp_path):
    root = dataset(tmp_path, a={"preop": SCAN}, b={"postop3m": SCAN})
    for subject, session in (("a", "postop"), ("b", "postop1y"), ("b", "preop")):
        put(anat(root, subject, session, "FLAIR.nii.gz"), SCAN)
    with pytest.raises(NothingMatchedError, match="ses-postop has no T1w, only FLAIR"):
        find_subject(root, "a", Selection())
    notes = tuple(f"ses-{session} has no T1w, only FLAIR." for session in ("postop1y", "preop"))
    assert find_subject(root, "b", Selection()).notes == notes


def test_a_session_of_unknown_role_might_be_postop(tmp_path):
    root = dataset(tmp_path, a={"preop": SCAN}, b={"01": SCAN}, c={"post": SCAN})
    put(anat(root, "a", "implant", "CT.nii.gz"), SCAN)
    assert [has_postop(root, label, Selection()) for label in "abcd"] == [False, None, True, None]
    assert has_postop(root, "b", Selection("01", ("02",))) is False


@pytest.mark.parametrize(
    "ordered",
    [
        ["postop48h", "postop10d", "postop6wk", "3mpostop", "postop12months", "post1y6m", "postop24m"],
        ["postop2", "postop10"],
        ["fu3m", "fu1y"],
    ],
)
def test_labels_are_ordered_by_their_duration(tmp_path, ordered):
    assert in_order(tmp_path, "a", sorted(ordered)) == ordered


@pytest.mark.parametrize("labels", [["postop", "postop6m"], ["post12m", "post1y"], ["post2", "post1y"], ["b", "a"]])
def test_an_unknown_order_is_never_guessed(tmp_path, labels):
    assert in_order(tmp_path, "a", labels) is None
    assert in_order(tmp_path, "a", labels, named=labels[::-1]) == labels[::-1]


def test_dates_decide_the_order(tmp_path, caplog):
    root, selection = dataset(tmp_path, a={"postop1": SCAN, "postop2": SCAN, "postop3": SCAN}), Selection()
    sessions = root / "sub-a/sub-a_sessions.tsv"
    sessions.write_text(
        "session_id\tacq_time\nses-postop1\t2020-03-01T09:00:00Z\nses-postop2\tn/a\nses-postop3\t2019-12-31"
    )
    (root / "sub-a/ses-postop2/sub-a_ses-postop2_scans.tsv").write_text(
        "filename\tacq_time\neeg/a_eeg.edf\t2018-01-01T10:00:00\nanat/sub-a_ses-postop2_T1w.nii.gz\t2020-01-15T10:00:00.5"
    )
    assert [scan.session for scan in find_subject(root, "a", selection).postops] == ["postop3", "postop2", "postop1"]
    sessions.write_text("session_id\tacq_time\nses-early\t03/04/2020\nses-late\t04/03/2020")
    assert in_order(root, "a", ["early", "late"]) is None
    assert "line 2: '03/04/2020' is not a date" in caplog.text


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
