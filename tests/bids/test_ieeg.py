"""iEEG contacts as MNE-BIDS and OpenNeuro write them. The patient is the template, turned and moved in the scanner."""

import json

import nibabel as nib
import numpy as np
import pytest
from conftest import anat, ball
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from resectionprep.imaging.preparation import prepare
from resectionprep.imaging.template import HEAD, shipped_template, template_labels
from resectionprep.imaging.warp import Warp
from resectionprep.remnants.contacts import Anatomy, contact_table
from resectionprep.remnants.electrodes import find_electrodes
from resectionprep.training.demo import demo_head

TO_SCANNER = from_matvec(Rotation.from_euler("xz", [14, 5], degrees=True).as_matrix(), [4, 22, -11])
IN_MNI = np.array([[-26.0, -20, -16], [12, -18, 8], [-25, 2, 0]])
IN_SCANNER = apply_affine(TO_SCANNER, IN_MNI)
REGIONS = ["Left-Hippocampus", "Right-Thalamus", "Left-Putamen"]
PREOP = "sub-01/ses-preop/anat/sub-01_ses-preop_T1w.nii.gz"


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def write_system(path, space, units="mm", **more):
    touch(path).write_text(json.dumps({"iEEGCoordinateSystem": space, "iEEGCoordinateUnits": units} | more))


def write_contacts(root, points, space=None, session="implant", entities="", **system):
    stem = root / f"sub-01/ses-{session}/ieeg/sub-01_ses-{session}{entities}"
    rows = "".join(f"A{n}\t{x}\t{y}\t{z}\tn/a\n" for n, (x, y, z) in enumerate(points, 1))
    table = touch(stem.with_name(f"{stem.name}_electrodes.tsv"))
    table.write_text(f"\ufeffname\tx\ty\tz\tsize\n{rows}", encoding="utf-8")
    if space:
        write_system(stem.with_name(f"{stem.name}_coordsystem.json"), space, **system)
    return table


def locate(root, to_scanner=TO_SCANNER):
    """The table and the refusals. The pre-op and post-op scans are known to the stage, so they are never read."""
    preop, postop = (touch(anat(root, "01", session, "T1w.nii.gz")) for session in ("preop", "postop"))
    known = {preop.resolve(): lambda points: points, postop.resolve(): lambda points: points + 30}
    to_template, labels = np.linalg.inv(to_scanner), template_labels().moved(to_scanner)
    anatomy = Anatomy(
        shipped_template().head.moved(to_scanner), to_template, known, Warp.of_linear(to_template, HEAD), 0
    )
    removed = ball(HEAD, IN_MNI[0], 10).moved(to_scanner)
    return contact_table(find_electrodes(root, "01", [postop]), anatomy, labels, removed)


def assert_placed(found, expected=IN_SCANNER, copies=1, within_mm=0.01):
    table, refusals = found
    assert refusals == []
    np.testing.assert_allclose(table[list("xyz")], np.tile(expected, (copies, 1)), atol=within_mm)
    assert table["region"].tolist() == REGIONS * copies
    assert table["resected"].tolist() == [1, 0, 0] * copies


def assert_refused(root, cause, **options):
    table, (refusal,) = locate(root, **options)
    assert table.empty
    assert cause in refusal
    assert str(root) not in refusal


@pytest.mark.parametrize("session", ["preop", "implant"])
@pytest.mark.parametrize("more", [{}, {"IntendedFor": "n/a"}, {"IntendedFor": ["ieeg/sub-01_task-rest_ieeg.edf"]}])
def test_intended_for_is_optional(tmp_path, session, more):
    write_contacts(tmp_path, IN_SCANNER / 1000, "ScanRAS", session, "_space-ScanRAS", units="m", **more)
    assert_placed(locate(tmp_path))


def test_two_scans_that_could_be_meant_are_named(tmp_path):
    write_contacts(tmp_path, IN_SCANNER, "ScanRAS")
    touch(anat(tmp_path, "01", "planning", "T1w.nii"))
    assert_refused(tmp_path, "sub-01_ses-planning_T1w.nii or sub-01_ses-preop_T1w.nii.gz")


def test_a_post_op_scan_is_never_taken_for_the_contacts(tmp_path):
    write_contacts(tmp_path, IN_SCANNER, "ScanRAS")
    (found,) = find_electrodes(tmp_path, "01", [touch(anat(tmp_path, "01", "postop", "T1w.nii"))])
    assert found.scans == ()


@pytest.mark.parametrize(
    "name", [PREOP, f"/{PREOP}", f"bids::{PREOP}", PREOP.removeprefix("sub-01/"), PREOP.removesuffix(".gz")]
)
def test_other_with_a_t1w(tmp_path, name):
    write_contacts(tmp_path, IN_SCANNER, "Other", IntendedFor=name)
    assert_placed(locate(tmp_path))


@pytest.mark.parametrize(
    "system", ["sub-01/ses-implant/ieeg/sub-01_ses-implant_coordsystem.json", "sub-01/sub-01_coordsystem.json"]
)
def test_runs_and_tasks_inherit_their_coordinate_system(tmp_path, system):
    write_system(tmp_path / "coordsystem.json", "Talairach", "cm", IntendedFor=PREOP)
    write_system(tmp_path / system, "ScanRAS")
    write_system(tmp_path / "sub-01/ses-implant/ieeg/sub-01_ses-implant_space-MNI305_coordsystem.json", "MNI305")
    for entities in ("_run-01", "_task-rest_run-02"):
        write_contacts(tmp_path, IN_SCANNER, entities=entities)
    assert_placed(locate(tmp_path), copies=2)


def test_a_table_above_the_ieeg_folder_counts_and_scalp_eeg_does_not(tmp_path):
    write_contacts(tmp_path, IN_SCANNER).rename(tmp_path / "sub-01/sub-01_electrodes.tsv")
    write_system(tmp_path / "sub-01/sub-01_coordsystem.json", "ScanRAS")
    touch(tmp_path / "sub-01/ses-preop/eeg/sub-01_ses-preop_electrodes.tsv")
    assert_placed(locate(tmp_path))


@pytest.mark.parametrize(
    ("space", "units", "scale"),
    [("fsaverage", "m", 1e-3), ("fsaverage", "m", 1), ("MNI305", "mm", 1), ("Other", "m", 1e-3)],
    ids=["MNE-BIDS", "millimetres called metres", "MNI305", "older MNE-BIDS"],
)
def test_fsaverage(tmp_path, space, units, scale):
    to_mni305 = [
        [1.0022, 0.0071, -0.0177, 0.0528],
        [-0.0146, 0.9990, 0.0027, -1.5519],
        [0.0129, 0.0094, 1.0027, -1.2012],
    ]
    points = np.c_[IN_MNI, np.ones(3)] @ np.transpose(to_mni305)
    write_contacts(tmp_path, points * scale, space, entities="_acq-seeg_space-fsaverage", units=units)
    assert_placed(locate(tmp_path), within_mm=0.02)


def test_acpc_needs_a_scan_that_is(tmp_path):
    write_contacts(tmp_path, IN_MNI, "ACPC")
    assert_placed(locate(tmp_path, np.eye(4)), IN_MNI)
    for to_scanner in (TO_SCANNER, from_matvec(TO_SCANNER[:3, :3])):
        assert_refused(tmp_path, "sub-01_ses-preop_T1w.nii.gz is not", to_scanner=to_scanner)


@pytest.mark.slow
def test_acpc_on_freesurfers_t1_is_registered(tmp_path):
    head, freesurfer = demo_head().image, "derivatives/freesurfer"
    image = nib.MGHImage(np.clip(head.data * 110, 0, 255).astype(np.uint8), head.affine)
    image.to_filename(touch(tmp_path / freesurfer / "sub-01/mri/T1.mgz"))
    (tmp_path / "dataset_description.json").write_text(json.dumps({"DatasetLinks": {"fs": freesurfer}}))
    write_contacts(tmp_path, IN_MNI, "ACPC", IntendedFor="bids:fs:sub-01/mri/T1.mgz")
    preop = prepare(head.moved(TO_SCANNER).save(touch(tmp_path / PREOP)))
    anatomy, removed = Anatomy(preop.image, preop.to_template, {}, None, 0), ball(HEAD, IN_MNI[0], 10)
    sets, labels = find_electrodes(tmp_path, "01"), template_labels().moved(TO_SCANNER)
    assert_placed(contact_table(sets, anatomy, labels, removed.moved(TO_SCANNER)), within_mm=1)


def test_zeros_are_no_place_and_a_total_is_no_contact(tmp_path):
    table = write_contacts(tmp_path, [*IN_SCANNER, [0, 0, 0], ["n/a"] * 3], "ScanRAS")
    table.write_bytes(table.read_bytes() + b"Total\t1\t2\t3\t\n")
    found, refusals = locate(tmp_path)
    assert found["name"].tolist() == ["A1", "A2", "A3", "A4", "A5"]
    assert found.loc[3:, ["x", "region", "resected"]].isna().all(axis=None)
    assert_placed((found[:3], refusals))


def described(text):
    return {"IntendedFor": PREOP, "iEEGCoordinateSystemDescription": text}


@pytest.mark.parametrize(
    ("points", "space", "more", "cause"),
    [
        (IN_SCANNER, None, {}, "has no coordsystem.json"),
        (IN_SCANNER, "Other", {}, "coordinate space 'Other'"),
        (IN_SCANNER, "Talairach", {}, "coordinate space 'Talairach'"),
        (IN_SCANNER, "ScanRAS", {"units": "pixels"}, "in 'pixels'"),
        (IN_SCANNER, "Other", described("FreeSurfer surface RAS"), "'surface ras'"),
        (IN_SCANNER, "Other", described("Normalised to MNI space"), "'mni'"),
        (IN_SCANNER, "Other", {"IntendedFor": PREOP, "entities": "_space-mri"}, "'mri'"),
        (IN_SCANNER, "ScanRAS", {"entities": "_space-fsaverage"}, "named for another space"),
        (IN_SCANNER, "ScanRAS", {"IntendedFor": "sub-01/anat/sub-01_T1w.nii"}, "no T1w that exists"),
        (IN_SCANNER, "ACPC", {"IntendedFor": "derivatives/lh.pial"}, "no T1w that exists"),
        (IN_MNI / 10, "MNI152NLin6Asym", {}, "check space and units"),
        (IN_MNI * 0, "fsaverage", {}, "has no coordinates"),
        ([["1\t2", 3, 4]], "ScanRAS", {}, "electrodes.tsv, line 2: more cells"),
    ],
)
def test_a_space_in_doubt_is_refused_with_the_cause(tmp_path, points, space, more, cause):
    write_contacts(tmp_path, points, space, **more)
    assert_refused(tmp_path, cause)
