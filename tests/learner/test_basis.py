"""The splines' kernel agrees with NumPy, and the bases built on it are what a prior needs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tree_reference import trial

from hterf._forest.grow import open_grower
from hterf._forest.sorting import Summary, sort_block
from hterf._input.sample import regression_sample
from hterf._kernels.splines import Components, Spline, ranges
from hterf._learner.basis import bases_of
from hterf._learner.problem import Problem
from hterf._learner.screening import Screen
from hterf._learner.terms import Additive, Modified
from hterf._scoring.trend import Trend

KINDS = ["plain", "tied gaps", "infinite", "sign", "3 levels", "90 levels gaps", "constant gaps"]


def bases_for(X, n_levels=None):
    n_levels = np.zeros(X.shape[1], np.int32) if n_levels is None else n_levels
    return bases_of(Summary.of([sort_block(X, n_levels, np.arange(len(X)), 1)]), 5, 1)


@pytest.fixture(params=[333, 640])
def data(request):
    sample = trial(request.param, KINDS)
    bases = bases_for(sample.X, sample.schema.n_levels)
    assert len(bases) == len(KINDS)
    return sample.X, bases


def slow_splines(grid, x):
    """(rows, splines)."""
    if grid.n_levels:
        own = x[:, None] == grid.knots
    else:
        own = np.transpose([np.interp(x, grid.knots, peak) for peak in np.eye(len(grid.knots))])
    own = np.where(np.isnan(x)[:, None], 0.0, own)
    return np.column_stack([np.isnan(x), ~np.isnan(x) & ~own.any(axis=1), own])


def components(basis, X):
    return slow_splines(basis.grid, X[:, basis.column]) @ basis.heights


def test_the_kernel_agrees_with_numpy(data):
    X, bases = data
    rng, kernel = (
        np.random.default_rng(0),
        Components([basis.grid for basis in bases], [basis.heights for basis in bases]),
    )
    splines = np.hstack([slow_splines(basis.grid, X[:, basis.column]) for basis in bases])
    weight = rng.normal(size=len(X))
    assert_allclose(kernel.sums(X, weight), weight @ splines, atol=1e-11)

    mean, with_next = kernel.moments(X.T.copy())
    assert_allclose(mean, splines.mean(axis=0), atol=1e-14)
    same_column = np.concatenate([np.arange(len(basis.heights)) for basis in bases])[1:] > 0
    assert_allclose(
        with_next[:-1], (splines[:, :-1] * splines[:, 1:]).mean(0) * same_column, atol=1e-14
    )

    rows, expected = rng.permutation(len(X))[:200], np.hstack([components(b, X) for b in bases])
    out = kernel.features(X, rows, weight[:200])
    assert_allclose(out.T, expected[rows] * weight[:200, None], atol=1e-12)

    rows = rng.integers(len(X), size=9000)  # more than one run of the kernel
    weight, others = rng.random(9000), rng.normal(size=(9000, 2))
    each = Components([b.grid for b in bases], [np.eye(len(b.heights)) for b in bases])
    for own, features in (each, splines[rows].T * weight), (kernel, expected[rows].T * weight):
        gram, sums = own.gram(X, rows, weight, others)
        assert_allclose(gram, features @ features.T, atol=1e-9)
        assert_allclose(sums, features @ others, atol=1e-9)

    table, version = rng.normal(size=(3, expected.shape[1])), rng.integers(3, size=9000, dtype="u1")
    values = kernel.values(X, rows, table, version)
    assert_allclose(values, np.vecdot(expected[rows], table[version]), atol=1e-10)


def test_each_sides_range_passes_over_missing_values(data):
    X, _ = data
    side = np.random.default_rng(0).random(len(X)) < 0.2
    expected = [[end(X[rows], axis=0) for rows in (~side, side)] for end in (np.nanmin, np.nanmax)]
    assert_array_equal(ranges(X, side.view(np.uint8)), expected)


def test_components_are_centered_and_orthogonal(data):
    X, bases = data
    for basis in bases:
        values = components(basis, X)
        covariance = values.T @ values / len(X)
        assert_allclose(values.mean(axis=0), 0, atol=1e-12)
        assert_allclose(covariance, basis.covariance, atol=1e-9)
        variances = covariance.diagonal() if basis.grid.n_levels else np.ones(len(covariance))
        assert_allclose(covariance, np.diag(variances), atol=1e-9)
    assert_allclose(np.corrcoef(components(bases[0], X)[:, 0], X[:, 0])[0, 1], 1)


def test_a_confined_basis_is_the_whole_one_at_clipped_values(data):
    X, (whole, *_) = data
    low, high = np.quantile(X[:, 0], [0.2, 0.7])
    expected = components(whole, X.clip(low, high))
    confined = whole.within(low, high)
    assert_allclose(components(confined, X), expected - expected.mean(axis=0), atol=1e-12)
    assert_allclose(confined.covariance, np.cov(expected.T, bias=True), atol=1e-12)


@pytest.mark.parametrize("rows_for_tables", [0, 10**6])
def test_each_set_of_terms_scores_as_it_was_fitted(data, rows_for_tables, monkeypatch):
    monkeypatch.setattr("hterf._learner.terms.ROWS_FOR_TABLES", rows_for_tables)
    X, bases = data
    rng, rows, curves = np.random.default_rng(0), np.arange(len(X)), Additive(bases)
    first = rng.normal(size=sum(map(len, curves.roughness)))
    scale, others = rng.random(len(X)), rng.normal(size=(len(X), 2))
    modifier = next(curves.strongest(first, {1, 4}))
    modified = Modified([basis for basis in bases if basis.column != modifier.column], modifier)
    for terms in curves, Additive([modifier]), curves.products(first, set()), modified:
        units = np.eye(sum(map(len, terms.roughness)))
        features = np.array([terms.trend(unit).predict(X, 1)[:, 0] for unit in units])
        coefficients = rng.normal(size=len(units)) * (rng.random(len(units)) < 0.7)
        assert_allclose(terms.values(X, rows, coefficients), coefficients @ features, atol=1e-10)
        gram, sums = terms.gram(X, rows, scale, others)
        assert_allclose(gram, features * scale**2 @ features.T, atol=1e-8)
        assert_allclose(sums, features * scale @ others, atol=1e-8)


def test_too_few_missing_values_are_put_at_the_mean():
    X = np.random.default_rng(0).normal(size=(200, 1))
    X[:2] = np.nan
    (basis,) = bases_for(X)
    assert_array_equal(basis.heights[Spline.MISSING_VALUE], 0)
    assert Trend.of([basis.term(np.ones(len(basis.roughness)))]).predict(X[:1], 1) == 0


@pytest.mark.parametrize(("n_useful", "least", "most"), [(0, 4, 6), (2, 4, 20), (20, 39, 80)])
def test_a_quick_screen_grows_with_the_columns_that_stand_out(n_useful, least, most):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 150))
    y = X[:, 150 - n_useful :].sum(axis=1) + rng.normal(size=2000)
    problem = Problem(y - y.mean(), np.ones(2000), np.ones(2000), None)
    with open_grower(regression_sample(X, y), 0, 1) as grower:
        chosen = {basis.column for basis in Screen(bases_for(X), grower, 20).chosen(problem, set())}
    assert chosen >= set(range(150 - n_useful, 150))
    assert least <= len(chosen) <= most
