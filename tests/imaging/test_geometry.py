import numpy as np
import pytest
from conftest import ball
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from resectionprep import qc
from resectionprep.imaging.masks import dice, sites, warp_mask
from resectionprep.imaging.resampling import block_mean, resample, resample_labels, resample_support, sample
from resectionprep.imaging.template import COARSE, FINE
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.imaging.warp import Warp, warp_mask_with_itk
from resectionprep.registration.scans import deformable, rigid
from resectionprep.training.simulation.fields import contraction, noise, wobble

GRID = Grid((40, 44, 48), from_matvec(np.eye(3) * 2, [-30, -50, -40]))
seeds = st.integers(0, 2**32 - 1)


def pose(seed, degrees=15):
    rng = np.random.default_rng(seed)
    return from_matvec(
        Rotation.from_rotvec(rng.uniform(-degrees, degrees, 3), degrees=True).as_matrix(),
        rng.uniform(-4, 4, 3),
    )


@given(seeds)
def test_every_way_of_resampling_keeps_an_object_where_it_is(seed):
    blob, grid = ball(GRID, [18, -12, 9], 9), Grid(GRID.shape, pose(seed) @ GRID.affine)
    blob = blob.with_data(blob.data.astype(np.uint8))
    plain = resample(blob, grid)
    np.testing.assert_allclose(resample_support(blob, grid).data, plain.data, atol=1e-5)
    np.testing.assert_allclose(sample(blob, grid.points()), plain.data, atol=1e-4)
    labels = resample_labels(blob.with_data(blob.data * 53), grid)
    assert set(np.unique(labels.data)) == {0, 53}
    np.testing.assert_allclose(labels.points().mean(0), blob.points().mean(0), atol=0.5)


@given(seeds, st.sampled_from(["grid-constant", "nearest"]))
def test_the_compiled_interpolation_is_scipys(seed, mode):
    """Also beyond the edge, for an array in any order, and on a single plane."""
    rng = np.random.default_rng(seed)
    data = rng.random(rng.integers(1, 7, 3), np.float32).transpose(rng.permutation(3))[::-1]
    volume, grid = Volume(data, pose(seed)), Grid((9, 10, 11), pose(seed) @ pose(seed // 2) @ np.diag([0.8] * 3 + [1]))
    voxels = np.moveaxis(apply_affine(np.linalg.inv(volume.affine), grid.points()), -1, 0)
    found = [sample(volume, grid.points(), mode=mode), *[resample(volume, grid).data] * (mode != "nearest")]
    for values in found:
        np.testing.assert_allclose(values, ndimage.map_coordinates(data, voxels, order=1, mode=mode), atol=1e-4)
    assert sample(volume, np.array([[np.nan, 0, 0], [np.inf, -1e30, 0]])).tolist() == [0, 0]


@given(seeds, st.sampled_from([bool, np.int16, np.float32, np.int64]))
def test_the_nearest_voxel_is_scipys(seed, kind):
    rng = np.random.default_rng(seed)
    volume = Volume((rng.integers(0, 3, rng.integers(1, 7, 3)) * (2**40 + 1)).astype(kind), pose(seed))
    grid = Grid((9, 10, 11), pose(seed) @ pose(seed // 2 + 1) @ np.diag([0.83] * 3 + [1]))
    matrix = np.linalg.inv(volume.affine) @ grid.affine
    wanted = ndimage.affine_transform(volume.data, matrix, output_shape=grid.shape, order=0, mode="grid-constant")
    np.testing.assert_array_equal(resample(volume, grid, order=0).data, wanted, strict=True)


def test_block_means_lie_on_the_coarser_grid():
    np.testing.assert_allclose(block_mean(GRID.coordinates()[1]), GRID.coarser(2).coordinates()[1])


@pytest.mark.parametrize("grid", [FINE, COARSE])
def test_flipping_the_networks_grid_mirrors_it(grid):
    assert grid.corners()[0, 0] == -grid.corners()[-1, 0]


def test_sites_join_pieces_across_a_small_gap():
    parts = [ball(GRID, centre, 5).data for centre in ([0, 0, 0], [0, 14, 0], [30, -30, 30])]
    assert len(list(sites(Volume(np.any(parts, axis=0), GRID.affine), gap_mm=6))) == 2


def test_saved_transforms_move_a_mask_as_the_warp_does(tmp_path):
    field = np.moveaxis(wobble(GRID, 60, 1, np.random.default_rng(0)), 0, -1) + np.float32([4, -3, 2])
    forward = Volume(field, GRID.affine)
    backward = forward.with_data(-field)
    warp = Warp(pose(1), forward, backward)
    warp.write_itk(tmp_path / "to_fixed.h5", tmp_path / "to_moving.h5")
    blob = ball(GRID, [18, -12, 9], 12)
    blob = blob.with_data(blob.data.astype(np.uint8))
    for name, there, back in (
        ("to_moving", warp.to_moving, warp.to_fixed),
        ("to_fixed", warp.to_fixed, warp.to_moving),
    ):
        ours = warp_mask(blob, GRID, there, back).data
        assert dice(ours, warp_mask_with_itk(blob, GRID, tmp_path / f"{name}.h5").data) > 0.97
        assert dice(ours, blob.data > 0) < 0.8


@pytest.mark.parametrize(("rim_mm", "least"), [(0, 0.92), (4, 0.92), (7, 0.75)])
def test_registration_recovers_tissue_that_fell_into_a_cavity(rim_mm, least):
    """An enhancing rim has no match on the pre-op scan, and must not move the wall."""
    grid = Grid.around(GRID.corners(), 1.5)
    brain, centre = ball(grid, [8, -6, 6], 36), [18, -12, 9]
    texture = 0.8 + 0.2 * np.tanh(2 * noise(grid, 7, np.random.default_rng(0)))
    preop, removed = Volume(texture * ball(grid, [8, -6, 6], 40).data, grid.affine), ball(grid, centre, 13)
    removed, brain = (mask.with_data(mask.data.astype(np.uint8)) for mask in (removed, brain))
    before = grid.points() + np.moveaxis(contraction(removed.with_data(removed.data * 1.0), 0.35, 10), 0, -1)
    cavity, later = sample(removed, before) > 0.5, pose(3, degrees=5)
    tissue = np.where(ndimage.distance_transform_edt(~cavity, 1.5) < rim_mm, 2, sample(preop, before) ** 1.3)
    postop = Volume(np.where(cavity, 0.15, tissue), later @ grid.affine)
    cavity, brain = postop.with_data(cavity.astype(np.uint8)), brain.moved(later)

    linear = rigid(postop, preop, np.eye(4), brain)
    assert np.abs(apply_affine(linear @ later, brain.points()) - brain.points()).mean() < 1
    warp = deformable(postop, preop, linear, cavity, brain)
    assert cavity.data.sum() < 0.75 * removed.data.sum()
    assert dice(warp_mask(cavity, grid, warp.to_moving, warp.to_fixed).data, removed.data > 0) > least
    assert warp.jacobian().data.min() > 0
    for carried, level in ((warp, "pass"), (Warp(linear, warp.backward, warp.forward), "warn")):
        measures = qc.pairs.warp_metrics(postop, preop, carried, brain, cavity)
        assert qc.CHECKS["carried_volume"].level(measures["carried_volume"]) == level
