"""The adapter alone, and inside the real EconML and DoWhy where they are installed."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression

import hterf
from hterf.adapters import EconMLAdapter


@pytest.fixture(scope="module")
def data():
    """z confounds: the difference in means is near 4.4, and the effect is 2 + sign(x)."""
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 2000))
    w = (rng.random(2000) < np.where(z > 0, 0.75, 0.25)).astype(int)
    return pd.DataFrame({"x": x, "z": z, "w": w, "y": 3 * z + w * (2 + np.sign(x)) + noise})


def forest():
    return hterf.CausalForest(random_state=0, n_jobs=1)


def test_a_fitted_forest_under_other_names(data):
    X = data[["x", "z"]]
    fitted = forest().fit(X, data.y, treatment=data.w)
    adapter = EconMLAdapter(fitted)
    assert_array_equal(adapter.effect(X), fitted.predict(X))
    assert_array_equal(adapter.effect(X, T0=1, T1=0), -fitted.predict(X))
    ends = fitted.predict_interval(X, level=0.9)
    assert_array_equal(adapter.effect_interval(X, T0=1, T1=0, alpha=0.1), -ends.T[::-1])
    with pytest.raises(ValueError, match="T1"):
        adapter.effect(X, T0=0, T1=2)
    refitted = EconMLAdapter(forest()).fit(data.y, data.w, X=X, W=data[["z"]])
    assert_array_equal(refitted.effect(X), fitted.predict(X))


def test_confounders_are_adjusted_for_though_effect_is_not_given_them(data):
    adapter = EconMLAdapter(forest()).fit(data.y, data.w, X=data[["x"]], W=data[["z"]])
    assert_allclose(adapter.effect([[-1], [1]]), [1, 3], atol=0.35)
    lower, upper = adapter.effect_interval([[1]])
    assert lower < 3 < upper
    adapter.fit(data.y, data.w, W=data[["z"]])
    lower, upper = adapter.effect_interval()
    assert 1.6 < lower < adapter.effect() < upper < 2.4


def test_an_estimator_without_modifiers_is_averaged_over_the_confounders(data):
    adapter = EconMLAdapter(hterf.HTERF(50, random_state=0, n_jobs=1))
    adapter.fit(data.y, data.w, X=data[["x"]], W=data[["z"]])
    assert_allclose(adapter.effect([[-1], [1]]), [1, 3], atol=0.5)
    with pytest.raises(ValueError, match="W in X"):
        adapter.effect_interval([[1]])


def test_several_arms(data):
    arm = np.arange(len(data)) % 3
    y, X = data.y + 5 * arm, data[["x", "z"]]
    for columns, rows in ({"X": X}, X[:5]), ({"W": X}, None):
        adapter = EconMLAdapter(forest().set_params(control=0)).fit(y, arm, **columns)
        assert_allclose(adapter.effect(rows, T1=2), 10, atol=0.5)
        assert_allclose(adapter.effect(rows, T0=2, T1=1), -5, atol=0.5)
        lower, upper = adapter.effect_interval(rows, T0=2, T1=0)
        assert_allclose((lower + upper) / 2, -10, atol=0.5)
    with pytest.raises(ValueError, match="T1 must be one of"):
        adapter.effect()
    with pytest.raises(ValueError, match="against the control"):
        adapter.effect_interval(T0=1, T1=2)


def test_a_dose(data):
    dose, noise = np.random.default_rng(1).uniform(0, 6, (2, len(data)))
    adapter, X = EconMLAdapter(hterf.DoseForest(random_state=0, n_jobs=1)), data[["x"]]
    adapter.fit(2 * dose + data.z + noise, dose, X=X, W=data[["z"]])
    assert_allclose(adapter.effect(X[:3]), 2, atol=0.2)
    assert_allclose(adapter.effect(X[:3], T0=4, T1=1), -6, atol=0.6)
    for columns in {"W": X}, {"X": X}:
        adapter.fit((dose - 3) ** 2 + noise, dose, **columns)
        assert_allclose(adapter.effect(X[:3], T0=3, T1=5), 4, atol=0.7)
    assert_allclose(np.mean(adapter.effect_interval(X[:3], T0=3, T1=5), axis=0), 4, atol=0.7)
    adapter.fit((dose - 3) ** 2 + noise, dose, X=X, W=data[["z"]])
    with pytest.raises(ValueError, match="bends"):
        adapter.effect(X, T0=3, T1=5)


def test_a_refused_fit_leaves_the_last_one_whole(data):
    adapter = EconMLAdapter(forest()).fit(data.y, data.w, X=data[["x"]], W=data[["z"]])
    before = adapter.effect([[-1], [1]])
    with pytest.raises(ValueError, match="no overlap"):
        adapter.fit(data.y, data.z > 0, X=data[["x"]], W=data[["z"]])
    assert_array_equal(adapter.effect([[-1], [1]]), before)


def test_confounders_are_read_as_any_features_are(data):
    side = pd.DataFrame({"side": np.where(data.z > 0, "high", "low"), "z": data.z})
    weight = np.arange(len(data)) >= 10
    adapter = EconMLAdapter(forest()).fit(data.y, data.w, X=data.x, W=side, sample_weight=weight)
    direct = forest().set_params(modifiers=["x"])
    direct.fit(data[["x"]].join(side), data.y, data.w, sample_weight=weight)
    assert_array_equal(adapter.estimator_.oob_prediction_, direct.oob_prediction_)
    assert list(adapter.estimator_.feature_names_in_) == ["x", "side", "z"]
    assert_allclose(adapter.effect(np.array([-1, 1])), [1, 3], atol=0.35)
    with pytest.raises(ValueError, match="index of W"):
        adapter.fit(data.y.to_numpy(), data.w.to_numpy(), X=data.x, W=side.sort_values("z"))


def test_econml_tester(data):
    validate = pytest.importorskip("econml.validate")
    X, y, w = data[["x", "z"]].to_numpy(), data.y.to_numpy(), data.w.to_numpy()
    tester = validate.DRTester(
        model_regression=LinearRegression(),
        model_propensity=LogisticRegression(),
        cate=EconMLAdapter(forest().fit(X[:1000], y[:1000], treatment=w[:1000])),
    ).fit_nuisance(X[1000:], w[1000:], y[1000:], X[:1000], w[:1000], y[:1000])
    assert tester.evaluate_blp(X[1000:], X[:1000]).params[0] == pytest.approx(1, abs=0.3)
    assert tester.evaluate_uplift(X[1000:], X[:1000], n_bootstrap=50).pvals[0] < 0.001


@pytest.mark.parametrize("modifiers", [[], ["x"], ["x", "z"]])
def test_dowhy(data, modifiers):
    dowhy = pytest.importorskip("dowhy")
    model = dowhy.CausalModel(data, "w", "y", common_causes=["z"], effect_modifiers=["x"])
    from dowhy.causal_estimators.econml import Econml

    method = Econml(model.identify_effect(), econml_estimator=EconMLAdapter(forest()))
    estimate = method.fit(data, effect_modifier_names=modifiers).estimate_effect(data)
    assert estimate.value == pytest.approx(2, abs=0.25)
    if modifiers:
        assert np.corrcoef(estimate.cate_estimates[:, 0], np.sign(data.x))[0, 1] > 0.9


def test_dowhy_refuters(data):
    dowhy = pytest.importorskip("dowhy")
    from dowhy.causal_estimators.econml import Econml

    model = dowhy.CausalModel(data, "w", "y", common_causes=["z"], effect_modifiers=["x"])
    estimand = model.identify_effect()
    estimand.set_identifier_method("backdoor")
    method = Econml(estimand, econml_estimator=EconMLAdapter(forest()))
    estimate = method.fit(data, effect_modifier_names=["x"]).estimate_effect(data)
    placebo, added = (
        model.refute_estimate(estimand, estimate, name, num_simulations=2, random_state=0, **more)
        for name, more in (
            ("placebo_treatment_refuter", {"placebo_type": "permute"}),
            ("random_common_cause", {}),
        )
    )
    assert placebo.new_effect == pytest.approx(0, abs=0.4)
    assert 0 < abs(added.new_effect - estimate.value) < 0.1
