"""The default model: ridge regression on all `Places`, in which those that differ between the classes count most.

A hundred subjects cannot teach a network where to look. Here that is given: atrophy follows regions, is often on one
side only, and leaves most of the brain alone.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import StratifiedKFold

from resectionprep.group.statistics import Adjustment

WHOLE_MAP_METHODS = (
    "Its measures were the grey matter and its left-right asymmetry in each DKT region and lobe and at points 8 mm "
    "apart, and the size of each regional asymmetry. Each was weighted by the cube of its correlation with the label "
    "in the training part. Ridge regression combined them, and inner cross-validation scaled the probability."
)
# Chosen on simulations that were planted in the maps, with other labels than any that are reported.
_SPOTS_SHARE, _POWER, _PENALTY = 0.3, 3, 3.0
_FOLDS, _LEAST_SLOPE = 5, 0.01


def _ridge(features: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, float]:
    """Weights and a bias, for a score that is 0 midway between the classes."""
    centre, scale = features.mean(0), features.std(0) + 1e-3
    scores = (features - centre) / scale
    emphasis = prior * np.abs((labels - labels.mean()) @ scores) ** _POWER
    emphasis /= max(np.linalg.norm(emphasis), 1e-12)
    weights = Ridge(_PENALTY).fit(scores * emphasis, labels).coef_ * emphasis / scale
    return weights, -float(np.mean([features[labels == label].mean(0) @ weights for label in (0, 1)]))


def _calibration(features: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> tuple[float, float]:
    """The slope and intercept that make a logit of `_ridge`'s score, from subjects whom it was not fitted to."""
    scores = np.zeros(len(labels))
    for fitted, held in StratifiedKFold(_FOLDS, shuffle=True, random_state=0).split(features, labels):
        weights, bias = _ridge(features[fitted], labels[fitted], prior)
        scores[held] = features[held] @ weights + bias
    scale = scores.std() + 1e-9
    fit = LogisticRegression(C=3, class_weight="balanced").fit(scores[:, None] / scale, labels)
    slope = fit.coef_.item()
    return (slope / scale, fit.intercept_.item()) if slope > _LEAST_SLOPE else (_LEAST_SLOPE / scale, 0.0)


@dataclass(frozen=True, eq=False)
class WholeMap:
    """The logit is linear in `Places.measure` and in the size of the regions' asymmetries, which holds for either side.

    `adjustment` and `size_adjustment` take the covariates out of the two. `usual` and `usual_sizes` are the controls'.
    """

    adjustment: Adjustment
    usual: np.ndarray
    size_adjustment: Adjustment
    usual_sizes: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def fit(cls, measures: np.ndarray, regions: int, labels: np.ndarray, covariates: np.ndarray) -> WholeMap:
        """The first `regions` places of the `measures` are regions, and the others spots."""
        adjustment = Adjustment.fit(measures, covariates)
        measures = adjustment.apply(measures, covariates)
        usual = measures[labels == 0].mean(0)
        sizes = np.abs(measures - usual)[:, 0, :regions]
        size_adjustment = Adjustment.fit(sizes, covariates)
        sizes = size_adjustment.apply(sizes, covariates)
        usual_sizes, spots = sizes[labels == 0].mean(0), measures.shape[-1] - regions
        features = np.c_[(measures - usual).reshape(len(labels), -1), sizes - usual_sizes].astype(float)
        of_places = np.repeat([1, np.sqrt(_SPOTS_SHARE * 3 * regions / (2 * spots))], [regions, spots])
        prior = np.r_[of_places, of_places, np.ones(regions)]
        (weights, bias), (slope, shift) = _ridge(features, labels, prior), _calibration(features, labels, prior)
        return cls(adjustment, usual, size_adjustment, usual_sizes, slope * weights, np.array(slope * bias + shift))

    def _effects(self, measures: np.ndarray, covariates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each measure lies from the controls', and what it adds to the logit."""
        changes, regions = self.adjustment.apply(measures, covariates) - self.usual, len(self.usual_sizes)
        sizes = self.size_adjustment.apply(np.abs(changes[:, 0, :regions]), covariates) - self.usual_sizes
        effects = changes * self.weights[:-regions].reshape(2, -1)
        effects[:, 0, :regions] += sizes * self.weights[-regions:]
        return changes, effects

    def probabilities(self, measures: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        return expit(self._effects(measures, covariates)[1].sum((1, 2), dtype=float) + self.bias)

    def evidence(self, measures: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """(subjects, left and right, places): what each adds to the logit. An asymmetry counts for the smaller side."""
        changes, effects = self._effects(measures, covariates)
        left = changes[:, 0] < 0
        return np.stack([left, ~left], 1) * effects[:, :1] + effects[:, 1:] / 2
