"""From a user's file to a scan that the networks can read."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from resectionprep.data import DATA
from resectionprep.errors import BadDataError
from resectionprep.imaging import inspection
from resectionprep.imaging.alignment import alignments, coverage
from resectionprep.imaging.conform import conform
from resectionprep.imaging.inspection import T1W, Inspection, inspect
from resectionprep.imaging.intensity import USUAL_FLUID, darken_fluid, normalise, standardise
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import shipped_template, template_labels
from resectionprep.imaging.volume import Volume
from resectionprep.networks.folder import Network

LOCATOR, INSPECTOR = DATA / "locator/locator.npz", DATA / "locator/inspector.npz"
SURELY_ALIGNED, _LEAST_ALIGNED, _UNSURE = 0.9, 0.5, 0.1
_REFUSAL = "{} does not look like a T1-weighted head"
_LEAST_COVERAGE, _DOUBTFUL_MM = 0.3, 3.0
_LATERAL_VENTRICLES, _WHITE_MATTER = (4, 43), (2, 41)
# Hippocampus and amygdala: grey matter that an affine alone finds. The basal ganglia are too bright on some T1ws.
_DEEP_GREY, _USUAL_GREY = (17, 53, 18, 54), 0.7


@dataclass(frozen=True, eq=False)
class Prepared:
    """A standardised `image` in its own world, and its affine `to_template`."""

    image: Volume
    to_template: np.ndarray


@cache
def _template_points(wanted: tuple[int, ...]) -> np.ndarray:
    labels = template_labels()
    return labels.with_data(np.isin(labels.data, wanted)).points()[::5].copy()


def _brightness(
    image: Volume, to_template: np.ndarray, wanted: tuple[int, ...], percentile: float, usual: float
) -> float:
    """Where the template has these labels; the `usual` level if the scan does not show the place."""
    values = sample(image, apply_affine(np.linalg.inv(to_template), _template_points(wanted)))
    return float(np.percentile(values[values > 0], percentile)) if values.any() else usual


def fluid_level(image: Volume, to_template: np.ndarray) -> float:
    """How bright the ventricles are on a standardised image. A young patient's fill little of the template's."""
    return _brightness(image, to_template, _LATERAL_VENTRICLES, 5, USUAL_FLUID)


def fluid_limit(image: Volume, to_template: np.ndarray) -> float:
    """The brightness under which a voxel of a standardised image is fluid: 40% of the way to grey matter's."""
    return 0.6 * fluid_level(image, to_template) + 0.4 * _brightness(image, to_template, _DEEP_GREY, 60, _USUAL_GREY)


def white_over_grey(image: Volume, to_template: np.ndarray) -> float:
    """How much brighter white matter is than deep grey matter on a standardised image; NaN if either is out of view."""
    white, grey = (_brightness(image, to_template, wanted, 60, np.nan) for wanted in (_WHITE_MATTER, _DEEP_GREY))
    return white / grey


def with_dark_fluid(image: Volume, to_template: np.ndarray) -> Volume:
    """A standardised image whose fluid is no brighter than on a research scan."""
    return darken_fluid(image, fluid_level(image, to_template))


def recognise(scan: Volume) -> tuple[np.ndarray, Inspection]:
    """The affine to the template of a normalised head scan of any contrast and pose, and what the inspector says."""
    smooth, judged = scan.smoothed(scan.grid.blur_for(inspection.SPACING_MM)), []
    for found in alignments(scan, Network.of(LOCATOR)):
        seen = inspect(smooth, found.to_template, Network.of(INSPECTOR))
        if found.fits_well and _UNSURE < seen.aligned < _LEAST_ALIGNED:  # As on a bare, shrunken brain. It will warn.
            seen = replace(seen, aligned=_LEAST_ALIGNED)
        judged.append((found, seen))
        if seen.aligned >= SURELY_ALIGNED and found.fits_well:
            break
    # The inspector can take a head that is squeezed in back to front for a right one. That fits the locator worse.
    found, seen = min(judged, key=lambda pair: (-min(pair[1].aligned, _LEAST_ALIGNED), pair[0].error_mm))
    if found.error_mm > _DOUBTFUL_MM:
        seen = replace(seen, aligned=min(seen.aligned, _LEAST_ALIGNED))
    return found.to_template, seen


def require_t1w(contrast: str, source: Path, remedy: str = "") -> None:
    if contrast != T1W:
        raise BadDataError(f"{_REFUSAL.format(source)}: it looks like a {contrast}.{remedy}")


def locate(scan: Volume, source: Path, any_contrast: bool = False) -> tuple[np.ndarray, Inspection, float]:
    """Align a normalised scan with the template, or refuse its file `source` if it is no T1-weighted head.

    Returns the affine to the template, what the inspector says, and the share of the brain that is in view.
    """
    (to_template, seen), refusal = recognise(scan), _REFUSAL.format(source)
    if seen.aligned < _LEAST_ALIGNED:
        raise BadDataError(f"{refusal}: no brain could be aligned in it, in any pose. Check its voxel sizes.")
    if not any_contrast:
        require_t1w(seen.contrast, source)
    if (in_view := coverage(scan, to_template)) < _LEAST_COVERAGE:
        raise BadDataError(f"{refusal}: only {in_view:.0%} of the brain is in view.")
    return to_template, seen, in_view


def prepare(path: Path) -> Prepared:
    """Read, align and standardise a T1w."""
    scan = normalise(conform(path))
    to_template, _, _ = locate(scan, path)
    return Prepared(standardise(scan, to_template, shipped_template()), to_template)
