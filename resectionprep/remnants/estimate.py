"""What was there before, when no pre-op scan was taken."""

import numpy as np

from resectionprep.imaging.field_of_view import NO_SIGNAL
from resectionprep.imaging.masks import dilated
from resectionprep.imaging.resampling import resample, resample_support
from resectionprep.imaging.template import MIRROR_X, Template
from resectionprep.imaging.volume import Volume, bounding_box
from resectionprep.registration.scans import deformable, match_intensity


def fill_cavity(postop: Volume, cavity: Volume, to_template: np.ndarray, template: Template) -> Volume:
    """The post-op scan with its cavity filled from the other hemisphere.

    The mirrored head is registered to the tissue around the cavity. Where the other side is missing too,
    near the midline, after surgery on both sides or outside the field of view, the template fills in.
    """
    if not cavity.data.any():
        return postop
    hole = resample_support(cavity, postop.grid).smoothed(1.0)
    hole = hole.with_data(np.clip(4 * hole.data, 0, 1))
    box = bounding_box(hole.data > 0, 12 / postop.grid.spacing_mm)
    local, weight = postop.crop(box), hole.data[box]

    donor = postop.data.copy()
    average = resample(template.head.moved(np.linalg.inv(to_template)), local.grid).data
    donor[box] += weight * (average - local.data)
    mirrored = postop.with_data(donor).moved(np.linalg.inv(to_template) @ MIRROR_X @ to_template)

    warp = deformable(postop, mirrored, np.eye(4), dilated(cavity, 1), template.brain_of(to_template))
    filling, restored = warp.resample(mirrored, local.grid).data, postop.data.copy()
    unseen = filling <= NO_SIGNAL
    if (around := (weight == 0) & (local.data > 0) & ~unseen).any():
        filling = match_intensity(filling, local.data, around)
    restored[box] += weight * (np.where(unseen, average, filling) - local.data)
    return postop.with_data(restored)
