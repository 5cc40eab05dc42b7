"""Nothing about a test subject reaches training or any choice, and the figures mean what their names say."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from resectionprep.tle import fitting, metrics, outcome
from resectionprep.tle.classifier import Classifier
from resectionprep.tle.protocol import PRESETS, Setting, quick
from resectionprep.tle.rounds import FINAL, NULL, SITE, choose, plan_rounds
from resectionprep.tle.workflows import init_round_wf

PROTOCOL = replace(quick(PRESETS["cnn"]), repeats=2, permutations=2)
SETTING = replace(PROTOCOL.settings[0], epochs=2)


def ages(count):
    return np.linspace(20, 80, count)[:, None]


@given(st.integers(20, 40), st.integers(20, 70), st.integers(1, 999))
def test_nobody_is_on_both_sides_of_a_split(patients, controls, seed):
    labels = np.repeat([1, 0], [patients, controls])
    sites = np.array(list("abc"))[np.arange(len(labels)) % 3]
    for part in plan_rounds(labels, sites, ages(len(labels)), replace(PROTOCOL, random_seed=seed)):
        assert sorted(part.train + part.test) == list(range(len(labels)))
        assert (sum(part.labels), part.labels == list(labels)) == (patients, part.kind != NULL)
        folds = part.folds(PROTOCOL.folds)
        assert all(sorted(fitted + held) == part.train for fitted, held in folds)
        assert sorted(subject for _, held in folds for subject in held) == part.train
        if part.kind == SITE:
            assert set(sites[part.test]) == {part.name} != set(sites[part.train]) & {part.name}
        elif part.kind != FINAL:
            assert abs(part.labels_of(part.test).sum() - patients / 5) <= 1


def test_the_test_part_sways_no_fit_and_smote_sees_training_subjects_only(monkeypatch):
    labels = np.repeat([1, 0], [14, 30])
    planes = np.random.default_rng(0).random((len(labels), 40, 40), np.float32)
    part = plan_rounds(labels, None, ages(len(labels))[:, :0], PROTOCOL)[0]
    fitted, held = part.folds(3)[0]
    given, fitted_weights, oversample, fit = [], [], fitting.oversample, outcome.fit
    monkeypatch.setattr(fitting, "oversample", lambda *args: given.append(args[0]) or oversample(*args))
    monkeypatch.setattr(outcome, "fit", lambda *args: fitted_weights.append(fit(*args)) or fitted_weights[-1])

    def run(planes, part):
        validated = outcome.validate(planes, part, 0, 3, SETTING)
        return validated, outcome.conclude(planes, part, SETTING, 0).probabilities

    changed, relabelled = planes.copy(), np.array(part.labels)
    changed[part.test], relabelled[part.test] = 5 * planes[part.test], 1 - relabelled[part.test]
    first, second = run(planes, part), run(changed, replace(part, labels=list(relabelled)))
    assert len(first[0]) == len(held)
    np.testing.assert_array_equal(first[0], second[0])
    assert all(map(np.array_equal, fitted_weights[1], fitted_weights[3]))
    assert not np.allclose(first[1], second[1])
    np.testing.assert_array_equal(given[0], planes[fitted])
    np.testing.assert_array_equal(given[1], planes[part.train])
    assert list(np.bincount(oversample(planes, labels, 0)[1])) == [30, 30]


def test_the_null_gets_the_same_search_as_the_real_labels(tmp_path):
    (planes := tmp_path / "planes.npy").touch()
    parts = {part.kind: part for part in plan_rounds(np.arange(60) % 2, None, ages(60), PROTOCOL)}
    real, null = (init_round_wf("round", planes, PROTOCOL, parts[kind]).list_node_names() for kind in ("real", NULL))
    assert real == null
    assert sum(name.startswith("setting") for name in null) + 1 == PROTOCOL.fits_per_round == 7


def test_the_search_takes_the_most_accurate_and_then_the_surest():
    assert choose(np.array([1, 0, 0]), np.array([[0.99, 0.01, 0.6], [0.6, 0.4, 0.4], [0.7, 0.3, 0.3]])) == 2


@given(st.integers(0, 999))
def test_metrics_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    labels, probabilities = np.r_[0, 1, rng.random(30) < 0.3].astype(int), np.r_[0.9, 0.1, rng.random(30).round(1)]
    called = probabilities > 0.5
    assert metrics.score(labels, probabilities) == pytest.approx(
        {
            "auc": reference.roc_auc_score(labels, probabilities),
            "accuracy": reference.accuracy_score(labels, called),
            "sensitivity": reference.recall_score(labels, called),
            "specificity": reference.recall_score(labels, called, pos_label=0),
            "ppv": reference.precision_score(labels, called),
            "npv": reference.precision_score(labels, called, pos_label=0),
        }
    )


def test_p_counts_ties_and_what_is_unknown_stays_so():
    null = pd.DataFrame({"auc": [0.4, 0.5, 0.75, 0.9], "ppv": 0.5})
    found = metrics.against_null(pd.DataFrame({"auc": [0.7, 0.8], "ppv": np.nan}), null)
    np.testing.assert_allclose(found["p"], [3 / 5, np.nan])
    assert np.isnan(metrics.score(np.array([0, 1]), np.array([0.1, 0.2]))["ppv"])


@pytest.mark.parametrize(("kernels", "dag"), [((20, 10, 20), False), ((30, 15, 15), True)])
def test_the_fast_layers_learn_the_weights_that_keras_own_do(kernels, dag):
    planes, labels = np.random.default_rng(1).random((16, 40, 40), np.float32), np.arange(16) % 2
    setting = Setting(-16, 0.01, 4, Classifier((40, 40), (4, 3, 5), kernels, dag))
    start = fitting.fit(planes, labels, replace(setting, epochs=0), 1)
    fast, plain = (fitting.fit(planes, labels, setting, 1, fast) for fast in (True, False))
    assert np.abs(fast[2] - start[2]).max() > 1e-4
    for ours, theirs in zip(fast, plain, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=1e-4)


def test_a_network_gets_planes_without_the_covariates_effect(monkeypatch):
    labels, given = np.arange(44) % 2, []
    planes = np.random.default_rng(0).random((44, 40, 40), np.float32) + ages(44)[..., None].astype(np.float32)
    part = plan_rounds(labels, None, ages(44), PROTOCOL)[0]
    monkeypatch.setattr(outcome, "fit", lambda *args: given.append(args[0]) or fitting.fit(*args))
    outcome.validate(planes, part, 0, 3, SETTING)
    outcome.conclude(planes, part, SETTING, 0)
    assert [np.ptp(each) < 2 for each in given] == [True, True]


def test_training_ends_once_the_loss_is_small_enough():
    planes, labels = np.random.default_rng(1).random((16, 40, 40), np.float32), np.arange(16) % 2
    one, stopped, longer = (
        fitting.fit(planes, labels, replace(SETTING, epochs=epochs, stop_loss=loss), 1)[-2]
        for epochs, loss in ((1, 0), (5, 0.7), (5, 0.01))
    )
    assert np.array_equal(one, stopped) and not np.allclose(one, longer)
