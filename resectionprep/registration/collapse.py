"""How the tissue around a cavity has fallen in.

SyN smooths its field and its metric over several millimetres, so it fades out at the wall, where the collapse is
largest. This Gauss-Newton fit sees no voxel of the cavity. Its field is stiff, except that it may contract or sag
towards the cavity at almost no cost, and so it carries the motion near the wall on to the wall itself.

Lengths are in voxels of the fit's grid, which is 1 mm for a small cavity and coarser for a large one.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage
from scipy.sparse.linalg import LinearOperator, cg

from resectionprep.imaging.resampling import sample, stretch
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.imaging.warp import inverse_of
from resectionprep.system.resources import in_parallel

_KNOT_STEP = 3
_STIFFNESS = 30 / _KNOT_STEP**2
_REACHES = (0.2, 0.4, 0.8)  # Of the free contractions, in radii of the cavity.
_SAGS_MM = (4, 10)  # Over which the free sags fade.
_SOFT = 0.2  # The cavity's stiffness, against the brain's.
_BLURS = (2, 2, 1.5, 1.5, 1, 1, 1, 0.6, 0.6, 0.6)  # One for each step.
_OVERSHOOT = 1.7  # Lumping the curvature at the knots overstates it.
_OUTLIER = 3  # In standard deviations of the residual: gliosis, blood and the bone flap.
_FADE_MM = 8


def _at_knots(image: np.ndarray) -> np.ndarray:
    """Each knot's weighted mean of the voxels near it: the transpose of `stretch`."""
    for size in image.shape:
        knots = np.arange((size - 1) // _KNOT_STEP + 2, dtype=np.float32)
        weights = np.maximum(1 - np.abs(np.arange(size, dtype=np.float32)[:, None] / _KNOT_STEP - knots), 0)
        image = np.tensordot(image, weights / _KNOT_STEP, axes=(0, 0))
    return image


def _matched(moving: np.ndarray, fixed: np.ndarray, used: np.ndarray) -> np.ndarray:
    """`moving` with the local brightness and contrast of `fixed`."""
    count, *sums = (
        ndimage.gaussian_filter(_at_knots(used * part), 2, truncate=2.5)
        for part in (1, fixed, moving, moving * moving, fixed * moving)
    )
    f, m, mm, fm = (total / np.maximum(count, 1e-3) for total in sums)
    gain = np.clip((fm - f * m + 0.003) / (mm - m * m + 0.003), 0.3, 2)
    return stretch(gain, fixed.shape, _KNOT_STEP) * moving + stretch(f - gain * m, fixed.shape, _KNOT_STEP)


def _strain(field: np.ndarray, firmness: np.ndarray) -> np.ndarray:
    """The gradient of a membrane's energy, for a field (3, *knots). A link is as firm as its softer knot."""
    pull = np.zeros_like(field)
    for axis in (1, 2, 3):
        step, along, firm = (part.swapaxes(0, axis) for part in (np.diff(field, axis=axis), pull, firmness[None]))
        step *= np.minimum(firm[1:], firm[:-1])
        along[1:] += step
        along[:-1] -= step
    return pull


def _ways_to_fall(inside: np.ndarray, knot_mm: float) -> np.ndarray:
    """Fields (n, 3, *knots): contractions of the whole cavity, sags that fade from its wall, and sags of one side."""
    radius = np.cbrt(inside.sum() / 4.19) + 2 / knot_mm
    whole = [np.gradient(ndimage.gaussian_filter(inside, n * radius, mode="constant")) for n in _REACHES]
    core = inside > min(0.5, inside.max() / 2)
    beyond, within = (ndimage.distance_transform_edt(part) for part in (~core, core))
    away = np.array(np.gradient(ndimage.gaussian_filter(beyond - within, 1)))
    away /= np.maximum(np.linalg.norm(away, axis=0), 0.7)
    sags = [away * np.exp(-np.maximum(beyond - 0.5, 0) * knot_mm / length_mm) for length_mm in _SAGS_MM]
    return np.array([*whole, *sags, *(sags[-1] * along for along in away)], np.float32)


def _prior(hole: Volume) -> Callable[[np.ndarray], np.ndarray]:
    """`_strain` of a brain with a soft `hole`, less the part that a fall towards that accounts for."""
    inside = _at_knots(hole.data)
    firmness, modes = 1 - (1 - _SOFT) * inside, _ways_to_fall(inside, _KNOT_STEP * hole.grid.spacing_mm[0])
    strains = np.stack([_strain(mode, firmness).ravel() for mode in modes])
    gram = strains @ modes.reshape(len(modes), -1).T
    free = np.linalg.pinv(gram + 0.01 * np.diag(np.diag(gram)))
    return lambda field: (
        _STIFFNESS * (_strain(field, firmness) - (free @ (strains @ field.ravel()) @ strains).reshape(field.shape))
    )


def _step(fixed: np.ndarray, moving: np.ndarray, used: np.ndarray, field: np.ndarray, prior: Callable) -> np.ndarray:
    residual = fixed - moving
    noise = 1.48 * np.median(np.abs(residual[used > 0])) + 0.005
    weight, slopes = used / (noise**2 + (residual / _OUTLIER) ** 2), np.gradient((fixed + moving) / 2)
    sums = np.array(in_parallel(lambda s: [_at_knots(weight * s * other) for other in (residual, *slopes)], slopes))
    drive, curvature = sums[:, 0], sums[:, 1:] / _OVERSHOOT
    diagonal = np.einsum("aa...->a...", curvature).ravel() + 6 * _STIFFNESS

    def hessian(vector: np.ndarray) -> np.ndarray:
        change = vector.reshape(field.shape)
        return ((curvature * change).sum(1) + prior(change) + 1e-4 * change).ravel()

    system, scaling = (
        LinearOperator((field.size,) * 2, f, dtype=np.float32) for f in (hessian, lambda v: v / diagonal)
    )
    return cg(system, (drive - prior(field)).ravel(), rtol=0.01, maxiter=60, M=scaling)[0].reshape(field.shape)


def fit_collapse(fixed: Volume, moving: Volume, hole: Volume, used: np.ndarray) -> tuple[Volume, Volume]:
    """The displacement from fixed to moving points and its inverse, judged where `used` is true.

    All lie on one axis-aligned, isotropic grid around the `hole`. The fields fade to 0 at its edge.
    """
    shape, spacing_mm = fixed.grid.shape, fixed.grid.spacing_mm[0]
    weight, prior, places = used.astype(np.float32), _prior(hole), fixed.grid.coordinates()
    field = np.zeros((3, *_at_knots(weight).shape), np.float32)
    for blur in _BLURS:
        moved = places + np.stack([stretch(part * np.float32(spacing_mm), shape, _KNOT_STEP) for part in field])
        warped = sample(moving, np.moveaxis(moved, 0, -1), mode="nearest")
        seen, after, before = in_parallel(
            lambda image, blur=blur: ndimage.gaussian_filter(weight * image, blur, truncate=2.5),  # type: ignore[misc]
            (1, fixed.data, warped),
        )
        after, before = (image / np.maximum(seen, 1e-3) for image in (after, before))
        field += _step(after, _matched(before, after, weight), weight, field, prior)

    knots = Grid(field.shape[1:], fixed.affine @ np.diag([_KNOT_STEP] * 3 + [1.0]))
    points, corners = knots.points(), knots.corners()
    fade = np.clip(np.minimum(points - corners[0], corners[-1] - points).min(-1, keepdims=True) / _FADE_MM, 0, 1)
    forward = Volume(np.ascontiguousarray(np.moveaxis(field, 0, -1) * spacing_mm * fade, np.float32), knots.affine)
    return forward, inverse_of(forward)
