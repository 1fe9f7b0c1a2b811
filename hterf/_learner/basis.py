"""The functions of one column that a trend is made of."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from hterf._forest.sorting import Summary
from hterf._kernels.splines import Spline, Splines
from hterf._scoring.threads import map_threads
from hterf._scoring.trend import ColumnCurve, Curve

MOST_LEVELS = 64  # of a category; the forests deal with the rarer ones
LEAST_SUPPORT = 5  # rows; fewer missing or outlying values would each set a height of their own
COLUMNS_PER_TASK = 128

Item = TypeVar("Item")


class Grid(NamedTuple):
    """Where the curves of a column may bend."""

    column: int
    knots: np.ndarray  # or the levels that have a height of their own
    n_levels: int
    has_missing: bool  # enough missing values for a height of their own
    summary: np.ndarray  # sorted values that stand for the column


class Basis(NamedTuple):
    """Curves of one column, with mean 0: the components that a prior is put on.

    An ordered column's are orthonormal. The first is the straight line, with roughness 1, and the
    rest are numbered from 2 in order of their summed squared steps between knots. A category's
    are orthogonal, and all have roughness 1.
    """

    grid: Grid
    heights: np.ndarray  # (splines, components); see hterf._kernels.splines
    covariance: np.ndarray  # (components, components)
    roughness: np.ndarray  # (components,)
    is_jump: bool = False  # one steep ramp, which stands beside its column's curves

    @property
    def key(self) -> tuple[int, bool]:
        return self.column, self.is_jump

    @property
    def column(self) -> int:
        return self.grid.column

    def deviation(self, coefficients: np.ndarray) -> float:
        """The standard deviation of the sum of the components times their coefficients."""
        return float(np.sqrt(max(coefficients @ self.covariance @ coefficients, 0)))

    def standardised(self, coefficients: np.ndarray) -> Basis:
        """That sum as the only component, with variance 1."""
        heights = self.heights @ coefficients / (self.deviation(coefficients) or 1)
        return Basis(self.grid, heights[:, None], np.ones((1, 1)), np.ones(1))

    def term(self, coefficients: np.ndarray) -> ColumnCurve:
        """That sum as a model holds it."""
        splines = self.heights @ coefficients
        knots, heights = self.grid.knots, splines[Spline.FIRST_KNOT :]
        if self.grid.n_levels:
            heights = np.full(max(2, self.grid.n_levels), splines[Spline.OTHER_LEVEL])
            heights[knots.astype(np.intp)] = splines[Spline.FIRST_KNOT :]
            knots = np.arange(float(len(heights)))
        elif len(knots) == 1:
            knots, heights = np.arange(2.0), heights.repeat(2)
        return self.column, Curve(knots, heights, splines[Spline.MISSING_VALUE])

    def within(self, low: float, high: float) -> Basis:
        """The same components, held flat beyond these values if that leaves them a slope."""
        knots = self.grid.knots
        low, high = max(low, knots[0]), min(high, knots[-1])
        if self.grid.n_levels or low >= high or (low, high) == (knots[0], knots[-1]):
            return self
        grid = self.grid._replace(knots=np.unique(knots.clip(low, high)))
        places = np.interp(grid.knots / 2, knots / 2, np.arange(len(knots)))
        shares = np.maximum(1 - np.abs(places[:, None] - np.arange(len(knots))), 0)
        heights = np.vstack(
            [self.heights[: Spline.FIRST_KNOT], shares @ self.heights[Spline.FIRST_KNOT :]]
        )
        if not grid.has_missing:
            heights[Spline.MISSING_VALUE] = heights[Spline.FIRST_KNOT]
        (mean,), (covariance,) = _moments([grid])
        centered = _centered(heights, mean, grid.has_missing)
        return Basis(grid, centered, heights.T @ covariance @ heights, self.roughness)


def bases_of(columns: Summary, n_segments: int, n_jobs: int | None) -> list[Basis]:
    """A basis for each column that varies."""

    def of_some(some: slice) -> list[Basis]:
        grids = _grids(columns, some, n_segments)
        kinds = grouped(grids, lambda grid: (len(grid.knots), not grid.n_levels, grid.has_missing))
        return [basis for alike in kinds for basis in _bases(alike) if len(basis.roughness)]

    firsts = range(0, len(columns.values), COLUMNS_PER_TASK)
    tasks = [slice(first, first + COLUMNS_PER_TASK) for first in firsts]
    parts = map_threads(of_some, tasks, n_jobs, columns.values.size)
    return sorted((basis for part in parts for basis in part), key=lambda basis: basis.column)


def ramp(basis: Basis, low: float, high: float) -> Basis:
    """The basis of one jump in that column. Missing values are put at its mean."""
    (line,) = _bases([basis.grid._replace(knots=np.array([low, high]), has_missing=False)])
    return line._replace(is_jump=True)


def on_knots(basis: Basis, knots: np.ndarray) -> Basis:
    return _bases([basis.grid._replace(knots=knots)])[0]


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _grids(columns: Summary, some: slice, n_segments: int) -> list[Grid]:
    summaries, numbers = columns.values[some], range(len(columns.values))[some]
    support = -(-LEAST_SUPPORT * summaries.shape[1] // columns.n_rows)
    quantiles, grids = _knots(summaries, n_segments, support), []
    for column, summary, knots in zip(numbers, summaries, quantiles):
        n_levels = int(columns.n_levels[column])
        has_missing = len(summary) >= support and math.isnan(summary[-support])
        knots = _common_levels(summary) if n_levels else knots
        if len(knots) + has_missing > 1:
            grids.append(Grid(column, knots, n_levels, has_missing, summary))
    return grids


def _common_levels(summary: np.ndarray) -> np.ndarray:
    levels, counts = np.unique(summary[~np.isnan(summary)], return_counts=True)
    return np.sort(levels[np.argsort(-counts, kind="stable")[:MOST_LEVELS]])


def _knots(summaries: np.ndarray, n_segments: int, support: int) -> list[np.ndarray]:
    """Quantiles of each summary's finite values, with ends that no outlier can set."""
    # Halfway between even and Chebyshev spacing, so that the tails have knots of their own.
    even = np.linspace(0, 1, n_segments + 1)
    quantiles = (even + (1 - np.cos(np.pi * even)) / 2) / 2
    finite = np.isfinite(summaries)
    start = finite.argmax(axis=1)[:, None]
    last = np.array([*map(np.count_nonzero, finite)])[:, None] - 1  # a rank among finite values

    def ranked(ranks: np.ndarray | int) -> np.ndarray:
        return np.take_along_axis(summaries, start + np.minimum(ranks, last).clip(0), axis=1)

    outside = np.maximum((last + 1) // 100, support - 1)
    outside[ranked(outside) >= ranked(last - outside)] = support - 1
    low, high = ranked(outside), ranked(last - outside)
    with np.errstate(over="ignore", invalid="ignore"):  # an infinite reach clips nothing
        reach = np.maximum(high - low, 0)
        knots = ranked(np.rint(quantiles * last).astype(np.intp)).clip(low - reach, high + reach)
        rises = (np.diff(knots / 2) > np.finfo(float).tiny) & (last + 1 >= 2 * support)
    return [each[kept] for each, kept in zip(knots, np.hstack([last >= 0, rises]))]


def _moments(grids: list[Grid]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of the splines, for grids that have equally many."""
    summaries = np.array([grid.summary for grid in grids])
    mean, with_next = Splines(grids).moments(summaries).reshape(2, len(grids), -1)
    neighbours = with_next[:, :, None] * np.eye(mean.shape[1], k=1)
    neighbours += neighbours.mT
    squares = mean - neighbours.sum(axis=2)  # since the splines sum to 1
    products = neighbours + squares[:, :, None] * np.eye(mean.shape[1])
    return mean, products - mean[:, :, None] * mean[:, None]


def _centered(heights: np.ndarray, mean: np.ndarray, has_missing: bool) -> np.ndarray:
    """Missing values that were too few for a height of their own are put at the mean."""
    heights = heights - mean[..., None, :] @ heights
    heights[..., Spline.MISSING_VALUE, :] *= has_missing
    return heights


def _bases(grids: list[Grid]) -> list[Basis]:
    """For grids of one kind and size.

    The components are principal ones, of indicators of the levels or of ramps from 0 to 1 between
    neighbouring knots. A last indicator marks missing values.
    """
    n_knots, ordered, has_missing = len(grids[0].knots), not grids[0].n_levels, grids[0].has_missing
    shapes = np.tri(n_knots, n_knots - 1, -1) if ordered else np.eye(n_knots)
    raw = np.zeros((Spline.FIRST_KNOT + n_knots, shapes.shape[1] + has_missing))
    raw[Spline.FIRST_KNOT :, : shapes.shape[1]] = shapes
    raw[Spline.MISSING_VALUE, -1] = has_missing
    mean, of_splines = _moments(grids)
    covariance = curved = raw.T @ of_splines @ raw

    line = np.zeros((len(grids), raw.shape[1], int(ordered and n_knots > 1)))
    if line.size:
        line[:, : n_knots - 1, 0] = np.diff(np.array([grid.knots for grid in grids]) / 2)
        line /= line.max(axis=1, keepdims=True)
        line /= np.sqrt(line.mT @ covariance @ line + 1e-12)
        normal = covariance @ line
        free = np.eye(raw.shape[1]) - normal @ normal.mT / (normal.mT @ normal + 1e-300)
        curved = free @ covariance @ free  # of the curves that are orthogonal to the line
    variances, vectors = (part[..., ::-1] for part in np.linalg.eigh(curved))
    if ordered:
        vectors = vectors / np.sqrt(np.maximum(variances, 1e-9))[:, None]
    else:  # the same prior for each level's height, however rare the level
        vectors = vectors / np.sqrt(variances.sum(axis=1) + 1e-12)[:, None, None]
    weights = np.concatenate([line, vectors], axis=2)
    heights = _centered(raw @ weights, mean, has_missing)
    counts = (line.shape[2] + np.count_nonzero(variances > 1e-9, axis=1)).tolist()
    roughness = np.arange(1.0, weights.shape[2] + 1) ** ordered
    return [
        Basis(grid, table[:, :k], among[:k, :k], roughness[:k])
        for grid, table, among, k in zip(grids, heights, weights.mT @ covariance @ weights, counts)
    ]
