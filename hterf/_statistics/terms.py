"""The sets of terms that a trend is fitted on: curves of one column, and products of two."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations, pairwise

import numpy as np

from hterf._scoring.trend import Curve, Term, Trend
from hterf._statistics.basis import Basis
from hterf._statistics.sparse_ridge import Reading

MOST_FACTORS = 12


@dataclass(frozen=True, eq=False)
class Additive:
    """A group of components for each column."""

    bases: list[Basis]

    @property
    def width(self) -> int:
        """The number of raw features."""
        return sum(basis.width for basis in self.bases)

    @property
    def columns(self) -> list[set[int]]:
        """Of each group."""
        return [{basis.column} for basis in self.bases]

    def to_components(self, raw: np.ndarray) -> np.ndarray:
        """Turn the first `width` of (folds, raw features + 2, k) into components."""
        spans = zip(self.bases, _spans(basis.width for basis in self.bases))
        parts = [basis.components[0].T @ raw[:, span] for basis, span in spans]
        return np.concatenate([*parts, raw[:, -2:]], axis=1)

    @property
    def roughness(self) -> list[np.ndarray]:
        return [basis.components[1] for basis in self.bases]

    def between(self, share_between: dict[int, float]) -> list[float]:
        return [share_between[basis.column] for basis in self.bases]

    def fill(self, X: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
        """Write the raw features of these rows to `out`, which is (features, rows)."""
        columns = np.array([basis.column for basis in self.bases])
        spans = _spans(basis.width for basis in self.bases)
        for basis, x, span in zip(self.bases, X[rows, columns[:, None]], spans):
            basis.features(x, out[span])

    def trend(self, coefficients: np.ndarray) -> tuple[Trend, float]:
        """The trend, and what must be added to it to give the sum of the terms."""
        used = [(basis, part) for basis, part in self._raw(coefficients) if part.any()]
        offset = sum(basis.moments[0] @ part for basis, part in used)
        return Trend.of([(basis.column, basis.curve(part)) for basis, part in used]), offset

    def products(self, coefficients: np.ndarray) -> "Products":
        """Products of the strongest columns. Each factor is the column's curve, with its straight
        part doubled because that is the best known, or a straight line if it has no curve.
        """
        factors, sizes = [], []
        for size, basis, part in self._by_size(coefficients)[:MOST_FACTORS]:
            line = basis.components[0][:, 0]
            shape = part + line * (line @ basis.moments[1] @ part) if size else line
            factors.append(basis.standardised(shape))
            sizes.append(size)
        return Products(factors, sizes)

    def modified(self, coefficients: np.ndarray, columns: Set[int], count: int) -> list["Modified"]:
        """For the strongest curves among `columns`, their products with any curve of another."""
        strongest = [
            basis.standardised(part)
            for size, basis, part in self._by_size(coefficients)
            if size and basis.column in columns
        ]
        return [
            Modified([basis for basis in self.bases if basis.column != modifier[0]], modifier)
            for modifier in strongest[:count]
        ]

    def by_column(self, reading: Reading) -> dict[int, Reading]:
        spans = zip(self.bases, _spans(map(len, self.roughness)), reading.evidence[:, None])
        return {
            basis.column: Reading(reading.precision[span], reading.score[span], evidence)
            for basis, span, evidence in spans
        }

    def joined(self, by_column: dict[int, Reading]) -> Reading:
        """The reading of these columns, which says nothing of those that the other lacked."""
        parts = [
            by_column.get(basis.column) or Reading(0 * roughness, 0 * roughness, np.zeros(1))
            for basis, roughness in zip(self.bases, self.roughness)
        ]
        return Reading(*map(np.concatenate, zip(*parts)))

    def _raw(self, coefficients: np.ndarray) -> list[tuple[Basis, np.ndarray]]:
        """Each basis, with the coefficients of its raw features."""
        spans = zip(self.bases, _spans(map(len, self.roughness)))
        return [(basis, basis.components[0] @ coefficients[span]) for basis, span in spans]

    def _by_size(self, coefficients: np.ndarray) -> list[tuple[float, Basis, np.ndarray]]:
        """The same after each curve's standard deviation, largest first."""
        sized = [(basis.deviation(part), basis, part) for basis, part in self._raw(coefficients)]
        return sorted(sized, key=lambda each: -each[0])


@dataclass(frozen=True, eq=False)
class Modified(Additive):
    """Curves that are all multiplied by one fixed curve, of another column.

    They find a column that matters only together with that one, in a shape of its own.
    """

    modifier: Term  # with mean 0 and variance 1

    def between(self, share_between: dict[int, float]) -> list[float]:
        return [share * share_between[self.modifier[0]] for share in super().between(share_between)]

    def fill(self, X: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
        super().fill(X, rows, out)
        out -= np.concatenate([basis.moments[0] for basis in self.bases])[:, None]
        out *= _heights([self.modifier], X, rows)

    def trend(self, coefficients: np.ndarray) -> tuple[Trend, float]:
        curves = super().trend(coefficients)[0].curves()
        return Trend.of(products=[(self.modifier, curve) for curve in curves]), 0.0


@dataclass(frozen=True, eq=False)
class Products:
    """A group of one term for each pair of factors, and one for all the pairs together.

    That last is what the square of the additive trend holds, so it finds a curve of a sum of many
    columns, whose single products are each too faint.
    """

    factors: list[Term]  # with mean 0 and variance 1
    sizes: list[float]  # of their columns' curves, largest first

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(len(self.factors)), 2))

    @cached_property
    def mixing(self) -> np.ndarray:
        """(groups, pairs) each group's weights on the products."""
        square = np.array([self.sizes[i] * self.sizes[j] for i, j in self.pairs])
        if np.count_nonzero(square) < 2:
            return np.eye(len(square))
        return np.vstack([np.eye(len(square)), square / np.linalg.norm(square)])

    @property
    def columns(self) -> list[set[int]]:
        """Of each group. The strongest pair stands for the square."""
        pairs = (self.pairs + self.pairs[:1])[: len(self.mixing)]
        return [{self.factors[i][0], self.factors[j][0]} for i, j in pairs]

    @property
    def width(self) -> int:
        return len(self.pairs)

    def to_components(self, raw: np.ndarray) -> np.ndarray:
        return np.concatenate([self.mixing @ raw[:, :-2], raw[:, -2:]], axis=1)

    @property
    def roughness(self) -> list[np.ndarray]:
        return [np.ones(1)] * len(self.mixing)

    def between(self, share_between: dict[int, float]) -> list[float]:
        return [share_between[one] * share_between[other] for one, other in self.columns]

    def fill(self, X: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
        values = _heights(self.factors, X, rows)
        for term, (i, j) in zip(out, self.pairs):
            np.multiply(values[i], values[j], out=term)

    def trend(self, coefficients: np.ndarray) -> tuple[Trend, float]:
        products = []
        for (i, j), factor in zip(self.pairs, coefficients @ self.mixing):
            if factor:
                column, (knots, heights, missing) = self.factors[i]
                scaled = Curve(knots, heights * factor, missing * factor)
                products.append(((column, scaled), self.factors[j]))
        return Trend.of(products=products), 0.0


def _heights(terms: list[Term], X: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(terms, rows)."""
    columns = np.array([column for column, _ in terms])
    side_by_side = Trend.of([(i, curve) for i, (_, curve) in enumerate(terms)])
    return side_by_side.predict(X[rows[:, None], columns], 1, by_column=True).T.copy()


def _spans(sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
