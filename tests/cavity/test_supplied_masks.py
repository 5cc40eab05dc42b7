"""Masks as drawing programs save them. The scans' world is the template's, and only their headers are read."""

import gzip

import ants
import nibabel as nib
import nrrd
import numpy as np
import pytest
from conftest import ball
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from resectionprep.cavity.supplied import read_mask, read_supplied_mask
from resectionprep.errors import BadDataError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.itk import write_affine
from resectionprep.imaging.masks import dice
from resectionprep.imaging.volume import Grid, Volume, bounding_box
from resectionprep.interfaces.cavity import SuppliedMask

TILT = Rotation.from_euler("xz", [8, -5], degrees=True).as_matrix()
GRID = Grid((70, 76, 50), from_matvec(TILT * [3, 3, 4], TILT @ [-104, -125, -90]))
PREOP = Grid((60, 70, 60), from_matvec(np.eye(3) * 3, [-90, -120, -80]))
CAVITY = ball(GRID, [-40, -5, -22], 14)
ELSEWHERE = np.array([[1, 0.01, 0, 4], [0, 1, 0.01, 8], [0, 0, 1, -8], [0, 0, 0, 1]]) @ GRID.affine


def scan(path, grid=GRID, qform=None):
    image = nib.Nifti1Image(np.ones(grid.shape, np.uint8), grid.affine)
    image.set_qform(grid.affine if qform is None else qform, 1, update_affine=False)
    image.to_filename(path)
    return path


def segmentation(path, affine, *layers, space="left-posterior-superior"):
    """Cropped to the paint, and with a first axis of layers if there are several, as Slicer saves it."""
    painted = np.any(layers, 0)
    box = bounding_box(painted) if painted.any() else (slice(1),) * 3
    affine = Grid(painted.shape, affine).crop(box).affine
    affine = np.diag([-1, -1, 1, 1]) @ affine if space.startswith("left") else affine
    data, directions, kinds = np.array([layer[box] for layer in layers], np.uint8), affine[:3, :3].T, ["domain"] * 3
    if len(layers) > 1:
        directions, kinds = np.vstack([np.full(3, np.nan), directions]), ["list", *kinds]
    header = {"space": space, "space directions": directions, "space origin": affine[:3, 3], "kinds": kinds}
    names = {"Segment0_Name": "cavity", "Segment1_Name": "oedema"}
    nrrd.write(str(path), data if len(layers) > 1 else data[0], header | names)
    return path


def supplied(mask, on, other=None):
    return read_supplied_mask(mask, on, np.eye(4), other).data


@pytest.mark.parametrize("space", ["left-posterior-superior", "right-anterior-superior"])
@pytest.mark.parametrize("empty_layers", [0, 1])
def test_slicer_segmentation(tmp_path, space, empty_layers):
    layers = *[CAVITY.data * 0] * empty_layers, CAVITY.data * 2
    mask = segmentation(tmp_path / "mask.seg.nrrd", GRID.affine, *layers, space=space)
    np.testing.assert_array_equal(supplied(mask, scan(tmp_path / "T1w.nii")), CAVITY.data)


@pytest.mark.parametrize("slices", [0, 1])
def test_slicer_segmentation_of_one_slice_or_none(tmp_path, slices):
    painted = CAVITY.data & (np.arange(50) == 17) & bool(slices)
    assert painted.any() == slices
    mask = segmentation(tmp_path / "mask.seg.nrrd", GRID.affine, painted)
    np.testing.assert_array_equal(supplied(mask, scan(tmp_path / "T1w.nii")), painted)


def test_several_segments_are_named(tmp_path):
    oedema = ball(GRID, [-40, -5, -22], 20).data
    for layers in ([CAVITY.data, oedema], [oedema * 2 - CAVITY.data]):
        with pytest.raises(BadDataError, match=r"several segments \(cavity, oedema\)"):
            read_mask(segmentation(tmp_path / "mask.seg.nrrd", GRID.affine, *layers))


def test_mricron_voi(tmp_path):
    (tmp_path / "mask.voi").write_bytes(gzip.compress(CAVITY.save(tmp_path / "mask.nii").read_bytes()))
    np.testing.assert_array_equal(supplied(tmp_path / "mask.voi", scan(tmp_path / "T1w.nii")), CAVITY.data)


@pytest.mark.parametrize("name", ["mask.nii.gz", "mask.nrrd"])
def test_mask_that_itk_saves_for_a_scan_whose_forms_differ(tmp_path, name):
    """ITK reads this scan by its qform, since its sform has a shear."""
    source = scan(tmp_path / "T1w.nii", Grid(GRID.shape, ELSEWHERE), qform=GRID.affine)
    ants.image_read(str(source)).new_image_like(CAVITY.data.astype(np.float32)).to_filename(str(tmp_path / name))
    assert read_mask(tmp_path / name).grid.matches(GRID)
    np.testing.assert_array_equal(supplied(tmp_path / name, source), CAVITY.data)


def test_the_masks_grid_tells_its_world_or_it_is_refused(tmp_path):
    source = scan(tmp_path / "T1w.nii", Grid(GRID.shape, ELSEWHERE), qform=GRID.affine)
    for affine in (GRID.affine, ELSEWHERE):
        cropped = segmentation(tmp_path / "mask.seg.nrrd", affine, CAVITY.data)
        flipped = nib.Nifti1Image(CAVITY.data.astype(np.uint8), affine).as_reoriented([[2, 1], [0, -1], [1, 1]])
        flipped.to_filename(tmp_path / "mask.nii")
        for mask in (cropped, tmp_path / "mask.nii"):
            np.testing.assert_array_equal(supplied(mask, source), CAVITY.data)
    with pytest.raises(BadDataError, match="sform and a qform that differ"):
        supplied(ball(PREOP, [-40, -5, -22], 14).save(tmp_path / "resampled.nii"), source)


def test_our_mask_lies_on_its_scan_in_itk_too(tmp_path):
    source = scan(tmp_path / "T1w.nii", Grid(GRID.shape, ELSEWHERE), qform=GRID.affine)
    ours = Source.open(source).write_like(Volume(CAVITY.data, ELSEWHERE), tmp_path / "mask.nii")
    assert ants.image_physical_space_consistency(ants.image_read(str(ours)), ants.image_read(str(source)))
    np.testing.assert_array_equal(supplied(ours, source), CAVITY.data)


def test_mask_on_another_grid_and_valued_255(tmp_path):
    fine = Grid((50, 50, 50), np.array([[0, 0, -0.8, -20], [0.8, 0, 0, -25], [0, 0.8, 0, -42], [0, 0, 0, 1]]))
    mask = ball(fine, [-40, -5, -22], 14)
    path = mask.with_data(mask.data * np.uint8(255)).save(tmp_path / "mask.nii.gz")
    assert dice(supplied(path, scan(tmp_path / "post.nii"), scan(tmp_path / "pre.nii", PREOP)), CAVITY.data) > 0.95
    with pytest.raises(BadDataError, match="not a binary mask"):
        read_mask(mask.smoothed(2).save(path))


@pytest.mark.parametrize(("right", "wrong"), [(GRID, PREOP), (PREOP, GRID)])
def test_mask_of_the_other_scan(tmp_path, monkeypatch, right, wrong):
    monkeypatch.chdir(tmp_path)
    write_affine(np.eye(4), tmp_path / "identity.mat")
    inputs = {"t1w": scan("right.nii", right), "other_t1w": scan("wrong.nii", wrong), "to_template": "identity.mat"}
    good, bad = (ball(grid, [-40, -5, -22], 14) for grid in (right, wrong))
    taken = SuppliedMask(drawn=good.save("good.nii"), **inputs).run().outputs.mask
    np.testing.assert_array_equal(Source.open(taken).read().data, good.data)
    for mask in (bad.save("bad.nii"), segmentation("bad.seg.nrrd", wrong.affine, bad.data)):
        with pytest.raises(BadDataError, match=r"grid of wrong\.nii, so it was drawn on that scan"):
            SuppliedMask(drawn=mask, **inputs).run()


def test_scans_on_one_grid_take_either_mask(tmp_path):
    scans = scan(tmp_path / "post.nii"), scan(tmp_path / "pre.nii")
    np.testing.assert_array_equal(supplied(CAVITY.save(tmp_path / "mask.nii"), *scans), CAVITY.data)


def test_paint_outside_the_head(tmp_path):
    source, stray = scan(tmp_path / "T1w.nii"), ball(GRID, [80, 70, 60], 3).data
    with pytest.raises(BadDataError, match=rf"{stray.sum() * 36} mm³ of paint outside the head, as at \(8\d, 7\d, 6"):
        supplied(CAVITY.with_data(CAVITY.data | stray).save(tmp_path / "mask.nii"), source)
    with pytest.raises(BadDataError, match="does not lie in its scan's brain"):
        supplied(CAVITY.moved(from_matvec(np.eye(3), [-50, 0, 0])).save(tmp_path / "mask.nii"), source)
