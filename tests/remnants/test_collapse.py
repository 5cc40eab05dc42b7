"""Tissue that falls into a cavity, in the demo's head. That is nearly symmetric, so its other side is a good guide."""

import numpy as np
import pytest

from resectionprep.imaging.masks import volume_mm3, warp_mask
from resectionprep.imaging.template import shipped_template
from resectionprep.registration.scans import deformable
from resectionprep.remnants.estimate import before_collapse, estimate_collapse
from resectionprep.training.demo import demo_head
from resectionprep.training.simulation.collapse import KINDS
from resectionprep.training.simulation.operations import plan
from resectionprep.training.simulation.patient import simulate
from resectionprep.training.simulation.scanner import Scanner

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def head():
    return demo_head()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "contraction"])
def test_each_kind_of_collapse_is_mostly_undone_with_a_preop_scan_and_partly_without(head, kind):
    rng, scanners, template = np.random.default_rng(1), (Scanner(noise=0.015),) * 2, shipped_template()
    sites = plan(head, "amygdalohippocampectomy", rng)
    patient = simulate(
        head, sites, head.image.grid, rng, varied=False, filling="fluid", scanners=scanners, falling=kind
    )
    cavity, removed = (mask.with_data((mask.data > 0.5).view(np.uint8)) for mask in (patient.cavity, patient.removed))
    warp = deformable(patient.postop, patient.preop, np.eye(4), cavity, template.brain_of(np.eye(4)))
    seen = warp_mask(cavity, cavity.grid, warp.to_moving, warp.to_fixed)
    _, estimated = before_collapse(
        patient.postop, cavity, estimate_collapse(patient.postop, cavity, np.eye(4), template)
    )
    hole, seen, estimated = (volume_mm3(mask) / volume_mm3(removed) for mask in (cavity, seen, estimated))
    assert hole < (0.99 if kind == "ventricles" else 0.95)
    assert seen == pytest.approx(1, abs=max(0.1, (1 - hole) / 2))
    assert estimated == pytest.approx(1, abs=max(0.1, 0.75 * (1 - hole)))
