"""Which of the voted voxels are believed, and how they are described."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from resectionprep.imaging.masks import sites
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.volume import Volume, bounding_box

SMALLEST_SITE_MM3 = 150
_SMALLEST_PIECE_MM3 = 15
# A faint find is worth more with a pre-op scan: without one, a pocket of fluid beside the brain can give one too.
_SEEN_PAIRED, _SEEN_ALONE, _LEAST_SEEN_MM3 = 0.5, 0.8, 10
_GAP_MM = 6


@dataclass(frozen=True)
class Site:
    """A cavity with the fragments around it, such as a broken surgical tract."""

    volume_mm3: float
    side: str
    centre_mm: tuple[float, ...]


def credible(
    voted: Volume, found: Volume, voxel_mm3: float, largest_only: bool = False, paired: bool = False
) -> Volume:
    """`voted` with only the sites that are large enough and that the finder saw; holes are filled.

    Both lie in template space, where a voxel of `voted` stands for `voxel_mm3` of the patient.
    """
    result = np.zeros_like(voted.data)
    if not (voted.data > 0.5).any():
        return voted.with_data(result)
    box = bounding_box(voted.data > 0.5, 4)
    local = voted.crop(box)
    pieces, _ = ndimage.label(local.data > 0.5, np.ones((3, 3, 3)))
    mask = (np.bincount(pieces.ravel()) * voxel_mm3 >= _SMALLEST_PIECE_MM3)[pieces] & (pieces > 0)
    believed = []
    for site in sites(local.with_data(mask), _GAP_MM, cropped=False):
        seen = sample(found, site.points()) > (_SEEN_PAIRED if paired else _SEEN_ALONE)
        if site.data.sum() * voxel_mm3 >= SMALLEST_SITE_MM3 and seen.sum() * voxel_mm3 >= _LEAST_SEEN_MM3:
            believed.append(site.data)
    believed = sorted(believed, key=np.count_nonzero)[-1:] if largest_only else believed
    kept = ndimage.binary_fill_holes(np.any([np.zeros_like(mask), *believed], axis=0))
    fringe = ndimage.maximum_filter(kept, 7) * np.minimum(local.data, 0.499)
    result[box] = np.where(kept, np.where(local.data > 0.5, local.data, 1), fringe)
    return voted.with_data(result)


def describe(mask: Volume, to_template: np.ndarray) -> list[Site]:
    """The sites of a mask in a scan's own world, largest first. The side is the anatomical one."""
    described = []
    for site in sites(mask, _GAP_MM):
        points = site.points()
        right = np.mean(apply_affine(to_template, points)[:, 0] > 0)
        side = "right" if right > 0.8 else "left" if right < 0.2 else "bilateral"
        centre = tuple(points.mean(0).round(1).tolist())
        described.append(Site(round(len(points) * mask.grid.voxel_mm3, 1), side, centre))
    return sorted(described, key=lambda site: -site.volume_mm3)
