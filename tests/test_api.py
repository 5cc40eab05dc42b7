"""The Python calls, and the examples of docs/api.md as they stand."""

import re
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from conftest import DOCS, MASK, TABLE, anat, ball, scans, voxels
from nibabel.affines import from_matvec

from resectionprep import api
from resectionprep.errors import BadDataError, MissingInputError
from resectionprep.imaging.masks import dice
from resectionprep.imaging.template import FINE, template_labels
from resectionprep.remnants.table import read_table
from resectionprep.runner.events import Ended, Measured, Progress, Started

REMOVED = ball(FINE, [-25, -12, -20], 12)


def image(volume, dtype=np.int16):
    return nib.Nifti1Image(volume.data.astype(dtype), volume.affine)


def example(heading):
    """Run the Python under a heading of the manual, and return its variables."""
    section = re.search(rf"# {heading}\n(.*?)(\n## |\Z)", (DOCS / "api.md").read_text(), re.DOTALL)[1]
    exec("\n".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL)), variables := {})
    return variables


@pytest.fixture
def patient(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for session, scan in scans(demo).items():
        shutil.copy(scan, f"{session}.nii.gz")
    shutil.copy(anat(demo / "out", "demo", "postop", f"space-preop_{MASK}"), "removed.nii.gz")
    return demo / "out"


def test_the_single_steps_give_what_the_bids_app_gives(patient, tmp_path):
    made, before = example("One step at a time"), sorted(tmp_path.iterdir())
    assert len(before) == 4
    assert dice(made["mask"].get_fdata() > 0, voxels(anat(patient, "demo", "postop", MASK)) > 0) > 0.999
    np.testing.assert_array_equal(made["mask"].affine, nib.load("postop.nii.gz").affine)
    assert np.mean(made["labels"].get_fdata() != voxels(anat(patient, "demo", "preop", "seg-DKT_dseg.nii.gz"))) < 1e-3
    table = read_table(anat(patient, "demo", "postop", TABLE)).assign(basis="user, preop seen")
    table = table.drop(columns=["resected_low_percent", "resected_high_percent"])
    pd.testing.assert_frame_equal(made["table"], table, rtol=0.02, atol=5)


def test_a_users_own_workflow_with_one_of_our_nodes(patient):
    mask = next(
        node for node in example("In your own Nipype workflow")["done"] if node.name == "find"
    ).result.outputs.mask
    assert nib.aff2axcodes(nib.load(mask).affine) == ("L", "P", "S")
    found = nib.as_closest_canonical(nib.load(mask)).get_fdata() > 0
    assert dice(found, voxels(anat(patient, "demo", "postop", MASK)) > 0) > 0.9


def test_a_users_workflow_of_our_stages(patient):
    mask = next(node for node in example("The stages")["done"] if node.name == "components").result.outputs.mask
    found = nib.as_closest_canonical(nib.load(mask)).get_fdata() > 0
    assert dice(found, voxels(anat(patient, "demo", "postop", MASK)) > 0) > 0.9


def test_the_whole_job_tells_its_progress(patient):
    shutil.copytree(patient / "stages/sub-demo", "results/stages/sub-01")
    made = example("The whole job")
    (measured,) = (event for event in made["events"] if isinstance(event, Measured))
    pd.testing.assert_frame_equal(measured.table, made["result"].table)
    first, *steps, last = (event for event in made["events"] if event is not measured)
    assert (first, type(last), last.error, {type(step) for step in steps}) == (Started("01"), Ended, None, {Progress})
    assert (steps[0].done, steps[-1].to_come) == (("Reading the scans",), ())
    assert made["result"].session.usable
    table = read_table(anat(patient, "demo", "postop", TABLE))  # Another number of threads moves a few voxels.
    pd.testing.assert_frame_equal(made["result"].table, table, rtol=0.01, atol=10)


def test_no_cavity_is_a_warning_and_noise_an_error(demo):
    before = nib.load(scans(demo)["preop"])
    with pytest.warns(api.QualityWarning, match="no cavity found"):
        assert not api.find_cavity(before).get_fdata().any()
    rng = np.random.default_rng(0)
    with pytest.raises(BadDataError, match="does not look like a T1-weighted head"):
        api.parcellate(nib.Nifti1Image(rng.random((40, 40, 40)), np.diag([5, 5, 5, 1])))


def test_a_table_is_exact_for_a_mask_in_any_storage():
    labels = template_labels()
    turned = image(REMOVED.with_data(REMOVED.data * 255.0), np.float32).as_reoriented([[2, -1], [0, 1], [1, -1]])
    table = api.remnant_table(image(labels, np.float64), turned).set_index("index")
    assert table.loc[17, "resected_mm3"] == np.count_nonzero(REMOVED.data & (labels.data == 17)) > 0
    assert (table.loc[53, "resected_mm3"], table["resected_mm3"].sum()) == (0, REMOVED.data.sum())
    assert set(table["status"]) == {"pass"}


@pytest.mark.parametrize(
    ("removed", "status"),
    [
        (REMOVED.with_data(0 * REMOVED.data), "no cavity found"),
        (REMOVED.moved(from_matvec(np.eye(3), [-55, 0, 0])), "fail"),
    ],
)
def test_an_empty_or_misplaced_mask_gives_no_numbers(removed, status):
    table = api.remnant_table(image(template_labels()), image(removed))
    assert (set(table["status"]), table["resected_percent"].isna().all()) == ({status}, True)


def test_labels_of_another_kind_and_missing_files_are_refused(tmp_path):
    other_atlas = image(template_labels().with_data(template_labels().data % 116 + 100))
    with pytest.raises(BadDataError, match="does not hold DKT regions"):
        api.remnant_table(other_atlas, image(REMOVED))
    with pytest.raises(MissingInputError, match=r"absent\.nii does not exist"):
        api.remnant_table(tmp_path / "absent.nii", image(REMOVED))
