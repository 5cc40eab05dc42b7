"""Carrying the resection between the two scans."""

import numpy as np

from resectionprep.imaging.masks import carry, grown
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.imaging.warp import Warp
from resectionprep.parcellation.regions import select

# The large ventricles are no tissue, even where a cavity opens into them.
_VENTRICLES = (4, 43, 14, 15)


def removed_tissue(cavity: Volume, warp: Warp, labels: Volume, earlier: Volume) -> Volume:
    """What lay where the cavity is, on the grid of the pre-op `labels`, less any `earlier` cavity."""
    removed = carry(cavity, labels.grid, warp.to_moving, warp.to_fixed).data
    return labels.with_data(removed & ~select(labels.data, _VENTRICLES) & (earlier.data == 0))


def labels_after(labels: Volume, warp: Warp, cavity: Volume) -> Volume:
    """Pre-op `labels` carried to the grid of the post-op `cavity`, with nothing inside it."""
    near = grown(resample(labels, Grid.around(labels.grid.corners(), 3.0), order=0), 9)
    near = near.with_data(near.data.astype(np.uint8)).moved(np.linalg.inv(warp.linear))
    where = (resample(near, cavity.grid, order=0).data > 0) & (cavity.data == 0)
    return warp.pull_labels(labels, cavity.with_data(where))
