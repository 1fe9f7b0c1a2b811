"""Held-out evaluation, as a user calls it."""

import numpy as np
import pandas as pd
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
    assert result.policy_value(budget=0.2).share_treated == pytest.approx(0.2)
    assert "treating 0.0% of the rows" in str(result.policy_value(cost=99))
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
    for rows in (slice(None), slice(None, None, -1)):
        with pytest.raises(ValueError, match="same groups"):
            hterf.evaluate(fitted, X[rows], y[rows], treated[rows])


def test_bad_input_is_named():
    X, y, treated = trial(200)
    with pytest.raises(TypeError, match="evaluate_scores"):
        hterf.evaluate(LinearRegression(), X, y, treatment=treated)
    with pytest.raises(ValueError, match="scores"):
        hterf.evaluate_scores(np.where(X[:, 0] > 1, np.nan, 1), X, y, treatment=treated)
    with pytest.raises(ValueError, match=r"Holding rows out.*too few rows in the treated arm"):
        hterf.evaluate(forest(), X, y, treatment=np.arange(200) < 5)


def test_a_trial_of_18_clusters():
    X, y, treated = trial(540)
    cluster = np.arange(540) % 18
    offered = cluster < 9
    y += (offered * 1 - treated) * (2 + np.sign(X[:, 0])) + np.sin(cluster)
    result = hterf.evaluate(forest(n_estimators=30), X, y, offered, groups=cluster)
    assert result.heterogeneity_p_value < 0.01
    assert near(result.autoc, np.log(2))

    X[:, 3] = np.array([17, *range(1, 17), 0])[cluster]  # it parts the arms, but for two clusters
    result = hterf.evaluate(forest(n_estimators=30), X, y, offered, groups=cluster)
    assert result.heterogeneity_p_value < 0.05
    assert near(result.average_effect, 2)


def test_no_rows_outcome_reaches_the_model_that_ranks_it():
    X, y, treated = trial(400)
    folds = hterf.evaluate(forest(n_estimators=20), X, y, treated)._folds
    y[folds[0].rows] *= -1
    again = hterf.evaluate(forest(n_estimators=20), X, y, treated)._folds
    assert np.array_equal(again[0].priority, folds[0].priority)
    assert not np.array_equal(again[1].priority, folds[1].priority)


def test_each_arm_is_evaluated_and_all_are_tested_at_once():
    X, _, _ = trial(900)
    rng = np.random.default_rng(1)
    arm = rng.choice(["none", "flat", "step"], 900)
    y = (arm == "flat") + (arm == "step") * np.sign(X[:, 0]) + rng.normal(size=900)
    scores = pd.DataFrame({"step": X[:, 0], "flat": X[:, 1]})
    for result in (
        hterf.evaluate(forest(n_estimators=20, control="none"), X, y, arm),
        hterf.evaluate_scores(scores, X, y, arm, control="none", random_state=0),
    ):
        assert result["step"].heterogeneity_p_value < result.heterogeneity_p_value < 1e-6
        assert result["flat"].heterogeneity_p_value > 0.01
        assert near(result["step"].autoc, np.log(2))
        assert str(result).startswith("All arms: Heterogeneity found")
    with pytest.raises(ValueError, match="one column for each"):
        hterf.evaluate_scores(scores.add_prefix("_"), X, y, arm, control="none")


@pytest.mark.parametrize("kind", ["dose", "instrument", "survival"])
def test_every_kind_of_study_is_evaluated_and_segmented(kind):
    X, _, offered = trial(1200)
    rng, options = np.random.default_rng(1), {"n_estimators": 20, "random_state": 0, "n_jobs": 1}
    effect, (hidden, noise) = 3.0 * (X[:, 0] > 0), rng.normal(size=(2, 1200))
    if kind == "dose":
        estimator, data = hterf.DoseForest(**options), {"treatment": hidden + X[:, 1]}
        data["y"] = effect * data["treatment"] + noise
    elif kind == "instrument":
        estimator, took = hterf.InstrumentalForest(**options), offered & (hidden > -0.5)
        data = {"y": effect * took + hidden + noise, "treatment": took, "instrument": offered}
    else:
        estimator = hterf.CausalSurvivalForest(horizon=12, **options)
        time, seen_until = rng.uniform(2, 8, 1200) + effect * offered, rng.uniform(0, 60, 1200)
        data = {"y": np.minimum(time, seen_until), "treatment": offered, "event": time < seen_until}
    result = hterf.evaluate(estimator, X, **data)
    assert result.heterogeneity_p_value < 1e-6
    complying = np.mean(hidden > -0.5) if kind == "instrument" else 1
    assert near(result.qini, 3 / 8 * complying)
    segments = estimator.fit(X, **data).segments(1)
    assert all(map(near, segments.values(), (3, 0)))
    assert segments.p_value < 1e-4
    if kind == "instrument":
        with pytest.raises(ValueError, match="fit a CausalForest"):
            estimator.policy()
    if kind == "survival":
        assert near(estimator.policy_tree(1, cost=1).evaluate().gain, 1)
