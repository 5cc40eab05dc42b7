"""What the whole-map model measures: the grey matter of places of many sizes, each with its mirror image."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from resectionprep.imaging.resampling import block_mean, block_repeat, sample
from resectionprep.imaging.template import template_labels
from resectionprep.parcellation.regions import GREY, LOBES, REGIONS, territories
from resectionprep.tle.cubes import CUBES, template_grey_share

_PAIRED = [region for region in REGIONS if region.hemisphere == "L" and region.tissue in GREY]
# The left side's regions, alone and together. The whole cerebrum comes last.
GROUPS = {
    **{region.name: [region] for region in _PAIRED},
    **{lobe: [region for region in _PAIRED if region.lobe == lobe] for lobe in LOBES if lobe != "insula"},
    "deep": [region for region in _PAIRED if region.tissue == "deep"],
    "cerebrum": [region for region in _PAIRED if region.tissue != "cerebellum"],
}
_SPOT_SIGMA, _LEAST_GREY = 0.9, 0.3  # In spots, which lie 8 mm apart; and as a share of one.


@dataclass(frozen=True, eq=False)
class Places:
    """First the regions, as `shares` (left and right, regions, *CUBES.shape); then the left side's marked `spots`.

    A model folder holds its own, so that a new template does not change its answers.
    """

    shares: np.ndarray
    spots: np.ndarray
    grey: np.ndarray

    @property
    def regions(self) -> int:
        return self.shares.shape[1]

    def measure(self, cubes: np.ndarray) -> np.ndarray:
        """(subjects, 2, places), in logarithms: left over right; and both sides together, over the whole cerebrum."""
        regions = np.tensordot(cubes, self.shares, ((1, 2, 3), (2, 3, 4)))
        smooth = np.array([ndimage.gaussian_filter(block_mean(each), _SPOT_SIGMA) for each in cubes])
        spots = np.stack([smooth[:, ::step][:, self.spots > 0] for step in (1, -1)], 1)
        left, right = np.log(np.concatenate([regions + 1, spots + 0.05], -1)).swapaxes(0, 1)
        both = (left + right) / 2
        both -= both[:, [self.regions - 1]] * (np.arange(both.shape[1]) != self.regions - 1)
        return np.stack([left - right, both], 1)

    def paint(self, values: np.ndarray) -> np.ndarray:
        """`values` (left and right, places), each spread over the cubes of its place's grey matter."""
        sizes = np.tensordot(self.shares, self.grey, 3)
        regions = np.tensordot(values[:, : self.regions] / sizes, self.shares, 2) * self.grey
        spots = np.zeros(self.spots.shape, np.float32)
        spots[self.spots > 0], spots[::-1][self.spots > 0] = values[:, self.regions :]
        return (regions + block_repeat(spots) / 8).astype(np.float32)


@cache
def template_places() -> Places:
    """Each cube belongs with the regions that are nearest to it."""
    eighths = np.moveaxis(np.indices(2 * np.array(CUBES.shape)), 0, -1) / 2 - 0.25
    nearest = sample(territories(template_labels()), apply_affine(CUBES.affine, eighths) + 0.01, 0, "nearest")
    share = {index: block_mean(nearest == index) for region in _PAIRED for index in (region.index, region.mirror)}
    shares = [
        [sum(share[vars(one)[side]] for one in group) for group in GROUPS.values()] for side in ("index", "mirror")
    ]
    grey = block_mean(template_grey_share())
    spots = (grey + grey[::-1]) / 2 > _LEAST_GREY
    spots[len(spots) // 2 :] = False
    return Places(np.array(shares), spots, template_grey_share())
