"""An additive model: one piecewise-linear curve for each of some columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hterf._scoring.threads import share_rows
from hterf._traverse import Curves


class Curve(NamedTuple):
    """Linear between its knots and flat beyond them. A category's knots are its level numbers."""

    knots: np.ndarray  # two or more, finite and strictly increasing
    heights: np.ndarray
    missing: float  # the height for a missing value


@dataclass(frozen=True, eq=False)
class Trend:
    """Curves in flat arrays: curve c has the knots and heights starts[c]:starts[c + 1]."""

    columns: np.ndarray  # (curves,) int32; a column may have several
    starts: np.ndarray  # (curves + 1,) int32
    knots: np.ndarray  # float64
    heights: np.ndarray  # float64
    missing: np.ndarray  # (curves,) float64

    @classmethod
    def of(cls, curves: Sequence[tuple[int, Curve]] = ()) -> "Trend":
        """The sum of (column, curve) pairs. Curves with the same column and knots become one."""
        merged: dict[tuple[int, bytes], Curve] = {}
        for column, curve in curves:
            key = column, curve.knots.tobytes()
            _, heights, missing = merged.get(key, (None, 0.0, 0.0))
            merged[key] = Curve(curve.knots, heights + curve.heights, missing + curve.missing)
        parts = merged.values()
        return cls(
            np.array([column for column, _ in merged], np.int32),
            np.cumsum([0] + [len(curve.knots) for curve in parts], dtype=np.int32),
            np.concatenate([np.empty(0)] + [curve.knots for curve in parts]),
            np.concatenate([np.empty(0)] + [curve.heights for curve in parts]),
            np.array([curve.missing for curve in parts], np.float64),
        )

    def curves(self) -> list[tuple[int, Curve]]:
        spans = map(slice, self.starts[:-1], self.starts[1:])
        return [
            (int(column), Curve(self.knots[span], self.heights[span], float(missing)))
            for column, span, missing in zip(self.columns, spans, self.missing, strict=True)
        ]

    def scaled(self, factor: float) -> "Trend":
        return replace(self, heights=self.heights * factor, missing=self.missing * factor)

    @cached_property
    def kernel(self) -> Curves:
        return Curves(self.columns, self.starts, self.knots, self.heights, self.missing)

    def predict(self, X: np.ndarray, n_jobs: int | None, by_column: bool = False) -> np.ndarray:
        """The curves' sum (rows, 1), or each column's part of it (rows, columns)."""
        total = np.zeros((len(X), X.shape[1] if by_column else 1))
        kernel = self.kernel
        share_rows(
            lambda begin, end: kernel.add_heights(X, total, begin, end),
            len(X),
            len(self.columns),
            n_jobs,
        )
        return total
