"""Regression of an outcome on one measure at a time, and correction for many measures by permutation."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special, stats

PERMUTATIONS = 5000
_AT_ONCE = 4000  # Measures. With the permutations, this bounds the memory.
_SEPARATED_SE = 10  # On the logit scale, for a measure or a covariate of unit variance.


@dataclass(frozen=True)
class Effect:
    """A slope with its 95% interval and two-sided p. That of a binary outcome is a log odds ratio."""

    slope: float
    low: float
    high: float
    p: float
    method: str


def _penalised(y: np.ndarray, design: np.ndarray, last: float | None = None) -> tuple[float, np.ndarray]:
    """Firth's penalised log likelihood at its peak, and the coefficients there. The `last` one may be held fixed."""

    def cost(free: np.ndarray) -> tuple[float, np.ndarray]:
        logit = design @ (free if last is None else np.append(free, last))
        mean = special.expit(logit)
        weighted = design * np.maximum(mean * (1 - mean), 1e-12)[:, None]
        information = design.T @ weighted
        leverage = (np.linalg.solve(information, design.T).T * weighted).sum(1)
        value = y @ logit - np.logaddexp(0, logit).sum() + np.linalg.slogdet(information)[1] / 2
        return -value, -(design.T @ (y - mean + leverage * (0.5 - mean)))[: len(free)]

    found = optimize.minimize(cost, np.zeros(design.shape[1] - (last is not None)), jac=True)
    return -found.fun, found.x


def firth(y: np.ndarray, design: np.ndarray) -> Effect:
    """Of the last column, by Firth's logistic regression, which has a finite answer where the groups are separated.

    The interval and p come from the profile likelihood (Heinze and Schemper 2002).
    """
    peak, (*_, slope) = _penalised(y, design)

    def beyond(value: float) -> float:
        return 2 * (peak - _penalised(y, design, value)[0]) - stats.chi2.ppf(0.95, 1)

    def end(direction: int) -> float:
        far = next((slope + direction * 2.0**n for n in range(9) if beyond(slope + direction * 2.0**n) > 0), None)
        return direction * np.inf if far is None else optimize.brentq(beyond, slope, far, xtol=1e-4)

    return Effect(slope, end(-1), end(1), stats.chi2.sf(2 * (peak - _penalised(y, design, 0.0)[0]), 1), "Firth")


def independent(covariates: np.ndarray) -> np.ndarray:
    """Columns of unit variance that span the constant and the `covariates`, however those depend on one another."""
    centred = covariates - covariates.mean(0)
    left, sizes, _ = np.linalg.svd(centred / np.maximum(centred.std(0), 1e-12), full_matrices=False)
    return np.c_[np.ones(len(covariates)), left[:, sizes > 1e-6] * np.sqrt(len(covariates))]


def _logistic(y: np.ndarray, design: np.ndarray) -> Any:
    """The maximum-likelihood fit; None if the groups are separated, so that there is none."""
    from statsmodels.discrete.discrete_model import Logit

    with warnings.catch_warnings(action="ignore"):
        try:
            fit = Logit(y, design).fit(disp=False)
            return fit if fit.mle_retvals["converged"] and fit.bse.max() < _SEPARATED_SE else None
        except np.linalg.LinAlgError:
            return None


def effect(y: np.ndarray, measure: np.ndarray, covariates: np.ndarray, binary: bool) -> Effect:
    """Of one unit of the `measure`, by logistic or linear regression."""
    from statsmodels.regression.linear_model import OLS

    design = np.c_[independent(covariates), (measure - measure.mean()) / measure.std()]
    if fit := _logistic(y, design) if binary else OLS(y, design).fit():
        low, high = fit.conf_int()[-1]
        found = Effect(fit.params[-1], low, high, fit.pvalues[-1], "logistic" if binary else "linear")
    else:
        found = firth(y, design)
    scale = measure.std()
    return Effect(found.slope / scale, found.low / scale, found.high / scale, found.p, found.method)


@dataclass(frozen=True, eq=False)
class Adjustment:
    """The linear effect of covariates on measures: `slopes` (covariates, *measures) around their `centre`."""

    centre: np.ndarray
    slopes: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, covariates: np.ndarray) -> "Adjustment":
        """Both have a row for each subject. Covariates may be constant, or depend on one another."""
        centre, scale = covariates.mean(0), covariates.std(0)
        scale = np.where(scale > 1e-9, scale, np.inf)
        solver = np.linalg.pinv((covariates - centre) / scale, 1e-7) / scale[:, None]
        return cls(centre, np.tensordot(solver.astype(values.dtype), values - values.mean(0), 1))

    def apply(self, values: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """The values of any subjects, as they would be with the covariates at their centre."""
        return values - np.tensordot((covariates - self.centre).astype(values.dtype), self.slopes, 1)


def unexplained(values: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """What is left of each column of `values` after linear regression on the `covariates`."""
    return Adjustment.fit(values, covariates).apply(values, covariates) - values.mean(0)


def _residuals(y: np.ndarray, covariates: np.ndarray, binary: bool) -> np.ndarray:
    if not binary:
        return unexplained(y, covariates)
    design = independent(covariates)
    fit = _logistic(y, design)
    return y - special.expit(design @ (fit.params if fit else _penalised(y, design)[1]))


def permutation_test(
    y: np.ndarray, measures: np.ndarray, covariates: np.ndarray, binary: bool, permutations: int = PERMUTATIONS
) -> tuple[np.ndarray, np.ndarray]:
    """For each column of `measures`: its partial correlation with the outcome, and p corrected for all the columns.

    What the covariates leave of the outcome is shuffled among the patients (Freedman and Lane 1983), and each column is
    held against the strongest of all in each shuffle. NaN marks a patient who lacks a measure.
    """
    rng, residuals = np.random.default_rng(0), _residuals(y, covariates, binary)
    shuffled = np.array([residuals, *(rng.permutation(residuals) for _ in range(permutations))], np.float32).T
    found, strongest = np.zeros(measures.shape[1]), np.zeros(permutations + 1)
    known = measures == measures
    patterns, kinds = (
        (known[:, :1], np.zeros(len(found))) if known.all() else np.unique(known, axis=1, return_inverse=True)
    )
    for kind, rows in enumerate(patterns.T):
        outcomes = unexplained(shuffled[rows], covariates[rows])
        outcomes /= np.maximum(np.linalg.norm(outcomes, axis=0), 1e-9)
        alike = np.flatnonzero(kinds == kind)
        for columns in np.array_split(alike, len(alike) // _AT_ONCE + 1):
            values = unexplained(measures[:, columns][rows].astype(np.float32), covariates[rows])
            correlations = (values / np.maximum(np.linalg.norm(values, axis=0), 1e-3)).T @ outcomes
            found[columns] = correlations[:, 0]
            strongest = np.maximum(strongest, np.sqrt(rows.sum()) * np.abs(correlations).max(0))
    weaker = np.searchsorted(np.sort(strongest), np.sqrt(known.sum(0)) * np.abs(found) * (1 - 1e-5))
    return found, 1 - weaker / len(strongest)
