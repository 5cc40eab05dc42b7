from dataclasses import replace

import numpy as np
import pytest
from conftest import ball
from scipy import ndimage

from resectionprep.imaging.masks import sites, volume_mm3
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import COARSE
from resectionprep.parcellation.regions import BY_INDEX
from resectionprep.training.demo import demo_head
from resectionprep.training.simulation.appearance import FILLINGS, draw_filling
from resectionprep.training.simulation.operations import OPERATIONS, TEMPLATE_ML_PER_ML, plan
from resectionprep.training.simulation.patient import simulate
from resectionprep.training.simulation.scanner import Scanner, thick_slices


@pytest.fixture(scope="module")
def head():
    return demo_head()


def operated(head, operation, seed, **options):
    rng = np.random.default_rng(seed)
    return simulate(head, plan(head, operation, rng), COARSE, rng, **options)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_operations_remove_cerebrum_only(head, operation):
    patient = operated(head, operation, 1, varied=False)
    removed = patient.removed.with_data(patient.removed.data > 0.5)
    assert 0.2 < volume_mm3(removed) / 1000 / TEMPLATE_ML_PER_ML < 600
    labels = sample(head.labels, removed.points(), order=0)
    assert np.isin(labels, (7, 8, 46, 47, 16)).mean() < 0.02
    if operation in ("temporal_lobectomy", "amygdalohippocampectomy"):
        assert np.isin(labels, (18, 54)).any()
        lobes = [BY_INDEX[label].lobe for label in labels[labels > 1000]]
        assert lobes.count("temporal") > 0.9 * len(lobes)
    if operation == "two_sites":
        assert sum(volume_mm3(site) > 300 for site in sites(removed, 4)) == 2


def test_cavities_are_dark_and_collapse(head):
    clean = {"varied": False, "filling": "fluid", "scanners": (Scanner(), Scanner())}
    patients = [operated(head, "temporal_lobectomy", seed, **clean) for seed in range(4)]
    assert 0.55 < np.mean([p.cavity.data.sum() / p.removed.data.sum() for p in patients]) < 0.95
    assert all(np.median(p.postop.data[p.cavity.data > 0.9]) < 1.5 * head.fluid_level < 0.6 for p in patients)


def test_intact_heads_have_no_cavity_but_their_scans_differ(head):
    patient = operated(head, "intact", 0)
    assert not patient.cavity.data.any()
    assert np.abs(patient.postop.data - patient.preop.data).mean() > 0.02
    np.testing.assert_array_equal(operated(head, "intact", 0).postop.data, patient.postop.data)


def test_an_infarct_is_on_both_scans_and_is_no_cavity(head):
    patient = operated(head, "infarct", 3, varied=False, scanners=(Scanner(), Scanner()))
    inside = patient.defect.data > 0.9
    assert inside.sum() * COARSE.voxel_mm3 > 3000
    assert not patient.cavity.data.any() and not patient.removed.data.any()
    assert max(np.median(scan.data[inside]) for scan in (patient.preop, patient.postop)) < 0.5


def test_a_grafted_cavity_is_labelled_where_it_lands(head):
    hole, wall = (ball(head.image.grid, [-30, 10, 30], radius_mm).data for radius_mm in (10, 15))
    image = head.image.with_data(np.where(hole, 0.3, np.where(wall, 1.7, head.image.data)))
    donor = replace(head, image=image, marks=image.with_data(np.float32(hole)))
    patient = operated(head, "intact", 2, varied=False, scanners=(Scanner(), Scanner()), donor=donor)
    cavity = patient.cavity.data > 0.9
    assert cavity.sum() > 20
    assert np.median(patient.postop.data[cavity]) < 0.45
    assert (
        np.median(patient.postop.data[ndimage.binary_dilation(cavity, iterations=2) & (patient.cavity.data < 0.05)])
        > 1.1
    )


def test_the_held_out_filling_is_never_drawn():
    rng = np.random.default_rng(0)
    assert {draw_filling(rng) for _ in range(2000)} == set(FILLINGS) - {"sponge"}


def test_thick_slices_blur_without_shifting():
    data = np.zeros((4, 4, 60), np.float32)
    data[..., 20:31] = 1
    profile = thick_slices(data, 2, 5.0, 0.3)[0, 0]
    assert np.average(np.arange(60), weights=profile) == pytest.approx(25, abs=0.3)
    assert profile[18] > 0.05
