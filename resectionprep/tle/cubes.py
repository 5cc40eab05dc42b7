"""A whole template-space map in cubes of 4 mm, which is fine enough for a model of it and for z-scores."""

from functools import cache

import numpy as np

from resectionprep.imaging.resampling import block_mean, resample
from resectionprep.imaging.volume import Volume
from resectionprep.registration.mni import GRID
from resectionprep.tle.maps import template_grey

_BOX = (slice(16, 176), slice(20, 212), slice(0, 176))
CUBES = GRID.crop(_BOX).coarser(4)


def cubes_of(values: np.ndarray) -> np.ndarray:
    """From `GRID` to `CUBES`. Flipping the first axis mirrors them."""
    return block_mean(block_mean(values[_BOX]))


def on_fine_grid(cubes: np.ndarray) -> Volume:
    return resample(Volume(cubes, CUBES.affine), GRID)


@cache
def template_grey_share() -> np.ndarray:
    """How much of each cube is grey matter in the template."""
    return cubes_of(template_grey(GRID).data)
