"""The screen of grids, against a loop over their levels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hterf._kernels.cells import cell_products


@pytest.mark.parametrize("n_factors", [0, 1, 3])
def test_it_equals_the_slow_statistic(n_factors):
    rng = np.random.default_rng(0)
    codes = (rng.integers(4, size=(6, 300)) << np.array([4, 4, 2, 2, 0, 0])[:, None]).astype("u2")
    grids = np.array([[0, 2, 4], [1, 3, 5], [0, 0, 0]])
    sums = np.column_stack([rng.uniform(0.5, 2, 300), rng.normal(size=(300, 1 + n_factors))])

    def slow(cell):
        weight, *totals = (np.bincount(cell, column) for column in sums.T)
        mean = totals[0] / np.where(weight > 0, weight, np.inf)
        return [np.count_nonzero(weight), *np.dot(totals, mean)]

    cells = [np.bitwise_or.reduce(codes[grid]) for grid in grids]
    expected = [[slow(cell >> shift) for shift in range(6)] for cell in cells]
    assert_allclose(cell_products(codes, grids, sums, 6), expected)
