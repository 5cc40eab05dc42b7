"""The slices that the reports show. They hold the brain and the cavity only, so never a face."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine

from resectionprep.imaging.masks import sites
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import FINE, shipped_template, upright
from resectionprep.imaging.volume import Volume

SHOWN_MM = 6  # Beyond the template's brain.
WHITE = 1.35  # The standardised brightness that is drawn as white.
_PIXEL_MM = 0.6
_MOST_SITES = 3
SAGITTAL, CORONAL, AXIAL = range(3)


@dataclass(frozen=True, eq=False)
class Plane:
    """An upright slice: the scan-world `points` of its pixels, which of them may be shown, and its three labels."""

    points: np.ndarray
    shown: np.ndarray
    letters: tuple[str, ...]

    @classmethod
    def through(cls, centre: np.ndarray, axis: int, to_template: np.ndarray, cavity: Volume | None = None) -> Plane:
        """`centre` is in the `upright` frame."""
        to_scan = np.linalg.inv(upright(to_template))
        extent = apply_affine(np.linalg.inv(to_template @ to_scan), FINE.corners())
        low, high = extent.min(0), extent.max(0)
        axes = [centre[[a]] if a == axis else np.arange(low[a], high[a], _PIXEL_MM) for a in range(3)]
        points = apply_affine(to_scan, np.stack(np.meshgrid(*axes, indexing="ij"), -1).squeeze(axis))
        shown = sample(shipped_template().outside_mm, apply_affine(to_template, points), mode="nearest") < SHOWN_MM
        side = "Right" if apply_affine(to_template @ to_scan, centre)[0] > 0 else "Left"
        letters = ("P", f"{side} side", "A") if axis == SAGITTAL else ("L", "", "R")
        return cls(points, shown | (sample(cavity, points) > 0) if cavity else shown, letters)


@dataclass(frozen=True, eq=False)
class Views:
    """Three planes through each site of a cavity, and a series of axial planes through all of it."""

    cavity: Volume
    through_sites: list[list[Plane]]
    series: list[Plane]

    @classmethod
    def of(cls, cavity: Volume, to_template: np.ndarray) -> Views:
        parts = sorted((site.points() for site in sites(cavity, 6)), key=len, reverse=True)
        parts = [apply_affine(upright(to_template), part) for part in parts]
        centres = [middle_of(part) for part in parts[:_MOST_SITES]] or [np.array([-25, -18, -12])]
        heights = np.concatenate(parts)[:, 2] if parts else np.array([-45, 65])
        levels = np.linspace(heights.min(), heights.max(), 8)[1:-1]
        return cls(
            cavity,
            [[Plane.through(centre, axis, to_template, cavity) for axis in range(3)] for centre in centres],
            [Plane.through(np.array([0, 0, z]), AXIAL, to_template, cavity) for z in levels],
        )


def middle_of(points: np.ndarray) -> np.ndarray:
    """The one of `points` that lies nearest their median."""
    return points[np.linalg.norm(points - np.median(points, 0), axis=1).argmin()]
