"""A file shows no rare label and no single row's value, and scores as its estimator does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import random_model, random_rows

import hterf
from hterf._input.column import Column
from hterf._input.schema import Schema
from hterf._scoring import model, privacy
from hterf._scoring.file_format import Contents, from_bytes, to_bytes
from hterf._scoring.forest import Cells
from hterf._scoring.outcomes import predict_outcomes
from hterf._scoring.trend import Curve, Trend

rng = np.random.default_rng(0)
N = 600
X = pd.DataFrame(
    {
        "plan": ["ann@example.org"] + ["four"] * 4 + ["five"] * 5 + ["a", "b"] * 295,
        "email": pd.Categorical([f"user{i // 2}@example.org" for i in range(N)]),
        "mixed": pd.Categorical(["secret"] + [1, 2, 3] * 199 + [1, 2]),
        "x": rng.normal(size=N),
    }
)
w = rng.integers(2, size=N)
y = w * (2 * (X["plan"] == "a") + X["x"]) + 9 * (X["plan"] == "four") + rng.normal(size=N)


@pytest.mark.parametrize("name", ["CausalForest", "HTERF", "GRF", "RegressionForest"])
def test_rare_labels_are_left_out_and_score_as_unseen(name, tmp_path):
    forest = getattr(hterf, name)(20, random_state=0)
    forest.fit(X, y) if name == "RegressionForest" else forest.fit(X, y, w)
    forest.save(tmp_path / "model.hterf")
    content, loaded = (tmp_path / "model.hterf").read_bytes(), hterf.load(tmp_path / "model.hterf")
    assert [word for word in (b"example", b"four", b"five", b"secret") if word in content] == [
        b"five"
    ]
    unseen = X.assign(plan=["new"] * 5 + list(X["plan"][5:]), email="new")
    scores = forest.predict(X)
    for other in (
        loaded.predict(X),
        forest.predict(unseen),
        forest._predict_encoded(forest._sample.X),
    ):
        assert_array_equal(other, scores)


def schema_of(*levels):
    kinds = ["category" if some else "number" for some in levels]
    return Schema(tuple(map(Column, "abcd", kinds, map(tuple, levels), strict=True)), named=True)


@pytest.mark.parametrize("kept", [(), (3,), range(0, 70, 2), range(40, 140)])
def test_other_levels_change_no_score(kept):
    source = schema_of(range(70), (), range(3), range(70))
    target = schema_of(kept, (), range(3), kept)
    before = random_model(np.random.default_rng(1), source.n_levels)
    after = privacy.relabelled(before, source, target)
    after = from_bytes(to_bytes(Contents(after, target, ()))).model
    rows = random_rows(np.random.default_rng(2), target.n_levels, 500)
    if not kept:
        rows[:, [0, 3]] = np.nan
    old = Cells.of(privacy.recode(rows, target, source), source.n_levels)
    new = Cells.of(rows, target.n_levels)
    assert_allclose(
        model.predict_interval(after, new, 0.9, 1),
        model.predict_interval(before, old, 0.9, 1),
        atol=1e-12,
    )
    assert_allclose(
        predict_outcomes(after, new, None, 1),
        predict_outcomes(before, old, None, 1),
        atol=1e-12,
    )


def test_only_a_value_that_few_rows_have_is_blurred():
    values = np.array([0.0] * 5 + [1, 2, 4, 8, 16, 100])
    assert_allclose(privacy.blurred(np.array([0, 4, 5, 100.0]), values), [0, 6.2, 5, 26])
    assert_allclose(privacy.blurred_range(values), [0, 180])


@pytest.mark.parametrize(
    ("knots", "expected"),
    [([0, 10, 19], [2, 10, 17]), ([0, 1, 19], [2, 17]), ([0, 1], [2, 2]), ([-3, 7.5], [-3, 7.5])],
)
def test_knots_slide_along_their_curve(knots, expected):
    line = Curve(np.array(knots, float), 3 * np.array(knots, float), 1.0)
    before = model.SumModel.of(
        model.Ensemble(trend=Trend.of([(0, line)], [((0, line), (0, line))]))
    )
    after = privacy.with_blurred_knots(
        before, schema_of((), (), (), ()), lambda _: np.arange(20.0), 1
    )
    (_, curve), *_ = after.terms[0].mean.trend.curves()
    assert_allclose(curve.knots, expected)
    assert_allclose(curve.heights, line.at(curve.knots), atol=3)
    assert len(knots) < 3 or curve.heights[-1] == pytest.approx(51)
    from_bytes(to_bytes(Contents(after, schema_of((), (), (), ()), ())))


def saved(forest, tmp_path):
    forest.save(tmp_path / "model.hterf")
    return (tmp_path / "model.hterf").read_bytes()


def test_no_value_is_saved_beside_an_infinity_or_alone_in_its_column(tmp_path):
    ratio = np.where(np.arange(N) % 3, np.exp(X["x"]), np.inf)
    lone = np.where(np.arange(N) == 7, 7365.2477, np.nan)
    forest = hterf.HTERF(20, random_state=0).fit(np.c_[ratio, lone], y + 4 * w * (ratio > 1e9), w)
    content = saved(forest, tmp_path)
    assert not any(value.tobytes() in content for value in [*ratio[ratio < 1e9], lone[7]])
    assert forest.unfamiliar(np.c_[ratio, lone]).sum() == 1


def test_a_range_and_a_blurred_end_do_not_give_the_value_away():
    for seed in range(20):
        values = np.sort(np.random.default_rng(seed).lognormal(10, 1, 200))
        ends, (low, high) = values[[0, -1]], privacy.blurred_range(values)
        assert low < ends[0] < ends[1] < high
        guess = (privacy.blurred(ends, values) + np.array([low, high])) / 2
        assert (np.abs(guess / ends - 1) > 1e-6).all()


@pytest.mark.parametrize(("n_rows", "n_tied"), [(20, 1), (40, 2), (80, 4), (200, 4)])
def test_a_dose_that_few_rows_got_is_not_saved(n_rows, n_tied, tmp_path):
    dose = np.sort(np.random.default_rng(0).lognormal(3, 1, n_rows))
    dose[-n_tied:] = dose[-1]
    forest = hterf.DoseForest(10, random_state=0).fit(X[["x"]][:n_rows], y[:n_rows], dose)
    assert np.abs(forest._model.outcomes.doses[:, None] / dose - 1).min() > 1e-8


def test_the_largest_outcomes_are_not_clipped_to_hide_them():
    x, treated = X[["x"]][:100], w[:100]
    forest = hterf.CausalForest(random_state=0).fit(x, treated * np.exp(1.5 * x["x"]), treated)
    outcomes = forest.predict_outcomes(x)
    assert_allclose(outcomes[:, 1] - outcomes[:, 0], forest.predict(x), atol=1e-9)
    assert outcomes.min() >= 0
