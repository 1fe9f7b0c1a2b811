"""What CausalForest says of differences in effect: whether, by which columns, and how surely."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from hterf import CausalForest


def trial(n_rows, effect, seed=0, n_columns=5):
    """X, y and the treatment, with normal columns and noise."""
    rng = np.random.default_rng(seed)
    X, w = rng.normal(size=(n_rows, n_columns)), rng.random(n_rows) < 0.5
    return X, X[:, -1] + w * effect(X) + rng.normal(size=n_rows), w


def fit(X, y, w, n_estimators=50, random_state=0, **parameters):
    return CausalForest(n_estimators, random_state=random_state, **parameters).fit(X, y, w)


def coverage(forest, X, truth):
    lower, upper = forest.predict_interval(X).T
    return np.mean((lower <= truth) & (truth <= upper))


def widths(forest, X):
    return np.diff(forest.predict_interval(X))[:, 0]


def line(X):
    return X[:, 0]


def box(X):
    return 3.0 * (X[:, :3] > -0.3).all(axis=1)


FRESH = np.random.default_rng(99).normal(size=(2000, 5))


def test_a_faint_smooth_driver_outranks_a_column_that_drives_only_the_noise():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.lognormal(size=8000), rng.random((8000, 2)) < 0.5])
    w, noise = rng.random(8000) < 0.5, rng.normal(size=8000) * np.log(2 + X[:, 0])
    assert fit(X, 0.4 * w * X[:, 1] + noise, w).feature_importances_[1] > 0.8


def test_a_rare_flag_takes_the_importance():
    X, y, w = trial(4000, lambda X: 3.0 * (X[:, 2] > 1.75))
    X[:, 2] = X[:, 2] > 1.75
    assert fit(X, y, w).feature_importances_[2] > 0.9


def test_a_step_and_a_line_of_equal_variance_are_equally_important():
    importances = fit(*trial(4000, lambda X: np.sign(X[:, 0]) + X[:, 1])).feature_importances_
    assert_allclose(importances, [0.5, 0.5, 0, 0, 0], atol=0.05)


def test_importances_are_the_covariances_of_shap_values_with_the_effect():
    X, y, w = trial(1500, lambda X: box(X) + X[:, 3])
    weight = np.where(X[:, 0] > 0, 4, 1)
    forest = CausalForest(30, random_state=0).fit(X, y, w, sample_weight=weight)
    covariances = np.cov(forest.predict(X), forest.shap_values(X).T, aweights=weight)[0]
    assert_allclose(forest.feature_importances_, covariances[1:] / covariances[0], atol=0.015)


def test_importances_add_over_arms_and_keep_the_places_of_modifiers():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(3000, 4)), rng.integers(3, size=3000)
    y = (arm == 1) * X[:, 1] + (arm == 2) * 2 * X[:, 3] + 0.3 * rng.normal(size=3000)
    for modifiers in (None, [1, 3]):
        forest = fit(X, y, arm, 20, control=0, modifiers=modifiers)
        assert_allclose(forest.feature_importances_, [0, 0.2, 0, 0.8], atol=0.04)


def revenue(rng, X, w):
    return (rng.random(len(X)) < expit(X[:, 0] - 2)) * rng.lognormal(3, 1, len(X)) + 2 * w


def rare_events(rng, X, w):
    return rng.random(len(X)) < 0.01 + 0.01 * w


def plain(rng, X, w):
    return X[:, 0] + w + rng.normal(size=len(X))


@pytest.mark.slow
@pytest.mark.parametrize(("outcome", "most"), [(revenue, 10), (rare_events, 6), (plain, 5)])
def test_a_constant_effect_seldom_passes_for_one_that_varies(outcome, most):
    forests = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X, w = rng.normal(size=(1500, 4)), rng.random(1500) < 0.5
        forests.append(forest := fit(X, outcome(rng, X, w), w, 30))
        assert forest.heterogeneous_ == (np.ptp(forest.predict(X)) > 0)
        assert forest.heterogeneous_ == forest.feature_importances_.any()
    assert sum(forest._heterogeneity_p_value < 0.05 for forest in forests) <= 2
    assert sum(forest.heterogeneous_ for forest in forests) <= most


def test_a_real_difference_passes_the_test():
    assert fit(*trial(1500, lambda X: 0.3 * X[:, 0]))._heterogeneity_p_value < 0.01


@pytest.mark.slow
def test_shuffled_columns_give_rare_events_a_nearly_constant_effect():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.lognormal(size=10_000), rng.integers(7, size=(10_000, 4))])
    w = rng.random(10_000) < 0.5
    y = rng.random(10_000) < 0.006 + 0.007 * w
    for _ in range(4):
        assert fit(rng.permutation(X), y, w).predict(X).std() < 0.002


def test_every_seed_finds_an_effect_that_the_noisiest_rows_would_hide():
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(4000, 4)), rng.random(4000) < 0.4
    income = np.exp(X[:, 0])
    y = income * (2 + rng.standard_t(3, 4000)) + 0.4 * w * X[:, 0]
    effects = np.array([fit(X, y, w, random_state=seed).predict(X) for seed in range(4)])
    gaps = effects[:, X[:, 0] > 0.84].mean(axis=1) - effects[:, X[:, 0] < -0.84].mean(axis=1)
    assert_allclose(gaps, 0.4 * 2.8, rtol=0.25)  # so the least is over 0.6 of the greatest


@pytest.mark.parametrize("seed", range(3))
def test_one_wild_outcome_moves_the_level_and_leaves_the_shape(seed):
    X, y, w = trial(1500, lambda X: 0.5 * X[:, 0], seed)
    y[np.flatnonzero(w)[seed]] = 1000
    forest = fit(X, y, w)
    assert np.std(forest.predict(FRESH) - 0.5 * FRESH[:, 0]) < 0.3
    assert forest.predict(X).mean() == pytest.approx(y[w].mean() - y[~w].mean(), abs=0.3)


@pytest.mark.parametrize("seed", range(3))
def test_a_wild_outcome_in_a_small_arm_keeps_effects_within_the_range_of_y(seed):
    X, y, _ = trial(100, line, seed)
    y[seed] = 10_000
    effects = fit(X, y, np.arange(100) < 10).predict(FRESH)
    assert np.abs(effects).max() < np.ptp(y) / 4


@pytest.mark.slow
@pytest.mark.parametrize("effect", [line, box])
def test_intervals_cover_and_are_not_much_wider_than_the_error(effect):
    forests = [fit(*trial(2000, effect, seed)) for seed in range(4)]
    error = np.sqrt(np.mean([(each.predict(FRESH) - effect(FRESH)) ** 2 for each in forests]))
    assert np.mean([coverage(each, FRESH, effect(FRESH)) for each in forests]) > 0.92
    assert np.mean([widths(each, FRESH) for each in forests]) < 2 * 3.92 * error


def test_intervals_cover_an_effect_that_is_too_faint_to_find():
    forests = [fit(*trial(1000, lambda X: 0.06 * X[:, :3].sum(axis=1), seed)) for seed in range(4)]
    assert (
        np.mean([coverage(each, FRESH, 0.06 * FRESH[:, :3].sum(axis=1)) for each in forests]) > 0.9
    )


def test_intervals_narrow_as_the_root_of_the_rows():
    few, many = (widths(fit(*trial(n, line), 20), FRESH).mean() for n in (1000, 16_000))
    assert many == pytest.approx(few / 4, rel=0.3)


def test_a_group_that_clearly_gains_is_not_reported_as_unsure():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random(20_000) < 0.55, rng.lognormal(size=(20_000, 2))])
    w = rng.random(20_000) < 0.5
    y = rng.random(20_000) < 0.1 + w * (0.01 + 0.065 * X[:, 0])
    assert np.mean(fit(X, y, w, 20).predict_interval(X[X[:, 0] == 1])[:, 0] > 0) > 0.9


def test_intervals_widen_for_what_max_depth_keeps_out():
    free, cramped = (fit(*trial(4000, box), max_depth=depth) for depth in (None, 1))
    assert coverage(cramped, FRESH, box(FRESH)) > 0.92
    assert widths(cramped, FRESH).mean() > widths(free, FRESH).mean()


@pytest.fixture(scope="module")
def regional():
    """The effect is x plus 2 in the north, and `other` plays no part."""
    X, y, w = trial(3000, lambda X: X[:, 0] + 2 * (X[:, 1] > 0), n_columns=3)
    region = np.where(X[:, 1] > 0, "north", "south")
    frame = pd.DataFrame({"x": X[:, 0], "region": region, "other": X[:, 2]})
    return fit(frame, y, w), frame, X[:, 0] + 2 * (X[:, 1] > 0)


@pytest.mark.filterwarnings("ignore")
def test_intervals_cover_new_labels_and_new_gaps(regional):
    forest, frame, truth = regional
    assert coverage(forest, frame.assign(region=frame.region + "ern"), truth) > 0.95
    assert coverage(forest, frame.assign(x=np.nan), truth) > 0.95
    assert widths(forest, frame.assign(other=np.nan)).mean() < 1.3 * widths(forest, frame).mean()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shift", [-50, -5, 5, 50])
def test_intervals_cover_beyond_the_training_range(regional, shift):
    forest, frame, truth = regional
    assert coverage(forest, frame.assign(x=frame.x + shift), truth + shift) > 0.93


def test_intervals_are_wider_in_the_tails():
    forest = fit(*trial(3000, lambda X: 3 * np.sin(2 * X[:, 0])))
    width, distance = widths(forest, FRESH), np.abs(FRESH[:, 0])
    assert width[(distance > 1.8) & (distance < 2.6)].mean() > 1.1 * width[distance < 1].mean()
    assert_array_equal(widths(forest, FRESH[:9]), width[:9])


def test_intervals_on_many_counts_are_as_wide_as_the_error():
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(100_000, 6)), rng.random(100_000) < 0.5
    a, b, c, d, e, f = X.T
    rate = np.exp(a / 2 + 0.4 * np.abs(b) + 0.6 * ((c > 0) & (d > 0)) + 0.4 * e * np.tanh(f))
    y = rng.poisson(rate * (1 + w / 2))
    forest = fit(X[3000:], y[3000:], w[3000:], n_estimators=None)
    error = np.sqrt(np.mean((forest.predict(X[:3000]) - rate[:3000] / 2) ** 2))
    assert 0.9 < widths(forest, X[:3000]).mean() / (3.92 * error) < 2


def test_intervals_cover_a_rough_effect_on_many_rows():
    def kinks(X):
        return np.maximum(X[:, :3].sum(axis=1), 0) - np.maximum(X[:, 3] + X[:, 4], 0)

    assert coverage(fit(*trial(50_000, kinks), None), FRESH, kinks(FRESH)) > 0.9
