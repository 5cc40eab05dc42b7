"""Rigid registration to a diffusion or functional reference image."""

from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage, special

from resectionprep.errors import BadDataError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.intensity import normalise
from resectionprep.imaging.itk import register_linear, seed_ants, to_ants
from resectionprep.imaging.masks import dilated
from resectionprep.imaging.resampling import downsample, resample, sample
from resectionprep.imaging.template import shipped_template, upright
from resectionprep.imaging.volume import Grid, Volume

_PROBE_MM = 5
_LEAST_SHARPNESS = 0.25


def read_reference(path: Path) -> Volume:
    """Of a 4D series, the first volume."""
    source = Source.open(path)
    image = source.read(0 if len(source.image.shape) == 4 else None)
    if image.data.max() <= max(image.data.min(), 0):
        raise BadDataError(f"{path} is blank: it has no signal.")
    return normalise(image)


def information(scan: Volume, reference: Volume, to_reference: np.ndarray, points: np.ndarray) -> float:
    """Mutual information of the two at a scan's `points`, in bits."""
    joint = np.histogram2d(sample(scan, points), sample(reference, apply_affine(to_reference, points)), 24)[0]
    first, second, both = (special.entr(part / joint.sum()).sum() for part in (joint.sum(0), joint.sum(1), joint))
    return float((first + second - both) / np.log(2))


def _search(scan: Volume, reference: Volume, brain: Volume, start: np.ndarray, spacing_mm: float) -> np.ndarray:
    grid = Grid.around(brain.points(), spacing_mm, margin_mm=24)
    return start @ register_linear(
        downsample(scan, grid),
        downsample(reference.moved(np.linalg.inv(start)), grid),
        "Rigid",
        initial_transform="Identity",
        mask=to_ants(resample(brain, grid, order=0)),
        mask_all_stages=True,
        aff_iterations=(100, 40),
        aff_shrink_factors=(2, 1),
        aff_smoothing_sigmas=(1, 0),
        aff_random_sampling_rate=0.5,
    )


def register(scan: Volume, to_template: np.ndarray, reference: Volume, path: Path) -> np.ndarray:
    """The rigid transform from a T1w's points to the reference's, or a `BadDataError` if none fits.

    The search starts from the headers, and from the brain put upright at the reference's centre, as in ACPC space.
    """
    brain = shipped_template().brain_of(to_template, margin_mm=2)
    points = brain.points()[::5]
    centre = apply_affine(reference.affine, ndimage.center_of_mass(reference.data > reference.data.mean()))
    turns = (np.eye(3), upright(to_template)[:3, :3])
    starts = [np.eye(4), *(from_matvec(turn, centre - turn @ points.mean(0)) for turn in turns)]
    starts = [start for start in starts if (sample(reference, apply_affine(start, points)) > 0).mean() > 0.3]
    found = [_search(scan, reference, brain, start, 4.0) for start in starts]
    if found:
        best = _search(scan, reference, brain, max(found, key=lambda m: information(scan, reference, m, points)), 2.0)
        # Deep in the brain, where its outline cannot help, a true fit is a sharp peak.
        inner = brain.with_data(ndimage.binary_erosion(brain.data, iterations=5)).points()[::2]
        shifts = [from_matvec(np.eye(3), step) for step in _PROBE_MM * np.r_[np.eye(3), -np.eye(3)]]
        peak, beside = (max(information(scan, reference, m @ best, inner) for m in ms) for ms in ([np.eye(4)], shifts))
        if peak > 0.05 and 1 - beside / peak > _LEAST_SHARPNESS:
            return best
    raise BadDataError(
        f"{path} could not be registered to the T1w. Is it this patient's, and is its orientation right?"
    )


def match(
    scans: dict[str, Volume], to_template: np.ndarray, cavity: Volume, reference: Volume, path: Path, seed: int
) -> tuple[np.ndarray, str]:
    """Register a reference to the first of the `scans`, which lie in one world, and tell which of them it goes with.

    That is the one which explains it best around the `cavity`. Returns the transform to the reference, and its key.
    """
    seed_ants(seed)
    to_reference, near = register(next(iter(scans.values())), to_template, reference, path), dilated(cavity, 8).points()
    fits = {role: information(s, reference, to_reference, near[::3]) if len(near) else 0 for role, s in scans.items()}
    return to_reference, max(fits, key=fits.__getitem__)
