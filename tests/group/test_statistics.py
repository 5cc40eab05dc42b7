"""The statistics, against independent calculations; and outcomes as people type them."""

import numpy as np
import pandas as pd
import pytest
from nilearn.mass_univariate import permuted_ols
from scipy import optimize, special, stats

from resectionprep.errors import UserError
from resectionprep.group import statistics
from resectionprep.group.participants import covariate, read_outcome


@pytest.fixture
def sample():
    rng = np.random.default_rng(0)
    others, measures = rng.normal(50, 10, (80, 2)), rng.normal(30, 20, (80, 12))
    measures += others[:, :1]
    return (measures[:, 0] - 80) / 20 + (others[:, 0] - 50) / 10 + rng.logistic(size=80), measures, others


def test_a_linear_effect_is_that_of_the_normal_equations(sample):
    y, measures, others = sample
    design = np.c_[np.ones(80), others, measures[:, 0]]
    slopes, squares, *_ = np.linalg.lstsq(design, y)
    half = stats.t.ppf(0.975, 76) * np.sqrt(squares[0] / 76 * np.linalg.inv(design.T @ design)[-1, -1])
    found = statistics.effect(y, measures[:, 0], np.c_[others, 2 * others], binary=False)
    assert (found.low, found.slope, found.high) == pytest.approx(slopes[-1] + np.array([-half, 0, half]))


def test_a_logistic_effect_is_that_of_the_likelihood(sample):
    score, measures, others = sample
    y, design = (score > 0).astype(float), np.c_[np.ones(80), others, measures[:, 0]]
    slopes = optimize.root(lambda b: design.T @ (y - special.expit(design @ b)), np.zeros(4)).x
    mean = special.expit(design @ slopes)
    error = np.sqrt(np.linalg.inv(design.T * mean * (1 - mean) @ design)[-1, -1])
    found = statistics.effect(y, measures[:, 0], others, binary=True)
    assert (found.slope, found.high) == pytest.approx((slopes[-1], slopes[-1] + 1.96 * error), rel=1e-3)
    assert found.p == pytest.approx(2 * stats.norm.sf(abs(slopes[-1]) / error), rel=1e-2)


def test_separated_groups_get_firths_answer():
    """For a two-by-two table, that is the odds ratio with a half added to each cell."""
    measure, y = np.repeat([1.0, 0, 0], [8, 3, 9]), np.repeat([1.0, 1, 0], [8, 3, 9])
    found = statistics.effect(y, measure, np.zeros((20, 0)), binary=True)
    assert (found.method, found.slope) == ("Firth", pytest.approx(np.log(8.5 * 9.5 / (0.5 * 3.5)), rel=1e-3))
    assert 0 < found.low < found.slope < found.high < 20


def test_corrected_p_values_are_nilearns(sample):
    y, measures, others = sample
    theirs = permuted_ols(y[:, None], measures, others, n_perm=5000, random_state=0)["logp_max_t"][0]
    ours = statistics.permutation_test(y, measures, others, binary=False)[1]
    np.testing.assert_allclose(ours, 10**-theirs, atol=0.03)
    assert ours[0] < 0.01 < 0.05 < ours[1:].min()


def cells(name, text):
    return pd.Series([cell or None for cell in text.split("|")], name=name, dtype=object).rename(lambda n: f"sub-{n}")


@pytest.mark.parametrize(
    ("name", "text", "positive", "values"),
    [
        ("outcome", "IA|Engel Ib|ii|Class III-A|IV|", [], [1, 1, 0, 0, 0, np.nan]),
        ("engel", "1|1a|2.0|4c", [], [1, 1, 0, 0]),
        ("engel", "IA|IB|II", ["1a"], [1, 0, 0]),
        ("ILAE_1y", "1|1a|2|5", ["1", "2"], [1, 1, 1, 0]),
        ("free", "Yes|n|TRUE|no", [], [1, 0, 1, 0]),
        ("relapse", "1|0|1.0", ["no"], [0, 1, 0]),
        ("result", "Good|poor|good", ["good"], [1, 0, 1]),
        ("memory", "-3,5|12|0.25", [], [-3.5, 12, 0.25]),
    ],
)
def test_outcomes_are_read_as_people_type_them(name, text, positive, values):
    np.testing.assert_array_equal(read_outcome(cells(name, text), positive).values, values)


@pytest.mark.parametrize(
    ("name", "text", "positive", "cause"),
    [
        ("engel", "IA|II|V", [], "sub-2 is 'V', which is no Engel class"),
        ("engel", "IA|I|II", ["IA"], "without the letter"),
        ("outcome", "Engel I|ILAE 2", [], "mixes"),
        ("outcome", "1|2|3|4", [], "Say which"),
        ("free", "yes|no|perhaps", [], "neither yes nor no"),
        ("result", "good|poor", ["god"], "They are: good, poor"),
        ("memory", "12|30|lost", [], "no number"),
    ],
)
def test_an_outcome_in_doubt_is_refused(name, text, positive, cause):
    with pytest.raises(UserError, match=cause):
        read_outcome(cells(name, text), positive)


def test_a_word_among_numbers_does_not_turn_a_covariate_into_categories():
    with pytest.raises(UserError, match="age of sub-2"):
        covariate(cells("age", "30|41|52y"))
