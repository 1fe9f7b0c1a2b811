"""What CausalForest promises beyond the other estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from hterf import GRF, HTERF, CausalForest
from hterf.datasets import make_cubic, make_linear_baseline, make_sine, make_steps


def fit(data, model=None, **parameters):
    return (model or CausalForest(random_state=0, **parameters)).fit(data.X, data.y, data.treatment)


def error(model, data):
    return np.mean((model.predict(data.X) - data.effect) ** 2)


@pytest.mark.slow
def test_without_heterogeneity_most_fits_are_constant_and_say_so():
    n_constant = 0
    for seed in range(12):
        data = make_steps(800, 6, confounded=True, heterogeneous=False, random_state=seed)
        model = fit(data)
        constant = np.ptp(model.predict(data.X)) == 0
        assert model.heterogeneous_ != constant
        assert not (constant and model.feature_importances_.any())
        n_constant += constant
    assert n_constant > 6


@pytest.mark.slow
def test_a_constant_odds_ratio_is_found_and_a_constant_risk_difference_is_left():
    found = {"odds": [], "difference": []}
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X, w = rng.normal(size=(2500, 3)), rng.random(2500) < 0.5
        risk = expit(X[:, 0] - 2.5)
        for name, treated in [("odds", expit(X[:, 0] - 2)), ("difference", risk + 0.05)]:
            y = rng.random(2500) < np.where(w, treated, risk)
            effect = CausalForest(30, random_state=0).fit(X, y, w).predict(X)
            found[name].append(effect[X[:, 0] > 1].mean() - effect[X[:, 0] < -1].mean())
    assert np.median(found["odds"]) == pytest.approx(0.09, abs=0.04)
    assert np.median(np.abs(found["difference"])) < 1e-12


def test_the_luckiest_of_many_columns_are_not_taken_for_signal():
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(600, 400)), rng.random(600) < 0.5
    model = CausalForest(20, random_state=0).fit(X, X[:, 0] + w + rng.normal(size=600), w)
    assert model.predict(X).std() < 0.1
    assert model._study().treatment.propensity[:, 1].std() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("make", [make_sine, make_cubic, make_linear_baseline])
def test_the_one_informative_column_takes_the_importance(make):
    model = fit(make(random_state=0))
    assert model.heterogeneous_
    assert model.feature_importances_[0] >= 0.95


@pytest.mark.slow
def test_it_beats_the_published_methods_under_confounding():
    fresh, errors = make_steps(1000, confounded=True, random_state=99), []
    for seed in range(3):
        data = make_steps(1600, confounded=True, random_state=seed)
        models = CausalForest(random_state=0), HTERF(200, random_state=0), GRF(300, random_state=0)
        errors.append([error(fit(data, model), fresh) for model in models])
    ours, *others = np.mean(errors, axis=0)
    assert ours < min(others)


def test_200_rows_do_better_than_the_true_mean_effect():
    fresh = make_steps(1000, 4, random_state=99)
    errors = [error(fit(make_steps(200, 4, random_state=seed)), fresh) for seed in range(6)]
    assert np.mean(errors) < 0.7 * fresh.effect.var()


class Stranger(BaseEstimator):
    """Predicts from column 1, and fails if it has seen a row's cluster, which is column 0."""

    def fit(self, X, y):
        self.clusters_ = X[:, 0]
        return self

    def predict(self, X):
        assert not np.isin(X[:, 0], self.clusters_).any()
        return 0.4 + 0.2 * X[:, 1]


@pytest.mark.parametrize("cluster_size", [1, 5])
@pytest.mark.parametrize("name", ["outcome", "propensity"])
def test_given_models_are_cross_fitted_and_used(name, cluster_size):
    data, cluster = make_steps(400, 2, random_state=0), np.arange(400) // cluster_size
    X, given = np.column_stack([cluster + 0.5, data.X]), Stranger()
    model = CausalForest(20, random_state=0, **{f"{name}_model": given})
    model.fit(X, data.y, data.treatment, groups=cluster if cluster_size > 1 else None)
    scores = model._scores()
    used = {"outcome": data.y - scores.centered_outcome, "propensity": scores.chances[:, 1]}
    assert_allclose(used[name], 0.4 + 0.2 * X[:, 1])
    assert not hasattr(given, "clusters_")


def test_linear_models_remove_linear_confounding():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    treated = rng.random(2000) < 1 / (1 + np.exp(-X[:, 0]))
    y = 3 * X[:, 0] + treated + rng.normal(size=2000)
    model = CausalForest(
        outcome_model=LinearRegression(), propensity_model=LogisticRegression(), random_state=0
    )
    assert model.fit(X, y, treated).predict(X).mean() == pytest.approx(1, abs=0.15)


def test_predict_outcomes_finds_both_arms_under_confounding():
    rng = np.random.default_rng(0)
    X = rng.random((3000, 3))
    treated = rng.random(3000) < 0.1 + 0.5 * X[:, 0]
    truth = np.column_stack([10 + 2 * X[:, 1], 11 + 2 * X[:, 1] + 3 * X[:, 0]])
    y = np.where(treated, truth[:, 1], truth[:, 0]) + 0.5 * rng.normal(size=3000)
    model = CausalForest(random_state=0).fit(X, y, treated)
    outcomes = model.predict_outcomes(X)
    assert_allclose(np.diff(outcomes)[:, 0], model.predict(X))
    assert np.sqrt(np.mean((outcomes - truth) ** 2, axis=0)).max() < 0.12


def test_the_outcomes_of_a_binary_y_are_probabilities():
    rng = np.random.default_rng(0)
    X, treated = rng.random((1000, 2)), rng.random(1000) < 0.5
    model = CausalForest(random_state=0).fit(X, X[:, 0] + 0.3 * treated > 0.6, treated)
    outcomes = model.predict_outcomes(X)
    assert_array_equal(outcomes, outcomes.clip(0, 1))
    assert_allclose(np.diff(outcomes)[:, 0], model.predict(X), atol=1e-12)


def test_max_samples_1_fits_but_has_no_out_of_bag_estimates():
    data = make_steps(1000, 4, random_state=0)
    model = fit(data, max_samples=1)
    assert error(model, data) < 0.3 * data.effect.var()
    assert np.isfinite(model.predict_interval(data.X)).all()
    with pytest.raises(ValueError, match="lower max_samples"):
        _ = model.oob_prediction_


@pytest.mark.parametrize(("n_rows", "weight_spread"), [(10, 0), (60, 6)])
def test_a_handful_of_effective_rows_gets_no_trend(n_rows, weight_spread):
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(n_rows, 4)), np.arange(n_rows) % 2
    y, weight = 5 * w * X[:, 0] + X[:, 1], rng.lognormal(0, weight_spread, n_rows)
    forest = CausalForest(20, random_state=0).fit(X, y, w, sample_weight=weight)
    assert len(forest._model.terms[0].mean.trend.columns) == 0
    assert np.abs(forest.predict(X)).max() < 2 * np.ptp(y)


def test_a_propensity_model_that_is_sure_and_wrong_does_not_spoil_the_average():
    data = make_steps(1500, 4, random_state=0)
    usual = fit(data).average_effect()
    average = fit(data, propensity_model=KNeighborsClassifier(3)).average_effect()
    assert average.estimate == pytest.approx(usual.estimate, abs=usual.std_error)
    assert average.std_error < 1.2 * usual.std_error


@pytest.mark.parametrize("chance", [lambda x: 0.25 + 0 * x, lambda x: 0.1 + 0.8 * x])
def test_the_other_arms_propensity_is_refused(chance):
    rng = np.random.default_rng(0)
    X = rng.random((500, 2))
    propensity = chance(X[:, 0])
    data = X, rng.normal(size=500), rng.random(500) < propensity
    model = CausalForest(20, random_state=0).fit(*data, propensity=propensity)
    with pytest.raises(ValueError, match=r"refute propensity.*probability of being in that arm"):
        model.fit(*data, propensity=1 - propensity)


def test_a_notebook_can_show_a_forest_without_out_of_bag_estimates():
    assert "CausalForest" in fit(make_steps(300, 4, random_state=0), max_samples=1)._repr_html_()


def test_predicted_outcomes_keep_to_the_range_of_y():
    data = make_steps(1000, 4, random_state=0)
    y = np.maximum(0, data.y - 2) ** 3
    model = CausalForest(random_state=0).fit(data.X, y, data.treatment)
    assert model.predict_outcomes(data.X).min() == 0


@pytest.mark.slow
def test_a_change_in_the_log_odds_is_carried_over_to_each_level_of_risk():
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(20_000, 4)), rng.random(20_000) < 0.5
    control, treated = expit(X[:, 0] - 2.5), expit(X[:, 0] - 2.5 + (X[:, 1] > 0))
    y = rng.random(20_000) < np.where(w, treated, control)
    forest = CausalForest(random_state=0).fit(X, y, treatment=w)
    low, high = forest.predict(np.array([[-1.5, 1, 0, 0], [1.5, 1, 0, 0]]))
    assert low == pytest.approx(0.03, abs=0.02)
    assert high == pytest.approx(0.23, abs=0.05)


def test_an_effect_is_not_extrapolated_into_a_tail_that_holds_one_arm():
    for seed in range(100, 120):
        rng = np.random.default_rng(seed)
        Z = rng.normal(size=(200, 2))
        w = rng.random(200) < expit(Z[:, 0] + 1.5)
        y = 10 * np.maximum(Z[:, 0], 0) + 5 * Z[:, 1] + w + rng.normal(size=200)
        forest = CausalForest(random_state=0).fit(np.exp(3 * Z), y, treatment=w)
        assert np.abs(forest.predict(np.exp(3 * Z))).max() < np.ptp(y) / 2


@pytest.mark.slow
@pytest.mark.parametrize("as_ratio", [True, False])
def test_counts_are_fitted_on_the_scale_that_suits_their_effect(as_ratio, monkeypatch):
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(6000, 5)), rng.random(6000) < 0.5
    control = np.exp(0.5 * X[:, 0] + 0.5 * X[:, 1])
    effect = (X[:, 2] > 0) * (0.7 * control if as_ratio else 2)
    y = rng.poisson(control + w * effect)

    def error():
        return np.mean((CausalForest(random_state=0).fit(X, y, w).predict(X) - effect) ** 2)

    with_link = error()
    monkeypatch.setattr("hterf._causal.link.variance_function", lambda *_: None)
    assert with_link < (0.75 if as_ratio else 1.15) * error()
