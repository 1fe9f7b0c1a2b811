"""Find rows that repeat one unit, so that they can be kept together as a cluster.

Rows that are alike by chance fall in the arms independently. Copies of a row, or one customer's
rows, share their arm. So sets of alike rows are units if too few of them mix arms.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import kl_div

from hterf._input.schema import Schema
from hterf._input.screening import FALSE_ALARM, Screen
from hterf._input.treatment import MAX_ARMS
from hterf._input.vectors import renumber

# With fewer units, each in one arm, a rule that decides the arm is as likely a cause.
MIN_UNITS = 50
# Confounding, too, makes alike rows share their arm. So sets may mix arms at most this often,
# relative to chance: where rows are alike in every column, and where in just one.
_MIXING_OF_ROWS, _MIXING_OF_VALUES = 0.5, 0.1
_WORTH_READING = 0.05  # the chance, on the screened rows, below which all rows are read
_HASHED_ROWS = 4096  # at a time, to stay in cache


class _Sets(NamedTuple):
    """Rows grouped by a key, and whether each group has more than one label."""

    of_row: np.ndarray
    size: np.ndarray
    mixed: np.ndarray
    label: np.ndarray

    @classmethod
    def of(cls, key: np.ndarray, label: np.ndarray) -> _Sets:
        _, of_row, size = np.unique(key, return_inverse=True, return_counts=True, equal_nan=False)
        one = np.empty(len(size), label.dtype)
        one[of_row] = label
        return cls(of_row, size, np.bincount(of_row, label != one[of_row]) > 0, label)

    def chance(self, mixing: float) -> float:
        """That so few sets are mixed by lot; 1 unless they are under `mixing` of those expected."""
        # A set of m rows has one label with chance sum(share ** m).
        labels, counts = np.unique_counts(self.label)
        shares, n_labels = np.unique_counts(counts / len(self.label))
        sizes, n_sets = np.unique_counts(self.size[self.size > 1])
        expected = n_sets @ (1 - (n_labels * shares ** sizes[:, None]).sum(axis=1))
        found = np.count_nonzero(self.mixed)
        if found >= mixing * expected:
            return 1.0
        # If an arm lies mostly in the mixed sets, the others are just kinds of row that lack it.
        in_mixed = np.bincount(labels.searchsorted(self.label), self.mixed[self.of_row])
        if len(labels) <= MAX_ARMS and (in_mixed > counts / 2).any():
            return 1.0
        return math.exp(-kl_div(found, expected))  # Chernoff's bound for a Poisson count

    def clusters(self, together: np.ndarray) -> np.ndarray:
        alone = -1 - np.arange(len(self.of_row))
        return renumber(np.where(together[self.of_row], self.of_row, alone))


def find_repeats(
    schema: Schema, X: np.ndarray, y: np.ndarray, assigned: np.ndarray, screen: Screen, role: str
) -> tuple[np.ndarray, str] | None:
    """Each row's cluster, and what a cluster's rows share, in words. None if none repeat."""
    limit = FALSE_ALARM / X.shape[1]
    for shared, key, mixing in _keys(schema, X, assigned, screen):
        if (sets := _Sets.of(key, assigned)).chance(mixing) < limit:
            # A large set that mixes arms is a common kind of row, and no unit.
            cluster = sets.clusters(~sets.mixed | (sets.size**2 <= len(X)))
            if cluster.max() + 1 < MIN_UNITS:
                raise ValueError(
                    f"There is no overlap: rows with the same {shared} share their {role}, in "
                    f"{cluster.max() + 1} sets. If it went by cluster, or these rows repeat a "
                    f"unit, pass groups=. If a column records the {role}, drop it. Otherwise "
                    "these data cannot show the effect."
                )
            return cluster, shared

    # Where X takes few values, only the outcome can tell a copy from a coincidence.
    def by_outcome(rows: np.ndarray | slice) -> _Sets:
        return _Sets.of(y[rows], _hashed(np.column_stack([X[rows], assigned[rows]])))

    if screen.ties.all() and by_outcome(screen.rows).chance(_MIXING_OF_ROWS) < _WORTH_READING:
        sets = by_outcome(slice(None))
        if sets.chance(_MIXING_OF_ROWS) < limit and np.count_nonzero(~sets.mixed) >= MIN_UNITS:
            return sets.clusters(~sets.mixed), "X and y"
    return None


def in_units(key: np.ndarray, assigned: np.ndarray) -> np.ndarray:
    """(n,) bool: the rows that `find_repeats` would keep with the others of their key."""
    sets = _Sets.of(key, assigned)
    if not len(key) or sets.chance(_MIXING_OF_ROWS) >= FALSE_ALARM:
        return np.zeros(len(key), bool)
    return (~sets.mixed | (sets.size**2 <= len(key)))[sets.of_row]


def _keys(
    schema: Schema, X: np.ndarray, assigned: np.ndarray, screen: Screen
) -> Iterator[tuple[str, np.ndarray, float]]:
    """What a unit's rows may share. One column is enough where others change, as a date does."""
    for position in np.flatnonzero(screen.may_hold_units):
        sets = _Sets.of(X[screen.rows, position], assigned[screen.rows])
        if sets.chance(_MIXING_OF_VALUES) < _WORTH_READING:
            yield repr(schema.names[position]), X[:, position], _MIXING_OF_VALUES
    if screen.ties.all():
        yield "X", _hashed(X), _MIXING_OF_ROWS


def _hashed(X: np.ndarray) -> np.ndarray:
    """(n,) uint64, equal for equal rows."""
    factors = np.random.PCG64(X.shape[1]).random_raw(X.shape[1]) | np.uint64(1)
    blocks = (X[row : row + _HASHED_ROWS] for row in range(0, len(X), _HASHED_ROWS))
    # Round numbers differ only in their high bits, which a product would lose.
    return np.concatenate(
        [(bits ^ bits >> 32) @ factors for bits in (block.view(np.uint64) for block in blocks)]
    )
