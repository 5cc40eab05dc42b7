"""Clicks, with the shipped mender on the demo's simulated patient."""

import numpy as np
import pytest
from conftest import MASK, anat, ball, facts, scans, truth, voxels
from nibabel.affines import apply_affine
from scipy import ndimage

from resectionprep.cavity.clicks import Click, Mender
from resectionprep.cavity.networks import network_view
from resectionprep.cli import scan as scan_command
from resectionprep.errors import BadDataError, UsageError
from resectionprep.imaging.conform import conform
from resectionprep.imaging.intensity import normalise, standardise
from resectionprep.imaging.masks import dice
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Volume


@pytest.fixture(scope="module")
def mender(demo):
    to_template = np.array(facts(demo / "out", "demo")["PostopToTemplate"])
    image = standardise(normalise(conform(scans(demo)["postop"])), to_template, shipped_template())
    return Mender(network_view(image, to_template), None, to_template)


@pytest.fixture
def cavity(demo):
    mask = Volume.load(truth(demo))
    return mask.with_data(mask.data > 0)


def deepest(mask):
    return tuple(apply_affine(mask.affine, ndimage.maximum_position(ndimage.distance_transform_edt(mask.data))))


def on_the_other_side(mender):
    """A point in the left frontal lobe."""
    return tuple(apply_affine(np.linalg.inv(mender.to_template), [-28, 25, 22]))


def test_a_click_adds_a_missed_cavity_and_leaves_far_and_painted_voxels_alone(mender, cavity):
    far = ball(cavity.grid, on_the_other_side(mender), 8)
    erased = cavity.data & (cavity.grid.coordinates()[2] < np.quantile(cavity.points()[:, 2], 0.03))
    mended = mender.mend(far, [Click(deepest(cavity), True)], painted=erased).data
    assert mended[far.data].all()
    assert not mended[erased].any()
    assert dice(mended & ~far.data, cavity.data) > 0.85


def test_a_click_removes_a_wrong_part_and_no_other(mender, cavity):
    wrong = ball(cavity.grid, on_the_other_side(mender), 8).data
    mended = mender.mend(cavity.with_data(cavity.data | wrong), [Click(on_the_other_side(mender), False)])
    np.testing.assert_array_equal(mended.data, cavity.data)


def test_clicks_are_obeyed_even_against_the_network_and_each_other(mender, cavity):
    middle = deepest(cavity)
    clicks = [
        Click(middle, False),
        Click(on_the_other_side(mender), True),
        Click(tuple(np.add(middle, [0, 6, 0])), True),
    ]
    mended = mender.mend_all(cavity, clicks)
    assert sample(mended, np.array([click.point for click in clicks]), order=0).tolist() == [False, True, True]
    with pytest.raises(UsageError, match="too close"):
        mender.mend_all(cavity, [Click(middle, True), Click(middle, False)])


def test_a_click_that_cannot_be_meant_is_refused(mender, cavity):
    for point, cause in (((900, 0, 0), "outside the scan"), (tuple(cavity.grid.corners()[0]), "outside the brain")):
        with pytest.raises(BadDataError, match=cause):
            mender.mend(cavity, [Click(point, True)])
    with pytest.raises(UsageError, match="three numbers"):
        Click.at([1, float("nan"), 3], True)


def test_the_command_takes_clicks(demo, mender, cavity, tmp_path):
    wrong = ball(cavity.grid, on_the_other_side(mender), 8).save(tmp_path / "wrong.nii")
    clicks = ["--inside", *deepest(cavity), "--outside", *on_the_other_side(mender)]
    words = [scans(demo)["postop"], "-o", tmp_path / "out", "--segment-only", "--mask", wrong, *clicks]
    assert scan_command.main(list(map(str, words))) == 0
    assert dice(voxels(anat(tmp_path / "out", "01", "postop", MASK)) > 0, cavity.data) > 0.85
    assert (facts(tmp_path / "out", "01")["Basis"], facts(tmp_path / "out", "01")["Side"]) == ("user", "right")
