"""A supplied mask against its scan: a real head with a simulated operation."""

import numpy as np
import pytest
from conftest import MASK, anat, ball
from nibabel.affines import from_matvec
from scipy import ndimage

from resectionprep import qc
from resectionprep.imaging.conform import Source
from resectionprep.imaging.masks import dilated, on_grid
from resectionprep.imaging.preparation import prepare
from resectionprep.imaging.template import HEAD, MIRROR_X
from resectionprep.imaging.volume import bounding_box
from resectionprep.imaging.warp import Warp
from resectionprep.qc import supplied
from resectionprep.registration.scans import align_heads
from resectionprep.training.simulation import appearance
from resectionprep.training.simulation.fields import noise


class Patient:
    def __init__(self, pairs):
        after, before = (prepare(anat(pairs, "03", session, "T1w.nii.gz")) for session in ("postop", "preop"))
        self.postop, self.to_template = after.image, after.to_template
        self.to_preop = align_heads(after.image, after.to_template, before.image, before.to_template, seed=1)
        self.preop, self.preop_to_template = before.image.moved(np.linalg.inv(self.to_preop)), before.to_template
        self.cavity, self.removed = (
            Source.open(anat(pairs / "derivatives/truth", "03", "postop", name)).read()
            for name in (MASK, f"space-preop_{MASK}")
        )

    def from_template(self, mask):
        return on_grid(mask.moved(np.linalg.inv(self.to_template)), self.cavity.grid)

    def with_paint(self, centre):
        return self.cavity.with_data((self.cavity.data > 0) | self.from_template(ball(HEAD, centre, 4)).data)

    def statuses(self, mask, postop=None):
        """With the pre-op scan, and without."""
        scans = on_grid(mask, self.cavity.grid), postop or self.postop, self.to_template
        return [qc.status(qc.findings(supplied.cavity_metrics(*scans, before)), True) for before in (self.preop, None)]


@pytest.fixture(scope="module")
def patient(data):
    return Patient(data / "test/pairs")


def test_a_right_mask_and_small_corrections_pass(patient):
    for mask in (patient.cavity, dilated(patient.cavity, 1), patient.with_paint([38, -32, -14])):
        assert patient.statuses(mask) == [qc.PASS, qc.PASS]


@pytest.mark.parametrize("kind", ["blood", "sponge", "air", "ablation", "clot"])
def test_a_right_mask_stays_usable_whatever_the_cavity_holds(patient, kind):
    box, rng = bounding_box(patient.cavity.data > 0, 4), np.random.default_rng(0)
    hole, data = patient.cavity.crop(box).smoothed(0.5), patient.postop.data.copy()
    if kind == "ablation":
        content = appearance.ablation(ndimage.distance_transform_edt(hole.data > 0.5), hole.grid, 0.2, rng)
    else:
        content = 0.75 + 0.06 * noise(hole.grid, 5, rng) if kind == "clot" else appearance.filling(kind, hole, 0.2, rng)
    data[box] = appearance.blend(data[box], content, hole.data)
    paired, alone = patient.statuses(patient.cavity, patient.postop.with_data(data))
    assert paired == qc.PASS
    assert alone != qc.FAIL


def test_masks_of_another_scan_or_person_never_pass(patient):
    mirrored = patient.from_template(patient.cavity.moved(MIRROR_X @ patient.to_template))
    assert patient.statuses(patient.removed) == patient.statuses(mirrored) == [qc.FAIL, qc.WARN]
    assert qc.PASS not in patient.statuses(patient.from_template(ball(HEAD, [42, -5, -25], 20)))
    front = patient.cavity.grid.coordinates()[1] > np.median(patient.cavity.points()[:, 1])
    assert patient.statuses(patient.cavity.with_data(patient.cavity.data * front)) == [qc.WARN, qc.WARN]


def test_a_mask_that_the_preop_scan_does_not_show_cannot_be_compared_with_it(patient):
    vertex = patient.preop.crop(np.s_[:, :, -40:])
    measures = supplied.cavity_metrics(patient.cavity, patient.postop, patient.to_template, vertex)
    assert np.isnan(measures["mask_unchanged"])


def test_paint_in_the_scalp_never_passes(patient):
    assert patient.statuses(patient.with_paint([84, -20, 10])) == [qc.WARN, qc.WARN]


def test_a_preop_mask_must_lie_where_the_cavity_does(patient):
    def status(removed):
        warp = Warp.of_linear(patient.to_preop, HEAD)
        measures = supplied.removed_metrics(removed, patient.cavity, warp, patient.preop_to_template)
        return qc.status(qc.findings(measures), True)

    assert status(patient.removed) == qc.PASS
    assert status(patient.removed.moved(from_matvec(np.eye(3), [0, -10, 0]))) == qc.WARN
