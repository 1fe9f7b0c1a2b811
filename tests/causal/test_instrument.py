"""The effect on those who comply, where a hidden cause drives both the uptake and y."""

import numpy as np
import pandas as pd
import pytest

from hterf import InstrumentalForest, evaluate

RNG = np.random.default_rng(0)
X, (NOISE, HIDDEN), OFFERED = (
    RNG.normal(size=(4000, 4)),
    RNG.normal(size=(2, 4000)),
    RNG.random(4000) < 0.5,
)


def fit(taken, y, instrument=OFFERED):
    return InstrumentalForest(30, random_state=0).fit(X, y, taken, instrument=instrument)


def test_the_average_is_over_the_compliers():
    taken = OFFERED & (np.where(X[:, 0] > 0, -0.84, 0.84) < HIDDEN)  # 80% and 20% comply
    effect = np.where(X[:, 0] > 0, 1, 3)
    forest = fit(taken, taken * effect + (HIDDEN + NOISE) / 2)
    assert forest.average_effect().estimate == pytest.approx(1.4, abs=0.12)
    assert np.mean((forest.predict(X) - effect) ** 2) < 0.3


def test_a_group_where_no_one_complies_does_no_harm():
    taken = OFFERED & (X[:, 0] > 0) & (HIDDEN > 0)
    forest = fit(taken, taken + HIDDEN + NOISE)
    assert forest.average_effect().lower < 1 < forest.average_effect().upper < 1.7
    assert np.abs(forest.predict(X) - 1).max() < 0.7


def test_a_weak_instrument_gives_no_confident_answer():
    taken = 0.03 * OFFERED + HIDDEN > 0
    forest = fit(taken, taken + 2 * HIDDEN + NOISE)
    assert (forest.average_effect().lower, forest.average_effect().upper) == (-np.inf, np.inf)
    lower, upper = forest.predict_interval(X).T
    assert lower.max() < -100 < 100 < upper.min()


@pytest.mark.parametrize("unit", [1, -1, 0.001])
def test_a_numeric_instrument_works_in_any_unit(unit):
    cost = np.random.default_rng(1).normal(50, 10, 4000)
    price = 20 - 0.1 * cost + HIDDEN
    average = fit(price, 10 + 2 * price + 2 * HIDDEN + NOISE, unit * cost).average_effect()
    assert abs(average.estimate - 2) < 2.5 * average.std_error < 0.1


def test_a_bias_that_varies_is_not_taken_for_an_effect_that_does():
    taken = OFFERED & (HIDDEN > -0.3)
    forest = fit(taken, taken + 2 * X[:, 0] * HIDDEN + NOISE)
    assert forest.predict(X).std() < 0.25  # the bias has 1.2
    lower, upper = forest.predict_interval(X).T
    assert np.mean((lower < 1) & (upper > 1)) > 0.9


def test_the_effect_given_modifiers_is_over_the_compliers():
    taken = OFFERED & (np.where(X[:, 0] > 0, -0.84, 0.84) < HIDDEN)  # 80% and 20% comply
    y = taken * (np.where(X[:, 0] > 0, 1, 3) + X[:, 1]) + (HIDDEN + NOISE) / 2
    forest = InstrumentalForest(30, modifiers=[1], random_state=0)
    forest.fit(X, y, taken, instrument=OFFERED)
    assert np.mean((forest.predict(X) - 1.4 - X[:, 1]) ** 2) < 0.04  # over everyone it is 2


def test_rows_where_no_one_complies_get_wide_intervals_around_the_average():
    swayed = X[:, 0] > 0
    taken = np.where(swayed, OFFERED & (HIDDEN > -1), HIDDEN > 0)
    effect = np.where(swayed, 1, 3)
    forest = fit(taken, taken * effect + HIDDEN)
    lower, upper = forest.predict_interval(X).T
    assert np.mean((lower < effect) & (effect < upper)) > 0.9
    assert np.median((upper - lower)[swayed]) < 1.5
    assert np.abs(np.median(forest.predict(X[~swayed])) - 1) < 1


def test_intervals_are_wider_where_few_comply():
    keen = X[:, 0] > 0
    taken = OFFERED & (np.where(keen, -1.3, 0.7) < HIDDEN)  # 90% and 24% comply
    width = np.diff(fit(taken, taken + HIDDEN + NOISE).predict_interval(X))
    assert np.median(width[~keen]) > 1.8 * np.median(width[keen])


@pytest.mark.parametrize("flipped", [False, True])
def test_a_policy_gains_only_what_its_compliers_do(flipped):
    keen = X[:, 0] > 0
    complies, effect = np.where(keen, -1.3, 0.5) < HIDDEN, np.where(keen, 3, -4)
    taken, forest = OFFERED & complies, InstrumentalForest(30, random_state=0)
    result = evaluate(forest, X, taken * effect + NOISE, taken, instrument=OFFERED ^ flipped)
    for found, truth in [(result.policy_value(), effect), (result.policy_value(cost=1), 2 * keen)]:
        assert found.estimate == pytest.approx(np.mean(complies * truth), abs=0.12)
    shares = np.linspace(0, 1, 41)
    gains = [result.policy_value(share, versus="random").estimate for share in shares]
    assert np.trapezoid(gains, shares) == pytest.approx(result.qini.estimate, abs=0.01)


def test_few_compliers_keep_their_own_effect_beside_keen_rows_of_their_id():
    keen, person = X[:, 0] > 0, np.arange(4000) // 4
    level = np.random.default_rng(1).normal(size=1000)[person]
    offered = level + np.random.default_rng(2).normal(size=4000) > 0
    complies, effect = np.where(keen, -1.3, 0.5) < HIDDEN, np.where(keen, 3, -4)
    taken = offered & complies
    table = pd.DataFrame(X, columns=[*"abcd"]).assign(id=pd.Categorical(person))
    y = taken * effect + 3 * level + HIDDEN + NOISE
    forest = InstrumentalForest(random_state=0).fit(table, y, taken, instrument=offered)
    assert forest.predict(table)[~keen].mean() < -1.5
    assert forest.average_effect().estimate == pytest.approx(effect[complies].mean(), abs=0.3)
