"""Looks through X for blocks in which the treatment's and the outcome's residuals move together.

With f a factor, r the residual and P the projection on a block, the block holds f'Pr of the bias
in f'r. Where f is as good as random, that has mean 0 and variance sum(f^2 (Pr)^2): hence a z.
"""

from collections.abc import Iterator
from math import comb
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from hterf._causal.blocks import FixedEffects, Lines
from hterf._input.sample import Sample
from hterf._learner.grids import grid_products, morton_bits, quantiles_of
from hterf._learner.twins import ALIKE, SAME

FALSE_ALARMS = 0.003  # the chance that noise passes, for each kind of block
MOST_ROWS = 1 << 14  # that are screened; the bias that they miss is small beside any error
MOST_GRIDS = 1200  # of each number of columns, to bound the time
SCREENED_BITS, ROWS_PER_CELL = 10, 4
MOST_INDICATORS = 32  # of a category among the lines; one with more levels is a block of its own
JOINT_COLUMNS = 64  # at most so many neighbours are screened together, for their differences too
TWIN_ROWS = 256  # are enough to show that two columns are alike
FAR_OUT = 3  # interquartile ranges: Tukey's outer fence
MEDIAN = 1 << 15  # of quantiles in 16 bits
SECONDS = {"hour": 3_600, "day": 86_400}


class Candidate(NamedTuple):
    """Blocks from coarse to fine. A grid that may be too coarse names its columns."""

    blocks: list[FixedEffects] | list[Lines]
    least_z: float
    columns: tuple[int, ...] = ()


class Screen:
    """The columns of X, the parts of its dates and its twins' differences, on some of the rows."""

    def __init__(self, sample: Sample, seed: int) -> None:
        n_rows = len(sample.y)
        self.sample = sample
        self.rows = np.random.default_rng(seed).choice(n_rows, min(n_rows, MOST_ROWS), False)
        self.rows.sort()
        self.columns = [*sample.X.T]
        for column, described in zip(sample.X.T, sample.schema.columns):
            if described.kind == "datetime":
                self.columns += _calendar(column)
        n_columns = sample.X.shape[1]
        self.batches = np.array_split(range(n_columns), 1 + n_columns // JOINT_COLUMNS)
        numbers = (batch[sample.schema.n_levels[batch] == 0] for batch in self.batches)
        self.differences = [each for some in numbers for each in _differences(sample.X, some)]
        self.columns += self.differences
        self.screened = np.array([column[self.rows] for column in self.columns])
        self.quantiles = np.empty(self.screened.shape, np.uint16)
        self.n_values = np.empty(len(self.screened), np.intp)
        untied = quantiles_of(self.rows, self.rows)
        for place, values in enumerate(self.screened):
            order = values.argsort()
            values = values[order]
            n_ties = np.count_nonzero(values[1:] == values[:-1])
            tied = n_ties or np.isnan(values[-1])
            self.quantiles[place, order] = quantiles_of(values, values) if tied else untied
            self.n_values[place] = len(values) - n_ties

    def candidates(self, factors: np.ndarray, residual: np.ndarray) -> Iterator[Candidate]:
        """The blocks that stand out on the screened rows, or that only all the rows can judge."""
        weight = self.sample.weight[self.rows]
        factors, residual = factors[self.rows], residual[self.rows]
        # On this scale the kernel's statistic is a z.
        spread = np.sqrt(weight**2 @ factors**2 / weight.sum()) + 1e-300
        sums = weight[:, None] * np.column_stack([np.ones(len(weight)), residual, factors / spread])
        n_bits = min(SCREENED_BITS, _finest(len(weight)))
        searched = np.flatnonzero(np.ptp(self.quantiles, axis=1))
        for size in range(1, 1 + min(3, len(searched), n_bits)):
            while size > 1 and comb(len(searched), size) > MOST_GRIDS:
                searched = searched[:-1]
            grids, products = grid_products(self.quantiles[searched], size, sums, n_bits)
            z = (np.abs(products[..., 2:]) / np.sqrt(products[..., 1:2] + 1e-300)).max(axis=(1, 2))
            least_z = _least_z(len(grids) * factors.shape[1] * n_bits / 2)
            passed = z > least_z
            if size == 1:
                yield from self._levels(searched, passed, least_z)
                passed &= self.n_values[searched] > 1 << n_bits  # or else its levels are exact
            if passed.any():
                yield self._grid(searched[grids[(z * passed).argmax()]], factors, least_z)
            strongest = np.zeros(len(searched))
            np.maximum.at(strongest, grids, z[:, None])
            searched = searched[np.argsort(-strongest, kind="stable")]
        yield from self._lines(sums, residual)

    def _levels(self, columns: np.ndarray, passed: np.ndarray, z: float) -> Iterator[Candidate]:
        """Each column with repeated values, if it passed or has too many levels to be screened."""
        n_rows, n_screened = len(self.sample.y), len(self.rows)
        for column, stands_out in zip(columns, passed):
            # So many repeats are expected if most values are held by two rows.
            repeated = n_screened - self.n_values[column] >= n_screened**2 / n_rows / 3
            if repeated and (stands_out or self.n_values[column] > MOST_INDICATORS):
                yield Candidate([FixedEffects.of(self.columns[column], self.sample.weight)], z)

    def _grid(self, columns: np.ndarray, factors: np.ndarray, least_z: float) -> Candidate:
        n_bits = min(_finest(len(self.sample.y)), 16 * len(columns))
        cuts, cell = _first_cuts(self.quantiles[columns], factors), 0
        for place, (column, cut) in enumerate(zip(columns, cuts)):
            quantiles = quantiles_of(np.sort(self.screened[column]), self.columns[column])
            quantiles = np.interp(quantiles, [0, cut, 2 * MEDIAN], [0, MEDIAN, 2 * MEDIAN])
            cell += morton_bits(quantiles.astype(np.intp), place, len(columns), n_bits)
        finest = np.bincount(cell, minlength=1 << n_bits)
        blocks = []
        for shift in reversed(range(n_bits)):
            used = finest.reshape(-1, 1 << shift).any(axis=1)
            codes = (used.cumsum(dtype=np.int32) - 1)[cell >> shift]
            blocks.append(FixedEffects(codes, self.sample.weight, is_grid=True))
        # What a grid leaves of one column with few values, its levels can still remove exactly.
        has_levels = len(columns) == 1 and self.n_values[columns[0]] < len(self.rows) / 2
        return Candidate(blocks, least_z, () if has_levels else tuple(columns))

    def _lines(self, sums: np.ndarray, residual: np.ndarray) -> Iterator[Candidate]:
        """Many weak columns hide from every grid, but not from one regression on them all."""
        least_z = _least_z(2 * (sums.shape[1] - 2))
        sample, n_levels = self.sample, self.sample.schema.n_levels

        def stands_out(fitted: np.ndarray) -> bool:
            return np.abs(fitted @ sums[:, 2:]).max() > least_z * np.sqrt(sums[:, 0] @ fitted**2)

        for bent in (False, True):
            parts = (
                _design(self.screened[batch].T, n_levels[batch], sums[:, 0], bent)
                for batch in self.batches
            )
            if stands_out(np.sum([part.fitted(residual) for part in parts], axis=0)):
                yield Candidate([_design(sample.X, n_levels, sample.weight, bent)], least_z)
        if self.differences:  # one wild value in a twin hides these from the lines above
            some = _tame_lines(self.screened[-len(self.differences) :].T, sums[:, 0])
            if stands_out(some.separately_fitted(residual)):
                yield Candidate([_tame_lines(np.array(self.differences).T, sample.weight)], least_z)


def _design(X: np.ndarray, n_levels: np.ndarray, weight: np.ndarray, bent: bool) -> Lines:
    """The numbers and the indicators of small categories; or else the numbers' squares."""
    weight = weight / weight.mean()
    numbers = X[:, n_levels == 0]
    numbers = _filled(_standardised(numbers, weight), np.isfinite(numbers))
    if bent:
        return Lines(_standardised(numbers**2, weight), weight)
    small = np.flatnonzero((n_levels > 0) & (n_levels <= MOST_INDICATORS))
    indicators = [X[:, [column]] == np.arange(1, n_levels[column]) for column in small]
    return Lines(np.hstack([numbers, *(_standardised(x, weight) for x in indicators)]), weight)


def _tame_lines(values: np.ndarray, weight: np.ndarray) -> Lines:
    weight = weight / weight.mean()
    return Lines(_standardised(_tamed(values), weight), weight)


def _filled(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Each gap is predicted from the most alike column, or it would swamp their difference."""
    gappy = np.flatnonzero(~present.all(axis=0))
    if not len(gappy):
        return values
    rows = slice(None, None, 1 + len(values) // MOST_ROWS)
    products = values[rows, gappy].T @ values[rows]
    products[np.arange(len(gappy)), gappy] = 0
    slopes = products / (present[rows, gappy].T @ values[rows] ** 2 + 1e-300)
    for column, product, slope in zip(gappy, products, slopes):
        gaps, alike = ~present[:, column], np.argmax(product * slope)
        values[gaps, column] = slope[alike] * values[gaps, alike]
    return values


def _least_z(n_tests: float) -> float:
    return -float(ndtri(FALSE_ALARMS / 2 / n_tests))


def _finest(n_rows: int) -> int:
    return (n_rows // ROWS_PER_CELL).bit_length() - 1


def _calendar(seconds: np.ndarray) -> list[np.ndarray]:
    with np.errstate(invalid="ignore"):
        days = seconds // SECONDS["day"]
        months = days.astype("datetime64[D]").astype("datetime64[M]").astype(float)
        return [days, days % 7, months % 12 + 0 * days, seconds // SECONDS["hour"] % 24]


def _differences(X: np.ndarray, numbers: np.ndarray) -> Iterator[np.ndarray]:
    """Between each number and its nearest earlier twin, such as the time between two dates.

    Amounts also give the difference of their logs.
    """
    some = _tamed(X[:: 1 + len(X) // TWIN_ROWS, numbers])
    scaled, present = _standardised(some, np.ones(len(some))), np.isfinite(some) * 1.0
    # Each pair's squared correlation on the rows that have both. Two such rows would give 1.
    count, sums = np.maximum(present.T @ present, 1), scaled.T @ present
    squares = np.maximum(scaled.T**2 @ present - sums**2 / count, SAME)
    alike = np.tril(scaled.T @ scaled - sums * sums.T / count, -1) ** 2 / squares / squares.T
    alike *= count**2 > len(some)
    for later in np.flatnonzero(((alike > ALIKE) & (alike < 1 - SAME)).any(axis=1)):
        pair = [later, alike[later].argmax()]
        one, other = X[:, numbers[pair]].T
        with np.errstate(invalid="ignore", divide="ignore"):
            differences = [one / 2 - other / 2]  # halves, so that it cannot overflow
            if not (some[:, pair] < 0).any():
                differences.append(np.log(one) - np.log(other))
        yield from differences


def _tamed(values: np.ndarray) -> np.ndarray:
    """With NaN for what lies far beyond its column's quartiles, if those differ."""
    last = np.count_nonzero(~np.isnan(values), axis=0) - 1
    low, high = np.take_along_axis(np.sort(values, axis=0), np.outer([1, 3], last) // 4, axis=0)
    with np.errstate(invalid="ignore", over="ignore"):
        reach = FAR_OUT * (high - low)
        return np.where(
            (low < high) & ((values < low - reach) | (values > high + reach)), np.nan, values
        )


def _first_cuts(quantiles: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Each column's cut, moved from its median to where it best parts the factors.

    Trees find other thresholds, but a product of signs shows them no marginal effect.
    """
    cuts = np.full(len(quantiles), MEDIAN)
    for place, own in enumerate(quantiles):
        cell, bit = (1 << np.arange(len(cuts))) @ (quantiles >= cuts[:, None]), 1 << place
        members = cell == np.arange(1 << len(cuts))[:, None]
        means = members @ factors / (members.sum(axis=1, keepdims=True) + 1)
        rows = np.flatnonzero(np.abs(own.astype(int) - MEDIAN) < MEDIAN / 4)
        rows = rows[np.argsort(own[rows], kind="stable")]
        low, high = (
            np.square(factors[rows] - means[c]) for c in (cell[rows] & ~bit, cell[rows] | bit)
        )
        if len(np.unique(own[rows])) > 1:
            cuts[place] = own[rows[np.cumsum((high - low).sum(axis=1)).argmax()]] + 1
    return cuts


def _standardised(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Columns of mean 0 and variance 1 or 0, with missing and infinite values at the mean."""
    present = np.isfinite(values)
    values = np.where(present, values, 0.0)
    values /= np.abs(values).max(axis=0, initial=1e-300)  # so that no square overflows
    values -= weight @ values / (weight @ present + 1e-300)
    values *= present
    deviation = np.sqrt(weight @ values**2 / len(weight))
    return values / np.where(deviation > 1e-12, deviation, np.inf)
