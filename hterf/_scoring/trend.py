"""A smooth model: piecewise-linear curves of single columns, and products of two of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from hterf._kernels.tiles import Curves
from hterf._scoring.threads import share_rows


class Curve(NamedTuple):
    """Linear between its knots and flat beyond them. A category's knots are its level numbers."""

    knots: np.ndarray  # two or more, finite and strictly increasing
    heights: np.ndarray
    missing: float  # the height for a missing value

    def at(self, x: np.ndarray) -> np.ndarray:
        return Trend.of([(0, self)]).predict(np.ascontiguousarray(x)[:, None], 1)[:, 0]


type ColumnCurve = tuple[int, Curve]  # a column and a curve of it


def first_on_same_knots(terms: Sequence[ColumnCurve]) -> np.ndarray:
    """For each curve, the first with its column and knots. They share one search."""
    first: dict[tuple[int, bytes], int] = {}
    keys = ((column, curve.knots.tobytes()) for column, curve in terms)
    return np.array([first.setdefault(key, k) for k, key in enumerate(keys)], np.intp)


@dataclass(frozen=True, eq=False)
class Trend:
    """Curves in flat arrays: curve c has the knots and heights starts[c]:starts[c + 1].

    The last 2 x n_products curves are multiplied in neighbouring pairs, and all is then summed.
    """

    columns: np.ndarray  # (curves,) int32; a column may have several
    starts: np.ndarray  # (curves + 1,) int32
    knots: np.ndarray  # float64
    heights: np.ndarray  # float64
    missing: np.ndarray  # (curves,) float64
    n_products: int = 0

    @classmethod
    def of(
        cls,
        curves: Sequence[ColumnCurve] = (),
        products: Sequence[tuple[ColumnCurve, ColumnCurve]] = (),
    ) -> Trend:
        """Their sum. Additive curves with the same column and knots become one."""
        merged: dict[tuple[int, bytes], ColumnCurve] = {}
        for column, curve in curves:
            key = column, curve.knots.tobytes()
            _, (_, heights, missing) = merged.get(key, (column, (None, 0.0, 0.0)))
            merged[key] = (
                column,
                Curve(curve.knots, heights + curve.heights, missing + curve.missing),
            )
        terms = [*merged.values(), *(term for pair in products for term in pair)]
        return cls(
            np.array([column for column, _ in terms], np.int32),
            np.cumsum([0] + [len(curve.knots) for _, curve in terms], dtype=np.int32),
            np.concatenate([np.empty(0)] + [curve.knots for _, curve in terms]),
            np.concatenate([np.empty(0)] + [curve.heights for _, curve in terms]),
            np.array([curve.missing for _, curve in terms], np.float64),
            len(products),
        )

    @property
    def n_additive(self) -> int:
        return len(self.columns) - 2 * self.n_products

    def curves(self) -> list[ColumnCurve]:
        return [self._term(curve) for curve in range(self.n_additive)]

    def products(self) -> list[tuple[ColumnCurve, ColumnCurve]]:
        firsts = range(self.n_additive, len(self.columns), 2)
        return [(self._term(curve), self._term(curve + 1)) for curve in firsts]

    def _term(self, curve: int) -> ColumnCurve:
        span = slice(self.starts[curve], self.starts[curve + 1])
        missing = float(self.missing[curve])
        return int(self.columns[curve]), Curve(self.knots[span], self.heights[span], missing)

    def scaled(self, factor: float) -> Trend:
        factors = np.full(len(self.columns), float(factor))
        factors[self.n_additive + 1 :: 2] = 1
        heights = self.heights * np.repeat(factors, np.diff(self.starts))
        return replace(self, heights=heights, missing=self.missing * factors)

    @cached_property
    def kernel(self) -> Curves:
        leaders = first_on_same_knots(list(map(self._term, range(len(self.columns)))))
        leads = leaders == np.arange(len(leaders))
        shared = np.bincount(leaders, minlength=len(leaders)) > 1
        slots = ((shared.cumsum() * shared)[leaders] * np.where(leads, 1, -1)).astype(np.int32)
        arrays = self.columns, self.starts, self.knots, self.heights, self.missing
        return Curves(*arrays, slots, self.n_products)

    def predict(self, X: np.ndarray, n_jobs: int | None, by_column: bool = False) -> np.ndarray:
        """The sum (rows, 1), or each column's part of it (rows, columns).

        A product's factors have mean 0, so half of it is the Shapley value of each.
        """
        total = np.zeros((len(X), X.shape[1] if by_column else 1))
        if n_curves := len(self.columns):
            share_rows(partial(self.kernel.add_heights, X, total), len(X), n_curves, n_jobs)
        return total
