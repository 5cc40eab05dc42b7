from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from resectionprep.errors import BadDataError, MissingInputError
from resectionprep.imaging.conform import Source, conform
from resectionprep.imaging.intensity import normalise
from resectionprep.imaging.volume import Volume

ORDERS = [np.c_[axes, flips] for axes in permutations(range(3)) for flips in product((1, -1), repeat=3)]
AFFINE = from_matvec(Rotation.from_euler("xyz", [20, -7, 11], degrees=True).as_matrix() * [6, 7, 8], [-70, 30, 900])
DATA = np.random.default_rng(0).integers(0, 1000, (14, 15, 16)).astype(np.int16)


def saved(tmp_path, image, name="scan.nii.gz"):
    image.to_filename(tmp_path / name)
    return tmp_path / name


def test_all_48_axis_orders_conform_alike_and_are_written_back_as_stored(tmp_path):
    assert len(ORDERS) == 48
    for order in ORDERS:
        path = saved(tmp_path, nib.Nifti1Image(DATA, AFFINE).as_reoriented(order))
        scan = conform(path)
        np.testing.assert_array_equal(scan.data, DATA)
        np.testing.assert_allclose(scan.affine, AFFINE, atol=1e-3)
        back = nib.load(Source.open(path).write_like(scan, tmp_path / "back.nii"))
        np.testing.assert_array_equal(back.dataobj, nib.load(path).dataobj)
        np.testing.assert_array_equal(back.affine, nib.load(path).affine)


def qform_only():
    image = nib.Nifti1Image(DATA, None)
    image.set_qform(AFFINE, 1)
    return image


def stale_qform():
    image = nib.Nifti1Image(DATA, AFFINE)
    image.set_qform(np.diag([6, 7, 8, 1]), 1, update_affine=False)
    return image


def metres():
    image = nib.Nifti1Image(DATA, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE)
    image.header.set_xyzt_units("meter")
    return image


@pytest.mark.parametrize(
    "make",
    [
        qform_only,
        stale_qform,
        metres,
        lambda: nib.Nifti2Image(DATA, AFFINE),
        lambda: nib.Nifti1Image(DATA[..., None], AFFINE),
        lambda: nib.Nifti1Image(DATA, AFFINE, nib.Nifti1Header(endianness=">")),
    ],
)
def test_headers_as_people_save_them(tmp_path, make):
    scan = conform(saved(tmp_path, make()))
    np.testing.assert_array_equal(scan.data, DATA)
    np.testing.assert_allclose(scan.affine, AFFINE, atol=1e-3)


def patched(tmp_path, image, **fields):
    path = saved(tmp_path, image, "scan.nii")
    with path.open("r+b") as file:
        header = image.header_class.from_fileobj(file)
        for key, value in fields.items():
            header[key] = value
        file.seek(0)
        file.write(header.binaryblock)
    return path


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("sform_code", [0, 1])
@pytest.mark.parametrize("excess", [1e-6, 1e-4])
def test_quaternion_a_rounding_error_over_one(tmp_path, kind, sform_code, excess):
    half_turn, half = from_matvec([[0, 7, 0], [6, 0, 0], [0, 0, -8]], [-70, 30, 90]), np.sqrt((1 + excess) / 2)
    image = kind(DATA, half_turn)
    image.set_qform(half_turn, 1)
    path = patched(tmp_path, image, quatern_b=half, quatern_c=half, quatern_d=0, sform_code=sform_code)
    scan, expected = conform(path), nib.as_closest_canonical(image)
    np.testing.assert_array_equal(scan.data, expected.dataobj)
    np.testing.assert_allclose(scan.affine, expected.affine, atol=1e-3)
    back = nib.load(Source.open(path).write_like(scan, tmp_path / "back.nii"))
    np.testing.assert_allclose(back.get_qform(), half_turn, atol=1e-3)


def test_quaternion_that_is_no_rotation(tmp_path):
    np.testing.assert_allclose(conform(patched(tmp_path, stale_qform(), quatern_b=3)).affine, AFFINE, atol=1e-3)
    with pytest.raises(BadDataError, match="no orientation"):
        conform(patched(tmp_path, qform_only(), quatern_b=3))


@pytest.mark.parametrize(("make", "units"), [(qform_only, 130), (qform_only, 255), (qform_only, 58), (metres, 129)])
def test_stray_bits_in_the_units(tmp_path, make, units):
    source = Source.open(patched(tmp_path, make(), xyzt_units=units))
    np.testing.assert_allclose(
        conform(source.write_like(source.read(), tmp_path / "back.nii")).affine, AFFINE, atol=1e-3
    )


@pytest.mark.parametrize("ending", ["nii", "nii.gz", "mgh", "mgz", "voi", "seg.nrrd", "img"])
@pytest.mark.parametrize("text", ["", "Dear colleague,\n" * 200, "NRRD0004\ntype: short\n\n"], ids=len)
def test_text_with_the_name_of_an_image(tmp_path, ending, text):
    (tmp_path / f"scan.{ending}").write_text(text)
    with pytest.raises(BadDataError, match="cannot be read as an image"):
        Source.open(tmp_path / f"scan.{ending}")


def mirrored_qform():
    image = nib.Nifti1Image(DATA, AFFINE)
    image.set_qform(np.diag([-6, 7, 8, 1]), 1, update_affine=False)
    return image


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nib.Nifti1Image(DATA, None), "no orientation"),
        (mirrored_qform, "mirror images"),
        (lambda: nib.Nifti1Image(DATA[0], AFFINE), "3D image"),
        (lambda: nib.Nifti1Image(np.stack([DATA, DATA], -1), AFFINE), "one 3D image"),
        (lambda: nib.Nifti1Image(DATA, np.eye(4)), "cannot be a head"),
        (lambda: nib.Nifti1Image(DATA * 0, AFFINE), "blank"),
    ],
)
def test_bad_images_are_named_with_the_cause(tmp_path, make, cause):
    with pytest.raises(BadDataError, match=rf"scan\.nii\.gz.*{cause}"):
        conform(saved(tmp_path, make()))


@pytest.mark.parametrize("kept", [0, 100, 3000])
def test_truncated_file(tmp_path, kept):
    path = saved(tmp_path, nib.Nifti1Image(DATA, AFFINE))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(BadDataError, match=r"scan\.nii\.gz"):
        conform(path)


def test_size_limit_is_read_from_the_header(tmp_path):
    header = nib.Nifti1Image(DATA, AFFINE).header
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(BadDataError, match="past the limit"):
        conform(tmp_path / "huge.nii")


def test_dangling_link(tmp_path):
    (tmp_path / "scan.nii.gz").symlink_to(tmp_path / "absent")
    with pytest.raises(MissingInputError, match="datalad get"):
        conform(tmp_path / "scan.nii.gz")


def test_normalising_ignores_range_and_a_hot_voxel():
    clean = normalise(Volume(DATA.astype(np.float32), AFFINE)).data
    odd = DATA * np.float32(1e-6)
    odd[1, 1, 1] = 1e6
    result = normalise(Volume(odd, AFFINE)).data
    result[1, 1, 1] = clean[1, 1, 1]
    np.testing.assert_allclose(result, clean, atol=1e-4)


def head_like():
    """Air, fluid, grey matter and white matter, in shells."""
    radius = np.linalg.norm(np.indices((40, 40, 40)) - 19.5, axis=0)
    return np.interp(radius, [8, 12, 15, 18.9, 19], [900, 550, 150, 50, 0]).astype(np.float32)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: np.where(data, data, np.nan),
        lambda data: np.where(data, data, -1024),
        lambda data: np.where(data, data, -20 * np.random.default_rng(0).random(data.shape)),
        lambda data: (data - data.mean()) / data.std(),
        lambda data: data - 32768,
        lambda data: data * 1e9 + 5e11,
    ],
    ids=["NaN background", "negative background", "negative noise", "z-scored", "all negative", "large, with offset"],
)
def test_any_background_and_intensity_range(tmp_path, spoil):
    clean = normalise(Volume(head_like(), AFFINE)).data
    scan = conform(saved(tmp_path, nib.Nifti1Image(spoil(head_like()).astype(np.float32), AFFINE), "scan.nii"))
    np.testing.assert_allclose(normalise(scan).data, clean, atol=1e-3)


def test_a_brain_that_was_z_scored_in_its_mask_keeps_its_background_dark():
    data = head_like()
    result = normalise(Volume(np.where(data, data - data[data > 0].mean(), 0), AFFINE)).data
    assert not result[data == 0].any()
    np.testing.assert_allclose(result, data / data.max(), atol=0.06)


def test_scale_factors_are_applied(tmp_path):
    image = nib.Nifti1Image(DATA, AFFINE)
    image.header.set_slope_inter(0.25, 3)
    np.testing.assert_array_equal(conform(saved(tmp_path, image)).data, DATA * 0.25 + 3)


def test_half_millimetre_voxels_are_thinned_in_place():
    data = np.zeros((60, 60, 30), np.float32)
    data[40:50, 10:20, 4:10] = 1
    fine = Volume(data, np.diag([0.5, 0.5, 2, 1]))
    thinned = normalise(fine)
    assert thinned.grid.shape == (30, 30, 30)
    np.testing.assert_allclose(thinned.with_data(thinned.data > 0.5).points().mean(0), fine.points().mean(0), atol=0.1)
