"""Who trains and who is tested. A round is one split: a search in its training part, one fit, and one test."""

from dataclasses import dataclass
from zlib import crc32

import numpy as np
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, train_test_split

from resectionprep.errors import BadDataError
from resectionprep.group.statistics import Adjustment
from resectionprep.tle.protocol import NEIGHBOURS, TEST_SHARE, Protocol

REAL, NULL, SITE, FINAL = "real", "null", "site", "final"


@dataclass(frozen=True)
class Round:
    """`train` and `test` number the cohort's subjects. `labels` are all of theirs, shuffled in a `NULL` round.

    `covariates` has a row for each subject, too.
    """

    kind: str
    name: str
    map: str
    labels: list[int]
    train: list[int]
    test: list[int]
    seed: int
    covariates: list[list[float]]

    def folds(self, count: int) -> list[tuple[list[int], list[int]]]:
        """The training part, split into those that fit and those that validate."""
        train = np.array(self.train)
        parts = StratifiedKFold(count, shuffle=True, random_state=self.seed).split(train, self.labels_of(self.train))
        return [(train[fitted].tolist(), train[held].tolist()) for fitted, held in parts]

    def labels_of(self, subjects: list[int]) -> np.ndarray:
        return np.array(self.labels)[np.array(subjects, int)]

    def covariates_of(self, subjects: list[int]) -> np.ndarray:
        return np.array(self.covariates)[np.array(subjects, int)]

    def adjusted(self, values: np.ndarray, fitted: list[int], held: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The `values` of two sets of subjects, without the covariates' effect as the `fitted` ones alone show it."""
        adjustment = Adjustment.fit(values[fitted], self.covariates_of(fitted))
        first, second = (adjustment.apply(values[who], self.covariates_of(who)) for who in (fitted, held))
        return first, second


def plan_rounds(
    labels: np.ndarray, sites: np.ndarray | None, covariates: np.ndarray, protocol: Protocol
) -> list[Round]:
    """Every round of a study. All maps get the same splits, so they compare in pairs."""
    everyone, own_map, rows = np.arange(len(labels)), protocol.maps[0], covariates.tolist()

    def make(kind: str, name: str, which: str = own_map, held: np.ndarray | None = None) -> Round:
        seed = crc32(f"{protocol.random_seed} {kind} {name}".encode()) // 2
        used = np.random.default_rng(seed).permutation(labels) if kind == NULL else labels
        if held is None:
            held = train_test_split(everyone, test_size=TEST_SHARE, stratify=used, random_state=seed)[1]
        train = np.setdiff1d(everyone, held).tolist()
        return Round(kind, name, which, used.tolist(), train, sorted(held.tolist()), seed, rows)

    _require_enough(labels, 1, "The cohort")
    rounds = [make(REAL, str(n + 1), which) for which in protocol.maps for n in range(protocol.repeats)]
    rounds += [make(NULL, str(n + 1)) for n in range(protocol.permutations)]
    if sites is not None:
        rounds += [make(SITE, str(site), held=everyone[sites == site]) for site in np.unique(sites)]
    rounds.append(make(FINAL, "all", held=everyone[:0]))
    for each in rounds:
        who = f"Without site {each.name}, the training part" if each.kind == SITE else "The training part"
        _require_enough(each.labels_of(each.train), protocol.folds if protocol.fits_per_round > 1 else 1, who)
    return rounds


def _require_enough(labels: np.ndarray, folds: int, who: str) -> None:
    """Each fold needs both classes, and SMOTE a subject and its neighbours in what is left."""
    needed = max(folds, -(-(NEIGHBOURS + 1) * folds // (folds - 1))) if folds > 1 else NEIGHBOURS + 1
    if (fewest := np.bincount(labels, minlength=2).min()) < needed:
        search = f" and a search in {folds} folds" * (folds > 1)
        raise BadDataError(
            f"{who} has only {fewest} subjects of one class. At least {needed} are needed for SMOTE{search}."
        )


def choose(labels: np.ndarray, validated: np.ndarray) -> int:
    """The most accurate row of `validated` (settings, subjects); of equals, that with the least log loss."""
    merits = [(np.sum((row > 0.5) == labels), -log_loss(labels, row)) for row in validated]
    return merits.index(max(merits))
