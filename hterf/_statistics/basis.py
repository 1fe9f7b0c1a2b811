"""The functions of one column that a trend is made of."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hterf._scoring.trend import Curve, Term
from hterf._training.sorting import ROW_BITS, SortedColumns

MOST_LEVELS = 64  # of a category; the forests deal with the rarer ones
LEAST_SUPPORT = 5  # rows; fewer missing or outlying values would each set a height of their own
SUMMARY_ROWS = 2048  # evenly spaced in a column's order, they stand for its distribution


@dataclass(frozen=True, eq=False)
class Basis:
    """Raw features of a column, and the orthonormal components that a prior is put on.

    An ordered column's raw features are ramps from 0 to 1 between neighbouring knots, and a
    category's are indicators of levels. A last one marks missing values, if there are enough.
    """

    column: int
    knots: np.ndarray  # or the levels that have an indicator
    n_levels: int
    has_missing: bool
    summary: np.ndarray  # values that stand for the column

    @cached_property
    def width(self) -> int:
        return len(self.knots) - (not self.n_levels) + self.has_missing

    def features(self, x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """(width, rows)."""
        out = np.empty((self.width, len(x))) if out is None else out
        shapes = out[: self.width - self.has_missing]
        if self.n_levels:
            np.equal(x, self.knots[:, None], out=shapes)
        else:
            # fmax turns NaN into the first knot. Halves keep differences from overflowing.
            half = np.fmin(np.fmax(x, self.knots[0]), self.knots[-1]) / 2
            knots = self.knots[:, None] / 2
            np.subtract(half, knots[:-1], out=shapes)
            shapes /= knots[1:] - knots[:-1]
            shapes.clip(0, 1, out=shapes)
        if self.has_missing:
            np.isnan(x, out=out[-1])
        return out

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of the raw features."""
        raw = self.features(self.summary)
        mean = raw.mean(axis=1)
        raw -= mean[:, None]
        return mean, raw @ raw.T / raw.shape[1]

    @cached_property
    def components(self) -> tuple[np.ndarray, np.ndarray]:
        """(width, k) weights on the raw features, and each component's roughness.

        The straight line has roughness 1. The rest are orthogonal to it, and are numbered from
        2 in order of their summed squared steps between knots. Levels all have roughness 1.
        """
        covariance = self.moments[1]
        line, free = np.zeros((self.width, 0)), np.eye(self.width)
        if not self.n_levels and len(self.knots) > 1:
            line = np.zeros((self.width, 1))
            line[: len(self.knots) - 1, 0] = np.diff(self.knots / 2)
            line /= line.max()
            line /= np.sqrt(line.T @ covariance @ line + 1e-12)
            free = np.linalg.svd(covariance @ line)[0][:, 1:]
        variances, vectors = np.linalg.eigh(free.T @ covariance @ free)
        kept = np.flatnonzero(variances > 1e-9)[::-1]
        weights = free @ vectors[:, kept]
        if self.n_levels:  # the same prior for each level's height, however rare the level
            return weights / np.sqrt(variances.sum() + 1e-12), np.ones(len(kept))
        weights = np.hstack([line, weights / np.sqrt(variances[kept])])
        return weights, np.arange(1.0, weights.shape[1] + 1)

    def curve(self, coefficients: np.ndarray) -> Curve:
        """The sum of the raw features times their coefficients, less its mean."""
        shapes = coefficients[: self.width - self.has_missing]
        if self.n_levels:
            knots = np.arange(max(2.0, self.n_levels))
            heights = np.zeros(len(knots))
            heights[self.knots.astype(np.intp)] = shapes
        elif len(self.knots) > 1:
            knots, heights = self.knots, np.concatenate([[0.0], shapes.cumsum()])
        else:
            knots, heights = np.arange(2.0), np.zeros(2)
        # A missing value is at the mean, 0, if none was seen.
        mean = float(self.moments[0] @ coefficients)
        return Curve(knots, heights - mean, coefficients[-1] - mean if self.has_missing else 0.0)

    def standardised(self, coefficients: np.ndarray) -> Term:
        """The column, and that curve with variance 1."""
        return self.column, self.curve(coefficients / (self.deviation(coefficients) or 1))

    def within(self, low: float, high: float) -> "Basis":
        """The same components, held flat beyond these values if that leaves them a slope."""
        if self.n_levels or len(self.knots) < 2:
            return self
        low, high = max(low, self.knots[0]), min(high, self.knots[-1])
        if low >= high or (low, high) == (self.knots[0], self.knots[-1]):
            return self
        return Confined(self.column, self.knots, 0, self.has_missing, self.summary, self, low, high)

    def deviation(self, coefficients: np.ndarray) -> float:
        """The standard deviation of that curve."""
        return float(np.sqrt(max(coefficients @ self.moments[1] @ coefficients, 0)))


@dataclass(frozen=True, eq=False)
class Confined(Basis):
    """A basis of x clipped to [low, high], whose coefficients mean what the whole one's do."""

    whole: Basis
    low: float
    high: float

    @cached_property
    def components(self) -> tuple[np.ndarray, np.ndarray]:
        return self.whole.components

    def features(self, x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        return super().features(x.clip(self.low, self.high), out)

    def curve(self, coefficients: np.ndarray) -> Curve:
        knots, heights, missing = super().curve(coefficients)
        inside = np.unique(knots.clip(self.low, self.high))
        return Curve(inside, np.interp(inside / 2, knots / 2, heights), missing)


def bases_of(columns: SortedColumns, n_segments: int) -> list[Basis]:
    """A basis for each column that varies."""
    n_rows = len(columns.X)
    places = np.linspace(0, n_rows - 1, min(n_rows, SUMMARY_ROWS)).astype(np.intp)
    # Halfway between even and Chebyshev spacing, so that the tails have knots of their own.
    even = np.linspace(0, 1, n_segments + 1)
    quantiles = (even + (1 - np.cos(np.pi * even)) / 2) / 2
    support = -(-LEAST_SUPPORT * len(places) // n_rows)
    bases = []
    for column, n_levels in enumerate(columns.n_levels.tolist()):
        summary = columns.X[columns.order[column, places] & ROW_BITS, column]
        knots = _common_levels(summary) if n_levels else _knots(summary, quantiles, support)
        has_missing = bool(np.isnan(summary).sum() >= support)
        if len(knots) + has_missing > 1:
            bases.append(Basis(column, knots, n_levels, has_missing, summary))
    return [basis for basis in bases if len(basis.components[1])]


def _common_levels(summary: np.ndarray) -> np.ndarray:
    levels, counts = np.unique(summary[~np.isnan(summary)], return_counts=True)
    return np.sort(levels[np.argsort(-counts, kind="stable")[:MOST_LEVELS]])


def _knots(summary: np.ndarray, quantiles: np.ndarray, support: int) -> np.ndarray:
    """Quantiles of the sorted finite values, with ends that no outlier can set."""
    values = summary[np.isfinite(summary)]
    if len(values) < 2 * support:
        return values[:1]
    for outside in max(len(values) // 100, support - 1), support - 1:
        low, high = values[[outside, -1 - outside]].tolist()
        if low < high:
            break
    values = values.clip(low - (high - low), high + (high - low))
    knots = values[np.rint(quantiles * (len(values) - 1)).astype(np.intp)]
    return knots[np.append(True, np.diff(knots / 2) > np.finfo(float).tiny)]
