"""The whole-map model and the covariates, on drawn cubes of grey matter."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from resectionprep.errors import BadDataError
from resectionprep.tle import outcome
from resectionprep.tle.covariates import Coding
from resectionprep.tle.cubes import CUBES, template_grey_share
from resectionprep.tle.places import GROUPS, template_places
from resectionprep.tle.protocol import PRESETS, WHOLE_MAP
from resectionprep.tle.reference import Reference
from resectionprep.tle.rounds import REAL, plan_rounds
from resectionprep.tle.whole_map import WholeMap

COUNT = 100
LABELS, NONE = np.arange(COUNT) % 2, np.zeros((COUNT, 0))


@pytest.fixture(scope="module")
def healthy():
    """The template's grey matter, with differences of a tenth between people."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((COUNT, *CUBES.shape), "f4"), (0, 1, 1, 1))
    return template_grey_share() * (1 + 0.1 * noise / noise.std())


@pytest.fixture(scope="module")
def temporal():
    return template_places().shares[0, list(GROUPS).index("temporal")]


def rounds(labels, covariates):
    protocol = replace(PRESETS[WHOLE_MAP], repeats=5, permutations=0)
    return [part for part in plan_rounds(labels, None, covariates, protocol) if part.kind == REAL]


def auc(method, cubes, labels, covariates=NONE):
    return np.mean([roc_auc_score(p.labels_of(p.test), method(cubes, p)) for p in rounds(labels, covariates)])


def whole(cubes, part):
    return outcome.conclude_whole(template_places().measure(cubes), part).probabilities


def test_a_faint_loss_on_either_side_is_found_where_a_linear_model_misses_it(healthy, temporal):
    sides = [temporal[:: 1 if number % 4 == 1 else -1] for number in range(COUNT)]
    cubes = healthy * np.float32(1 - 0.03 * LABELS[:, None, None, None] * sides)
    assert auc(whole, cubes, LABELS) > 0.9 > 0.8 > auc(outcome.linear, cubes, LABELS)
    assert 0.3 < auc(whole, healthy, LABELS) < 0.7


def test_the_evidence_lies_on_the_loss_and_the_probabilities_say_how_sure(healthy, temporal):
    cubes = healthy * np.float32(1 - 0.04 * LABELS[:, None, None, None] * temporal)
    part = rounds(LABELS, NONE)[0]
    found = outcome.conclude_whole(template_places().measure(cubes), part)
    assert temporal.flat[template_places().paint(found.evidence).argmax()] > 0.5
    assert np.abs(found.probabilities - part.labels_of(part.test)).mean() < 0.15
    assert np.abs(whole(healthy, part) - 0.5).mean() < 0.15


@pytest.mark.parametrize("method", [whole, outcome.linear])
def test_a_label_that_is_only_age_falls_to_chance_once_adjusted(healthy, temporal, method):
    ages = np.random.default_rng(1).uniform(20, 80, (COUNT, 1))
    cubes, older = healthy * np.float32(1 - 0.002 * ages[..., None, None] * temporal), 1 * (ages[:, 0] > 50)
    assert auc(method, cubes, older) > 0.9
    assert 0.3 < auc(method, cubes, older, ages) < 0.68


def test_no_test_subject_sways_the_adjustment_or_another_ones_probability(healthy):
    ages = np.random.default_rng(1).uniform(20, 80, (COUNT, 1))
    part = rounds(LABELS, ages)[0]
    cubes, first = healthy.copy(), part.test[0]
    cubes[first], ages[first] = 3 * cubes[first] * np.linspace(0, 1, CUBES.shape[-1]), 200
    changed = replace(part, covariates=ages.tolist())
    for method in (whole, outcome.linear):
        before, after = method(healthy, part), method(cubes, changed)
        np.testing.assert_allclose(before[1:], after[1:], atol=1e-5)
        assert abs(before[0] - after[0]) > 1e-4


def test_both_classes_count_alike_however_few_the_patients(healthy):
    measures = template_places().measure(healthy)
    model = WholeMap.fit(measures[:70], len(GROUPS), 1 * (np.arange(70) % 5 == 0), NONE[:70])
    assert model.probabilities(measures[70:], NONE[70:]).mean() == pytest.approx(0.5, abs=0.12)


def test_z_scores_are_against_controls_of_the_same_age(healthy, temporal):
    ages = np.linspace(20, 80, COUNT)[:, None]
    cubes = healthy * np.float32(1 - 0.005 * ages[..., None, None])
    reference, grey = Reference.of(cubes[:-1], ages[:-1]), template_grey_share() > 0.5
    oldest = reference.z_scores(cubes[-1], ages[-1])[grey]
    assert (oldest.mean(), oldest.std()) == pytest.approx((0, 0.85), abs=0.25)
    assert np.median(reference.z_scores(cubes[-1] * (1 - 0.3 * temporal), ages[-1])[grey & (temporal > 0.9)]) < -2


def test_covariates_are_numbers_or_categories_and_a_new_subject_must_have_known_ones():
    table = pd.DataFrame({"age": ["31,5", "40", "52"] * 2, "scanner": ["a", "b"] * 3}, list("uvwxyz"))
    coding = Coding.of(table)
    assert coding.design(table)[:2].tolist() == [[31.5, 1, 0], [40, 0, 1]]
    for row, cause in (
        ({"scanner": "a"}, "a number; for sub-1 it is not given"),
        ({"age": "3", "scanner": "c"}, "a, b"),
    ):
        with pytest.raises(BadDataError, match=cause):
            coding.of_subject("1", row, 1.0)
    with pytest.raises(BadDataError, match="no number, as the others are"):
        Coding.of(table.replace("52", "fifty"))
