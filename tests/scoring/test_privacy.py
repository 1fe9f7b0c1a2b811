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
    assert_allclose(privacy.blurred_range(values), [0, 174])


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
