"""Shapley values of a constant, plus a trend, plus a sum of leaves."""

import numpy as np
from scipy.special import roots_legendre

from hterf._scoring.forest import Cells
from hterf._scoring.model import Ensemble
from hterf._scoring.threads import share_rows
from hterf._scoring.trend import Trend
from hterf._shap import ROWS_PER_TILE, Explainer

CELLS_PER_BATCH = 1 << 22
NODES_PER_WALK = 8  # explaining this many nodes to a row costs about as much as scoring one tree


def trend_means(trend: Trend, X: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """(columns,) each column's mean part of the trend."""
    batches = np.array_split(X, 1 + X.size // CELLS_PER_BATCH)
    totals = [trend.predict(rows, n_jobs, by_column=True).sum(axis=0) for rows in batches]
    return np.sum(totals, axis=0) / len(X)


def expected_value(ensemble: Ensemble, means: np.ndarray) -> np.float64:
    """The output when no column is known. Each leaf counts by its share of its tree's rows."""
    forest = ensemble.forest
    leaves = np.flatnonzero(forest.jump == 0)
    roots = forest.roots[np.searchsorted(forest.roots, leaves, "right") - 1]
    shares = forest.cover[leaves] / forest.cover[roots]
    return np.float64(ensemble.constant + means.sum() + np.sum(shares * forest.value[leaves, 0]))


def shapley_values(
    ensemble: Ensemble, means: np.ndarray, cells: Cells, n_jobs: int | None
) -> np.ndarray:
    """(rows, columns) parts of the output less `expected_value`. `means` are `trend_means`."""
    values = ensemble.trend.predict(cells.X, n_jobs, by_column=True)
    values -= means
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
