"""What was there before, when no pre-op scan was taken."""

import numpy as np

from resectionprep.imaging.field_of_view import NO_SIGNAL
from resectionprep.imaging.masks import dilated, sites, warp_mask
from resectionprep.imaging.resampling import resample, resample_support, sample
from resectionprep.imaging.template import MIRROR_X, Template
from resectionprep.imaging.volume import Box, Volume, bounding_box
from resectionprep.imaging.warp import Warp
from resectionprep.registration.scans import deformable, match_intensity, undeformed, with_collapse


def _blend(cavity: Volume, postop: Volume) -> tuple[Box, np.ndarray]:
    """A box of the scan around its cavity, and the share of each voxel there that is to be replaced."""
    hole = np.clip(4 * resample_support(cavity, postop.grid).smoothed(1.0).data, 0, 1)
    box = bounding_box(hole > 0, 12 / postop.grid.spacing_mm)
    return box, hole[box]


def _mirrored(
    postop: Volume, box: Box, weight: np.ndarray, to_template: np.ndarray, template: Template
) -> tuple[Volume, np.ndarray]:
    """The head's mirror image with the template blended into its cavity, and the template in that `box`."""
    donor = postop.data.copy()
    average = resample(template.head.moved(np.linalg.inv(to_template)), postop.grid.crop(box)).data
    donor[box] += weight * (average - donor[box])
    return postop.with_data(donor).moved(np.linalg.inv(to_template) @ MIRROR_X @ to_template), average


def estimate_collapse(postop: Volume, cavity: Volume, to_template: np.ndarray, template: Template) -> Warp:
    """From post-op points to where they lay, judged by how the brain around each site differs from the other side.

    A cavity does not grow, so a fit that says so has seen only how the hemispheres differ, and is dropped.
    """
    warp = undeformed(np.eye(4), template.brain_of(to_template))
    if cavity.data.any():
        mirrored, _ = _mirrored(postop, *_blend(cavity, postop), to_template, template)
        hole = dilated(cavity, 1)
        for site in sites(hole, gap_mm=20):
            fitted = with_collapse(warp, postop, mirrored, hole, site)
            warp = fitted if sample(fitted.jacobian(), site.points()).mean() > 1 else warp
    return warp


def before_collapse(postop: Volume, cavity: Volume, collapse: Warp) -> tuple[Volume, Volume]:
    """The scan and its cavity, on their own grid, with the tissue back where it lay."""
    moved, restored = collapse.backward.with_data(np.abs(collapse.backward.data).max(-1) > 0), postop.data.copy()
    if not moved.data.any():
        return postop, cavity
    box = postop.grid.box_around(moved.points())
    restored[box] = sample(postop, collapse.to_fixed(postop.grid.crop(box).points()))
    return postop.with_data(restored), warp_mask(cavity, cavity.grid, collapse.to_moving, collapse.to_fixed)


def fill_cavity(postop: Volume, cavity: Volume, to_template: np.ndarray, template: Template) -> Volume:
    """The post-op scan with its cavity filled from the other hemisphere.

    The mirrored head is registered to the tissue around the cavity. Where the other side is missing too,
    near the midline, after surgery on both sides or outside the field of view, the template fills in.
    """
    if not cavity.data.any():
        return postop
    box, weight = _blend(cavity, postop)
    mirrored, average = _mirrored(postop, box, weight, to_template, template)
    local = postop.crop(box)
    warp = deformable(postop, mirrored, np.eye(4), dilated(cavity, 1), template.brain_of(to_template))
    filling, restored = warp.resample(mirrored, local.grid).data, postop.data.copy()
    unseen = filling <= NO_SIGNAL
    if (around := (weight == 0) & (local.data > 0) & ~unseen).any():
        filling = match_intensity(filling, local.data, around)
    restored[box] += weight * (np.where(unseen, average, filling) - local.data)
    return postop.with_data(restored)
