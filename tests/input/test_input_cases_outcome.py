"""Awkward treatments, outcomes, weights and clusters, from `fit` to `predict`."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from input_designs import ALL, CAUSAL, CAUSAL_FORESTS, fit, fit_default, make, rmse, trial
from numpy.testing import assert_allclose, assert_array_equal

SMALL = trial(300)
X, Y, W = SMALL.X, SMALL.y, SMALL.w


@cache
def plain_scores(name):
    return fit(name, X, Y, W).predict(X)


@pytest.mark.parametrize("name", CAUSAL)
def test_forms_of_a_binary_treatment_give_the_same_fit(name):
    nullable = [pd.Series(W, dtype=dtype) for dtype in ("Int8", "Float64", "boolean")]
    for treatment in (W * 1.0, W == 1, pl.Series(W == 1), *nullable):
        assert_array_equal(fit(name, X, Y, treatment).predict(X), plain_scores(name))


@pytest.mark.parametrize("name", CAUSAL)
@pytest.mark.parametrize("labels", [(1, 2), (-1, 1), ("placebo", "drug")])
def test_other_labels_need_control(name, labels):
    treatment = np.array(labels)[W]
    with pytest.raises(ValueError, match="control="):
        fit(name, X, Y, treatment)
    model = fit(name, X, Y, treatment, {"control": labels[0]})
    assert tuple(model.treatments_) == labels
    assert_array_equal(model.predict(X), plain_scores(name))


@pytest.mark.parametrize("name", CAUSAL)
@pytest.mark.parametrize(
    "counts",
    [
        {"none": 300},
        {"none": 150, "Treated": 140, "treated ": 10},
        {"none": 150, "drug": 148, None: 2},
    ],
)
def test_unclear_labels_are_listed_with_their_counts(name, counts):
    treatment = np.repeat(np.array(list(counts), dtype=object), list(counts.values()))
    with pytest.raises(ValueError, match="treatment") as error:
        fit(name, X, Y, treatment, {"control": "none"})
    for label, count in counts.items():
        assert f"{'missing' if label is None else repr(label)} ({count} rows)" in str(error.value)


@pytest.mark.parametrize("name", CAUSAL)
def test_three_labels_need_a_control_and_an_estimator_of_several_arms(name):
    treatment = np.repeat(["none", "low", "high"], [150, 100, 50])
    with pytest.raises(ValueError, match=r"'none' \(150 rows\), 'low' \(100 rows\), 'high'"):
        fit(name, X, Y, treatment, {} if name == "CausalForest" else {"control": "none"})


@pytest.mark.parametrize("name", CAUSAL_FORESTS)
@pytest.mark.parametrize("share", [0.55, 0.9])
def test_mostly_treated(name, share):
    data = trial(share=share)
    scores = fit(name, data.X, data.y, data.w, {"n_estimators": 48}).predict(data.X)
    low, high = scores[data.effect == 1].mean(), scores[data.effect == 3].mean()
    assert low > 0 and high - low > 1


@pytest.mark.parametrize("name", CAUSAL)
def test_three_treated_rows_are_too_few(name):
    data = trial(1000, share=0.003)
    with pytest.raises(ValueError, match=r"too few rows in the treated arm.* 3 of 1,000"):
        fit(name, data.X, data.y, data.w)


@pytest.mark.parametrize("name", CAUSAL_FORESTS)
def test_forty_treated_rows_in_twenty_thousand(name):
    data = trial(20_000, share=0.002)
    quick = {"centering": None} if name == "HTERF" else {}
    scores = fit(name, data.X, data.y, data.w, quick).predict(data.X[:2000])
    assert np.isfinite(scores).all() and 1 < scores.mean() < 3


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, None, "1,5"])
def test_unusable_outcomes_are_counted_and_located(name, bad):
    y = Y.tolist()
    y[17] = y[40] = bad
    with pytest.raises(ValueError, match=r"^y .* 2 rows, first in row 17"):
        fit(name, X, y, W)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_forms_of_the_outcome_give_the_same_fit(name):
    y = Y > 1
    expected = fit(name, X, y * 1.0, W).predict(X)
    for form in (y, y * 1, y.tolist(), y[:, None], pd.DataFrame({"y": y})):
        assert_array_equal(fit(name, X, form, W).predict(X), expected)


@pytest.mark.parametrize("name", CAUSAL)
@pytest.mark.parametrize("constant", [0.0, 1.0, 0.1, -7e12])
def test_a_constant_outcome_has_no_effect(name, constant):
    scores = fit(name, X, np.full(len(X), constant), W).predict(X)
    assert_allclose(scores, 0, atol=abs(constant) * 1e-14)


@pytest.mark.parametrize("name", CAUSAL)
def test_a_noiseless_constant_effect(name):
    data = trial()
    assert_allclose(fit_default(data.X, 100 + 50 * data.w, data.w, name).predict(X), 50, rtol=0.01)


@pytest.mark.parametrize("design", ["rare", "confounded", "near certain"])
def test_a_binary_outcome_stays_in_range(design):
    rng, data = np.random.default_rng(1), trial()
    w, x = data.w, data.X[:, 0]
    if design == "rare":
        chance = 0.005
    elif design == "confounded":
        w = rng.random(len(x)) < 1 / (1 + np.exp(-2.5 * x))
        chance = 1 / (1 + np.exp(-4 * x - 3 * w))
    else:
        chance = np.where(x > 0, w, 1 - w)
    model = fit_default(data.X, rng.random(len(x)) < chance, w)
    far = np.vstack([data.X, 10 * data.X])
    assert np.abs(model.predict(far)).max() <= 1
    assert np.abs(model.predict_interval(far)).max() <= 1
    assert np.abs(model.predict_outcomes(far) - 0.5).max() <= 0.5


@pytest.mark.parametrize("name", CAUSAL_FORESTS)
def test_one_huge_outcome_is_not_capped(name):
    rng, data = np.random.default_rng(1), trial()
    y = np.where(rng.random(2000) < 0.97, 0, rng.lognormal(3, 1, 2000))
    y[data.w.argmax()] = 1e6
    difference = y[data.w == 1].mean() - y[data.w == 0].mean()
    scores = fit(name, data.X, y, data.w, {"n_estimators": 64}).predict(trial(seed=1).X)
    assert np.isfinite(scores).all()
    assert difference / 3 < scores.mean() < difference * 3


@pytest.mark.parametrize("name", CAUSAL)
def test_treatment_or_outcome_left_in_the_features(name):
    for column, values in (("arm", W), ("arm", np.where(W, "drug", "none")), ("spend", Y)):
        with pytest.raises(ValueError, match=f"'{column}'"):
            fit(name, SMALL.frame.assign(**{column: values}), Y, W)


@pytest.mark.parametrize("name", CAUSAL)
def test_treatment_decided_by_a_column(name):
    data = trial()
    w = data.X[:, 0] > 0
    with pytest.raises(ValueError, match="overlap"):
        fit(name, data.X, w * data.effect + data.noise, w)


@pytest.mark.parametrize("name", CAUSAL_FORESTS)
def test_a_region_without_treated_rows(name):
    data = trial()
    overlap = data.X[:, 0] >= -1
    w = data.w * overlap
    model = fit(name, data.X, w * data.effect + data.noise, w, {"n_estimators": 48})
    scores = model.predict(data.X)
    assert np.isfinite(scores).all() and rmse(scores[overlap], data.effect[overlap]) < 0.5


@pytest.mark.parametrize("name", ALL)
def test_unusable_weights(name):
    for weight in (np.r_[-1, W[1:]], np.r_[np.nan, W[1:]], np.r_[np.inf, W[1:]], 0 * W):
        with pytest.raises(ValueError, match="sample_weight"):
            fit(name, X, Y, W, sample_weight=weight)


@pytest.mark.parametrize("name", ALL)
def test_rows_of_zero_weight_are_absent(name):
    kept = np.arange(len(X)) % 3 > 0
    trees = {} if name.endswith("Learner") else {"n_estimators": 64}
    weighted = fit(name, X, Y + 100 * ~kept, W, trees, sample_weight=kept)
    absent = fit(name, X[kept], Y[kept], W[kept], trees)
    assert_array_equal(weighted.predict(X), absent.predict(X))
    if not name.endswith("Learner"):
        assert_array_equal(weighted.oob_prediction_[kept], absent.oob_prediction_)
        assert_array_equal(weighted.oob_prediction_[~kept], absent.predict(X[~kept]))
        assert_array_equal(weighted.feature_importances_, absent.feature_importances_)


@pytest.mark.parametrize("name", CAUSAL)
def test_weights_choose_the_population(name):
    """Without x0, the effect is the weighted mean of 1 and 3: (1 + 9 * 3) / 10."""
    data = trial()
    model = fit(name, data.X[:, 1:], data.y, data.w, sample_weight=data.effect**2)
    assert model.predict(data.X[:, 1:]).mean() == pytest.approx(2.8, abs=0.25)


def test_weights_undo_the_sampling_of_zeros():
    rng, data = np.random.default_rng(1), trial(60_000)
    effect = np.where(data.X[:, 0] < 0, 0.01, 0.03)
    y = rng.random(len(effect)) < 0.02 + data.w * effect
    drawn = y | (rng.random(len(y)) < 1 / 20)
    weight = np.where(y[drawn], 1, 20)
    model = fit_default(data.X[drawn], y[drawn], data.w[drawn], sample_weight=weight)
    assert model.predict(data.X[:5000]).mean() == pytest.approx(0.02, abs=0.005)


@pytest.mark.parametrize("name", [*CAUSAL_FORESTS, "RegressionForest"])
def test_copies_of_a_row_stay_out_of_its_bag(name):
    """If a row's copies leaked into its own score, that score would follow the row's noise."""
    data, copies = trial(400), np.repeat(np.arange(400), 10)
    arguments = data.X[copies], data.noise[copies], data.w[copies], {"n_estimators": 48}
    model = fit(name, *arguments, groups=copies)
    own = data.noise if name == "RegressionForest" else data.noise * (2 * data.w - 1)
    scores = model.oob_prediction_[::10]
    assert np.cov(scores, own)[0, 1] < 0.05
    by_text = fit(name, *arguments, groups=[f"id {copy}" for copy in copies])
    assert_array_equal(by_text.oob_prediction_, model.oob_prediction_)


@pytest.mark.parametrize("name", CAUSAL_FORESTS)
def test_treatment_by_clusters_that_the_features_identify(name):
    rng, data = np.random.default_rng(1), trial()
    cluster = np.arange(2000) % 50
    w = (rng.permutation(50) < 25)[cluster]
    frame = data.frame.assign(size=rng.normal(size=50)[cluster], site=[f"s{c}" for c in cluster])
    y = w * data.effect + data.noise + rng.normal(0, 0.3, 50)[cluster]
    model = fit(name, frame, y, w, {"n_estimators": 48}, groups=cluster)
    assert model.predict(frame).mean() == pytest.approx(2, abs=0.4)


@pytest.mark.parametrize("name", CAUSAL_FORESTS)
@pytest.mark.parametrize("by_cluster", [False, True])
def test_twelve_large_clusters_fit_and_four_do_not(name, by_cluster):
    data = trial(6000)
    cluster = np.arange(6000) % 12
    w = cluster % 2 if by_cluster else data.w
    y = w * data.effect + data.noise
    assert rmse(fit(name, data.X, y, w, groups=cluster).predict(X), SMALL.effect) < 0.5
    with pytest.raises(ValueError, match="clusters: 4, where at least 10"):
        fit(name, data.X, y, w, groups=cluster % 4)


@pytest.mark.parametrize("name", CAUSAL_FORESTS)
def test_impossible_propensities(name):
    for propensity in (0, 1, -0.1, 50, np.nan, np.r_[1, np.full(len(X) - 1, 0.5)]):
        with pytest.raises(ValueError, match="propensity must lie strictly between 0 and 1"):
            fit(name, X, Y, W, propensity=propensity)


@pytest.mark.parametrize("name", [*CAUSAL_FORESTS, "RegressionForest"])
@pytest.mark.parametrize("parameters", [{"n_estimators": 1}, {"max_samples": 1.0}])
def test_out_of_bag_scores_are_finite_or_refused(name, parameters):
    model = make(name, **parameters)
    model.fit(X, Y, **({} if name == "RegressionForest" else {"treatment": W}))
    assert np.isfinite(model.predict(X)).all()
    try:
        scores = model.oob_prediction_
    except (ValueError, AttributeError) as error:
        assert "n_estimators" in str(error) or "max_samples" in str(error)
    else:
        assert np.isfinite(scores).all()
