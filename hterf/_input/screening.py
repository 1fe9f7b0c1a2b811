"""What the guards share: a first look at some of the rows."""

import math
from typing import NamedTuple

import numpy as np

FALSE_ALARM = 1e-3  # a bound on each guard's chance of acting on a coincidence, over all columns

_SPREAD_ROWS = 500
_FEWEST_UNITS = 5  # a fitted propensity learns what fewer decide
# Among k sqrt(n) random rows are both rows of k^2 / 2 pairs, if every row has one copy.
_ROWS_PER_ROOT = 32


class Screen(NamedTuple):
    """Random rows, enough for rows of one unit to meet, and how each column repeats in them."""

    rows: np.ndarray
    ties: np.ndarray  # (p,) bool: some value, or its absence, repeats
    may_hold_units: np.ndarray  # (p,) bool: some value repeats, among enough others

    @classmethod
    def of(cls, X: np.ndarray) -> Screen:
        size = min(len(X), _ROWS_PER_ROOT * math.isqrt(len(X)))
        rows = np.random.default_rng(0).choice(len(X), size, replace=False)
        ordered = np.sort(np.ascontiguousarray(X[rows].T))
        repeats = (ordered[:, 1:] == ordered[:, :-1]).any(axis=1)
        n_steps = np.count_nonzero(ordered[:, 1:] > ordered[:, :-1], axis=1)
        return cls(
            rows, repeats | np.isnan(ordered[:, -2]), repeats & (n_steps >= _FEWEST_UNITS - 1)
        )


def spread(rows: np.ndarray) -> np.ndarray:
    """Some of the rows, which rule out nearly every column before it is read in full."""
    return rows[:: len(rows) // _SPREAD_ROWS + 1]
