"""A non-linear map to the template, found by registering two parcellations and so blind to scanner contrast."""

import numpy as np

from resectionprep.imaging.itk import register_syn
from resectionprep.imaging.masks import on_grid
from resectionprep.imaging.resampling import downsample
from resectionprep.imaging.template import template_labels
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.imaging.warp import Warp
from resectionprep.parcellation.regions import MIRROR, REGIONS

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


def warp_to_template(
    labels: Volume,
    to_template: np.ndarray,
    cavity: Volume | None = None,
    spacing_mm: float = 2.0,
    iterations: tuple[int, ...] = (30, 20, 8),
) -> Warp:
    """From a scan's points to MNI152NLin2009cAsym's, given our labels and the affine. A `cavity` is masked out."""
    grid = Grid.around(labels.points()[::50], spacing_mm, margin_mm=10)
    fixed = downsample(_shaded(labels), grid)
    moving = downsample(_shaded(template_labels()).moved(np.linalg.inv(to_template)), grid)
    used = fixed.with_data(~on_grid(cavity, grid).data.astype(bool)) if cavity and cavity.data.any() else None
    fields = register_syn(fixed, moving, used, syn_metric="meansquares", grad_step=0.3, reg_iterations=iterations)
    return Warp(to_template, *fields)
