"""What one round leaves behind, and the baselines that it is set against."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from resectionprep.tle.cubes import template_grey_share
from resectionprep.tle.fitting import Trained, Weights, fit, oversample
from resectionprep.tle.places import template_places
from resectionprep.tle.protocol import Setting
from resectionprep.tle.rounds import FINAL, REAL, Round
from resectionprep.tle.whole_map import WholeMap

_NOTHING = np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class Outcome:
    """The `chosen` setting's number and the test part's `probabilities`.

    A `REAL` round has (layers, x, z) maps: the test part's mean `activation`, and its positive subjects' mean
    `evidence` less its negative ones'. The `FINAL` round has `weights`. The whole-map model has only
    the evidence, by side and place.
    """

    chosen: int
    probabilities: np.ndarray
    activation: np.ndarray
    evidence: np.ndarray
    weights: Weights

    @classmethod
    def load(cls, path: Path) -> "Outcome":
        with np.load(path, allow_pickle=False) as file:
            chosen, probabilities, activation, evidence, *weights = file.values()
        return cls(int(chosen), probabilities, activation, evidence, weights)

    def save(self, path: Path) -> Path:
        np.savez_compressed(path, *(getattr(self, field.name) for field in fields(self)[:-1]), *self.weights)
        return path


def validate(planes: np.ndarray, part: Round, fold: int, folds: int, setting: Setting) -> np.ndarray:
    """The probabilities for one fold of the training part, by a network fitted to its other folds."""
    fitted, held = part.folds(folds)[fold]
    training, validating = part.adjusted(planes, fitted, held)
    weights = fit(training, part.labels_of(fitted), setting, part.seed + fold + 1)
    return Trained(setting.network, weights).probabilities(validating)


def conclude(planes: np.ndarray, part: Round, setting: Setting, chosen: int) -> Outcome:
    """Fit the whole training part, and only then look at the test part."""
    training, tested = part.adjusted(planes, part.train, part.test)
    trained = Trained(setting.network, fit(training, part.labels_of(part.train), setting, part.seed))
    if part.kind == FINAL:
        return Outcome(chosen, _NOTHING, _NOTHING, _NOTHING, trained.weights)
    probabilities = trained.probabilities(tested)
    if part.kind != REAL:
        return Outcome(chosen, probabilities, _NOTHING, _NOTHING, [])
    activation, evidence = trained.maps(tested)
    return Outcome(chosen, probabilities, activation.mean(0), np.tensordot(_contrast(part), evidence, 1), [])


def _contrast(part: Round) -> np.ndarray:
    """The weights that give the test part's positive subjects' mean less its negative ones'."""
    labels = part.labels_of(part.test)
    return ((2 * labels - 1) / np.bincount(labels)[labels]).astype(np.float32)


def conclude_whole(measures: np.ndarray, part: Round) -> Outcome:
    """`conclude` for the whole-map model, on the `measures` of the template's places. It does its own adjusting."""
    regions, tested = template_places().regions, (measures[part.test], part.covariates_of(part.test))
    model = WholeMap.fit(measures[part.train], regions, part.labels_of(part.train), part.covariates_of(part.train))
    evidence = np.tensordot(_contrast(part), model.evidence(*tested), 1) if part.kind == REAL else _NOTHING
    return Outcome(0, model.probabilities(*tested), _NOTHING, evidence, [])


def logistic(training: np.ndarray, tested: np.ndarray, part: Round) -> np.ndarray:
    """The test part's probabilities by logistic regression, scaled and oversampled in the training part."""
    scale = StandardScaler().fit(training).transform
    model = LogisticRegression().fit(*oversample(scale(training), part.labels_of(part.train), part.seed))
    return model.predict_proba(scale(tested))[:, 1]


def linear(cubes: np.ndarray, part: Round) -> np.ndarray:
    """The test part's scores from 0 to 1 by ridge regression on every cube of grey matter."""
    training, tested = part.adjusted(cubes[:, template_grey_share() > 0.3], part.train, part.test)
    ridge = RidgeClassifierCV(training.shape[1] * np.logspace(-2, 1, 4), class_weight="balanced")
    model = make_pipeline(StandardScaler(), ridge).fit(training, part.labels_of(part.train))
    return expit(2 * model.decision_function(tested))
