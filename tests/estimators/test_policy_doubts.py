"""A policy and its value allow for what the rows cannot show, as an average does."""

from copy import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import hterf
from hterf._causal.overlap import lacking_levels

RNG = np.random.default_rng(1)
X = pd.DataFrame(RNG.normal(size=(3000, 4))).add_prefix("x")
NOISE, DRAW = RNG.normal(size=3000), RNG.random(3000)
TREATED = DRAW < 0.5


def forest(**parameters):
    return hterf.CausalForest(30, random_state=0, **parameters)


def test_a_gain_beyond_the_follow_up_is_as_unsure_as_the_average():
    time = np.random.default_rng(2).exponential(np.where(TREATED, 20, 10))
    followed = np.where(X["x0"] > 0, 3, 30)
    fitted = hterf.CausalSurvivalForest(30, horizon=12, random_state=0)
    fitted.fit(X, np.minimum(time, followed), TREATED, event=time <= followed)
    everyone = fitted.evaluate_policy([True] * 3000).gain
    assert everyone.std_error == pytest.approx(fitted.average_effect().std_error, rel=0.1)
    assert fitted.evaluate_policy(X["x0"] < -0.2).gain.std_error < everyone.std_error / 5


def test_a_gain_at_a_dose_that_no_one_got_is_unsure():
    fitted = hterf.DoseForest(30, random_state=0).fit(X, 3 * TREATED + NOISE, 10.0 * TREATED)
    between, given = (fitted.evaluate_policy([d] * 3000, doses=[0, 2, 10]).gain for d in (2, 10))
    assert between.std_error > 1
    assert given.std_error < 0.1


@pytest.mark.parametrize("method", ["policy", "gain_curve"])
def test_slopes_alone_give_no_policy_and_cost_no_refit(method, monkeypatch):
    fitted = hterf.DoseForest(10, modifiers=["x0"], random_state=0)
    fitted.fit(X, DRAW * X["x0"] + NOISE, DRAW)
    monkeypatch.delattr("hterf._estimators.decisions.cross_fits")
    with pytest.raises(ValueError, match=r"with modifiers fits only a slope.* Use policy_tree"):
        getattr(fitted, method)(doses=[0.2, 0.8])
    assert fitted.policy_tree(doses=[0.2, 0.8]).feature_names == ("x0",)


def test_a_gain_is_refused_where_rows_lack_the_arm_and_the_control_too():
    arm = np.where(X["x0"] > 0, "a", np.array([*"nab"])[(3 * DRAW).astype(int)])
    fitted = forest(control="n").fit(X, 2 * (arm == "b") + NOISE, arm)
    with pytest.raises(ValueError, match="no comparable row"):
        fitted.evaluate_policy(np.where(X["x0"] > 0, "b", "n"))["no one"]
    with pytest.raises(ValueError, match=r"as (4\d|5\d)% of that population"):
        fitted.average_effect()["b"]


def test_a_few_unmatched_rows_do_not_empty_a_tree():
    treated = expit(1.5 * X["x0"] + X["x1"] + X["x2"]) > DRAW
    assert forest().fit(X, 2 * treated + X["x0"] + NOISE, treated).policy_tree().shares[True] > 0.7


def test_a_tree_cuts_off_a_small_group_that_never_got_the_arm():
    treated = TREATED & (X["x0"] > -1.5)
    tree = forest().fit(X, 2 * treated + NOISE, treated).policy_tree()
    assert not tree.assign(X)[X["x0"] < -1.6].any()
    assert tree.shares[True] > 0.88


def test_the_lightest_row_vetoes_an_arm_that_many_never_got():
    treated = TREATED & (X["x0"] + X["x1"] < 1)
    decision = forest().fit(X, 2 * treated + NOISE, treated)._decision(1, None, None)
    allowed = decision.allowed[:, 1]
    light = replace(decision, sample=replace(decision.sample, weight=np.where(allowed, 1, 1e-9)))
    vars(light)["overlap"] = decision.overlap
    arms = light.tree(list(X), 2, None).assign(X)
    assert arms.any() and not arms[~allowed].any()


def test_stores_that_are_a_column_are_judged_as_they_are_learned():
    store = np.arange(3000) % 30
    frame, effect = X.assign(store=pd.Categorical(store)), np.where(store % 2, 1, -1)
    y = TREATED * effect + NOISE
    fitted = forest().fit(frame, y, TREATED, groups=store)
    assert fitted.policy().evaluate().gain.estimate == pytest.approx(0.5, abs=0.1)
    assert fitted.segments().p_value < 0.001
    assert hterf.evaluate(fitted, frame, y, TREATED, groups=store).heterogeneity_p_value < 0.001


def stores_without_an_arm(n_stores):
    rng = np.random.default_rng(n_stores)
    store = rng.integers(n_stores, size=3000)
    never = (rng.random(n_stores) < 0.3)[store]
    return store, never, (DRAW * (3 - never)).astype(int)


@pytest.mark.parametrize(("n_stores", "kind"), [(70, int), (70, "category"), (200, "category")])
def test_stores_that_never_offer_an_arm_get_neither_it_nor_an_average(n_stores, kind):
    store, never, arm = stores_without_an_arm(n_stores)
    rows = X.assign(store=pd.Series(store, dtype=kind))
    fitted = forest(control=0).fit(rows, arm + NOISE, arm)
    with pytest.raises(ValueError, match="overlap too little"):
        fitted.average_effect()[2]
    assert fitted.average_effect()[1].estimate == pytest.approx(1, abs=0.15)
    given = fitted.policy().assign(rows) == 2
    assert given[never].mean() < 0.05
    assert given[~never].mean() > 0.95
    assert "Arms are kept from rows unlike any that got them: 2 from" in repr(
        fitted.policy_tree().evaluate()
    )


@pytest.mark.parametrize("spread", [0, 0.7])
def test_stores_that_lack_an_arm_by_chance_are_not_unmatched(spread):
    for n_stores in (100, 200, 400, 1000):
        rng = np.random.default_rng(n_stores)
        store = rng.integers(n_stores, size=3000)
        treated = expit(spread * rng.normal(size=n_stores) - 1)[store] > DRAW
        sample = forest().fit(X.assign(store=store), NOISE, treated)._sample
        assert not lacking_levels(sample).any()


@pytest.mark.parametrize("known", [False, True])
def test_a_tree_keeps_an_arm_from_a_small_group_that_never_gets_it(known):
    minor = np.arange(3000) < 100
    arm, rows = (DRAW * (3 - minor)).astype(int), X.assign(minor=minor)
    best = np.where(X["x0"] > 0, 2 * (X["x1"] > -1), X["x2"] > 0)
    chances = {0: 1 / (3 - minor), 1: 1 / (3 - minor), 2: ~minor / 3}
    propensity = pd.DataFrame(chances) if known else None
    fitted = forest(control=0).fit(rows, 3 * (arm == best) + NOISE, arm, propensity=propensity)
    given = fitted.policy_tree().assign(rows) == 2
    assert not given[minor].any()
    assert given.any()


@pytest.mark.parametrize("grouped", [False, True])
def test_a_number_that_describes_a_randomised_school_is_no_id(grouped):
    rng = np.random.default_rng(0)
    school = rng.integers(150, size=3000)
    treated = (rng.random(150) < 0.5)[school] & (DRAW < 0.8)
    rows = X.assign(
        pupils=rng.integers(100, 2000, 150)[school], age=rng.integers(90, size=150)[school]
    )
    rows = rows if grouped else rows.drop(columns="age")
    fitted = forest().fit(rows, treated + NOISE, treated, groups=school if grouped else None)
    assert not lacking_levels(fitted._sample).any()
