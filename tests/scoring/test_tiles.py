"""Tiles of rows give the bits that one row at a time does, on every instruction set."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import random_forest, random_rows

from hterf._scoring import split_table
from hterf._scoring.forest import Cells
from hterf._scoring.trend import Curve, Trend


@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("n_levels", [[0], [0] * 9, [0, 5, 30], [31, 0, 65_000], [2]], ids=str)
def test_a_split_table_agrees_with_walks(n_levels, n_outputs, monkeypatch):
    monkeypatch.setattr(split_table, "WALK_COST", 1e9)
    rng, n_levels = np.random.default_rng(0), np.int32(n_levels)
    forest = random_forest(rng, n_levels, n_trees=30, n_splits=40)
    forest.threshold[np.isfinite(forest.threshold) & (rng.random(len(forest.jump)) < 0.05)] = np.inf
    value, cells = (
        rng.normal(size=(len(forest.jump), n_outputs)),
        Cells.of(random_rows(rng, n_levels, 800), n_levels),
    )
    walked, tested = np.ones((2, 800, n_outputs))
    forest.router.add_leaves(*cells, value, walked, 3, 790)
    forest.split_table.add_leaves(*cells, value, tested, 3, 790)
    assert_array_equal(tested, walked)


@pytest.mark.parametrize("n_knots", [2, 3, 34, 35, 66, 1000])
def test_curves_interpolate(n_knots):
    rng = np.random.default_rng(0)
    curve = Curve(np.sort(rng.normal(size=n_knots)), rng.normal(size=n_knots), 7.0)
    x = np.concatenate([curve.knots, rng.normal(0, 2, 300), [np.inf, -np.inf, np.nan]])
    height = np.nan_to_num(np.interp(x, curve.knots, curve.heights), nan=7)
    X, trend = np.column_stack([x, x[::-1]]), Trend.of([(0, curve)], [((0, curve), (1, curve))])
    assert_allclose(trend.predict(X, 1)[:, 0], height + height * height[::-1], atol=1e-12)
    assert_array_equal(trend.predict(X, 1), [trend.predict(row[None], 1)[0] for row in X])


@pytest.mark.parametrize("ceiling", ["baseline", "avx2"])
@pytest.mark.slow
def test_narrower_vectors_agree(ceiling):
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not narrower"]
    subprocess.run(command, env=os.environ | {"HTERF_SIMD": ceiling}, check=True)
