import json
import shutil

import numpy as np
import pytest
from conftest import ball
from hypothesis import given
from hypothesis import strategies as st

from resectionprep.cavity import components, encoding, networks
from resectionprep.cavity.supplied import read_mask_for
from resectionprep.data import DATA
from resectionprep.errors import BadDataError
from resectionprep.imaging.masks import dice
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.networks.folder import Network

GRID = Grid.around(np.array([[-40, -30, -20], [40, 30, 20]]), 1.0)


def union(*masks):
    return Volume(np.any([mask.data for mask in masks], axis=0).astype(np.float32), GRID.affine)


@given(st.integers(0, 2**32 - 1))
def test_vote_is_two_of_three(seed):
    views = np.random.default_rng(seed).random((3, 4, 5, 6))
    voted = networks.vote(*(Volume(view, np.eye(4)) for view in views))
    np.testing.assert_array_equal(voted.data > 0.5, (views > 0.5).sum(0) >= 2)


@pytest.mark.parametrize(("view", "axis"), encoding.VIEWS.items())
def test_slices_are_cut_across_their_own_axis(view, axis):
    image = np.random.default_rng(0).random((9, 10, 11), np.float32)
    channels = encoding.outliner_input(image, None, image * 0, view, np.array([4]))
    assert channels.shape[-1] == encoding.OUTLINER_INPUTS
    np.testing.assert_allclose(channels[0, ..., 3], 2 * image.take(4, axis) - 1)


def test_every_credible_site_is_kept_with_its_fragments():
    first, second = ball(GRID, [-25, 10, 0], 9), ball(GRID, [25, -15, 5], 5)
    fragment, speck, unsupported = (
        ball(GRID, [-25, -5, 0], 2),
        ball(GRID, [0, 20, 10], 2),
        ball(GRID, [25, 18, -8], 6),
    )
    voted = union(first, second, fragment, speck, unsupported)
    voted.data[ball(GRID, [-25, 10, 0], 2).data] = 0
    kept = components.credible(voted, union(first, second, speck), voxel_mm3=1)
    np.testing.assert_array_equal(kept.data > 0.5, union(first, second, fragment).data > 0)
    assert [site.side for site in components.describe(kept.with_data(kept.data > 0.5), np.eye(4))] == [
        "left",
        "right",
    ]


def test_side_is_anatomical_not_the_scanners():
    to_template = np.eye(4)
    to_template[0, 3] = 50
    assert components.describe(ball(GRID, [-25, 0, 0], 5), to_template)[0].side == "right"


def test_supplied_mask_on_another_grid_and_valued_255(tmp_path):
    other = Grid((50, 50, 50), np.array([[0, 0, -0.8, 0], [0.8, 0, 0, -10], [0, 0.8, 0, -20], [0, 0, 0, 1]]))
    mask, brain = ball(other, [-22, 9, 1], 8), union(ball(GRID, [0, 0, 0], 38))
    path = mask.with_data(mask.data * np.uint8(255)).save(tmp_path / "mask.nii.gz")
    assert dice(read_mask_for(path, GRID, brain).data, ball(GRID, [-22, 9, 1], 8).data) > 0.95
    with pytest.raises(BadDataError, match="does not lie"):
        read_mask_for(path, GRID, union(ball(GRID, [25, 0, 0], 10)))
    mask.with_data(mask.smoothed(2).data).save(path)
    with pytest.raises(BadDataError, match="not a binary mask"):
        read_mask_for(path, GRID, brain)


def test_damaged_or_newer_model_folders_are_refused(tmp_path):
    folder = shutil.copytree(DATA / "cavity", tmp_path / "model")
    assert Network.open(folder, "axial").architecture.dimensions == 2
    shutil.copy(folder / "finder.npz", folder / "axial.npz")
    with pytest.raises(BadDataError, match="checksum"):
        Network.open(folder, "axial")
    manifest = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(BadDataError, match="upgrade"):
        Network.open(folder, "finder")


def test_shipped_files_fit_their_budget():
    assert sum(path.stat().st_size for path in DATA.rglob("*") if path.is_file()) < 30e6
