"""Shapley values of a constant, plus a trend, plus a sum of leaves."""

from typing import NamedTuple

import numpy as np
from scipy.special import roots_legendre

from hterf._kernels.shap import ROWS_PER_TILE, Explainer
from hterf._scoring.forest import Cells
from hterf._scoring.model import Ensemble
from hterf._scoring.threads import map_threads, share_rows
from hterf._scoring.trend import Term, Trend

CELLS_PER_BATCH = 1 << 17
NODES_PER_WALK = 8  # explaining this many nodes to a row costs about as much as scoring one tree


class Means(NamedTuple):
    """A trend's means over the training rows, which stand in for a column that is not known."""

    columns: np.ndarray  # (columns,) of each column's part
    factors: np.ndarray  # (products, 2)


def trend_means(trend: Trend, X: np.ndarray, n_jobs: int | None) -> Means:
    factors = [Trend.of([term]) for pair in trend.products() for term in pair]

    def totals(rows: np.ndarray) -> np.ndarray:
        of_factors = [factor.predict(rows, 1).sum() for factor in factors]
        return np.append(trend.predict(rows, 1, by_column=True).sum(axis=0), of_factors)

    batches = np.array_split(X, 1 + X.size // CELLS_PER_BATCH)
    means = np.sum([*map_threads(totals, batches, n_jobs, len(X) * len(trend.columns))], 0) / len(X)
    return Means(means[: X.shape[1]], means[X.shape[1] :].reshape(-1, 2))


def _heights(term: Term, X: np.ndarray) -> np.ndarray:
    return Trend.of([term]).predict(X, 1)[:, 0]


def _trend_values(trend: Trend, means: Means, X: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Of a product f g, f's column gets (f g - mean(f g) + f mean(g) - g mean(f)) / 2."""
    values = trend.predict(X, n_jobs, by_column=True)
    values -= means.columns
    for (f, g), (mean_f, mean_g) in zip(trend.products(), means.factors):
        tilt = (_heights(f, X) * mean_g - _heights(g, X) * mean_f) / 2
        values[:, f[0]] += tilt
        values[:, g[0]] -= tilt
    return values


def expected_value(ensemble: Ensemble, means: Means) -> np.float64:
    """The output when no column is known. Each leaf counts by its share of its tree's rows."""
    forest = ensemble.forest
    leaves = np.flatnonzero(forest.jump == 0)
    roots = forest.roots[np.searchsorted(forest.roots, leaves, "right") - 1]
    shares = forest.cover[leaves] / forest.cover[roots]
    return np.float64(
        ensemble.constant + means.columns.sum() + np.sum(shares * forest.value[leaves, 0])
    )


def shapley_values(
    ensemble: Ensemble, means: Means, cells: Cells, n_jobs: int | None
) -> np.ndarray:
    """(rows, columns) parts of the output less `expected_value`."""
    values = _trend_values(ensemble.trend, means, cells.X, n_jobs)
    forest, n_rows = ensemble.forest, len(values)
    if not (forest.n_trees and n_rows):
        return values
    explainer = Explainer(forest, values.shape[1])
    # k points integrate a polynomial of degree 2k - 1 exactly.
    points, weights = roots_legendre(max(1, (explainer.most_columns + 1) // 2))
    rule = (points + 1) / 2, weights / 2

    def explain(first_tile: int, end_tile: int) -> None:
        rows = slice(first_tile * ROWS_PER_TILE, end_tile * ROWS_PER_TILE)
        explainer.add_values(*cells.rows(rows), *rule, values[rows])

    work = ROWS_PER_TILE * len(forest.jump) // NODES_PER_WALK
    share_rows(explain, -(-n_rows // ROWS_PER_TILE), work, n_jobs)
    return values
