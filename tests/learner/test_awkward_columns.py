"""Columns as they come in business data: copies, pairs, skewed amounts and large categories."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from hterf import CausalForest


def fit(X, y, treated):
    return CausalForest(random_state=0).fit(X, y, treated)


def error(forest, X, effect):
    return np.sqrt(np.mean((forest.predict(X) - effect) ** 2))


def two_dates(rng, n):
    admitted, stay = rng.integers(3650, size=n), rng.integers(1, 15, n)
    return np.column_stack([admitted, admitted + stay]).astype(float), (stay - 7.5) / 4


def two_dates_with_gaps(rng, n):
    X, stay = two_dates(rng, n)
    X[:30, 1] = np.nan
    return X, stay


def long_stays(rng, n):
    X, stay = two_dates(rng, n)
    return X, 1.5 * (np.abs(stay) > 1) - 0.6


def two_clocks(rng, n):
    start, lag = rng.uniform(0, 1000, n), rng.random(n)
    return np.column_stack([start, start + lag]), 1.5 * np.sin(60 * lag)


def revenue_and_cost(rng, n):
    revenue, margin = rng.lognormal(size=n), rng.normal(size=n)
    return np.column_stack([revenue, revenue * (0.95 - 0.02 * margin)]), margin


@pytest.mark.parametrize(
    "pair", [two_dates, two_dates_with_gaps, long_stays, two_clocks, revenue_and_cost]
)
def test_a_confounder_that_lies_between_two_columns_is_removed(pair):
    rng = np.random.default_rng(0)
    X, between = pair(rng, 3000)
    treated = rng.random(3000) < expit(between)
    average = fit(X, between + treated + rng.normal(size=3000), treated).average_effect()
    assert average.estimate == pytest.approx(1, abs=0.15)
    assert average.std_error < 0.07


@pytest.mark.parametrize("pair", [two_dates, revenue_and_cost])
@pytest.mark.parametrize("n_codes", [1, 60])
def test_a_code_for_unknown_in_one_of_them_does_not_hide_that_confounder(pair, n_codes):
    rng = np.random.default_rng(1)
    X, between = pair(rng, 3000)
    X[:n_codes, 1] = 999_999
    treated = rng.random(3000) < expit(between)
    average = fit(X, between + treated + rng.normal(size=3000), treated).average_effect()
    assert average.estimate == pytest.approx(1, abs=0.12)
    assert average.std_error < 0.07


@pytest.mark.parametrize("columns", [[0, 1], [0, 1, 1], [2, 0, 1]])
def test_an_effect_that_lies_between_two_columns_is_found(columns):
    rng = np.random.default_rng(0)
    (X, stay), treated = two_dates(rng, 3000), rng.random(3000) < 0.5
    X = np.column_stack([X, X[:, 0] - rng.integers(60, size=3000)])[:, columns]
    assert error(fit(X, treated * stay + rng.normal(size=3000), treated), X, stay) < 0.15


@pytest.mark.parametrize("copy", [np.positive, lambda X: 32 - 1.8 * X, lambda X: X.round(2)])
def test_copies_of_the_columns_do_no_harm(copy):
    rng = np.random.default_rng(0)
    X, treated = rng.normal(size=(3000, 4)), rng.random(3000) < 0.5
    y, both = X[:, 0] + treated * X[:, 1] + rng.normal(size=3000), np.hstack([X, copy(X)])
    forest = fit(both, y, treated)
    assert error(forest, both, X[:, 1]) < 0.1
    both[:, 4:] = np.nan
    assert error(forest, both, X[:, 1]) < 0.6  # an exact copy holds half of the effect


@pytest.mark.parametrize("driver", [0, 1])
def test_of_two_twins_the_one_that_drives_the_effect_gets_the_importance(driver):
    rng = np.random.default_rng(0)
    X, treated = rng.normal(size=(4000, 1)) + rng.normal(0, 0.06, (4000, 2)), rng.random(4000) < 0.5
    forest = fit(X, 2 * treated * X[:, driver] + rng.normal(size=4000), treated)
    assert forest.feature_importances_[driver] > 0.6


@pytest.mark.parametrize("n_rows", [3000, 25_000])
def test_past_spend_removes_the_noise_that_a_regression_would(n_rows):
    rng = np.random.default_rng(0)
    X, treated = 20 * rng.lognormal(0, 1.5, (n_rows, 2)), rng.random(n_rows) < 0.5
    rest = treated + rng.normal(size=n_rows)
    average = fit(X, X[:, 0] + rest, treated).average_effect()
    assert average.std_error < 1.2 * 2 / np.sqrt(n_rows)
    ideal = rest[treated].mean() - rest[~treated].mean()
    assert average.estimate == pytest.approx(ideal, abs=average.std_error / 2)


def test_a_code_for_unknown_is_not_taken_for_an_amount():
    rng = np.random.default_rng(0)
    X, treated = rng.normal(size=(3000, 2)), rng.random(3000) < 0.5
    y = X[:, 0] + treated + rng.normal(size=3000)
    X[:2, 0], y[:2] = 999_999, 30
    assert fit(X, y, treated).average_effect().std_error < 0.06


def test_noise_that_grows_along_a_column_is_not_a_difference_in_effect():
    spreads = []
    for rng in map(np.random.default_rng, range(8)):
        X, treated = rng.normal(size=(3000, 4)), rng.random(3000) < 0.5
        y = treated + np.exp(X[:, 2]) * rng.normal(size=3000)
        spreads.append(fit(X, y, treated).predict(X).std())
    assert np.mean(spreads) < 0.15


def test_noisy_rows_do_not_hide_what_the_quiet_ones_show():
    errors = []
    for rng in map(np.random.default_rng, range(8)):
        X, treated = rng.normal(size=(2000, 5)), rng.random(2000) < 0.5
        effect = X[:, 0] + np.abs(X[:, 1])
        y = treated * effect + np.where(X[:, 2] > 0.5, 4, 0.5) * rng.normal(size=2000)
        errors.append(error(fit(X, y, treated), X, effect))
    assert np.mean(errors) < 0.2


def test_every_level_of_a_large_category_can_have_its_effect():
    rng = np.random.default_rng(0)
    level, treated = rng.integers(300, size=30_000), rng.random(30_000) < 0.5
    X, effect = pd.DataFrame({"shop": pd.Categorical(level)}), rng.normal(0, 0.3, 300)[level]
    X["age"] = rng.normal(size=30_000)
    forest = fit(X, treated * (effect + X.age) + rng.normal(size=30_000), treated)
    assert error(forest, X, effect + X.age) < 0.19  # the posterior mean's is 0.166


def test_a_few_missing_labels_leave_a_column_that_is_the_cluster_its_effects():
    rng = np.random.default_rng(0)
    shop, treated = rng.integers(100, size=8000), rng.random(8000) < 0.5
    X, effect = pd.DataFrame({"shop": pd.Categorical(shop)}), rng.normal(0, 0.5, 100)[shop]
    X.loc[:20, "shop"] = None
    y = treated * effect + rng.normal(size=8000)
    forest = CausalForest(random_state=0).fit(X, y, treated, groups=shop)
    assert error(forest, X, effect) < 0.26


@pytest.mark.parametrize("seed", [3, 10, 15])
def test_a_rare_flags_large_effect_is_not_taken_for_confounding(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3000, 6))
    X[:, 3] = flag = rng.random(3000) < 0.01
    treated = rng.random(3000) < 0.5
    y = X[:, 0] + X[:, 1] + treated * (1 + 20 * flag) + 0.01 * rng.normal(size=3000)
    forest = CausalForest(random_state=seed).fit(X, y, treated)
    assert forest.predict(X[flag]).mean() == pytest.approx(21, abs=1)
