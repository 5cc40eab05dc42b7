"""What a scan shows of the brain. It ends at the sides of its array, and wherever padding or defacing left it blank."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import ndimage

from resectionprep.imaging.masks import dilated
from resectionprep.imaging.resampling import in_view, resample, resample_support, sample
from resectionprep.imaging.template import HEAD, shipped_template
from resectionprep.imaging.volume import Grid, Volume

NO_SIGNAL = 0.01  # White matter is 1.
# Blank space counts if a ball of this radius reaches it from outside the head. Bone, air and fluid can be 0 too.
_BALL_MM = 6
# How far blank space must reach into the template's brain. On real heads that are whole it hardly reaches it at all,
# and on skull-stripped brains by up to 6 mm.
_DEPTH_MM, _BARE_DEPTH_MM = 2, 6
# Real heads that miss the vertex have up to a quarter of their scalp blank, and skull-stripped ones over nine tenths.
_BLANK_SCALP, _BLANK_FLUID_MM3 = 0.6, 4000
_SCALP_MM = (9, 13)  # From the brain.
_WHITE_MATTER = 0.85
_LEAST_VOXELS = 8
_AROUND_CUT_MM = 8  # A brain is not where the template's is, but it is this near.
_BLUR_MM = 2  # Resampling blurs an edge, so labels and outlines stop short of it.


@dataclass(frozen=True, eq=False)
class FieldOfView:
    """Two masks in a scan's world.

    `blank` lies on the scan's grid, and marks the voxels without data where an edge cuts the brain.
    `missing` lies on a coarse grid around the whole head, and marks where the template has brain that is out of view.
    """

    blank: Volume
    missing: Volume

    @classmethod
    def of(cls, scan: Volume, to_template: np.ndarray, cavity: Volume | None = None) -> FieldOfView:
        """`scan` is standardised. A `cavity` that skull stripping has emptied is not out of view."""
        grid = Grid(HEAD.shape, np.linalg.inv(to_template) @ HEAD.affine)
        missing, outside = _missing_brain(resample(scan, grid, order=0), cavity)
        cut = dilated(missing.with_data(outside & dilated(missing, _AROUND_CUT_MM).data), 2)
        return cls(scan.with_data(resample_support(cut, scan.grid, order=0).data & (scan.data <= NO_SIGNAL)), missing)

    def moved(self, transform: np.ndarray) -> FieldOfView:
        return FieldOfView(self.blank.moved(transform), self.missing.moved(transform))

    def shows(self, points: np.ndarray) -> np.ndarray:
        """Whether the scan has data at each of the world `points` (n, 3)."""
        return in_view(self.blank.grid, points) & ~sample(self.blank, points, order=0)

    def cleared(self, image: Volume) -> Volume:
        """An `image` in the scan's world, with 0 where the scan is blank."""
        return image.with_data(image.data * ~resample_support(self.blank, image.grid, order=0).data)

    @cached_property
    def edge(self) -> Volume:
        """The area of the edge within each voxel, over the voxel's volume (1/mm).

        Summed over a region and multiplied by the voxel's volume, it is the area in which the edge cuts that region.
        """
        outside = dilated(self.blank, _BLUR_MM).data if self.blank.data.any() else self.blank.data
        density = np.zeros(outside.shape, np.float32)
        for axis, spacing_mm in enumerate(self.blank.grid.spacing_mm):
            beyond, along = np.moveaxis(outside, axis, 0), np.moveaxis(density, axis, 0)
            along[[0, -1]] += 1 / spacing_mm
            along[1:][beyond[:-1]] += 1 / spacing_mm
            along[:-1][beyond[1:]] += 1 / spacing_mm
        density[outside] = 0
        return self.blank.with_data(density)

    def edge_at(self, points: np.ndarray) -> np.ndarray:
        """`edge` at world `points` (n, 3) of the scan."""
        return sample(self.edge, points, order=0)


@cache
def _depth_mm() -> np.ndarray:
    """How far each voxel of `HEAD` lies inside the template's brain."""
    return ndimage.distance_transform_edt(shipped_template().brain.data >= 0.5, HEAD.spacing_mm)


def _reached_from_outside(blank: np.ndarray) -> np.ndarray:
    """The `blank` voxels of `HEAD` that a ball can reach from outside the head without leaving them."""
    steps = round(_BALL_MM / HEAD.spacing_mm[0])
    spaces, _ = ndimage.label(ndimage.binary_erosion(blank, iterations=steps, border_value=1))
    is_open = np.bincount(spaces[shipped_template().outside_mm.data > 20], minlength=spaces.max() + 1) > 0
    is_open[0] = False
    return ndimage.binary_dilation(is_open[spaces], iterations=steps)


def _is_bare(blank: np.ndarray, outside: np.ndarray) -> bool:
    """Whether the brain borders on blank voxels all round: the skull was stripped, or bone and fluid were set to 0."""
    above_ears_mm = shipped_template().outside_mm.data * (HEAD.coordinates()[2] > 0)
    scalp = (above_ears_mm > _SCALP_MM[0]) & (above_ears_mm < _SCALP_MM[1])
    blank_fluid_mm3 = np.count_nonzero(blank & ~outside & (_depth_mm() > _DEPTH_MM)) * HEAD.voxel_mm3
    return bool(blank[scalp].mean() > _BLANK_SCALP or blank_fluid_mm3 > _BLANK_FLUID_MM3)


def _missing_brain(head: Volume, cavity: Volume | None) -> tuple[Volume, np.ndarray]:
    """Where the template has brain that `head` does not show, and all the blank space around `head`.

    `head` has the voxels of `HEAD`. In a bare brain, only a deep loss that lays white matter open is a cut.
    """
    blank = head.data <= NO_SIGNAL
    outside = _reached_from_outside(blank)
    signs = outside & (_depth_mm() > _DEPTH_MM)
    if signs.any() and _is_bare(blank, outside):
        signs &= (_depth_mm() > _BARE_DEPTH_MM) & ndimage.binary_dilation(head.data > _WHITE_MATTER)
        if cavity is not None:
            signs &= ~dilated(head.with_data(blank & (resample_support(cavity, head.grid).data > 0.5)), 4).data
    parts, count = ndimage.label(outside & (_depth_mm() > 0))
    return head.with_data((np.bincount(parts[signs], minlength=count + 1) >= _LEAST_VOXELS)[parts]), outside
