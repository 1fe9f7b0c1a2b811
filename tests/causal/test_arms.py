"""Several arms, and effects that may depend on a few columns only."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import hterf
from hterf import CausalForest
from hterf._causal.propensity import tempered

RNG = np.random.default_rng(0)
X, NOISE, DRAW = RNG.normal(size=(3000, 5)), RNG.normal(size=3000), RNG.random(3000)


def test_effects_are_against_the_control_in_the_order_of_the_labels():
    position = (4 * DRAW).astype(int)
    forest = CausalForest(60, control=10, random_state=0)
    forest.fit(X, position + NOISE, np.array([0, 5, 10, 1000])[position])
    assert forest.treatments_ == (10, 0, 5, 1000)
    assert_allclose(forest.predict(X).mean(axis=0), [-2, -1, 1], atol=0.15)
    outcomes = forest.predict_outcomes(X)
    assert_allclose(outcomes.mean(axis=0), [2, 0, 1, 3], atol=0.12)
    assert_allclose(outcomes[:, 1:] - outcomes[:, :1], forest.predict(X), atol=1e-12)
    assert forest.predict_interval(X).shape == (3000, 3, 2)
    assert forest.oob_prediction_.shape == (3000, 3)


@pytest.mark.slow
def test_confounded_arms_that_differ_are_not_blurred():
    chances = softmax(np.column_stack([0 * NOISE, X[:, 0], -X[:, 0]]) / 2, axis=1)
    arm = (DRAW[:, None] > chances.cumsum(axis=1)).sum(axis=1)
    effects = np.column_stack([0 * NOISE, X[:, 1], 2.0 * (X[:, 2] > 0)])
    y = 2 * X[:, 0] + np.choose(arm, effects.T) + NOISE
    forest = CausalForest(control=0, random_state=0).fit(X, y, arm)
    assert (np.mean((forest.predict(X) - effects[:, 1:]) ** 2, axis=0) < 0.06).all()
    assert_allclose(forest.propensity_.sum(axis=1), 1)
    assert np.abs(forest.propensity_ - chances).mean() < 0.03


@pytest.mark.slow
def test_arms_that_are_alike_share_their_rows():
    arm, effect = (8 * DRAW).astype(int), np.sin(2 * X[:, 0])
    y, pair = (arm > 0) * effect + NOISE, arm < 2
    together = CausalForest(30, control=0, random_state=0).fit(X, y, arm).predict(X)[:, 0]
    alone = CausalForest(30, random_state=0).fit(X[pair], y[pair], arm[pair]).predict(X)
    assert np.mean((together - effect) ** 2) < 0.8 * np.mean((alone - effect) ** 2)


def test_an_arm_without_overlap_stops_no_other():
    arm = np.array(list("abc"))[(3 * DRAW).astype(int)]
    arm[(arm == "c") & (X[:, 0] < 0)] = "a"
    forest = CausalForest(20, control="a", random_state=0).fit(X, (arm == "b") + NOISE, arm)
    averages = forest.average_effect()
    assert averages["b"].estimate == pytest.approx(1, abs=0.12)
    with pytest.raises(ValueError, match="overlap too little"):
        averages["c"]


@pytest.mark.parametrize("labels", ["aac", "abc"])
def test_intervals_widen_where_an_arm_is_never_given(labels):
    arm = np.array(list(labels))[(3 * DRAW).astype(int)]
    arm[(arm == "c") & (X[:, 0] < 0)] = "a"
    effect = np.where(X[:, 0] < 0, 0.0, 1.0)
    forest = CausalForest(30, control="a", random_state=0).fit(
        X, (arm == "c") * effect + NOISE, arm
    )
    lower, upper = forest.predict_interval(X).reshape(len(X), -1, 2).T
    assert np.mean((lower[-1] < effect) & (effect < upper[-1])) > 0.93
    assert np.median((upper - lower)[-1, X[:, 0] > 0]) < 1
    assert labels == "aac" or (upper - lower)[0].mean() < 1


def test_arms_with_unrelated_effects_lose_little_to_the_term_that_they_share():
    arm, effects = (3 * DRAW).astype(int), np.column_stack([np.tanh(X[:, 0]), np.abs(X[:, 1])])
    y = np.choose(arm, [0, *effects.T]) + NOISE
    together = CausalForest(50, control=0, random_state=0).fit(X, y, arm).predict(X)
    apart = [
        CausalForest(50, control=0, random_state=0).fit(X[rows], y[rows], arm[rows]).predict(X)
        for rows in (arm != 2, arm != 1)
    ]
    errors = [np.mean((each - effects) ** 2) for each in (together, np.column_stack(apart))]
    assert errors[0] < 1.3 * errors[1], errors


def test_modifiers_give_the_mean_effect_given_those_columns(tmp_path):
    treated = np.where(X[:, 0] > 0, 0.5, 0.05) > DRAW
    y, frame = treated * (X[:, 1] + 2 * (X[:, 0] > 0)) + NOISE, pd.DataFrame(X).add_prefix("x")
    forest = CausalForest(modifiers=["x1"], random_state=0).fit(frame, y, treated)
    assert_allclose(np.polyfit(X[:, 1], forest.predict(frame), 1), [1, 1], atol=0.2)
    forest.save(tmp_path / "model")
    model = hterf.load(tmp_path / "model")
    assert model.feature_names == ("x1",)
    assert_allclose(model.predict(frame[["x1"]]), forest.predict(frame))


def test_the_interval_given_modifiers_allows_for_rows_that_lack_an_arm():
    treated = (X[:, 0] > 0) & (DRAW < 0.5)  # whose effect is 1.8, where everyone's is 1
    forest = CausalForest(30, modifiers=[1], random_state=0)
    lower, upper = forest.fit(X, treated * (1 + X[:, 0]) + NOISE, treated).predict_interval(X).T
    assert lower.max() < 1 < upper.min()


@pytest.mark.parametrize("modifiers", [[], ["age"], [[0]]])
def test_modifiers_must_be_columns(modifiers):
    with pytest.raises(ValueError, match="modifiers must"):
        CausalForest(modifiers=modifiers).fit(X, NOISE, DRAW < 0.5)


@pytest.mark.parametrize("column", [X[:, 0], X[:, 0] > 0], ids=["number", "flag"])
def test_arms_that_never_meet_are_not_compared(column):
    north = X[:, 0] > 0
    arm = np.where(DRAW < 0.5, "no", np.where(north, "A", "B"))
    y, frame = (arm != "no") * (1 + 2 * north) + NOISE, np.column_stack([column, X[:, 1:]])
    contrasts = (
        CausalForest(20, control="no", random_state=0).fit(frame, y, arm).contrasts("overlap")
    )
    assert contrasts["A", "no"].estimate == pytest.approx(3, abs=0.2)
    with pytest.raises(ValueError, match="X all but decides between the two"):
        contrasts["B", "A"]


def test_chances_that_the_rows_refute_are_tempered_until_their_weights_add_up():
    rng = np.random.default_rng(0)
    chance, weight = rng.uniform(0.1, 0.9, 5000), np.ones(5000)
    flag = rng.random(5000) < chance
    assert np.abs(tempered(flag, weight, chance) - chance).max() < 0.03
    chance[:50] = 1e-6
    mended, share = tempered(flag, weight, chance), flag.mean()
    ratios = np.where(flag, share / mended, (1 - share) / (1 - mended))
    assert ratios.mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("standing_out", [0, 0.8])
def test_alike_arms_share_their_level_and_one_that_differs_keeps_its_own(standing_out):
    arm = (16 * DRAW).astype(int)
    y = 0.5 * (arm > 0) + standing_out * (arm == 1) + NOISE
    forest = CausalForest(control=0, random_state=0).fit(X, y, arm)
    predicted = forest.predict(X).mean(axis=0)
    unpooled = np.array([each.estimate for each in forest.average_effect().values()])
    assert predicted[1:].std() < unpooled[1:].std() / 2
    assert predicted[0] - predicted[1:].mean() == pytest.approx(standing_out, abs=0.12)
    assert_allclose(forest.oob_prediction_.mean(axis=0), predicted, atol=0.01)
