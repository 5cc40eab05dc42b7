"""A study's controls as a yardstick for a new subject."""

from dataclasses import dataclass

import numpy as np

from resectionprep.group.statistics import Adjustment
from resectionprep.imaging.volume import Volume
from resectionprep.tle.cubes import CUBES
from resectionprep.tle.maps import SIGMA_MM

_LEAST_GREY, _LEAST_SPREAD = 0.2, 0.01  # Where a pure voxel has 1.


def _smoothed(cubes: np.ndarray) -> np.ndarray:
    return Volume(cubes, CUBES.affine).smoothed(SIGMA_MM).data


@dataclass(frozen=True, eq=False)
class Reference:
    """The controls' `mean` and `spread` in smoothed cubes, after the covariates' `adjustment`."""

    mean: np.ndarray
    spread: np.ndarray
    adjustment: Adjustment

    @classmethod
    def of(cls, cubes: np.ndarray, covariates: np.ndarray) -> "Reference":
        """From the controls' unsmoothed maps."""
        cubes = np.stack([_smoothed(each) for each in cubes])
        adjustment = Adjustment.fit(cubes, covariates)
        cubes, fitted = (
            adjustment.apply(cubes, covariates),
            np.linalg.matrix_rank(np.c_[np.ones(len(cubes)), covariates]),
        )
        return cls(cubes.mean(0), cubes.std(0, ddof=min(fitted, len(cubes) - 1)), adjustment)

    def z_scores(self, cubes: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """Of one subject's unsmoothed map; 0 where the controls have hardly any grey matter."""
        change = self.adjustment.apply(_smoothed(cubes), covariates) - self.mean
        return change / np.maximum(self.spread, _LEAST_SPREAD) * (self.mean > _LEAST_GREY)
