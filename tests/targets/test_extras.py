"""Targets, contacts and tracts, added to the demo's finished run."""

import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from conftest import MASK, anat, ball, job, scans, truth
from nibabel.affines import apply_affine, from_matvec
from pypdf import PdfReader
from scipy import ndimage
from scipy.spatial.transform import Rotation

from resectionprep.data import MNI
from resectionprep.imaging.masks import on_grid, volume_mm3
from resectionprep.imaging.resampling import downsample
from resectionprep.imaging.template import FINE
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.remnants.table import read_table
from resectionprep.targets.contact_groups import group_table

OFF = from_matvec(Rotation.from_euler("x", 4, degrees=True).as_matrix(), [2, -8, 4])


@pytest.fixture(scope="module")
def study(demo, tmp_path_factory):
    """The lesion straddles the back of the resection. `flair` is the same one, on a scan that lies 9 mm off."""
    root = shutil.copytree(demo, tmp_path_factory.mktemp("extras") / "demo")
    preop, removed = Volume.load(scans(demo)["preop"]), Volume.load(truth(demo, f"space-preop_{MASK}"))
    centre = (points := removed.points())[points[:, 1] < np.quantile(points[:, 1], 0.25)].mean(0)
    (lesion := ball(preop.grid, centre, 9)).save(root / "lesion-demo.nii.gz")
    flair = preop.with_data(np.interp(preop.data / 400, [0, 0.2, 0.6, 1, 2], [0, 0.1, 1, 0.7, 0.7])).moved(OFF)
    (flair := downsample(flair, Grid.around(flair.grid.corners(), 1.6))).save(root / "flair-demo.nii.gz")
    on_grid(lesion.moved(OFF), flair.grid).save(root / "drawn-demo.nii.gz")
    lesion.with_data(np.float32(-4) * lesion.data + 1).save(root / "pet-demo.nii.gz")
    ball(FINE, [40, 12, -32], 6).save(root / f"space-{MNI}_pole.nii.gz")
    shutil.copy(root / "lesion-demo.nii.gz", root / "meg-other.nii.gz")

    deepest = apply_affine(removed.affine, ndimage.maximum_position(ndimage.distance_transform_edt(removed.data)))

    def bundle(name, *starts):
        lines = [np.linspace(start, [0, -20, 10], 80) for start in starts]
        nib.streamlines.save(nib.streamlines.Tractogram(lines, affine_to_rasmm=np.eye(4)), root / name)

    bundle("own-demo.tck", deepest, *[[-30, 20, 20]] * 3)
    bundle("UF_R.tck", *[[40, 12, -32]] * 2), bundle("UF_L.tck", *[[-40, 12, -32]] * 2)
    (stem := root / "bids/sub-demo/ses-implant/ieeg/sub-demo_ses-implant").parent.mkdir(parents=True)
    contacts = pd.DataFrame([deepest, deepest + 1, [-30, 20, 20], [-30, -40, 20]], columns=list("xyz"))
    contacts = contacts.assign(name=list("ABCD"), SOZ=["yes", "Yes", "yes", "no"])
    contacts.to_csv(f"{stem}_electrodes.tsv", sep="\t", index=False)
    system = {"iEEGCoordinateSystem": "ScanRAS", "iEEGCoordinateUnits": "mm"}
    stem.with_name(f"{stem.name}_coordsystem.json").write_text(json.dumps(system))

    files = {"lesion": "lesion", "flair": "drawn", "unplaced": "drawn", "pet": "pet", "meg": "meg"}
    options = [f"--target={name}={root}/{file}-{{subject}}.nii.gz" for name, file in files.items()]
    options += [f"--target=pole={root}/space-{MNI}_pole.nii.gz", "--target-threshold=pet=-2"]
    options += [f"--target-image=flair={root}/flair-{{subject}}.nii.gz"]
    assert job(root / "bids", root / "out", *options, "--tracts", root / "own-{subject}.tck", root / "UF_*.tck") == 0
    assert job(root / "bids", root / "out", level="group") == 0
    return root


def table(study, kind):
    return read_table(anat(study / "out", "demo", "postop", f"desc-{kind}_measures.tsv")).set_index("name")


def test_a_target_is_measured_on_whatever_it_was_drawn(study, demo):
    lesion, rows = Volume.load(study / "lesion-demo.nii.gz"), table(study, "targets")
    true = 100 * Volume.load(truth(demo, f"space-preop_{MASK}")).data[lesion.data > 0].mean()
    share = rows["resected_percent"]
    assert 40 < true < 90
    assert share["lesion"] == share["pet"] == pytest.approx(true, abs=10)
    assert share["flair"] == pytest.approx(share["lesion"], abs=3)
    assert share["pole"] > 90
    residual = Volume.load(anat(study / "out", "demo", "postop", "space-preop_label-lesion_desc-residual_mask.nii.gz"))
    assert volume_mm3(residual) == pytest.approx(rows.loc["lesion", "remnant_mm3"], abs=1)


def test_a_target_that_is_missing_or_unplaced_has_no_number(study):
    rows = table(study, "targets").loc[["meg", "unplaced"]]
    assert rows["status"].tolist() == ["no target", "not measured"]
    assert rows["resected_percent"].isna().all()
    assert "--target-image" in (study / "out/sub-demo.html").read_text()


def test_tracts_are_cut_in_the_patients_space_and_the_templates(study):
    assert dict(table(study, "tracts")["cut_percent"]) == {"own": 25, "UF_L": 0, "UF_R": 100}


def test_everything_reaches_the_reports_the_group_and_the_methods(study):
    (row,) = read_table(study / "out/group_seg-DKT_desc-patients_volumes.tsv").to_dict("records")
    assert row["target_flair_resected_percent"] == table(study, "targets").loc["flair", "resected_percent"]
    assert (row["ipsi_tract_UF_cut_percent"], row["contra_tract_UF_cut_percent"]) == (100, 0)
    assert row["contacts_soz_resected_percent"] == pytest.approx(66.7, abs=0.1)
    assert table(study, "contacts")["soz"].tolist() == ["yes", "Yes", "yes", "no"]
    pdf = " ".join(page.extract_text() for page in PdfReader(study / "out/sub-demo.pdf").pages)
    for report in (pdf, (study / "out/sub-demo.html").read_text()):
        assert all(word in report for word in ("2 of 3", "flair", "UF_R"))
    methods = (study / "out/group_methods.md").read_text()
    assert all(word in methods for word in ("each target", "streamline", "iEEG contact", "Of 1 patients"))
    assert str(study) not in methods + pdf


@pytest.mark.parametrize(
    ("options", "code"),
    [(["--target", "a=nothing-{subject}.nii"], 66), (["--target-threshold", "a=3"], 64), (["--tracts", "a.tck"], 66)],
)
def test_what_cannot_be_meant_is_refused_before_any_work(demo, tmp_path, options, code):
    assert job(demo / "bids", tmp_path / "out", *options) == code
    assert not (tmp_path / "out").exists()


def test_contacts_are_summed_up_by_the_columns_that_mark_a_group():
    contacts = pd.DataFrame({"x": [1, 1, 1, np.nan], "distance_mm": [-2, 4, 9, np.nan]})
    marks = pd.DataFrame({"onset": ["x", "x", "", "x"], "zone": ["A", "b", "B", "n/a"], "size": ["1"] * 4})
    rows = group_table(contacts, marks).set_index("name")
    assert list(rows.index) == ["all", "onset", "zone a", "zone b"]
    assert rows.loc["onset"].tolist() == [2, 1, 50, 4]
