"""The side of an operation and its lengths."""

import numpy as np
import pytest
from conftest import ball

from resectionprep import qc
from resectionprep.imaging.template import FINE, template_labels
from resectionprep.remnants import surgical
from resectionprep.remnants.table import label_volumes, remnant_table

STILL = np.eye(4)
CAVITY = ball(FINE, [-45, 0, -25], 16)


def with_site(centre, radius_mm):
    return qc.SessionResult.judge(
        CAVITY.with_data(CAVITY.data | ball(FINE, centre, radius_mm).data), None, STILL, {}, "user"
    )


@pytest.mark.parametrize(
    ("centre", "radius_mm", "side", "status"),
    [
        ([30, -40, 30], 2.5, "left", qc.WARN),
        ([30, -40, 30], 6, "left", qc.WARN),
        ([-30, -60, 30], 2.5, "left", qc.WARN),
        ([-45, -27, -25], 2.5, "left", qc.PASS),
        ([-30, -60, 30], 6, "left", qc.PASS),
        ([30, -20, -20], 9, "bilateral", qc.PASS),
    ],
)
def test_the_side_is_the_operations_and_specks_are_flagged(centre, radius_mm, side, status):
    result = with_site(centre, radius_mm)
    assert (result.side, result.status) == (side, status)
    assert [site.outlying for site in result.sites] == [False, status == qc.WARN]


def extent_of(removed):
    labels = template_labels()
    mask = labels.with_data(removed)
    table = remnant_table(*label_volumes(labels, mask), qc.SessionResult(qc.PASS, "user"))
    halves = surgical.hemispheres(labels, mask, mask.with_data(np.zeros_like(removed)), STILL, table)
    result = qc.SessionResult(qc.PASS, "user", side="left")
    return surgical.extent_table(halves, table, 0, STILL, result).iloc[0]


def test_the_lateral_length_follows_neither_mesial_cortex_nor_another_site():
    labels, (x, y, z) = template_labels().data, FINE.coordinates()
    behind_mm = y[np.isin(labels, (1009, 1015, 1030))].max() - y
    lobectomy = (behind_mm < 40) & (x < 0) & (z < -5)
    mesial = np.isin(labels, (1006, 1016, 17)) & (behind_mm < 55)
    extent = extent_of(lobectomy | mesial | ball(FINE, [-60, -55, 0], 8).data)
    assert extent["temporal_lateral_resection_length_mm"] == pytest.approx(40, abs=2)
    assert 50 < extent["temporal_resection_length_mm"] <= 55  # It leaves out the last 0.5% of the voxels.
    left_behind_mm = np.ptp(y[(labels == 17) & ~mesial])
    assert extent["hippocampus_remaining_length_mm"] == pytest.approx(left_behind_mm, abs=5)
    assert np.isnan(extent_of(mesial)["temporal_lateral_resection_length_mm"])
