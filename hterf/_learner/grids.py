"""Grids on two or three columns, and the one in which a problem has most left to fit.

A tree that may use every column spends its leaves on copies of one surface, a copy under each
split on another column. And where that surface is fine, its first splits are blind. A tree that is
kept to the surface's own columns has neither problem.
"""

from collections.abc import Set
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from hterf._forest.grow import Grower
from hterf._kernels.cells import cell_products
from hterf._learner.problem import NEGLIGIBLE, Problem

MOST_ROWS, MOST_COLUMNS = 1 << 17, 10
N_BITS, COARSEST_BITS = 10, 4  # of a cell's number; the coarsest grids would not tell columns apart
LEAST_EXCESS = 4.0  # standard deviations of a chi-squared: noise seldom reaches it in any grid


def quantiles_of(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each value's middle rank among the ordered ones, in 16 bits. NaN comes last."""
    ranks = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
    return (ranks << 16) // (2 * len(ordered) + 1)


def morton_bits(quantiles: np.ndarray, place: int, n_columns: int, n_bits: int) -> np.ndarray:
    """One column's part of a Morton code: the columns give their next highest bit in turn."""
    targets = range(n_bits - 1 - place, -1, -n_columns)
    top = np.arange(1 << len(targets))
    table = sum((top >> k & 1) << target for k, target in enumerate(reversed(targets)))
    return np.asarray(table, quantiles.dtype)[quantiles >> 16 - len(targets)]


def grid_products(
    quantiles: np.ndarray, size: int, sums: np.ndarray, n_bits: int
) -> tuple[np.ndarray, np.ndarray]:
    """The (grids, size) sets of up to three rows of `quantiles`, and their `cell_products`."""
    grids = np.array([*combinations(range(len(quantiles)), size)])
    codes = np.vstack([morton_bits(quantiles, place, size, n_bits) for place in range(size)])
    places = np.resize(np.arange(size), 3)  # a repeated column adds no bits
    rows = np.ascontiguousarray(grids[:, places] + places * len(quantiles))
    return grids, cell_products(codes, rows, sums, n_bits)


@dataclass(frozen=True, eq=False)
class Grids:
    """Those of the columns that are known to matter, on evenly spaced rows."""

    rows: slice
    columns: np.ndarray
    quantiles: np.ndarray  # (columns, rows)

    @classmethod
    def of(cls, grower: Grower, focus: Set[int]) -> Grids | None:
        """None on few rows, where they gain nothing, and for too few or too many columns."""
        X, columns = grower.sample.X, sorted(focus | grower.confirmed)
        if len(grower.blocks) == 1 or not 2 < len(columns) <= MOST_COLUMNS:
            return None
        rows, ordered = slice(None, None, 1 + len(X) // MOST_ROWS), grower.summary.values
        by_column = [quantiles_of(ordered[j, 16::32], X[rows, j]) for j in columns]
        return cls(rows, np.array(columns), np.array(by_column, np.uint16))

    def strongest(self, problem: Problem) -> list[int]:
        """The columns of the grid whose cells explain most beyond chance, if any does."""
        gradient, hessian = problem.gradient[self.rows], problem.hessian[self.rows]
        noise = gradient @ gradient / hessian.sum() + NEGLIGIBLE
        sums, best, chosen = np.column_stack([hessian, gradient]), LEAST_EXCESS, []
        for size in (2, 3):
            grids, products = grid_products(self.quantiles, size, sums, N_BITS)
            n_cells, squares = np.moveaxis(products[:, :-COARSEST_BITS], 2, 0)
            excess = ((squares / noise - n_cells) / np.sqrt(2 * n_cells)).max(axis=1)
            if excess.max() > best:
                best, chosen = excess.max(), self.columns[grids[excess.argmax()]].tolist()
        return chosen
