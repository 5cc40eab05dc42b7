"""Grey-matter maps in template space."""

from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from resectionprep.imaging.itk import register_syn
from resectionprep.imaging.resampling import resample_support, sample
from resectionprep.imaging.template import FINE, template_labels
from resectionprep.imaging.volume import Grid, Volume, bounding_box
from resectionprep.imaging.warp import Warp
from resectionprep.networks.folder import Network
from resectionprep.parcellation import builtin
from resectionprep.parcellation.normalisation import tissue_maps
from resectionprep.parcellation.regions import GREY, HIPPOCAMPUS, indices, select
from resectionprep.registration.mni import GRID

FWHM_MM = 8.0
SIGMA_MM = FWHM_MM / np.sqrt(8 * np.log(2))
# Modulation keeps what a warp leaves unmatched, so this one may be coarse. Saved models depend on it.
_WARP_MM, _ITERATIONS = 4.0, (20, 8)
_STEP = 1 / 1024
_LEAST_COVERAGE, _LEAST_OVERLAP = 95.0, 0.65


@dataclass(frozen=True, eq=False)
class GreyMatter:
    """`modulated` has the mm³ of the scan's grey matter in each template voxel, so it sums to the scan's total."""

    modulated: Volume
    measures: dict[str, float]

    @property
    def smoothed(self) -> Volume:
        result, box = np.zeros_like(self.modulated.data), bounding_box(self.modulated.data > 0, 1.5 * FWHM_MM)
        result[box] = self.modulated.crop(box).smoothed(SIGMA_MM).data
        return self.modulated.with_data(result)


def segment(scan: Volume, to_template: np.ndarray) -> builtin.Parcellation:
    """The tissues of a standardised scan, laid on the template by its affine, at 1 mm whatever its own voxels."""
    return builtin.parcellate(scan.moved(to_template), np.eye(4), FINE, Network.of(builtin.WEIGHTS))


def normalise(tissues: builtin.Parcellation, to_template: np.ndarray) -> GreyMatter:
    """Warp `segment`'s result to the template."""
    fixed, moving = tissue_maps(tissues.labels, np.eye(4), _WARP_MM)
    options: dict = {"syn_metric": "meansquares", "grad_step": 0.3, "reg_iterations": _ITERATIONS}
    warp = Warp(np.eye(4), *register_syn(fixed, moving, None, **options))
    head_size = float(1 / np.linalg.det(to_template))
    modulated, overlap = modulate(tissues.grey, warp, head_size)
    left, right = (head_size * np.count_nonzero(tissues.labels.data == HIPPOCAMPUS[side]) for side in "LR")
    measures = {
        "left_hippocampus_mm3": left,
        "right_hippocampus_mm3": right,
        "grey_matter_mm3": head_size * tissues.grey.data.sum(dtype=float),
        "head_size": head_size,
        "template_overlap": overlap,
    }
    return GreyMatter(modulated, {name: round(float(value), 4) for name, value in measures.items()})


def template_grey(grid: Grid) -> Volume:
    labels = template_labels()
    return resample_support(labels.with_data(select(labels.data, indices(*GREY)).view(np.uint8)), grid)


def modulate(grey: Volume, warp: Warp, head_size: float) -> tuple[Volume, float]:
    """`grey` on the template's grid times the Jacobian, and before that its Dice with the template's grey matter.

    `grey` and `warp` start where the affine left the scan, and that affine shrank volumes by `head_size`.
    """
    coarse = warp.forward.grid
    rough = sample(grey, warp.to_fixed(coarse.points()))
    near = resample_support(Volume(ndimage.maximum_filter(rough > 0.01, 3).view(np.uint8), coarse.affine), GRID, 0)
    points, result = near.points(), np.zeros(GRID.shape, np.float32)
    jacobian = sample(Warp(np.eye(4), warp.backward, warp.forward).jacobian(), points, mode="nearest")
    result[near.data > 0] = sample(grey, warp.to_fixed(points)) * np.maximum(jacobian, 0) * head_size
    found, expected = rough > 0.5, template_grey(coarse).data > 0.5
    return Volume(result, GRID.affine), float(2 * (found & expected).sum() / (found.sum() + expected.sum()))


def faults(measures: dict[str, float]) -> list[str]:
    """Why a subject's maps are not to be trusted; nothing if they pass."""
    found = []
    if (coverage := measures["coverage_percent"]) < _LEAST_COVERAGE:
        found.append(f"Only {coverage:.0f}% of the brain is in view, and what is missing would pass for atrophy.")
    if (overlap := measures["template_overlap"]) < _LEAST_OVERLAP:
        found.append(f"The grey matter fits the template's badly (Dice {overlap:.2f}, under {_LEAST_OVERLAP}).")
    return found


def up_to_one(values: np.ndarray) -> np.ndarray:
    return values / max(np.abs(values).max(), 1e-12)


def save(volume: Volume, path: Path | str) -> Path:
    """A map in template space, as scaled 16-bit integers: they pack to a third of the size."""
    steps = np.clip(np.rint(volume.data / _STEP), -32768, 32767).astype(np.int16)
    image = nib.Nifti1Image(steps, volume.affine)
    image.header.set_slope_inter(_STEP, 0)
    image.header.set_xyzt_units("mm")
    image.set_qform(volume.affine, "mni")
    image.set_sform(volume.affine, "mni")
    image.to_filename(path)
    return Path(path).absolute()
