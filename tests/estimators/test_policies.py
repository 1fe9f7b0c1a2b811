"""Policies and policy trees, as a user calls them."""

import pickle
import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from fuzzing import mutant

import hterf
from hterf._scoring.scorer import as_scorer, loads

COSTS = {"coupon": "price", "call": 9}


def columns(n_rows=4000, seed=0, n_columns=5):
    rng = np.random.default_rng(seed)
    return rng, pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")


def fit(X, y, treatment, control=None, **data):
    forest = hterf.CausalForest(30, control=control, random_state=0, n_jobs=1)
    return forest.fit(X, y, treatment, **data)


def near(result, truth):
    return abs(result.estimate - truth) < 3.5 * result.std_error


def reloaded(policy, folder):
    policy.save(folder / "policy.hterf")
    return hterf.load(folder / "policy.hterf")


@pytest.fixture(scope="module")
def offers():
    """A coupon adds 3, and is free for half of the rows. A call adds 6."""
    rng, X = columns()
    X["price"] = 2.0 * (np.arange(len(X)) % 2)
    arm = rng.integers(3, size=len(X))
    y = 3 * arm + rng.normal(size=len(X))
    return X, fit(X, y, np.array(["none", "coupon", "call"])[arm], "none")


@pytest.fixture(scope="module")
def churn():
    rng, X = columns()
    treated = rng.random(len(X)) < 0.5
    y = pd.Series(rng.random(len(X)) < 0.3 - 0.2 * treated * np.sign(X["x0"]), name="churn")
    return X, fit(X, y, treated)


@pytest.fixture(scope="module")
def patchy():
    """The best arm, 1000, was offered only where x0 > 0. One row has a label of its own."""
    rng, X = columns(3000)
    X["mail"] = ["ann@example.org", *rng.choice(["home", "work"], len(X) - 1)]
    arm = rng.integers(np.where(X["x0"] > 0, 3, 2))
    y = arm * (1 + (X["mail"] == "work")) + rng.normal(size=len(X))
    return X, fit(X, y, np.array([10, 5, 1000])[arm], 10)


def test_less_is_better_for_churn(churn):
    X, forest = churn
    for policy in (forest.policy(value=-1), forest.policy_tree(1, value=-1)):
        assert np.mean(policy.assign(X) == (X["x0"] > 0)) > 0.93
        assert "Less churn is better" in str(policy)
        result = policy.evaluate()
        assert all(near(each, 0.1) for each in result.values())
        assert result.gain.lower > 0


def test_a_cap_buys_the_cheapest_gains_first(offers):
    X, forest = offers
    policy = forest.policy(cost=COSTS, spend=0.5)
    arms, free = policy.assign(X), X["price"] == 0
    assert (arms[free] == "coupon").all()
    assert Counter(arms[~free]) == {"coupon": 1000, "none": 1000}
    assert policy.spend == pytest.approx(0.5)
    assert policy.shares == pytest.approx({"none": 0.25, "call": 0, "coupon": 0.75})
    result = policy.evaluate()
    assert result.best_arm == "coupon"
    assert near(result.gain, 1.75)
    assert near(result.rivals["best single arm"], 1)
    assert near(result.rivals["random choice"], 1.5)
    assert near(result["random choice"], 0.25)


def test_the_gain_curve_bends_where_the_better_arm_takes_over(offers):
    curve = offers[1].gain_curve(cost={"coupon": 0.5, "call": 2}, n_points=4)
    assert list(curve) == [0, 0.5, 1, 1.5, 2]
    truth = [0, 2.5, 3, 3.5, 4]
    assert [each.estimate for each in curve.values()] == pytest.approx(truth, abs=0.15)
    assert curve.single_arm == pytest.approx([0, 2.5, 2.5, 3, 4], abs=0.15)
    assert "best single arm" in str(curve)


def test_a_rule_of_ones_own_is_valued_as_the_average_effects_are(offers):
    X, forest = offers
    result = forest.evaluate_policy(np.full(len(X), "call"), value=2, cost={"call": 9})
    average = forest.average_effect()["call"]
    assert result.gain.estimate == pytest.approx(2 * average.estimate - 9, abs=0.01)
    assert result.gain.std_error == pytest.approx(2 * average.std_error, rel=0.05)
    with pytest.raises(ValueError, match="arms must hold the labels 'none', 'call', 'coupon'"):
        forest.evaluate_policy(np.ones(len(X)))


@pytest.mark.parametrize("budget", [0, 0.01, 0.3, 1])
def test_a_constant_effect_keeps_the_budget_in_any_batch(budget):
    rng, X = columns(1000)
    treated = rng.random(1000) < 0.5
    forest = fit(X, 2.0 * treated, treated)
    assert np.ptp(forest.predict(X)) == 0
    policy = forest.policy(budget=budget)
    arms = policy.assign(X)
    assert arms.mean() == budget
    assert (policy.assign(X[::-3]) == arms[::-3]).all()
    assert [policy.assign_one(row) for row in X[:50].to_dict("records")] == arms[:50].tolist()
    assert policy.assign(columns(20_000, seed=1)[1]).mean() == pytest.approx(budget, abs=0.04)


def test_identical_rows_are_parted_by_id(tmp_path):
    rng = np.random.default_rng(0)
    X, treated = rng.integers(2, size=(2000, 2)), rng.random(2000) < 0.5
    forest = fit(X, treated * (1 + X[:, 0]) + rng.normal(size=2000), treated)
    with pytest.raises(ValueError, match="ids="):
        forest.policy(budget=0.1).assign(X)
    ids = [f"customer {k}" for k in range(2000)]
    policy = reloaded(forest.policy(budget=0.1, ids=ids), tmp_path)
    arms = policy.assign(X, ids=ids)
    assert arms.sum() == 200 == arms[X[:, 0] == 1].sum()
    for k in (arms.argmax(), arms.argmin()):
        assert policy.assign_one({"x0": X[k, 0], "x1": X[k, 1]}, id=ids[k]) == arms[k]
    with pytest.raises(ValueError, match="ids is missing"):
        policy.assign(X[:2], ids=["a", None])


@pytest.mark.parametrize("seed", range(3))
def test_a_cap_among_identical_rows_holds_for_ids_that_are_yet_to_come(seed):
    rng = np.random.default_rng(seed)
    X, treated = rng.integers(2, size=(600, 1)), rng.random(600) < 0.5
    policy = fit(X, treated + rng.normal(size=600), treated).policy(budget=0.1)
    arms = policy.assign(rng.integers(2, size=(50_000, 1)), ids=np.arange(50_000) + 10**6)
    assert arms.mean() == pytest.approx(0.1, rel=0.05)


def test_costs_may_be_a_series_and_a_policy_is_no_model():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(300, 2)), rng.choice(["a", "b"], 300)
    forest = hterf.CausalForest(10, control="a").fit(X, (arm == "b") + X[:, 0], arm)
    policy = forest.policy(cost=pd.Series({"b": 0.25}))
    assert policy.spend == 0.25
    with pytest.raises(TypeError, match="A policy runs by its own assign"):
        as_scorer(policy)


def test_a_cap_on_many_rows_is_set_on_some_of_them(offers, monkeypatch):
    X, forest = offers
    monkeypatch.setattr("hterf._inference.policies.MOST_ROWS", 2000)
    monkeypatch.setattr("hterf._inference.policies.ENOUGH_SPENDERS", 500)
    common, rare = (np.mean(forest.policy(budget=b).assign(X) == "call") for b in (0.5, 0.01))
    assert 0 < abs(common - 0.5) < 0.025
    assert rare == 0.01


@pytest.mark.parametrize("call", ["policy", "policy_tree"])
def test_no_policy_gives_an_arm_to_rows_that_never_got_it(patchy, call, tmp_path):
    policy = reloaded(getattr(patchy[1], call)(), tmp_path)
    new = columns(20_000, seed=1)[1].assign(mail="home")
    arms = policy.assign(new)
    assert set(arms[new["x0"] < 0]) <= {5, 10}
    assert np.mean(arms[new["x0"] > 0] == 1000) > 0.75
    assert b"example.org" not in (tmp_path / "policy.hterf").read_bytes()
    assert b"example.org" not in pickle.dumps(getattr(patchy[1], call)())


def test_a_rule_that_needs_what_was_never_tried_is_not_valued(patchy):
    X, forest = patchy
    with pytest.raises(ValueError, match="no comparable row"):
        _ = forest.evaluate_policy(np.full(len(X), 1000)).gain


def test_a_tree_of_noise_claims_no_gain():
    rng, X = columns(1000, n_columns=20)
    forest = fit(X, rng.normal(size=1000), rng.random(1000) < 0.5)
    policy = forest.policy_tree()
    assert forest.evaluate_policy(policy.assign(X)).gain.lower > 0  # on the rows that chose it
    gain = policy.evaluate().gain
    assert gain.lower < 0 < gain.upper
    assert min(by_hand(rule, X).sum() for rule in policy.rules) >= 60


def by_hand(rule, X):
    rule = re.sub(r"\((\w+) ([^()]*) or missing\)", r"(\1 \2 or \1 != \1)", rule)
    rule = re.sub(r"\{(.*?)\}", lambda listed: str(listed[1].split(", ")), rule)
    for words, code in (("is not missing", r"\1 == \1"), ("is missing", r"\1 != \1")):
        rule = re.sub(rf"(\w+) {words}", code, rule)
    rule = re.sub(r"is (\w+)", r"== '\1'", re.sub(r"is not (\w+)", r"!= '\1'", rule))
    return X.eval(rule, engine="python").to_numpy()


@pytest.mark.parametrize("max_depth", [1, 2, 4])
def test_printed_rules_applied_by_hand_equal_assign(max_depth, tmp_path):
    rng, X = columns(2000)
    X["x0"] = np.where(rng.random(2000) < 0.2, np.nan, X["x0"] * 1e-6)
    X["city"] = rng.choice(["Lille", "Lyon", "Nice", None], 2000)
    effect = np.where(X["x0"] <= 0, -1 + 1.5 * (X["city"] == "Nice") * (max_depth > 1), 1)
    treated = rng.random(2000) < 0.5
    policy = fit(X, treated * effect + rng.normal(size=2000), treated).policy_tree(max_depth)
    assert np.mean(policy.assign(X) == (effect > 0)) > 0.9
    assert str(reloaded(policy, tmp_path)) == str(policy)
    unseen = X.mask(rng.random(X.shape) < 0.2).replace("Lyon", "Metz")
    for rows in (X, unseen):
        met = np.array([by_hand(rule, rows) for rule in policy.rules])
        assert (met.sum(axis=0) == 1).all()
        assert (np.array(list(policy.rules.values()))[met.argmax(0)] == policy.assign(rows)).all()


def test_a_dose_is_raised_while_it_pays(tmp_path):
    rng, X = columns(2000)
    dose = rng.uniform(0, 20, 2000)
    y = dose * np.where(X["x0"] > 0, 0.5, 0.1) + rng.normal(size=2000)
    forest = hterf.DoseForest(30, random_state=0, n_jobs=1).fit(X, y, dose)
    options = {"doses": [20, 0, 10], "cost": 0.3}
    for policy in (forest.policy(**options), forest.policy_tree(1, **options)):
        assert np.mean(reloaded(policy, tmp_path).assign(X) == 20 * (X["x0"] > 0)) > 0.95
    assert near(policy.evaluate().gain, 2)
    capped = forest.policy(doses=[0, 10, 20], cost={10: 1, 20: 8}, spend=0.25).assign(X)
    assert Counter(capped[X["x0"] > 0]).keys() == {0, 10}
    assert np.sum(capped == 10) == 500
    for doses in (None, [10], [0, 100]):
        with pytest.raises(ValueError, match="doses"):
            forest.policy(doses=doses)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": {"cupon": 2}}, "cost names 'cupon', but the arms are"),
        ({"cost": {"call": -1}}, "cost of 'call' must be a finite number of 0 or more"),
        ({"cost": {"call": None}}, "cost of 'call' must be"),
        ({"cost": np.nan}, "cost must be"),
        ({"cost": [1, 2]}, "pass a dict"),
        ({"cost": "prize"}, "not a numeric column"),
        ({"cost": "x0"}, "'x0' gives a cost, but is missing, negative"),
        ({"value": 0}, "value must be"),
        ({"budget": 30}, "budget must be a share"),
        ({"cost": 1, "spend": -1}, "spend must be"),
        ({"spend": 1}, "nothing has a cost"),
        ({"cost": 1, "spend": 1, "budget": 0.5}, "one cap"),
        ({"cost": dict.fromkeys(["none", "call", "coupon"], 2), "spend": 1}, "cheapest choice"),
        ({"doses": [0, 1]}, "DoseForest"),
    ],
)
def test_bad_arguments_are_named(offers, options, message):
    with pytest.raises(ValueError, match=message):
        offers[1].policy(**options)


def test_a_new_row_without_its_cost_is_refused(offers):
    X, forest = offers
    with pytest.raises(ValueError, match="'price' gives a cost"):
        forest.policy(cost=COSTS).assign(X.assign(price=np.nan))


def test_a_policy_outlives_a_refit_of_its_estimator():
    rng, X = columns(300)
    treated = rng.random(300) < 0.5
    forest = fit(X, 5 * treated + rng.normal(size=300), treated)
    policy = forest.policy()
    forest.fit(X, rng.normal(size=300), treated)
    assert near(policy.evaluate().gain, 5)


def test_a_saved_policy_needs_numpy_alone(offers, tmp_path):
    X, forest = offers
    loaded = reloaded(forest.policy(cost=COSTS, spend=0.5), tmp_path)
    with pytest.raises(ValueError, match="no training rows"):
        loaded.evaluate()
    code = (
        f"import sys, hterf; print(hterf.load('policy.hterf').assign_one({X.iloc[0].to_dict()}),"
        "*{'pandas', 'scipy', 'sklearn'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.split() == ["coupon"]


@pytest.mark.slow
def test_mutated_files_are_refused_or_safe(offers, patchy):
    rng, outcomes = np.random.default_rng(0), Counter()
    policies = [offers[1].policy(cost=COSTS, spend=0.5), patchy[1].policy_tree(3)]
    files = [policy.__reduce__()[1][0] for policy in [*policies, patchy[1].policy(budget=0.5)]]
    for k in range(900):
        try:
            policy = loads(mutant(rng, files[k % 3]))
        except hterf.ModelFileError:
            outcomes["refused"] += 1
            continue
        row = dict.fromkeys(policy.feature_names) | {"price": 1}
        with np.errstate(all="ignore"):
            assert policy.assign_one(row, id=1) in policy.treatments
        assert "is better" in str(policy)
        outcomes["loaded"] += 1
    assert min(outcomes["loaded"], outcomes["refused"]) > 30


def test_rules_use_only_the_modifiers(tmp_path):
    rng, X = columns(1000)
    treated = rng.random(1000) < 0.5
    y = treated * (3 * X["x0"] + 2 * X["x3"]) + rng.normal(size=1000)
    forest = hterf.CausalForest(20, modifiers=["x3"], random_state=0, n_jobs=1).fit(X, y, treated)
    assert set(re.findall(r"x\d", str(forest.segments()))) == {"x3"}
    for policy in (forest.policy(budget=0.2), forest.policy_tree()):
        arms = reloaded(policy, tmp_path).assign(X[["x3"]])
        assert arms[X["x3"] > 1.2].all()
        assert (arms == policy.assign(X.to_numpy())).all()


def test_a_curve_on_which_nothing_pays_is_one_point(churn):
    assert list(churn[1].gain_curve(cost=100)) == [0]
