import numpy as np
import pytest

from resectionprep.imaging.volume import Volume
from resectionprep.remnants.disconnection import disconnected

WHITE, CORTEX = 2, 1015


@pytest.fixture
def lobe():
    """A body of white matter with a stalk that leads to a lobe, all under 3 mm of cortex."""
    labels = np.zeros((60, 30, 30), np.int16)
    labels[2:58, 2:24, 2:24] = CORTEX
    labels[5:35, 5:21, 5:21] = labels[35:45, 10:14, 10:14] = labels[45:55, 5:21, 5:21] = WHITE
    return Volume(labels, np.eye(4))


def cut(lobe, *box):
    removed = np.zeros(lobe.data.shape, bool)
    removed[box] = True
    return disconnected(lobe, lobe.with_data(removed)).data


def test_an_island_is_cut_off_whole(lobe):
    expected = lobe.data > 0
    expected[:42] = False
    np.testing.assert_array_equal(cut(lobe, slice(38, 42)), expected)


def test_a_lobe_that_hangs_by_cortex_alone_is_cut_off(lobe):
    found = cut(lobe, slice(38, 42), slice(9, 15), slice(9, 15))
    assert found[45:58, 5:21, 5:21].all()
    assert not found[:38].any()


def test_a_cut_that_spares_part_of_the_stalk_cuts_nothing_off(lobe):
    assert not cut(lobe, slice(38, 42), slice(0, 12)).any()


def test_what_was_apart_before_surgery_does_not_count(lobe):
    lobe.data[38:42] = 0
    assert not cut(lobe, slice(2, 8)).any()
