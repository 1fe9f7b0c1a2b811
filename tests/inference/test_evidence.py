"""What each kind of study says of itself, as a user asks for it."""

import inspect
import math
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from kinds import HOSTILE, KINDS, fitted, study
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.exceptions import NotFittedError

import hterf


def near(result, truth):
    return abs(result.estimate - truth) < 3.5 * result.std_error < 1


def test_an_arm_without_overlap_stops_no_other():
    result = fitted("arms").average_effect()
    assert list(result) == list(fitted("arms").treatments_[1:])
    assert near(result["a"], 1) and near(result[HOSTILE], 2)
    with pytest.raises(ValueError, match=r"arm 'c'.*overlap too little"):
        result["c"]
    assert "overlap too little" in str(result)
    assert result == fitted("arms").average_effect() != fitted("arms").average_effect(level=0.9)
    assert pd.DataFrame(result.to_records())["estimate"].isna().tolist() == [False, False, True]
    assert near(fitted("arms").average_effect("treated")["c"], 3)


def test_each_arm_gets_a_table_of_levels_and_a_projection():
    forest = fitted("arms")
    assert near(forest.average_effect(by="city")["a"]["q"], 1)
    assert near(forest.average_effect(by="city", scale="ratio")[HOSTILE]["p"], 7 / 5)
    terms = forest.linear_projection(["flag"], target="overlap")
    assert near(terms["c"]["(intercept)"], 3) and near(terms["a"]["flag"], 0)
    assert {row["arm"] for row in terms.to_records()} == set(forest.treatments_[1:])


def test_contrasts_allow_for_their_number():
    forest = fitted("arms")
    alone, pairs = forest.average_effect(versus="a")[HOSTILE], forest.contrasts()
    assert len(pairs) == 6 and near(alone, 1)
    assert pairs["a", HOSTILE].estimate == pytest.approx(-alone.estimate)
    widths = [each.upper - each.lower for each in (pairs["a", HOSTILE], alone)]
    assert widths[0] / widths[1] == pytest.approx(2.631 / 1.960, rel=0.005)
    assert pairs["a", HOSTILE].p_value == pytest.approx(6 * alone.p_value, rel=1e-9, abs=0)
    assert len(forest.contrasts(versus="none")) == 3
    with pytest.raises(ValueError, match="versus must be one of"):
        forest.average_effect(versus="b")
    with pytest.raises(ValueError, match="there are none"):
        fitted("dose").contrasts()


def test_by_takes_several_columns_in_any_form():
    forest, X = fitted("two arms"), study("two arms")["X"]
    table = forest.average_effect(by=["flag", "city"])
    assert repr(list(table)) == "[(False, 'p'), (False, 'q'), (True, 'p'), (True, 'q')]"
    assert table[True, "q"] == forest.average_effect(subset=X["flag"] & (X["city"] == "q"))
    both = X[["flag", "city"]]
    for by in (both, pl.from_pandas(both), dict(both), [X["flag"], "city"]):
        assert str(forest.average_effect(by=by)) == str(table)


def test_many_numbered_levels_are_levels_and_a_bad_one_stops_no_other():
    school = np.arange(2000) % 76
    school[0] = 99
    table = fitted("two arms").average_effect(by=school)
    assert len(table) == 77 and list(table.refused) == [99]
    assert "where by is 99" in str(table)


def test_a_cluster_can_be_its_own_level():
    school = np.arange(2000) % 10
    forest = hterf.CausalForest(20, random_state=0, n_jobs=1)
    table = forest.fit(**study("two arms"), groups=school).average_effect(by=school)
    assert all(near(each, 1) for each in table.values())
    assert "for that cluster alone" in str(table)


def test_a_projection_takes_columns_from_outside():
    doubled = 2 * study("two arms")["X"][HOSTILE]
    terms = fitted("two arms").linear_projection(["city", {"doubled": doubled}])
    assert list(terms) == ["(intercept)", "city = q", "doubled"]
    assert near(terms["doubled"], 0.5)


def test_a_group_with_no_compliers_does_no_harm():
    forest = fitted("instrument")
    table = forest.average_effect(by="city")
    assert near(forest.average_effect(), 2) and near(table["p"], 2)
    assert (table["q"].lower, table["q"].upper) == (-math.inf, math.inf)


def test_an_estimate_formats_and_scales():
    result = fitted("two arms").average_effect()
    assert f"{result:.1%}" == f"{result.estimate:.1%}"
    assert "p < 0.0001" in f"{result}"
    scaled = -100 * result
    assert_allclose([scaled.lower, scaled.std_error], [-100 * result.upper, 100 * result.std_error])
    assert (result / 4).estimate == result.estimate / 4 and scaled.p_value == result.p_value


@pytest.mark.parametrize("kind", KINDS)
def test_scores_are_shaped_like_predictions(kind):
    assert fitted(kind).doubly_robust_scores_.shape == fitted(kind).predict(study(kind)["X"]).shape


def test_scores_and_propensities_are_in_the_order_of_the_rows():
    data, weight = study("two arms"), np.arange(2000) % 4 > 0
    chance = expit(data["X"][HOSTILE])
    forest = hterf.CausalForest(20, n_jobs=1).fit(**data, sample_weight=weight, propensity=chance)
    assert_allclose(forest.propensity_, np.where(weight, chance, np.nan))
    assert np.nanmean(forest.doubly_robust_scores_) == pytest.approx(float(forest.average_effect()))
    assert_allclose(fitted("arms").propensity_.sum(axis=1), 1)
    assert not hasattr(fitted("dose"), "propensity_")


def test_weighting_balances_a_confounder():
    data, table = study("two arms"), fitted("two arms").balance()
    arms = data["X"][HOSTILE].groupby(data["treatment"])
    assert next(iter(table)) == HOSTILE
    expected = arms.mean().diff().iloc[1] / np.sqrt(arms.var(ddof=0).mean())
    assert table[HOSTILE].before == pytest.approx(expected)
    assert abs(table[HOSTILE].after) < 0.1
    assert "1 differ by over 0.1 standard deviations before weighting, and 0 after" in str(table)


def test_a_dose_is_balanced_too():
    rng = np.random.default_rng(0)
    X, (dose, y) = rng.normal(size=(1000, 2)), rng.normal(size=(2, 1000))
    forest = hterf.DoseForest(20, random_state=0, n_jobs=1).fit(X, y, treatment=dose + X[:, 1])
    before, after = forest.balance()["x1"]
    assert before > 1 and abs(after) < 0.1


def test_a_confounder_is_a_stronger_benchmark_than_noise():
    result = fitted("two arms").sensitivity([HOSTILE, ["flag", "city"]])
    confounder, noise = result.benchmarks.values()
    assert confounder.outcome_share > 0.5 and confounder.treatment_share > 0.1
    assert noise.highest - noise.lowest < 0.1
    assert "flag, city" in str(result)
    assert list(fitted("arms").sensitivity("flag").refused) == ["c"]


def test_the_effect_is_carried_over_to_a_population_within_the_data():
    forest, X = fitted("two arms"), study("two arms")["X"]
    result = forest.transported_effect(X.assign(**{HOSTILE: X[HOSTILE] / 2 + 1}))
    assert near(result, 2) and result.std_error < 0.15
    for outside in (X.assign(**{HOSTILE: X[HOSTILE] + 5}), X.assign(city="r").head(100)):
        with pytest.raises(ValueError, match="outside the data"):
            forest.transported_effect(outside)
    with pytest.raises(ValueError, match="at least 50 rows"):
        forest.transported_effect(X.head())


def test_a_wider_population_is_covered_where_the_effect_curves():
    def error(seed):
        rng = np.random.default_rng(seed)
        (X, others), treated = rng.normal(size=(2, 1000, 3)), rng.random(1000) < 0.5
        y = treated * np.square(X).sum(axis=1) + rng.normal(size=1000)
        forest = hterf.CausalForest(10, random_state=0, n_jobs=1).fit(X, y, treated)
        result = forest.transported_effect(1.3 * others)
        return (result.estimate - 3 * 1.3**2) / result.std_error

    assert np.mean(np.square([*map(error, range(15))])) < 1.3


def test_a_population_is_not_told_apart_by_its_rounding():
    forest, X = fitted("two arms"), study("two arms")["X"]
    assert near(forest.transported_effect(X.assign(**{HOSTILE: (X[HOSTILE] / 2 + 1).round()})), 2)
    with pytest.raises(ValueError, match="outside the data"):
        forest.transported_effect(X.assign(**{HOSTILE: 6 * X[HOSTILE].round().clip(-1, 1)}))


def test_other_kinds_are_carried_over_too():
    X = study("arms")["X"]
    assert near(fitted("arms").transported_effect(X[X[HOSTILE] > 0.3])["c"], 3)
    assert near(fitted("instrument").transported_effect(X[X["flag"]]), 2)


@pytest.mark.parametrize(
    ("kind", "phrases"),
    [
        ("two arms", ["effect on sales", "driver of the effect"]),
        ("arms", ["propensity of arm c", "arm 'c': the arms overlap too little"]),
        ("dose", ["average slope", "The response bends"]),
        ("instrument", ["First stage", "compliers", "city = p"]),
        ("survival", ["up to 12 days", "events by the horizon"]),
    ],
)
def test_summary_speaks_of_its_kind(kind, phrases):
    text = str(fitted(kind).summary())
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert "dominates" not in text


def test_summary_counts_the_events():
    data = study("survival")
    assert f"  {data['event'][data['treatment']].sum()}  " in str(fitted("survival").summary())


def test_summary_names_a_row_that_dominates():
    data = study("two arms")
    wild, weight = data["y"].mask(data["y"].index == 17, 1000), np.arange(2000) > 4
    forest = hterf.CausalForest(20, n_jobs=1).fit(**data | {"y": wild}, sample_weight=weight)
    assert "Row 17 (counting from 0), whose outcome is 1000, dominates" in str(forest.summary())


@pytest.mark.parametrize("method", ["balance", "sensitivity", "contrasts", "summary"])
def test_an_unfitted_estimator_says_so(method):
    with pytest.raises(NotFittedError):
        getattr(hterf.CausalForest(), method)()


def test_help_shows_no_expanded_numpy_types():
    modules = [hterf, hterf.plot, hterf.datasets, hterf.adapters, hterf.dask]
    public = [getattr(module, name) for module in modules for name in dir(module)]
    public = [each for each in public if getattr(each, "__module__", "").startswith("hterf")]
    members = [vars(base).values() for each in public for base in getattr(each, "__mro__", ())]
    functions = filter(inspect.isfunction, [*public, *(f for each in members for f in each)])
    signatures = [
        str(inspect.signature(each)) for each in functions if each.__module__.startswith("hterf")
    ]
    assert len(signatures) > 100
    assert [each for each in signatures if re.search(r"_Supports|_Nested|dtype\[", each)] == []


@pytest.mark.parametrize("seed", range(4))
def test_a_cluster_trial_carries_over_to_its_own_rows(seed):
    rng, school = np.random.default_rng(seed), np.arange(900) % 30
    X = np.column_stack([rng.normal(size=(900, 2)), rng.normal(size=30)[school]])
    y = school % 2 + rng.normal(size=30)[school] / 2 + rng.normal(size=900)
    forest = hterf.CausalForest(20, random_state=0).fit(X, y, school % 2, groups=school)
    assert forest.transported_effect(X).std_error < 1.2 * forest.average_effect().std_error
