"""Any folder as a cohort, and which scan lies before which operation. No scan is processed."""

import numpy as np
import pytest
from conftest import dataset, put
from scanner_files import small_head, write_dicom

from resectionprep.bids.dataset import Selection
from resectionprep.bids.subjects import find_subject, has_postop, subject_labels
from resectionprep.errors import UserError
from resectionprep.imaging.conform import Source

HEADER = "participant_id,session,role,path,date"


def head(number):
    return small_head().with_data(small_head().data + np.int16(number))


def listed(root, *rows, header=HEADER, **options):
    for number, name in enumerate("abcd"):
        put(root / f"scans/Jane Roe/{name}.nii.gz", head(number))
    (root / "scans.csv").write_text("\n".join([header, *rows]).replace("@", "Jane Roe/"))
    return Selection(scans_table=root / "scans.csv", **options)


def found(root, selection):
    return find_subject(root / "scans", "7", selection, root / "out")


def test_a_table_as_people_type_it_names_the_scans_and_no_patient(tmp_path):
    rows = r"Sub-7;;Pre-op;Jane Roe\a.nii.gz", "", "7;ses-late;POSTOPERATIVE;@b.nii.gz", "8;;pre;@c.nii.gz"
    selection = listed(tmp_path, *rows, header="Our patients\nParticipant ID;Session;Role;Path")
    subject, root = found(tmp_path, selection), tmp_path / "scans"
    assert [(s.session, s.path.name) for s in (subject.preop, *subject.postops)] == [
        ("preop", "a.nii.gz"),
        ("late", "b.nii.gz"),
    ]
    assert "Jane" not in subject.preop.name + subject.preop.uri
    assert [has_postop(root, label, selection) for label in subject_labels(root, [], selection)] == [True, False]


def test_dicom_is_converted_into_the_output_folder(tmp_path):
    write_dicom(head(0), tmp_path / "scans/export")
    (scan,) = found(tmp_path, listed(tmp_path, "7,,post,export,")).postops
    assert scan.path.is_relative_to(tmp_path / "out")
    assert Source.open(scan.path).read().data.sum() == head(0).data.sum(dtype=float)


@pytest.mark.parametrize(
    "rows",
    [
        ["7,c,post,@c.nii.gz,2021-06-01", "7,b,pre,@b.nii.gz,2020-06-01", "7,b,post,@b.nii.gz,2020-06-01"],
        ["7,c,post,@c.nii.gz,2021-06-01", "7,b,pre,@b.nii.gz,2021-01-01", "7,d,post,@d.nii.gz,2020-06-01"],
    ],
)
def test_a_later_preop_scan_begins_a_second_operation(tmp_path, rows):
    subject = found(tmp_path, listed(tmp_path, *rows, "7,a,pre,@a.nii.gz,2020-01-01"))
    assert (subject.preop.session, subject.postops[-1].session) == ("a", "c")
    assert (subject.operation, {name: scan.session for name, scan in subject.previous.items()}) == (
        {"c": 2},
        {"c": "b"},
    )


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["7,,later,@a.nii.gz,"], "line 2: the role 'later'"),
        (["7,,pre,@a.nii.gz,", "7,,post,@a.nii.gz,"], "line 3: this scan is also listed"),
        (["7,,post,@a.nii.gz,", "7,,post,@b.nii.gz,"], "line 3: sub-7 has a row"),
        (["7,,post,@x.nii.gz,"], "line 2 of the scans table does not exist"),
        (["7/..,,post,@a.nii.gz,"], "letters and digits"),
        (["7,,pre,@a.nii.gz,2021-01-01", "7,,post,@b.nii.gz,2020-01-01"], "dated after the post-op"),
        (["7,x,pre,@a.nii.gz,", "7,y,pre,@b.nii.gz,", "7,z,post,@c.nii.gz,"], "unknown order"),
    ],
)
def test_what_is_in_doubt_is_refused(tmp_path, rows, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        found(tmp_path, listed(tmp_path, *rows))
    assert "Jane" not in str(refusal.value)


def dated(root, operated, **times):
    dataset(root / "scans", **{"7": {name: head(number) for number, name in enumerate(times)}})
    rows = (f"ses-{name}\t{time}" for name, time in times.items())
    (root / "scans/sub-7/sub-7_sessions.tsv").write_text("\n".join(["session_id\tacq_time", *rows]))
    (root / "surgery.csv").write_text(f"participant_id,surgery_date\n7,{operated}")
    return found(root, Selection(surgery_table=root / "surgery.csv"))


def test_the_date_of_surgery_settles_the_roles_in_bids(tmp_path):
    subject = dated(tmp_path, "2020-05-01", a="2020-09-01T10:00:00", b="2020-04-01", c="2019-01-01")
    assert (subject.preop.session, [scan.session for scan in subject.postops]) == ("b", ["a"])


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ({"a": "2020-01-01", "b": "2020-05-01T10:00:00"}, "day of surgery"),
        ({"a": "2020-01-01", "b": "n/a"}, "no acq_time"),
        ({"postop": "2020-01-01", "b": "2020-09-01"}, "either side of surgery"),
    ],
)
def test_dates_that_settle_nothing_are_refused(tmp_path, times, cause):
    with pytest.raises(UserError, match=cause):
        dated(tmp_path, "2020-05-01", **times)
