"""What the networks outline on a pre-op scan: an earlier operation's cavity, or the lesion that is to be removed.

A tumour can look like a cavity full of blood or debris. But a cavity that has healed holds clear fluid.
"""

import numpy as np
from scipy import ndimage

from resectionprep.cavity.components import SMALLEST_SITE_MM3
from resectionprep.imaging.masks import dilated, volume_mm3
from resectionprep.imaging.preparation import fluid_limit
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.volume import Volume, bounding_box


def cavity_and_lesion(outlined: Volume, image: Volume, to_template: np.ndarray) -> tuple[Volume, Volume]:
    """The part of `outlined` that holds fluid, and the solid part beyond its wall. `image` is standardised."""
    cavity, lesion = np.zeros((2, *outlined.grid.shape), bool)
    if outlined.data.any():
        box = bounding_box(outlined.data, 3)
        local = outlined.crop(box)
        dark = resample(image, local.grid).smoothed(0.8).data < fluid_limit(image, to_template)
        fluid = local.with_data(ndimage.binary_opening(local.data & dark))  # Sulci are too thin to stay.
        if volume_mm3(fluid) >= SMALLEST_SITE_MM3:
            cavity[box] = ndimage.binary_fill_holes(local.data & dilated(fluid, 1).data)
        lesion[box] = local.data & ~dilated(local.with_data(cavity[box]), 2).data
    return outlined.with_data(cavity), outlined.with_data(lesion)
