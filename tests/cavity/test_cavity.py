import json
import shutil

import numpy as np
import pytest
from conftest import ball
from hypothesis import given
from hypothesis import strategies as st

from resectionprep import qc
from resectionprep.cavity import components, encoding, networks
from resectionprep.cavity.earlier import cavity_and_lesion
from resectionprep.cavity.expectation import Expectation, expectation_metrics
from resectionprep.data import DATA
from resectionprep.errors import BadDataError
from resectionprep.imaging.intensity import darken_fluid
from resectionprep.imaging.masks import dice
from resectionprep.imaging.resampling import block_mean, resample
from resectionprep.imaging.template import COARSE, FINE, shipped_template
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.imaging.warp import Warp
from resectionprep.networks.folder import Network, save_network
from resectionprep.networks.inference import logits
from resectionprep.remnants.removal import removed_tissue
from resectionprep.training.demo import demo_head
from resectionprep.workflows.cavity import init_cavity_wf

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
    kept = components.filter_components(voted, union(first, second, speck), voxel_mm3=1)
    np.testing.assert_array_equal(kept.data > 0.5, union(first, second, fragment).data > 0)
    assert [site.side for site in components.describe(kept.with_data(kept.data > 0.5), np.eye(4))] == [
        "left",
        "right",
    ]


@pytest.mark.parametrize(
    ("seen", "radii", "kept"),
    [(0.45, (7, 7, 7.5), True), (0.45, (3, 7, 9), False), (0.3, (7, 7, 7), False), (0.45, (4, 4, 4), False)],
    ids=["agreed", "disputed", "too faint", "a speck"],
)
def test_the_views_decide_on_a_faint_find(seen, radii, kept):
    views = [union(ball(GRID, [0, 0, 0], radius)) for radius in radii]
    found = (voted := networks.vote(*views)).with_data(seen * voted.data)
    assert components.filter_components(voted, found, 1, views=views).data.any() == kept


@pytest.mark.parametrize(
    ("seen", "votes", "warned"), [(0.9, 0, False), (0.9, 1, True), (0.4, 1, False), (0.4, 2, True)]
)
def test_a_find_that_is_left_out_warns_unless_the_views_reject_it(seen, votes, warned):
    site, nothing = union(ball(FINE, [30, 0, 0], 6)), Volume(np.zeros(FINE.shape, np.float32), FINE.affine)
    found = Volume(seen * block_mean(site.data), COARSE.affine)
    measures = qc.outline.network_metrics([site] * votes + [nothing] * (3 - votes), nothing, found, None, None)
    assert [finding.level for finding in qc.findings(measures)] == [qc.WARN if warned else qc.PASS]


def test_a_tuned_model_still_finds_what_its_first_finder_did(tmp_path):
    model = shutil.copytree(DATA / "cavity", tmp_path / "model")
    first = Network.open(model, "finder")
    save_network(model, "kept_finder1", first.architecture, built := first.build(), [])
    built.set_weights([*built.get_weights()[:-1], np.full(2, -1000)])
    save_network(model, "finder", first.architecture, built, [])
    head = resample(shipped_template().head, FINE)
    head.data[(hole := ball(FINE, [45, 0, -25], 15)).data] = 0.2
    forgetful, kept = networks.finders(networks.open_model(model))
    inside = block_mean(hole.data) > 0.5
    assert networks.find(head, None, forgetful)[0].data.max() < 0.01
    assert networks.find(head, None, forgetful, kept)[0].data[inside].mean() > 0.5
    assert init_cavity_wf(model).get_node("find").inputs.kept == [str(model / "kept_finder1.npz")]


def test_a_find_must_be_clearer_without_a_preop_scan():
    voted = union(ball(GRID, [0, 0, 0], 5))
    faint = voted.with_data(0.65 * voted.data)
    assert [components.filter_components(voted, faint, 1, paired=paired).data.any() for paired in (True, False)] == [
        True,
        False,
    ]


def test_the_size_of_a_box_does_not_change_the_answer_in_it():
    white, outliner = np.ones((56, 56, 56), np.float32), Network.open(DATA / "cavity", "outliner")
    channels = encoding.outliner_input(white, white, 0 * white, "axial", np.array([24]))
    np.testing.assert_array_equal(logits(outliner, channels[:, :49, :49]), logits(outliner, channels)[:, :49, :49])


def test_finds_outside_the_brain_are_dropped():
    cavity, eye, neck = (
        ball(COARSE, centre, radius_mm).data
        for centre, radius_mm in (([-55, -5, -25], 14), ([35, 65, -40], 10), ([30, -95, -72], 18))
    )
    kept = networks.in_brain(Volume(np.float32(cavity | eye | neck), COARSE.affine))
    np.testing.assert_array_equal(kept.data > 0, cavity)


def test_side_is_anatomical_not_the_scanners():
    to_template = np.eye(4)
    to_template[0, 3] = 50
    assert components.describe(ball(GRID, [-25, 0, 0], 5), to_template)[0].side == "right"


def test_damaged_or_newer_model_folders_are_refused(tmp_path):
    folder = shutil.copytree(DATA / "cavity", tmp_path / "model")
    assert Network.open(folder, "outliner").architecture.dimensions == 2
    shutil.copy(folder / "finder.npz", folder / "outliner.npz")
    with pytest.raises(BadDataError, match="checksum"):
        Network.open(folder, "outliner")
    manifest = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(manifest | {"format_version": 3}))
    with pytest.raises(BadDataError, match="upgrade"):
        Network.open(folder, "finder")


def test_shipped_files_fit_their_budget():
    assert sum(path.stat().st_size for path in DATA.rglob("*") if path.is_file()) < 30e6


@pytest.mark.parametrize("contrast", [1, 0.35])
def test_only_fluid_is_an_earlier_cavity(contrast):
    """At the lower contrast, fluid is as bright as a tumour is at the higher."""
    head = demo_head().image
    healed, tumour = (ball(head.grid, [x, 25, 25], 12).data for x in (-30, 30))
    image = head.with_data(np.where(healed, 0.22, np.where(tumour, 0.58, head.data)) ** contrast)
    cavity, lesion = cavity_and_lesion(head.with_data(healed | tumour), image, np.eye(4))
    assert dice(cavity.data, healed) > 0.95
    assert dice(lesion.data, tumour) > 0.95


def test_a_tumour_that_leaves_a_small_cavity_is_no_sign_of_swapped_sessions():
    head = demo_head().image
    large, small, nothing = (ball(head.grid, [30, 25, 25], radius_mm) for radius_mm in (14, 10, -1))

    def level(cavity, earlier, lesion, after=head):
        measures = qc.pairs.pair_metrics(after, head, np.eye(4), large, cavity, earlier, lesion, 0.4)
        return qc.CHECKS["vanished_cavity_ml"].level(measures["vanished_cavity_ml"])

    assert level(small, nothing, large) == "pass"
    assert level(small, large, nothing) == level(nothing, nothing, large) == "fail"
    assert level(nothing, large, nothing, head.with_data(np.where(large.data, 1.6, head.data))) == "pass"


@given(st.floats(0.05, 0.65))
def test_fluid_is_darkened_and_nothing_changes_its_order(fluid):
    levels = np.array([0, fluid, 1, 1.8, *np.linspace(0, 2.5, 60)], np.float32)
    dark = darken_fluid(Volume(levels.reshape(4, 4, 4), np.eye(4)), fluid).data.ravel()
    np.testing.assert_allclose(dark[:4], [0, min(fluid, 0.2), 1, 1.8], atol=1e-6)
    assert (np.diff(dark[4:]) > 0).all()


def test_a_check_that_could_not_be_made_never_passes():
    for name in qc.CHECKS:
        (finding,) = qc.findings({name: float("nan")})
        assert (finding.value, qc.status([finding], True)) == (None, "warn")
        assert "could not be made" in finding.message
    with pytest.raises(KeyError, match="same_haed"):
        qc.findings({"same_haed": 0.1})


def test_a_subject_that_the_surgery_table_lacks_does_not_pass():
    measures = expectation_metrics(ball(GRID, [-25, 0, 0], 5), np.eye(4), Expectation(unlisted=True))
    assert qc.status(qc.findings(measures), True) == "warn"


@pytest.mark.parametrize(
    ("before", "outlined", "cavity_mm", "removed_ml"),
    [
        (0.2, False, 12, 0),  # A cyst or an infarct that the networks did not outline before surgery.
        (0.5, True, 13.5, 0),  # An earlier, murky cavity, which is drawn a little larger the second time.
        (0.5, True, 18, 17.2),  # A second operation that widens it.
        (0.75, True, 12, 7.2),  # A tumour.
    ],
)
def test_what_was_already_there_is_not_removed(before, outlined, cavity_mm, removed_ml):
    old, cavity, nothing = (ball(GRID, [-12, 3, 0], radius_mm) for radius_mm in (12, cavity_mm, -1))
    preop = old.with_data(np.where(old.data, before, 1).astype(np.float32))
    postop = old.with_data(np.where(cavity.data, min(before, 0.45), 1).astype(np.float32))
    labels, still = old.with_data(np.full(GRID.shape, 2, np.int16)), Warp.of_linear(np.eye(4), GRID)
    removed = removed_tissue(cavity, still, postop, preop, labels, nothing, old if outlined else nothing)
    assert removed.data.sum() / 1000 == pytest.approx(removed_ml, rel=0.1)
