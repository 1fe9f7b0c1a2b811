"""The two sets of terms that a trend is fitted on: curves of one column, and products of two."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations, pairwise

import numpy as np

from hterf._scoring.trend import Curve, Trend
from hterf._statistics.basis import Basis
from hterf._statistics.sparse_ridge import Reading

MOST_FACTORS = 8


@dataclass(frozen=True, eq=False)
class Additive:
    """A group of components for each column."""

    bases: list[Basis]

    @property
    def width(self) -> int:
        """The number of raw features."""
        return sum(basis.width for basis in self.bases)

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
        parts, factors = self._raw(coefficients), []
        for basis, part in sorted(parts, key=lambda it: -it[0].deviation(it[1]))[:MOST_FACTORS]:
            line = basis.components[0][:, 0]
            shape = (
                part + line * (line @ basis.moments[1] @ part) if basis.deviation(part) else line
            )
            factors.append((basis.column, basis.curve(shape / basis.deviation(shape))))
        return Products(factors)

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


@dataclass(frozen=True, eq=False)
class Products:
    """A group of one term for each pair of factors. A factor has mean 0 and variance 1."""

    factors: list[tuple[int, Curve]]

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(len(self.factors)), 2))

    @property
    def column_pairs(self) -> list[set[int]]:
        return [{self.factors[i][0], self.factors[j][0]} for i, j in self.pairs]

    @property
    def width(self) -> int:
        return len(self.pairs)

    def to_components(self, raw: np.ndarray) -> np.ndarray:
        return raw

    @property
    def roughness(self) -> list[np.ndarray]:
        return [np.ones(1)] * len(self.pairs)

    def between(self, share_between: dict[int, float]) -> list[float]:
        return [share_between[one] * share_between[other] for one, other in self.column_pairs]

    def fill(self, X: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
        columns = np.array([column for column, _ in self.factors])
        side_by_side = Trend.of([(i, curve) for i, (_, curve) in enumerate(self.factors)])
        values = side_by_side.predict(X[rows[:, None], columns], 1, by_column=True).T.copy()
        for term, (i, j) in zip(out, self.pairs):
            np.multiply(values[i], values[j], out=term)

    def trend(self, coefficients: np.ndarray) -> tuple[Trend, float]:
        products = []
        for (i, j), factor in zip(self.pairs, coefficients):
            if factor:
                column, (knots, heights, missing) = self.factors[i]
                scaled = Curve(knots, heights * factor, missing * factor)
                products.append(((column, scaled), self.factors[j]))
        return Trend.of(products=products), 0.0


def _spans(sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
