"""Held-out evaluation, as a user calls it."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression

import hterf


def trial(n=1500, spread=1.0, seed=0):
    """The effect is 2 + spread * sign(x0)."""
    rng = np.random.default_rng(seed)
    X, treated = rng.normal(size=(n, 4)), rng.random(n) < 0.5
    return X, X[:, 1] + treated * (2 + spread * np.sign(X[:, 0])) + rng.normal(size=n), treated


def forest(**parameters):
    return hterf.CausalForest(random_state=0, n_jobs=1, **parameters)


def near(result, truth):
    return abs(result.estimate - truth) < 3 * result.std_error


def test_evaluate_finds_a_step():
    X, y, treated = trial()
    estimator = forest(control="placebo")
    result = hterf.evaluate(estimator, X, y, treatment=np.where(treated, "drug", "placebo"))
    assert result.heterogeneity_p_value < 1e-10
    assert near(result.autoc, np.log(2))
    assert near(result.qini, 0.25)
    assert near(result.calibration_slope, 1)
    assert near(result.policy_value(budget=0.2), 0.6)
    assert near(result.policy_value(cost=2), 0.5)
    assert "Heterogeneity found" in result._repr_html_()
    assert not hasattr(estimator, "treatments_")


def test_a_model_that_predicts_a_constant_does_not_hide_heterogeneity():
    X, y, treated = trial()
    result = hterf.evaluate(hterf.TLearner(DummyRegressor(), random_state=0), X, y, treated)
    assert result.heterogeneity_p_value < 1e-10
    assert result.autoc.estimate == 0
    assert "rank no one" in str(result)


def test_a_model_that_memorises_noise_invents_no_top_group():
    X, y, treated = trial(spread=0)
    estimator = hterf.HTERF(n_estimators=30, min_samples_leaf=1, random_state=0, n_jobs=1)
    in_sample = estimator.fit(X, y, treatment=treated).predict(X)
    flattered = hterf.evaluate_scores(in_sample, X, y, treatment=treated, random_state=0)
    assert flattered.heterogeneity_p_value < 1e-6
    result = hterf.evaluate(estimator, X, y, treatment=treated)
    assert result.heterogeneity_p_value > 0.01
    assert near(result.quantile_effects()[1], 2)


def test_copies_of_a_row_stay_in_one_fold():
    X, y, treated = trial(300, spread=0)
    rows = np.repeat(np.arange(300), 6)
    estimator = hterf.TLearner(random_state=0, n_jobs=1)
    data = {"X": X[rows], "y": y[rows], "treatment": treated[rows], "propensity": 0.5}
    assert hterf.evaluate(estimator, **data, groups=rows).heterogeneity_p_value > 0.01


def test_scores_of_any_model_with_zero_weights_left_out():
    X, y, treated = trial()
    kept = np.arange(len(y)) % 3 > 0
    padded = hterf.evaluate_scores(
        X[:, 0], X, y + 100 * ~kept, treatment=treated, sample_weight=kept, random_state=0
    )
    plain = hterf.evaluate_scores(X[kept, 0], X[kept], y[kept], treated[kept], random_state=0)
    assert padded.autoc == plain.autoc
    assert near(plain.autoc, np.log(2))


def test_unmatched_rows_are_left_out_and_reported():
    X, y, treated = trial(3000)
    rows = ~treated | (X[:, 2] > -0.5)
    result = hterf.evaluate_scores(X[rows, 0], X[rows], y[rows], treated[rows], random_state=0)
    assert result.unmatched_share == pytest.approx(0.18, abs=0.03)
    assert near(result.autoc, np.log(2))
    assert "Left out" in str(result)


def test_evaluate_centers_with_the_estimators_own_models():
    X, y, treated = trial(600)
    given = hterf.evaluate(forest(), X, y, treated, propensity=0.5)
    blind = hterf.evaluate(forest(outcome_model=DummyRegressor()), X, y, treated, propensity=0.5)
    assert blind.average_effect.std_error > 1.2 * given.average_effect.std_error

    with pytest.raises(ValueError, match="constant"):
        hterf.evaluate(forest(propensity_model=DummyClassifier(strategy="constant")), X, y, treated)


def test_the_groups_of_a_fit_cannot_be_forgotten():
    X, y, treated = trial(200)
    fitted = forest().fit(X, y, treated, groups=np.arange(200) // 2)
    with pytest.raises(ValueError, match="same groups"):
        hterf.evaluate(fitted, X, y, treated)


def test_bad_input_is_named():
    X, y, treated = trial(200)
    with pytest.raises(TypeError, match="evaluate_scores"):
        hterf.evaluate(LinearRegression(), X, y, treatment=treated)
    with pytest.raises(ValueError, match="scores"):
        hterf.evaluate_scores(np.where(X[:, 0] > 1, np.nan, 1), X, y, treatment=treated)
    with pytest.raises(ValueError, match=r"Holding rows out.*too few rows in the treated arm"):
        hterf.evaluate(forest(), X, y, treatment=np.arange(200) < 5)
