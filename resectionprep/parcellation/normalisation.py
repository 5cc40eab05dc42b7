"""A non-linear map to the template, found by registering two parcellations and so blind to scanner contrast."""

import numpy as np

from resectionprep.imaging.masks import on_grid
from resectionprep.imaging.resampling import downsample
from resectionprep.imaging.template import template_labels
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.imaging.warp import Warp
from resectionprep.parcellation.regions import MIRROR, REGIONS
from resectionprep.registration.demons import register_demons

_SHADES = {
    "fluid": 0.15,
    "hippocampus": 0.35,
    "cortex": 0.55,
    "cerebellum": 0.6,
    "amygdala": 0.7,
    "deep": 0.75,
    "white": 1,
}


def _shaded(labels: Volume) -> Volume:
    table = np.zeros(len(MIRROR), np.float32)
    table[[region.index for region in REGIONS]] = [_SHADES[region.tissue] for region in REGIONS]
    return labels.with_data(table[labels.data])


def tissue_maps(labels: Volume, to_template: np.ndarray, spacing_mm: float) -> tuple[Volume, Volume]:
    """A scan's tissues and the template's, each in a shade of its own, on one grid in the scan's world."""
    grid = Grid.around(labels.points()[::50], spacing_mm, margin_mm=10)
    template = _shaded(template_labels()).moved(np.linalg.inv(to_template))
    return downsample(_shaded(labels), grid), downsample(template, grid)


def warp_to_template(labels: Volume, to_template: np.ndarray, cavity: Volume | None = None) -> Warp:
    """From a scan's points to MNI152NLin2009cAsym's, given our labels and the affine. A `cavity` is masked out."""
    fixed, moving = tissue_maps(labels, to_template, 2.0)
    hidden = on_grid(cavity, fixed.grid).data > 0 if cavity else np.zeros(fixed.grid.shape, bool)
    return Warp(to_template, *register_demons(fixed, moving, fixed.with_data(~hidden)))
