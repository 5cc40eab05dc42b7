"""What one round leaves behind, and the baseline that it is set against."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from resectionprep.tle.fitting import Trained, Weights, fit, oversample
from resectionprep.tle.protocol import Setting
from resectionprep.tle.rounds import FINAL, REAL, Round


@dataclass(frozen=True, eq=False)
class Outcome:
    """The `chosen` setting's number and the test part's `probabilities`.

    A `REAL` round has (layers, x, z) maps: the test part's mean `activation`, and its positive subjects' mean
    `evidence` less its negative ones'. The `FINAL` round has `weights`.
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
    weights = fit(planes[fitted], part.labels_of(fitted), setting, part.seed + fold + 1)
    return Trained(setting.network, weights).probabilities(planes[held])


def conclude(planes: np.ndarray, part: Round, setting: Setting, chosen: int) -> Outcome:
    """Fit the whole training part, and only then look at the test part."""
    trained = Trained(setting.network, fit(planes[part.train], part.labels_of(part.train), setting, part.seed))
    nothing = np.zeros(0, np.float32)
    if part.kind == FINAL:
        return Outcome(chosen, nothing, nothing, nothing, trained.weights)
    probabilities = trained.probabilities(planes[part.test])
    if part.kind != REAL:
        return Outcome(chosen, probabilities, nothing, nothing, [])
    (activation, evidence), positive = trained.maps(planes[part.test]), part.labels_of(part.test) == 1
    contrast = evidence[positive].mean(0) - evidence[~positive].mean(0)
    return Outcome(chosen, probabilities, activation.mean(0), contrast, [])


def baseline(hippocampi: np.ndarray, part: Round) -> np.ndarray:
    """The test part's probabilities by logistic regression, scaled and oversampled in the training part."""
    scale = StandardScaler().fit(hippocampi[part.train]).transform
    model = LogisticRegression().fit(*oversample(scale(hippocampi[part.train]), part.labels_of(part.train), part.seed))
    return model.predict_proba(scale(hippocampi[part.test]))[:, 1]
