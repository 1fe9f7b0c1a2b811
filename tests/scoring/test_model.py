"""Terms, loadings and outcomes, against the formulas."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import random_model, random_rows

import hterf
from hterf._input.column import Column
from hterf._input.schema import Schema
from hterf._scoring.file_format import Contents
from hterf._scoring.forest import Cells
from hterf._scoring.shapley import Background

SCHEMA = Schema(tuple(Column(f"x{j}", "number") for j in range(3)), named=False)
X = random_rows(np.random.default_rng(0), SCHEMA.n_levels, 200)
CELLS = Cells.of(X, SCHEMA.n_levels)
ARMS = random_model(np.random.default_rng(1), SCHEMA.n_levels)
DOSE = random_model(np.random.default_rng(2), SCHEMA.n_levels, np.array([1.0, 2, 4]))


def scorer_of(fitted, schema=SCHEMA):
    backgrounds = tuple(Background.of(term.mean, X, 1) for term in fitted.terms)
    return pickle.loads(pickle.dumps(hterf.Scorer(Contents(fitted, schema, (), backgrounds))))


def values_of(ensembles):
    return np.column_stack([ensemble.predict(CELLS, 1) for ensemble in ensembles])


def test_effects_and_their_variances_follow_the_loadings():
    scorer, spreads = scorer_of(ARMS), [term.spread for term in ARMS.terms]
    effects = values_of(term.mean for term in ARMS.terms) @ ARMS.loadings
    variances = 0.1 + values_of(spread.variance for spread in spreads).clip(0)
    variances += values_of(spread.biases[0] for spread in spreads) ** 2
    margin = 1.959963984540054 * np.sqrt(variances @ ARMS.loadings**2)
    assert_allclose(scorer.predict(X), effects, atol=1e-12)
    assert_allclose(scorer.predict_interval(X), np.dstack([effects - margin, effects + margin]))
    assert scorer.predict_one(dict(zip(SCHEMA.names, X[7]))) == scorer.predict(X)[7].tolist()
    assert_allclose(scorer.shap_values(X).sum(axis=1) + scorer.expected_value, effects, atol=1e-10)


@pytest.mark.parametrize("softness", [0, 0.1])
@pytest.mark.parametrize("limit", [2, 100])
def test_arms_differ_by_the_effects_wherever_the_range_allows(limit, softness):
    outcomes = replace(ARMS.outcomes, low=-limit, high=limit, softness=softness)
    scorer = scorer_of(replace(ARMS, outcomes=outcomes))
    means, effects = scorer.predict_outcomes(X), scorer.predict(X)
    fits = np.ptp(np.pad(effects, ((0, 0), (1, 0))), axis=1) < 2 * limit
    assert fits.sum() > 10
    assert_allclose((means[:, 1:] - means[:, :1])[fits], effects[fits], atol=1e-12)
    assert abs(means).max() <= limit
    assert not softness or abs(means).max() < limit


def test_outcomes_are_linear_between_doses():
    terms, offsets = values_of(term.mean for term in DOSE.terms), DOSE.outcomes.offsets
    expected = values_of([DOSE.outcomes.baseline.mean]) + terms @ offsets.T
    expected[:, 1] = 0.75 * expected[:, 1] + 0.25 * expected[:, 2]
    assert_allclose(scorer_of(DOSE).predict_outcomes(X, [1, 2.5, 4]), expected)
    assert_array_equal(scorer_of(DOSE).predict(X), terms[:, 0])


@pytest.mark.parametrize("doses", [[2, 4.5], [0], [np.nan], None, [], ["high"], [[1, 2]]])
def test_an_unusable_dose_is_refused_with_the_range(doses):
    with pytest.raises(ValueError, match="from 1 to 4"):
        scorer_of(DOSE).predict_outcomes(X, doses)


def test_a_model_of_some_columns_takes_those_or_all():
    wide = Schema(tuple(Column(f"x{j}", "number") for j in range(5)), named=False)
    scorer, expected = scorer_of(ARMS, wide.select([0, 2, 4])), scorer_of(ARMS).predict(X)
    assert scorer.feature_names == ("x0", "x2", "x4")
    assert_array_equal(scorer.predict(X), expected)
    assert_array_equal(scorer.predict(np.insert(X, [1, 2], 0, axis=1)), expected)


@pytest.mark.parametrize("common", [False, True])
def test_risks_of_rare_events_are_inside_the_range_and_calibrated(common):
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(6000, 3)), rng.integers(2, size=6000)
    truth = 1 / (1 + np.exp(4.5 - 1.2 * X[:, :1] - 0.5 * X[:, 1:2] - [0, 0.4]))
    y = rng.random(6000) < truth[np.arange(6000), w]
    risks = hterf.CausalForest(30, random_state=0).fit(X, y != common, w).predict_outcomes(X)
    risks = 1 - risks if common else risks
    assert risks.min() > 0 and risks.max() < 1
    assert risks[np.arange(6000), w].mean() == pytest.approx(y.mean(), rel=0.05)
    for third in np.split(risks[:, 0].argsort(), 3):
        assert risks[third].mean() == pytest.approx(truth[third].mean(), rel=0.2, abs=0.004)
