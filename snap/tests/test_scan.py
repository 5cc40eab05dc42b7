"""Loose files: DICOM, `resectionprep-scan` and the Python call."""

import shutil
import zipfile

import nibabel as nib
import numpy as np
import pytest
from conftest import MASK, TABLE, anat, dataset, facts, run, scans, truth, voxels
from scanner_files import PATIENT, small_head, write_dicom, zipped

from resectionprep.api import process_scan
from resectionprep.errors import BadDataError, MissingInputError, UsageError
from resectionprep.imaging import dicom
from resectionprep.imaging.conform import conform
from resectionprep.imaging.masks import dice, on_grid
from resectionprep.remnants.table import read_table


def converted(given, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    return conform(dicom.convert(given, scratch))


@pytest.mark.parametrize("form", ["folder", "zip", "zip with names that lead outside", "whole visit"])
def test_dicom_keeps_every_voxel_in_its_place(tmp_path, form):
    head = small_head()
    given = write_dicom(head, tmp_path / "visit/a/b")
    if form == "whole visit":
        given = write_dicom(head.with_data(head.data[::-1]), tmp_path / "visit", "T2 FLAIR", 2)
        write_dicom(head.crop(np.s_[:, :, :3]), given, "T1 localizer", 3)
        (given / "README.txt").write_text("Burnt by the archive")
    elif form != "folder":
        given = zipped(given, tmp_path / "SCAN.ZIP", "../../" if "outside" in form else "export/")
    scan = converted(given, tmp_path)
    np.testing.assert_array_equal(scan.data, head.data)
    np.testing.assert_allclose(scan.affine, head.affine, atol=1e-3)
    assert not list(tmp_path.glob("IM*"))


@pytest.mark.parametrize(
    ("second", "lost", "cause"),
    [
        ({"description": "T1 with contrast"}, 0, r"several series \(.*T1 with contrast"),
        ({"description": "3D SAG", "study": "second"}, 0, "several visits"),
        (None, 1, "missing or unevenly spaced"),
        ({"description": "T2"}, 1, "missing or unevenly spaced"),
    ],
)
def test_doubtful_dicom_is_refused(tmp_path, second, lost, cause):
    given = write_dicom(small_head(), tmp_path / "in")
    if second:
        write_dicom(small_head(), given, series=2, **second)
    if lost:
        (given / "IM1_0007").unlink()
    with pytest.raises(BadDataError, match=cause):
        converted(given, tmp_path)


@pytest.mark.parametrize("kind", ["one slice", "CT", "empty"])
def test_dicom_that_is_no_head_mri_is_refused(tmp_path, kind):
    (given := tmp_path / "in").mkdir()
    if kind != "empty":
        write_dicom(small_head(), given, modality="CT" if kind == "CT" else "MR")
    given = given / "IM1_0003" if kind == "one slice" else given
    assert dicom.is_dicom(given)
    with pytest.raises(BadDataError, match="no DICOM series of a head MRI"):
        converted(given, tmp_path)


def test_a_zip_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(archive := tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("zeros", bytes(2**20))
    monkeypatch.setattr(dicom, "MAX_UNPACKED_BYTES", 2**19)
    with pytest.raises(BadDataError, match="unpacks to more than"):
        converted(archive, tmp_path)
    assert not list((tmp_path / "scratch/dicom").iterdir())


def test_a_damaged_zip_is_named(tmp_path):
    archive = zipped(write_dicom(small_head(), tmp_path / "in"), tmp_path / "cut.zip")
    archive.write_bytes(archive.read_bytes()[:9000])
    with pytest.raises(BadDataError, match=r"cut\.zip cannot be unpacked"):
        converted(archive, tmp_path)


def test_dicom_and_mgz_give_what_the_bids_app_gives(demo, tmp_path):
    before, after = scans(demo).values()
    archive = zipped(write_dicom(conform(after), tmp_path / "dicom"), tmp_path / "après op.zip")
    nib.MGHImage(voxels(before).astype(np.float32), nib.load(before).affine).to_filename(tmp_path / "pre.mgz")
    done = run(
        "resectionprep-scan", archive, "--preop", "pre.mgz", "-o", "out", "--participant-label", "demo", cwd=tmp_path
    )
    out, expected = tmp_path / "out", demo / "out"
    assert done.returncode == 0, done.stderr
    assert done.stdout == f"Report: {out}/sub-demo.html\nPDF: {out}/sub-demo.pdf\n"

    ours, theirs = ({path.relative_to(root).as_posix() for path in root.rglob("*.*")} for root in (out, expected))
    assert ours - theirs == {"sourcedata/sub-demo_ses-postop_T1w.nii.gz"}
    assert theirs <= ours
    found, wanted = (conform(anat(root, "demo", "postop", MASK)) for root in (out, expected))
    assert dice(on_grid(found, wanted.grid).data > 0, wanted.data > 0) > 0.97
    assert facts(out, "demo")["Side"] == facts(expected, "demo")["Side"] == "right"
    tables = (read_table(anat(root, "demo", "postop", TABLE))["resected_percent"] for root in (out, expected))
    np.testing.assert_allclose(*tables, atol=5)
    scan = nib.load(out / "sourcedata/sub-demo_ses-postop_T1w.nii.gz")
    np.testing.assert_array_equal(nib.load(anat(out, "demo", "postop", MASK)).affine, scan.affine)
    assert PATIENT[:10].encode() not in scan.header.binaryblock
    assert "après op.zip" in (out / "sub-demo.html").read_text()


def test_the_python_call_takes_a_mask_and_keeps_patients_apart(demo, tmp_path):
    scan = shutil.copy(scans(demo)["postop"], tmp_path / "scan.nii.gz")
    stale = tmp_path / "out/sourcedata/sub-01_ses-preop_T1w.nii.gz"
    stale.parent.mkdir(parents=True)
    stale.touch()
    result = process_scan(str(scan), str(tmp_path / "out"), mask=truth(demo), segment_only=True)
    np.testing.assert_array_equal(voxels(result.mask), voxels(truth(demo)))
    assert (result.summary["Side"], result.summary["Basis"], result.table) == ("right", "user", None)
    assert result.report.is_file()
    assert result.pdf.read_bytes().startswith(b"%PDF")
    assert not stale.exists()
    with pytest.raises(UsageError, match="results of another scan"):
        process_scan(scans(demo)["preop"], tmp_path / "out")
    with pytest.raises(UsageError, match="lies in the output folder"):
        process_scan(scan, tmp_path / "out", mask=result.mask)


def test_the_python_call_refuses_before_it_writes(tmp_path):
    out, bids = tmp_path / "out", dataset(tmp_path / "bids", x={"postop": small_head()})
    scan = anat(bids, "x", "postop", "T1w.nii.gz")
    for where, options, cause in [
        (out, {"preop": scan}, "the same scan"),
        (out, {"registration": "elastic"}, "unknown"),
        (out, {"one_cavty": True}, "unknown"),
        (out, {"participant_label": "../x"}, "letters and digits"),
        (out, {"freesurfer_labels": scan}, "need the pre-op scan"),
        (bids / "out", {}, "lies in the input"),
    ]:
        with pytest.raises(UsageError, match=cause):
            process_scan(scan, where, **options)
        assert not where.exists()
    with pytest.raises(MissingInputError, match=r"absent\.nii does not exist"):
        process_scan(tmp_path / "absent.nii", out)


def test_the_command_names_a_wrong_file(tmp_path):
    (notes := tmp_path / "notes.nii").write_text("not a scan")
    done = run("resectionprep-scan", notes, "-o", tmp_path / "out")
    assert done.returncode == BadDataError.exit_code
    assert "notes.nii cannot be read as an image" in done.stderr
    assert "Traceback" not in done.stderr
