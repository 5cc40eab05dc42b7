"""Loose files: `resectionprep-scan` and the Python call."""

import shutil

import nibabel as nib
import numpy as np
import pytest
from conftest import MASK, TABLE, anat, dataset, facts, run, scans, truth, voxels
from scanner_files import PATIENT, leaks, small_head, write_dicom, zipped

from resectionprep.api import process_scan
from resectionprep.errors import BadDataError, MissingInputError, UsageError
from resectionprep.imaging.conform import conform
from resectionprep.imaging.masks import dice, on_grid
from resectionprep.remnants.table import read_table


def test_dicom_and_mgz_give_what_the_bids_app_gives(demo, tmp_path):
    before, after = scans(demo).values()
    archive = zipped(write_dicom(conform(after), tmp_path / "dicom"), tmp_path / "DOE_JANE après op.zip")
    nib.MGHImage(voxels(before).astype(np.float32), nib.load(before).affine).to_filename(tmp_path / "DOE_JANE.mgz")
    done = run(
        "resectionprep-scan",
        archive,
        "--preop",
        "DOE_JANE.mgz",
        "-o",
        "out",
        "--participant-label",
        "demo",
        cwd=tmp_path,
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
    assert 'DICOM series 1 "T1 MPRAGE"' in done.stderr
    assert "DICOM series 1" in (out / "sub-demo.html").read_text()
    assert facts(out, "demo")["Sources"][0] == "bids::sourcedata/sub-demo_ses-postop_T1w.nii.gz"
    assert not leaks(out, "DOE_JANE", PATIENT[:10], tmp_path)


def test_the_python_call_takes_a_mask_and_keeps_patients_apart(demo, tmp_path):
    scan = shutil.copy(scans(demo)["postop"], tmp_path / "DOE_JANE.nii.gz")
    mask = shutil.copy(truth(demo), tmp_path / "DOE_JANE_mask.nii.gz")
    stale = tmp_path / "out/sourcedata/sub-01_ses-preop_T1w.nii.gz"
    stale.parent.mkdir(parents=True)
    stale.touch()
    result = process_scan(str(scan), str(tmp_path / "out"), mask=mask, segment_only=True)
    np.testing.assert_array_equal(voxels(result.mask), voxels(truth(demo)))
    assert (result.summary["Side"], result.summary["Basis"], result.table) == ("right", "user", None)
    assert result.report.is_file()
    assert result.pdf.read_bytes().startswith(b"%PDF")
    assert not stale.exists()
    assert not leaks(tmp_path / "out", "DOE_JANE", tmp_path)
    moved = scan.rename(tmp_path / "the same.nii.gz")
    with pytest.raises(BadDataError, match=r"DOE_JANE_t1\.nii\.gz is not a binary mask"):
        process_scan(moved, tmp_path / "out", mask=shutil.copy(moved, tmp_path / "DOE_JANE_t1.nii.gz"))
    assert not leaks(tmp_path / "out", "DOE_JANE", tmp_path)
    with pytest.raises(UsageError, match="results of another scan"):
        process_scan(scans(demo)["preop"], tmp_path / "out")
    with pytest.raises(UsageError, match="lies in the output folder"):
        process_scan(moved, tmp_path / "out", mask=result.mask)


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
