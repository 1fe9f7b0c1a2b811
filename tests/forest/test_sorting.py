"""Columns are ordered exactly, by value and then by row, whatever their last bits."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hterf._forest.sorting import NO_RANK, sort_block

ODD = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 5e-324, -5e-324, 1.7e308, -1.7e308, 1.0]


@pytest.mark.parametrize("n_rows", [1, 2, 256, 3000])
def test_the_order_is_that_of_a_stable_sort(n_rows):
    rng = np.random.default_rng(0)
    close = 1 + rng.integers(-40, 40, n_rows) * 2.0**-52
    gaps = np.where(rng.random(n_rows) < 0.2, np.nan, close)
    X = np.column_stack([rng.normal(size=n_rows), rng.choice(ODD, n_rows), close, -close, gaps])
    columns = sort_block(X, np.zeros(5, np.int32), np.arange(n_rows), 2)
    for x, order, missing_rank, summary in zip(
        X.T, columns.order, columns.missing_rank, columns.summary
    ):
        rows, (values, ranks) = np.argsort(x, kind="stable"), np.unique(x, return_inverse=True)
        assert_array_equal(order & 2**31 - 1, rows)
        assert_array_equal(np.cumsum(order >> 31), ranks[rows])
        assert missing_rank == (len(values) - 1 if np.isnan(x).any() else NO_RANK)
        assert_array_equal(summary[[0, -1]], values[[0, -1]])
