import numpy as np
import pytest
from conftest import ball

from resectionprep import qc
from resectionprep.imaging.template import FINE, template_labels
from resectionprep.imaging.volume import Volume
from resectionprep.remnants.intervals import exposure, with_intervals
from resectionprep.remnants.table import label_volumes, remnant_table


@pytest.mark.parametrize("spacing_mm", [0.5, 1.0, 1.25])
def test_a_wall_that_is_1_mm_off_moves_a_40_mm_block_by_2_5_points(spacing_mm):
    side = round(40 / spacing_mm)
    labels = Volume(np.pad(np.ones((side, side // 2, side // 2), np.int16), 4), np.diag([spacing_mm] * 3 + [1]))
    removed = labels.with_data(np.indices(labels.grid.shape)[0] < 4 + side // 2)
    assert exposure(labels, removed).loc[1, "wall"] == pytest.approx(2.5, rel=0.05)


def table(status, estimated, slice_mm=1):
    result = qc.SessionResult(status, "networks, preop " + ("estimated" if estimated else "seen"))
    labels, removed = (
        Volume(one.data[..., ::slice_mm], one.affine @ np.diag([1, 1, slice_mm, 1]))
        for one in (template_labels(), ball(FINE, [-30, -5, -25], 18))
    )
    plain = remnant_table(*label_volumes(labels, removed), result)
    return with_intervals(plain, labels, removed, result).set_index("name").filter(like="percent")


def test_an_interval_is_wide_at_the_wall_and_wider_for_an_estimate():
    seen, estimated = (table(qc.PASS, estimated) for estimated in (False, True))
    value, low, high = seen.loc["Left-Hippocampus"]
    assert estimated.loc["Left-Hippocampus", "resected_low_percent"] < low < value - 3 < value + 3 < high
    assert seen.loc["Right-Hippocampus"].tolist() == [0, 0, 0]
    assert (seen.min(axis=None), seen.max(axis=None)) == (0, 100)


def test_what_is_not_known_has_no_interval():
    assert table(qc.FAIL, False).isna().all(axis=None)
    assert table(qc.PASS, False, slice_mm=3).loc["Left-Hippocampus"].isna().tolist() == [False, True, True]
