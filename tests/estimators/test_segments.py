"""Segments, as a user calls them."""

import numpy as np
import pandas as pd
import pytest

import hterf
from hterf._inference.segments import held_out_rows


def trial(n=1500, spread=1.0, seed=0):
    """The effect is 2 + spread * sign(x0)."""
    rng = np.random.default_rng(seed)
    X, treated = rng.normal(size=(n, 4)), rng.random(n) < 0.5
    return X, X[:, 1] + treated * (2 + spread * np.sign(X[:, 0])) + rng.normal(size=n), treated


def forest(**parameters):
    return hterf.CausalForest(random_state=0, n_jobs=1, **parameters)


def near(result, truth):
    return abs(result.estimate - truth) < 3 * result.std_error


def test_segments_recover_rules_on_categories_and_missing_values():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": np.where(rng.random(4000) < 0.2, np.nan, rng.integers(20, 60, 4000)),
            "city": rng.choice(["Lille", "Lyon", "Nice", "<b>"], 4000),
        }
    )
    effect = np.where(X["city"] == "<b>", 6, np.where(X["age"] < 35, 0, 2))
    treated = rng.random(4000) < 0.5
    y = treated * effect + rng.normal(size=4000)
    segments = forest().fit(X, y, treatment=treated).segments()
    assert list(segments) == [
        "city is <b>",
        "city in {Lille, Lyon, Nice} and (age > 34 or missing)",
        "city in {Lille, Lyon, Nice} and age <= 34",
    ]
    assert all(map(near, segments.values(), (6, 2, 0)))
    assert segments.p_value < 1e-10
    assert (np.array([6, 2, 0])[segments.assign(X)] == effect).all()
    assert segments.shares == pytest.approx(np.bincount(segments.assign(X)) / 4000, abs=0.03)
    assert "<b>" not in segments._repr_html_()


def test_segments_chosen_by_noise_show_no_difference():
    estimator = hterf.HTERF(n_estimators=10, random_state=0, n_jobs=1)
    found = [estimator.fit(*trial(600, 0, seed)).segments() for seed in range(12)]
    p_values = [segments.p_value for segments in found if len(segments) > 1]
    assert len(p_values) <= len(found) / 3
    assert all(segments.p_value > 0.005 for segments in found)
    estimates = [each for segments in found for each in segments.values()]
    assert np.mean([each.lower < 2 < each.upper for each in estimates]) > 0.75


def test_the_measuring_rows_do_not_choose_the_rules():
    X, y, treated = trial(spread=0)
    model = forest().fit(X, y, treatment=treated)
    measuring = held_out_rows(model._study(), model._seed)
    model.fit(X, y + 6 * measuring * (treated - 0.5) * np.sign(X[:, 2]), treatment=treated)
    assert model.feature_importances_.argmax() == 2
    assert model.segments().p_value > 0.01


def test_an_arm_too_small_to_divide_is_one_segment():
    X, y, _ = trial(200)
    assert list(forest().fit(X, y, treatment=np.arange(200) < 8).segments()) == ["everyone"]


def test_a_constant_effect_is_one_segment():
    X, _, treated = trial(300)
    segments = forest().fit(X, np.ones(300), treatment=treated).segments()
    assert list(segments) == ["everyone"]
    assert not segments.assign(X).any()


@pytest.mark.slow
def test_a_small_harmed_group_is_set_apart():
    found = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"a": rng.choice(["P", "Q"], 5000), "b": rng.choice(list("KLMN"), 5000)})
        X["x"], treated = rng.normal(size=5000), rng.random(5000) < 0.5
        effect = 0.15 * (X["a"] == "P") - 0.25 * ((X["a"] == "Q") & (X["b"] == "L"))
        y = rng.random(5000) < 0.45 + treated * effect
        rules = list(forest(n_estimators=10).fit(X, y, treated).segments())
        found += set(rules[-1].split(" and ")) == {"a is Q", "b is L"}
    assert found >= 8


def test_each_arm_has_its_own_segments_and_a_flag_reads_as_one():
    rng = np.random.default_rng(0)
    X, arm = (
        pd.DataFrame(rng.integers(2, size=(1200, 2)), columns=["mens", "womens"]),
        rng.integers(3, size=1200),
    )
    y = 2 * (arm == 1) * X["mens"] + 2 * (arm == 2) * X["womens"] + rng.normal(size=1200)
    segments = forest(control=0).fit(X, y, arm).segments(1)
    assert list(segments[1]) == ["mens is true", "mens is false"]
    assert list(segments[2]) == ["womens is true", "womens is false"]
