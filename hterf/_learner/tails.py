"""The rows beyond a curve's ends.

Curves end short of a column's far values, which may be errors or codes. But a skewed amount, such
as last year's spend, goes on mattering there, and what a flat end leaves of it swamps the noise.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hterf._learner.basis import Basis, on_knots
from hterf._learner.problem import Problem


class Tail(NamedTuple):
    longer: Basis  # with knots at the column's last values too
    rows: np.ndarray  # those beyond the usual knots
    excess: np.ndarray  # how far beyond, in any unit

    def gain(self, problem: Problem) -> float:
        """The share of the loss that a line through these rows would take."""
        along = problem.gradient[self.rows] @ self.excess
        squares = problem.hessian[self.rows] @ self.excess**2
        return float(along**2 / (squares * problem.loss * problem.weight.sum() or np.inf))


def tails_of(bases: list[Basis], X: np.ndarray) -> Iterator[Tail]:
    for basis in bases:
        knots = basis.grid.knots
        if not basis.grid.n_levels and len(knots) > 1 and _beyond(basis.grid.summary, knots).any():
            rows = np.flatnonzero(_beyond(X[:, basis.column], knots))
            x = X[rows, basis.column]
            low, high = min(x.min(), knots[0]), max(x.max(), knots[-1])
            excess = x / 2 - x.clip(knots[0], knots[-1]) / 2  # halves, so that none overflows
            longer = on_knots(basis, np.unique([low, *knots, high]))
            yield Tail(longer, rows, excess / (np.abs(excess).max() or 1))


def _beyond(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    return ((x < knots[0]) | (x > knots[-1])) & np.isfinite(x)
