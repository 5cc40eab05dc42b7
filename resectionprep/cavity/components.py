"""Connected components: which parts of the vote are kept as cavity, and where each lies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from resectionprep.imaging.masks import agreement, dilated, sites, volume_mm3
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.volume import Volume, bounding_box

SMALLEST_SITE_MM3 = 150
_SMALLEST_PIECE_MM3 = 15
# A faint find is worth more with a pre-op scan: without one, a pocket of fluid beside the brain can give one too.
_SEEN_PAIRED, _SEEN_ALONE, _LEAST_SEEN_MM3 = 0.5, 0.8, 10
# A fainter find must be no speck, and the views must agree on it. On false ones they mostly reach a Dice of under 0.6.
FAINTEST_FIND, _LEAST_FAINT_MM3, _FAINT_AGREEMENT = 0.4, 500, 0.7
_GAP_MM = 6
_MAIN_SHARE, _MAIN_MM3 = 0.1, 2000  # A site decides the side if it holds this share of the mask, or this volume.
_SPECK_MM3, _FAR_MM = 500, 15


@dataclass(frozen=True)
class Site:
    """A cavity with the fragments around it, such as a broken surgical tract."""

    volume_mm3: float
    side: str
    centre_mm: tuple[float, ...]
    outlying: bool = False


def _agreed(views: list[np.ndarray], site: Volume) -> bool:
    near = dilated(site, _GAP_MM / 2).data
    return bool(views) and agreement([(view > 0.5) & near for view in views]) >= _FAINT_AGREEMENT


def filter_components(
    voted: Volume,
    found: Volume,
    voxel_mm3: float,
    largest_only: bool = False,
    paired: bool = False,
    views: Sequence[Volume] = (),
) -> Volume:
    """The probability map `voted`, keeping only the components that are large enough and that the finder saw.

    Where it saw one only faintly, the `views` behind the vote decide. Holes are filled. All maps lie in template
    space, where a voxel of `voted` stands for `voxel_mm3` of the patient.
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
        seen, size_mm3 = sample(found, site.points()), site.data.sum() * voxel_mm3
        clear, faint = (
            (seen > least).sum() * voxel_mm3 >= _LEAST_SEEN_MM3
            for least in (_SEEN_PAIRED if paired else _SEEN_ALONE, FAINTEST_FIND)
        )
        if (clear and size_mm3 >= SMALLEST_SITE_MM3) or (
            faint and size_mm3 >= _LEAST_FAINT_MM3 and _agreed([view.data[box] for view in views], site)
        ):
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


def operated_side(parts: list[Site], cavity: Volume) -> tuple[str, tuple[Site, ...]]:
    """The side of the operation, and the cavity's `parts` with the outlying ones marked.

    A part is outlying if it is too small to decide the side, and lies on another side or is a speck far from all else.
    """
    if not parts:
        return "n/a", ()
    least_mm3 = min(_MAIN_SHARE * volume_mm3(cavity), _MAIN_MM3, parts[0].volume_mm3)
    sides = {site.side for site in parts if site.volume_mm3 >= least_mm3}
    side, points = sides.pop() if len(sides) == 1 else "bilateral", cavity.points()

    def outlying(site: Site) -> bool:
        near = np.linalg.norm(points - site.centre_mm, axis=1) < _FAR_MM
        near_mm3 = float(near.sum() * cavity.grid.voxel_mm3)
        return side not in (site.side, "bilateral") or (site.volume_mm3 < _SPECK_MM3 and near_mm3 < site.volume_mm3 + 1)

    return side, tuple(replace(site, outlying=bool(site.volume_mm3 < least_mm3 and outlying(site))) for site in parts)
