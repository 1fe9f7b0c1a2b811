"""The two sets of terms that a trend is fitted on: curves of one column, and products of two."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations, pairwise

import numpy as np
from scipy.linalg import block_diag

from hterf._scoring.trend import Curve, Trend
from hterf._statistics.basis import Basis

MOST_FACTORS = 8


@dataclass(frozen=True, eq=False)
class Additive:
    """A group of components for each column."""

    bases: list[Basis]

    @cached_property
    def transform(self) -> np.ndarray:
        """(raw features, components)."""
        return block_diag(*(basis.components[0] for basis in self.bases))

    @property
    def roughness(self) -> list[np.ndarray]:
        return [basis.components[1] for basis in self.bases]

    def between(self, share_between: dict[int, float]) -> list[float]:
        return [share_between[basis.column] for basis in self.bases]

    def fill(self, X: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
        """Write the raw features of these rows to `out`, which is (features, rows)."""
        columns = np.array([basis.column for basis in self.bases])
        for basis, x, part in zip(self.bases, X[rows, columns[:, None]], self._parts(out)):
            basis.features(x, part)

    def trend(self, coefficients: np.ndarray) -> tuple[Trend, float]:
        """The trend, and what must be added to it to give the sum of the terms."""
        parts = zip(self.bases, self._parts(self.transform @ coefficients))
        used = [(basis, part) for basis, part in parts if part.any()]
        offset = sum(basis.moments[0] @ part for basis, part in used)
        return Trend.of([(basis.column, basis.curve(part)) for basis, part in used]), offset

    def products(self, coefficients: np.ndarray) -> "Products":
        """Products of the strongest columns. Each factor is the column's curve, with its straight
        part doubled because that is the best known, or a straight line if it has no curve.
        """
        parts = zip(self.bases, self._parts(self.transform @ coefficients))
        factors = []
        for basis, part in sorted(parts, key=lambda it: -it[0].deviation(it[1]))[:MOST_FACTORS]:
            line = basis.components[0][:, 0]
            shape = (
                part + line * (line @ basis.moments[1] @ part) if basis.deviation(part) else line
            )
            factors.append((basis.column, basis.curve(shape / basis.deviation(shape))))
        return Products(factors)

    def _parts(self, array: np.ndarray) -> list[np.ndarray]:
        return [array[span] for span in self._spans]

    @cached_property
    def _spans(self) -> list[slice]:
        edges = accumulate((basis.width for basis in self.bases), initial=0)
        return [slice(*ends) for ends in pairwise(edges)]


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
    def transform(self) -> np.ndarray:
        return np.eye(len(self.pairs))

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
