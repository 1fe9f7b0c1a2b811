"""Shapley values of a constant, plus a trend, plus a sum of leaves."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from hterf._kernels.shap import ROWS_PER_TILE, Explainer
from hterf._scoring.forest import Cells, Forest
from hterf._scoring.model import Ensemble
from hterf._scoring.privacy import FEWEST_ROWS
from hterf._scoring.shapes import leaves_of
from hterf._scoring.threads import map_threads, share_rows
from hterf._scoring.trend import Trend

CELLS_PER_BATCH = 1 << 17
NODES_PER_WALK = 8  # explaining this many nodes to a row costs about as much as scoring one tree


class Background(NamedTuple):
    """What stands in for a column that is not known: an ensemble's view of the training rows."""

    cover: np.ndarray  # (nodes,) int32. A leaf's counts its rows in fives, so is no exact size
    columns: np.ndarray  # (columns,) the mean of each column's part of the trend
    factors: np.ndarray  # (products, 2) the factors' means

    @classmethod
    def of(cls, ensemble: Ensemble, X: np.ndarray, n_jobs: int | None) -> Background:
        forest, trend = ensemble.forest, ensemble.trend
        factors = [Trend.of([term]) for pair in trend.products() for term in pair]

        def totals(rows: np.ndarray) -> np.ndarray:
            of_factors = [factor.predict(rows, 1).sum() for factor in factors]
            return np.append(trend.predict(rows, 1, by_column=True).sum(axis=0), of_factors)

        batches = np.array_split(X, 1 + X.size // CELLS_PER_BATCH)
        sums = map_threads(totals, batches, n_jobs, len(X) * len(trend.columns))
        columns, means = np.split(np.sum([*sums], axis=0) / len(X), [X.shape[1]])
        fives = np.maximum(np.rint(forest.cover / FEWEST_ROWS), 1).astype(np.int32)
        return cls(with_inner_nodes(forest, fives), columns, means.reshape(-1, 2))


def with_inner_nodes(forest: Forest, cover: np.ndarray) -> np.ndarray:
    """Set each split's cover to the sum of its leaves', in place."""
    for nodes in reversed(forest.nodes_by_depth()):
        splits = nodes[forest.jump[nodes] > 0]
        left = splits + forest.jump[splits]
        cover[splits] = cover[left] + cover[left + 1]
    return cover


def _trend_values(trend: Trend, means: Background, X: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Of a product f g, f's column gets (f g - mean(f g) + f mean(g) - g mean(f)) / 2."""
    values = trend.predict(X, n_jobs, by_column=True)
    values -= means.columns
    for ((j, f), (k, g)), (mean_f, mean_g) in zip(trend.products(), means.factors):
        tilt = (f.at(X[:, j]) * mean_g - g.at(X[:, k]) * mean_f) / 2
        values[:, j] += tilt
        values[:, k] -= tilt
    return values


def expected_value(ensemble: Ensemble, means: Background) -> np.float64:
    """The output when no column is known. Each leaf counts by its share of its tree's rows."""
    forest = ensemble.forest
    leaves = leaves_of(forest)
    roots = forest.roots[np.searchsorted(forest.roots, leaves, "right") - 1]
    parts = means.cover[leaves] / means.cover[roots] * forest.value[leaves, 0]
    return np.float64(ensemble.constant + means.columns.sum() + parts.sum())


def shapley_values(
    ensemble: Ensemble, means: Background, cells: Cells, n_jobs: int | None
) -> np.ndarray:
    """(rows, columns) parts of the output less `expected_value`."""
    values = _trend_values(ensemble.trend, means, cells.X, n_jobs)
    forest, n_rows = ensemble.forest, len(values)
    if not (forest.n_trees and n_rows):
        return values
    explainer = Explainer(replace(forest, cover=means.cover), values.shape[1])
    rule = _quadrature(max(1, (explainer.most_columns + 1) // 2))

    def explain(first_tile: int, end_tile: int) -> None:
        rows = slice(first_tile * ROWS_PER_TILE, end_tile * ROWS_PER_TILE)
        explainer.add_values(*cells.rows(rows), *rule, values[rows])

    work = ROWS_PER_TILE * len(forest.jump) // NODES_PER_WALK
    share_rows(explain, -(-n_rows // ROWS_PER_TILE), work, n_jobs)
    return values


@cache
def _quadrature(n_points: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre points and weights on (0, 1), exact up to degree 2 n_points - 1."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return (points + 1) / 2, weights / 2
