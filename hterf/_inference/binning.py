"""A column's candidate splits, for the exact search: round cuts, or sets of labels."""

import math
from dataclasses import dataclass

import numpy as np

from hterf._inference.covariates import SECONDS_PER_DAY
from hterf._inference.estimates import Floats, Mask
from hterf._input.column import Column
from hterf._scoring.rules import Condition

N_CUTS = 64
LARGEST = 1e300  # stands for infinity when cuts are placed


@dataclass(frozen=True, eq=False)
class Binned:
    """A column's rows in bins, and its splits as a path: step b moves bin b left, and ~b back."""

    position: int
    values: Floats
    bins: np.ndarray  # (rows,) uint8
    ends: Floats  # each bin's upper end or its level; NaN for the missing and the uncommon
    path: np.ndarray  # (splits,) int16
    ordered: bool

    def left(self, step: int) -> Mask:
        """(bins,) which are on the left after that step."""
        moves = self.path[: step + 1]
        return np.bincount(np.maximum(moves, ~moves), minlength=len(self.ends)) % 2 == 1

    def condition(self, step: int, rows: Mask) -> Condition:
        """The split of these rows at that step. It may hold for either side."""
        moved, missing = self.left(step), np.isnan(self.ends)
        used = np.bincount(self.bins[rows], minlength=len(missing)) > 0
        left, right = used & moved, used & ~moved
        saw_missing = bool(np.isnan(self.values[rows]).any())
        if not self.ordered:  # the side that is listed cannot hold what has no label
            listed = min(left, right, key=lambda side: (side[missing].any(), side.sum()))
            codes = tuple(map(int, self.ends[listed]))
            return Condition(self.position, None, codes, saw_missing=saw_missing)
        if not (left[~missing].any() and right[~missing].any()):
            return Condition(self.position, None, saw_missing=True)
        # Where no row was missing, a new one that is goes with the majority.
        takes_missing = left[missing].any() if saw_missing else left[self.bins[rows]].mean() > 0.5
        return Condition(
            self.position,
            float(self.ends[left & ~missing].max()),
            takes_missing=bool(takes_missing),
            saw_missing=saw_missing,
            flag=bool(np.isin(self.values[~np.isnan(self.values)], (0, 1)).all()),
        )


def binned(position: int, column: Column, values: Floats, statistics: Floats) -> Binned:
    """`statistics` are the kernel's: each row's count, and then what a split should part."""
    missing = np.isnan(values)
    if column.kind == "category":
        levels, counts = np.unique(values[~missing], return_counts=True)
        ends = np.sort(levels[np.argsort(-counts, kind="stable")[:N_CUTS]])
        missing = ~np.isin(values, ends)
    else:
        ends = np.append(_cuts(column, values[~missing]), math.inf)
    bins = np.where(missing, len(ends), ends.searchsorted(values)).astype(np.uint8)
    up = np.arange(len(ends) + missing.any())
    if column.kind == "category":
        path = _subsets(bins, statistics)
    else:  # missing values go right on the way up, and left on the way down
        path = np.append(up, ~up[-2:0:-1]) if missing.any() else up[:-1]
    ends = np.append(ends, math.nan)[up]
    return Binned(position, values, bins, ends, path.astype(np.int16), column.kind != "category")


def _cuts(column: Column, values: Floats) -> Floats:
    """The roundest value near each quantile, and near each of the distinct values' if those tie."""
    ordered = np.sort(values).clip(-LARGEST, LARGEST)
    distinct = ordered[np.diff(ordered, prepend=-math.inf) > 0]
    if len(distinct) < 2:
        return np.empty(0)

    def quantiles(of: Floats) -> Floats:
        return of[np.maximum(np.arange(1, N_CUTS + 1) * len(of) // (N_CUTS + 1) - 1, 0)]

    below = np.setdiff1d(quantiles(ordered), distinct[-1])
    if len(below) < N_CUTS:
        below = np.union1d(below, quantiles(distinct))
    slack = max(len(distinct) // (N_CUTS + 1) - 1, 0) // 2  # rows, up to halfway to the next cut
    first_above = ordered.searchsorted(below, "right")
    lows, highs = ordered.take([first_above - 1 - slack, first_above + slack], mode="clip").tolist()
    unit = 1 if column.kind == "number" else SECONDS_PER_DAY
    return np.unique([_roundest(low, high, unit) for low, high in zip(lows, highs)])


def _roundest(low: float, high: float, unit: int) -> float:
    """The value in [low, high) that takes fewest digits to write, so a printed rule is exact."""
    candidates = (
        float(f"{value / unit:.{digits}g}") * unit
        for digits in range(1, 17)
        for value in (low, low / 2 + high / 2)
    )
    return 0.0 if low <= 0 < high else next((c for c in candidates if low <= c < high), low)


def _subsets(bins: np.ndarray, statistics: Floats) -> np.ndarray:
    """Every way to part a few bins. Of many: each alone, and cuts in each statistic's order."""
    counts, *sums = (np.bincount(bins, each) for each in statistics.T)
    if 2 ** (len(counts) - 1) <= N_CUTS:  # a Gray code, which moves one bin at each step
        codes = np.arange(2 ** (len(counts) - 1))
        change = np.diff(codes ^ (codes >> 1))
        moved = np.frexp(change)[1] - 1
        return np.where(change > 0, moved, ~moved)
    every = np.arange(len(counts))
    orders = [np.argsort(each / counts, kind="stable") for each in sums]
    return np.concatenate(
        [np.column_stack([every, ~every]).ravel(), *np.hstack([orders, np.invert(orders)])]
    )
