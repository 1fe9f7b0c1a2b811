"""Averages, projections and summaries of fitted estimators, as a user calls them."""

from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from causaldata import cps_mixtape, nsw_mixtape
from sklearn.exceptions import NotFittedError

import hterf


def trial(n=2000, propensity=lambda x: 0.5, seed=0):
    """The effect is 1 where x0 < 0 and 3 elsewhere."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    treated = rng.random(n) < propensity(X[:, 0])
    return X, X[:, 1] + treated * np.where(X[:, 0] < 0, 1, 3) + rng.normal(size=n), treated


def fit(X, y, treated, **arguments):
    return hterf.CausalForest(random_state=0, n_jobs=1).fit(X, y, treatment=treated, **arguments)


def near(result, truth):
    return abs(result.estimate - truth) < 3 * result.std_error


@pytest.fixture(scope="module")
def frame():
    X, y, treated = trial()
    columns = {
        "<script>": X[:, 0],
        "gappy": np.where(X[:, 2] > 1, np.nan, X[:, 1]),
        "side": np.where(X[:, 3] > 1, None, np.where(X[:, 0] < 0, "left", "right")),
        "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(1 * (X[:, 4] > 0), unit="D"),
        "one": 1,
    }
    return pd.DataFrame(columns), y, treated


@pytest.fixture(scope="module")
def forest(frame):
    return fit(*frame)


@pytest.mark.parametrize("name", ["CausalForest", "HTERF", "GRF", "TLearner", "SLearner"])
def test_every_estimator_removes_confounding(name):
    X, y, treated = trial(600, lambda x: np.where(x < 0, 0.3, 0.7))
    estimator = getattr(hterf, name)(random_state=0, n_jobs=1)
    with pytest.raises(NotFittedError):
        estimator.average_effect()
    estimator.fit(X, y + 2 * (X[:, 0] > 0), treatment=treated)
    for target, truth in {"all": 2, "treated": 2.4, "control": 1.6, "overlap": 2}.items():
        assert near(estimator.average_effect(target), truth)
    assert name in str(estimator.summary())


def test_subset_and_by(frame, forest):
    X = frame[0]
    by_side = forest.average_effect(by="side")
    assert list(by_side) == ["left", "right", None]
    assert all(map(near, by_side.values(), (1, 3, 2)))
    assert by_side == forest.average_effect(by=X["side"]) == forest.average_effect(by=2)
    assert by_side["left"] == forest.average_effect(subset=X["side"] == "left")
    assert list(forest.average_effect(subset=X["side"] == "left", by="side")) == ["left"]
    assert list(forest.average_effect(by="joined")) == [datetime(2024, 1, 1), datetime(2024, 1, 2)]
    assert list(forest.average_effect(by=pd.qcut(X["gappy"], 2, labels=["b", "a"]))) == [
        *"ba",
        None,
    ]
    assert pl.DataFrame(by_side.to_records())["estimate"][0] == float(by_side["left"])


def test_level_sets_the_width(forest):
    result = forest.average_effect(level=0.5)
    assert result.upper - result.estimate == pytest.approx(0.6745 * result.std_error, rel=1e-3)


def test_projection_on_columns_of_each_kind(forest):
    terms = forest.linear_projection(["side", "gappy", "joined"])
    truths = {
        "side = right": 2,
        "side is missing": 1,
        "gappy": 0,
        "gappy is missing": 0,
        "joined (per day)": 0,
    }
    assert list(terms) == ["(intercept)", *truths]
    assert all(near(terms[name], truth) for name, truth in truths.items())
    assert float(forest.linear_projection([])["(intercept)"]) == pytest.approx(
        forest.average_effect().estimate
    )


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("average_effect", {"target": "ate"}, "target must be one of"),
        ("average_effect", {"target": pd.DataFrame({"x": [1, 2]})}, "target must be one of"),
        ("average_effect", {"level": 95}, "level"),
        ("average_effect", {"subset": np.arange(2000)}, "subset"),
        ("average_effect", {"subset": np.zeros(2000, bool)}, "subset"),
        ("average_effect", {"subset": np.ones(7, bool)}, "subset has 7"),
        ("average_effect", {"subset": pd.Series(True, range(1, 2001))}, "index of subset"),
        ("average_effect", {"by": "sid"}, "'sid'.*'side'"),
        ("average_effect", {"by": "gappy"}, "binned"),
        ("average_effect", {"by": np.arange(2000) == 5}, "where by is True: it has no"),
        ("linear_projection", {}, "'one' is constant"),
        ("linear_projection", {"columns": [0, "<script>"]}, "stands twice"),
        ("linear_projection", {"columns": [True, False]}, "name or position, but has True"),
        ("segments", {"max_depth": 0}, "max_depth"),
        ("segments", {"min_share": 10}, "min_share"),
    ],
)
def test_bad_arguments_are_named(forest, method, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(forest, method)(**arguments)


def test_a_term_of_one_row_is_named(frame, forest):
    missing = frame[0]["gappy"].isna()
    with pytest.raises(ValueError, match="'gappy is missing' sets a single row apart"):
        forest.linear_projection("gappy", subset=missing.cumsum().le(1) | ~missing)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_a_slope_whose_variance_no_float_holds_is_refused(unit):
    X, y, treated = trial(200)
    with pytest.raises(ValueError, match="Column 'x0' spans"):
        fit(X * unit, y, treated).linear_projection(0)
    with pytest.raises(ValueError, match="scores spans"):
        hterf.evaluate_scores(X[:, 0] * unit, X, y, treated)


def test_summary_shows_names_as_typed(forest):
    summary = forest.summary()
    assert "<script>" in str(summary)
    assert forest.average_effect()._rounded()[0] in str(summary)
    for html in (summary._repr_html_(), forest.linear_projection(0)._repr_html_()):
        assert "&lt;script&gt;" in html
        assert "<script>" not in html


def test_constant_outcome():
    X, y, treated = trial(300)
    forest = fit(X, 0 * y + 7, treated)
    result = forest.average_effect()
    assert (result.estimate, result.lower, result.upper, result.p_value) == (0, 0, 0, 1)
    assert "No heterogeneity was found" in str(forest.summary())


def test_outcome_decided_by_treatment():
    X, _, treated = trial(300)
    assert fit(X, 100 + 50 * treated, treated).average_effect().estimate == pytest.approx(50)


def test_forty_treated_in_twenty_thousand():
    X, y, treated = trial(20_000, lambda x: np.arange(len(x)) < 40)
    result = fit(X, y, treated).average_effect()
    assert 0.15 < result.std_error < 0.30
    assert near(result, 2)
    assert result.unmatched_share == 0


def test_no_treated_rows_in_a_large_region():
    forest = fit(*trial(propensity=lambda x: (x > -1) / 2))
    with pytest.raises(ValueError, match=r'target="treated" or target="overlap"'):
        forest.average_effect()
    assert near(forest.average_effect("treated"), 2.19)
    assert near(forest.average_effect("overlap"), 2.19)
    assert "no comparable treated row" in str(forest.summary())


def test_no_treated_rows_in_a_small_region():
    result = fit(*trial(propensity=lambda x: (x > -1.5) / 2)).average_effect()
    assert 0.04 < result.unmatched_share < 0.09
    assert result.lower < 2 < result.upper
    assert "unmatched" in str(result)


def test_job_training_against_survey_controls():
    experiment = nsw_mixtape.load_pandas().data.query("treat == 1")
    data = pd.concat([experiment, cps_mixtape.load_pandas().data], ignore_index=True)
    forest = fit(data.drop(columns=["data_id", "treat", "re78"]), data.re78, data.treat)
    with pytest.raises(ValueError, match="overlap too little"):
        forest.average_effect()
    result = forest.average_effect("treated")
    assert result.lower < 1794 < result.upper < 4000
    assert 'Cannot estimate the average for "all"' in str(forest.summary())


def test_weights_set_the_population():
    X, y, treated = trial()
    assert near(fit(X, y, treated, sample_weight=np.where(X[:, 0] < 0, 1, 9)).average_effect(), 2.8)


def test_rows_of_zero_weight_are_absent_from_every_summary():
    X, y, treated = trial(900)
    kept = np.arange(900) % 3 > 0
    padded = fit(X, y + 100 * ~kept, treated, sample_weight=kept)
    plain = fit(X[kept], y[kept], treated[kept])
    assert str(padded.summary()) == str(plain.summary())
    assert padded.segments() == plain.segments()
    assert padded.linear_projection() == plain.linear_projection()
    assert padded.average_effect(subset=X[:, 1] > 0, by=X[:, 0] > 0) == plain.average_effect(
        subset=X[kept, 1] > 0, by=X[kept, 0] > 0
    )


def test_repeated_rows_under_one_id_keep_the_standard_error():
    X, y, treated = trial(400)
    rows = np.repeat(np.arange(400), 10)
    repeated = fit(X[rows], y[rows], treated[rows], groups=rows.astype(str)).average_effect()
    original = fit(X, y, treated).average_effect()
    assert repeated.std_error == pytest.approx(original.std_error, rel=0.15)


def test_few_clusters_set_the_degrees_of_freedom():
    result = fit(*trial(2400), groups=np.arange(2400) % 12).average_effect()
    assert 10 < result.degrees_of_freedom <= 11
    assert result.upper - result.estimate > 2.2 * result.std_error


def test_columns_that_are_missing_together_share_a_term():
    X, y, treated = trial(600)
    frame = pd.DataFrame({"a": X[:, 1], "b": X[:, 2], "side": np.where(X[:, 0] < 0, "l", "r")})
    frame.loc[:59] = None
    forest = fit(frame, y, treated)
    assert list(forest.linear_projection(["a", "b"])) == ["(intercept)", "a", "a is missing", "b"]
    assert list(forest.linear_projection())[1:] == ["a", "b", "side = r", "side is missing"]
