"""MNI152NLin2009cAsym, as TemplateFlow has it."""

import os
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from platformdirs import user_cache_dir

from resectionprep.data import MNI
from resectionprep.errors import BadDataError, MissingInputError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.itk import register_syn
from resectionprep.imaging.masks import dilated, on_grid
from resectionprep.imaging.resampling import downsample, resample, sample_labels
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.imaging.warp import Warp
from resectionprep.registration.scans import match_intensity

GRID = Grid((193, 229, 193), from_matvec(np.eye(3), [-96, -132, -78]))


def template_file() -> Path:
    """The 1 mm T1w. TemplateFlow's own client would try to download a missing one, and hang on a compute node."""
    home = Path(os.environ.get("TEMPLATEFLOW_HOME") or user_cache_dir("templateflow")).absolute()
    path = home / f"tpl-{MNI}/tpl-{MNI}_res-01_T1w.nii.gz"
    if not path.is_file() or not path.stat().st_size:
        raise MissingInputError(
            f"{path} is missing or empty. Set TEMPLATEFLOW_HOME, or fetch it on a machine with a network: "
            f"python -c \"from templateflow import api; api.get('{MNI}', resolution=1, desc=None, suffix='T1w')\""
        )
    if not Source.open(path).read().grid.matches(GRID):
        raise BadDataError(f"{path} is not on the 1 mm grid of {MNI}.")
    return path


def refine(warp: Warp, scan: Volume, brain: Volume, template: Volume, cavity: Volume | None) -> tuple[Warp, float]:
    """`warp`, from a scan to the template, after SyN on their intensities; and the correlation that it reaches."""
    grid = warp.forward.grid
    fixed, template = downsample(scan, grid), template.smoothed(template.grid.blur_for(grid.spacing_mm[0]))
    used = on_grid(brain, grid).data > 0
    if cavity is not None:
        used &= ~dilated(on_grid(cavity, grid), 2).data
    moving = warp.resample(template, grid)
    moving = moving.with_data(match_intensity(moving.data, fixed.data, used))
    options = {"syn_metric": "CC", "syn_sampling": 2, "grad_step": 0.2, "reg_iterations": (5,)}
    warp = warp.after(*register_syn(fixed, moving, fixed.with_data(used), **options))
    return warp, float(np.corrcoef(fixed.data[used], warp.resample(template, grid).data[used])[0, 1])


def labels_in_template(labels: Volume, warp: Warp) -> Volume:
    near = resample(shipped_template().brain_of(np.eye(4), margin_mm=6), GRID, order=0)
    result = np.zeros(GRID.shape, labels.data.dtype)
    result[near.data > 0] = sample_labels(labels, warp.to_fixed(near.points()))
    return Volume(result, GRID.affine)
