"""The sets of terms that a trend is fitted on: curves of one column, and products of two."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations, pairwise

import numpy as np

from hterf._kernels.splines import Components
from hterf._learner.basis import Basis
from hterf._learner.twins import ALIKE
from hterf._scoring.trend import Trend

MOST_FACTORS = 12
# With fewer terms for each column, or fewer rows, a dense product is quicker than two-way tables.
TERMS_FOR_TABLES, ROWS_FOR_TABLES = 4, 400
CELLS_PER_CHUNK = 1 << 16
LEAST_CHUNK = 512  # rows

type Version = np.ndarray | None  # (rows,) uint8: which row of the coefficients each one takes


@dataclass(frozen=True, eq=False)
class Additive:
    """A group of components for each column."""

    bases: list[Basis]

    @property
    def columns(self) -> list[set[int]]:
        """Of each group."""
        return [{basis.column} for basis in self.bases]

    @property
    def roughness(self) -> list[np.ndarray]:
        return [basis.roughness for basis in self.bases]

    def between(self, share_between: dict[int, float]) -> list[float]:
        return [share_between[basis.column] for basis in self.bases]

    def features(self, X: np.ndarray, rows: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """(terms, rows), each row times its scale."""
        return self._components.features(X, rows, scale)

    def gram(
        self, X: np.ndarray, rows: np.ndarray, scale: np.ndarray, others: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """F F' and F others, where F is the `features` and `others` is (rows, 2)."""
        n_terms = self._spans[-1].stop
        if n_terms <= TERMS_FOR_TABLES * len(self.bases) or len(rows) < ROWS_FOR_TABLES:
            return _dense_gram(
                lambda some: self.features(X, rows[some], scale[some]), n_terms, others
            )
        return self._components.gram(X, rows, scale, others)

    def scores(self, X: np.ndarray, rows: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """(2, terms) sums of gradient x term, and about those of its squares."""
        variances = np.concatenate([basis.covariance.diagonal() for basis in self.bases])
        return np.array([self.sums(X[rows], gradient), variances * (gradient @ gradient)])

    def sums(self, X: np.ndarray, weight: np.ndarray, power: int = 1) -> np.ndarray:
        """(terms,) of weight x term^power, with that power taken as linear between knots."""
        sums, ends = self._components.sums(X, weight), pairwise(self._spline_ends)
        return np.concatenate(
            [sums[a:b] @ own.heights**power for (a, b), own in zip(ends, self.bases)]
        )

    def values(
        self, X: np.ndarray, rows: np.ndarray, coefficients: np.ndarray, version: Version = None
    ) -> np.ndarray:
        """For these rows, the sum of the terms times their coefficients."""
        version = np.zeros(len(rows), np.uint8) if version is None else version
        return self._components.values(X, rows, np.atleast_2d(coefficients), version)

    def trend(self, coefficients: np.ndarray) -> Trend:
        """That sum as a model."""
        return Trend.of(
            [basis.term(part) for basis, part in self._parts(coefficients) if part.any()]
        )

    def products(self, coefficients: np.ndarray, likely: Set[int]) -> Products:
        """Products of the strongest columns. Each factor is the column's curve, with its straight
        part doubled because that is the best known, or a straight line if it has no curve.

        The `likely` columns go first: one that acts only in a product has no curve to show it.
        """
        strongest = {each[1].column: each for each in reversed(self._by_size(coefficients))}
        ranked = sorted(
            strongest.values(), key=lambda c: (c[1].column not in likely, -c[0], c[1].column)
        )
        factors, sizes = [], []
        for size, basis, part in sorted(ranked[:MOST_FACTORS], key=lambda each: -each[0]):
            shape = part.copy()
            shape[0] += basis.covariance[0] @ part if size else 1
            factors.append(basis.standardised(shape))
            sizes.append(size)
        return Products(Additive(factors), sizes)

    def strongest(self, coefficients: np.ndarray, columns: Set[int]) -> Iterator[Basis]:
        """The curves of these columns, standardised, the strongest first."""
        for size, basis, part in self._by_size(coefficients):
            if size and basis.column in columns:
                yield basis.standardised(part)

    def largest(self, coefficients: np.ndarray) -> list[tuple[Basis, np.ndarray]]:
        """The strongest bases, each with its coefficients."""
        return [each[1:] for each in self._by_size(coefficients)[:MOST_FACTORS]]

    def aligned(self, other: Additive, readings: np.ndarray) -> np.ndarray:
        """The other's readings on these terms. They say nothing of a basis that it lacks."""
        known = {basis.key: span for basis, span in zip(other.bases, other._spans)}
        aligned = np.zeros((*readings.shape[:2], self._spans[-1].stop))
        for basis, span in zip(self.bases, self._spans):
            if basis.key in known:
                aligned[..., span] = readings[..., known[basis.key]]
        return aligned

    @cached_property
    def _components(self) -> Components:
        return Components([b.grid for b in self.bases], [b.heights for b in self.bases])

    @cached_property
    def _spline_ends(self) -> list[int]:
        return [*accumulate((len(basis.heights) for basis in self.bases), initial=0)]

    @cached_property
    def _spans(self) -> Sequence[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(map(len, self.roughness), initial=0))]

    def _parts(self, coefficients: np.ndarray) -> Iterable[tuple[Basis, np.ndarray]]:
        return zip(self.bases, (coefficients[span] for span in self._spans))

    def _by_size(self, coefficients: np.ndarray) -> list[tuple[float, Basis, np.ndarray]]:
        """(the curve's standard deviation, its basis, its coefficients), largest first."""
        sized = [(basis.deviation(part), basis, part) for basis, part in self._parts(coefficients)]
        return sorted(sized, key=lambda each: -each[0])


@dataclass(frozen=True, eq=False)
class Modified(Additive):
    """Curves that are all multiplied by one fixed curve, of another column.

    They find a column that matters only together with that one, in a shape of its own.
    """

    modifier: Basis  # of one component

    def between(self, share_between: dict[int, float]) -> list[float]:
        modifier = share_between[self.modifier.column]
        return [share * modifier for share in super().between(share_between)]

    def gram(
        self, X: np.ndarray, rows: np.ndarray, scale: np.ndarray, others: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return super().gram(X, rows, scale * self._modifier.values(X, rows, np.ones(1)), others)

    def scores(self, X: np.ndarray, rows: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return super().scores(X, rows, gradient * self._modifier.values(X, rows, np.ones(1)))

    def values(
        self, X: np.ndarray, rows: np.ndarray, coefficients: np.ndarray, version: Version = None
    ) -> np.ndarray:
        curves = super().values(X, rows, coefficients, version)
        return curves * self._modifier.values(X, rows, np.ones(1))

    def trend(self, coefficients: np.ndarray) -> Trend:
        modifier = self.modifier.term(np.ones(1))
        return Trend.of(
            products=[(modifier, term) for term in super().trend(coefficients).curves()]
        )

    @cached_property
    def _modifier(self) -> Additive:
        return Additive([self.modifier])


@dataclass(frozen=True, eq=False)
class Products:
    """A group of one term for each pair of factors, and one for all the pairs together.

    That last is what the square of the additive trend holds, so it finds a curve of a sum of many
    columns, whose single products are each too faint.
    """

    factors: Additive  # of one component each
    sizes: list[float]  # of their columns' curves, largest first

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(len(self.sizes)), 2))

    @cached_property
    def square(self) -> np.ndarray | None:
        """The last term's weights on the pairs, unless it would repeat one of them."""
        square = np.array([self.sizes[i] * self.sizes[j] for i, j in self.pairs])
        length = np.linalg.norm(square)
        return square / length if square.max(initial=0) < ALIKE * length else None

    @cached_property
    def columns(self) -> list[set[int]]:
        """Of each group. The strongest pair stands for the square."""
        bases = self.factors.bases
        pairs = self.pairs if self.square is None else self.pairs + self.pairs[:1]
        return [{bases[i].column, bases[j].column} for i, j in pairs]

    @property
    def roughness(self) -> list[np.ndarray]:
        return [np.ones(1)] * len(self.columns)

    def between(self, share_between: dict[int, float]) -> list[float]:
        return [share_between[one] * share_between[other] for one, other in self.columns]

    def gram(
        self, X: np.ndarray, rows: np.ndarray, scale: np.ndarray, others: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        def products(some: slice) -> np.ndarray:
            heights = self._heights(X, rows[some])
            result, start = np.empty((len(self.pairs), heights.shape[1])), 0
            for i, first in enumerate(heights * scale[some], 1):
                np.multiply(first, heights[i:], result[start : (start := start + len(heights) - i)])
            return result

        gram, sums = _dense_gram(products, len(self.pairs), others)
        if self.square is None:
            return gram, sums
        gram = np.vstack([gram, self.square @ gram])
        return np.column_stack([gram, gram @ self.square]), np.vstack([sums, self.square @ sums])

    def scores(self, X: np.ndarray, rows: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        heights = self._heights(X, rows)
        weighted, (first, second) = heights * gradient, np.transpose(self.pairs)
        sums = np.array([weighted @ heights.T, weighted**2 @ heights.T**2])[:, first, second]
        if self.square is None:
            return sums
        last = gradient * self._sum(heights, np.eye(len(self.columns))[-1])
        return np.column_stack([sums, [last.sum(), last @ last]])

    def values(
        self, X: np.ndarray, rows: np.ndarray, coefficients: np.ndarray, version: Version = None
    ) -> np.ndarray:
        heights = self._heights(X, rows)
        if version is None:
            return self._sum(heights, coefficients)
        result = np.empty(len(rows))
        for number, own in enumerate(coefficients):
            taking = np.flatnonzero(version == number)
            result[taking] = self._sum(heights.take(taking, axis=1), own)
        return result

    def _sum(self, heights: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", self._form(coefficients) @ heights, heights)

    def trend(self, coefficients: np.ndarray) -> Trend:
        bases, form = self.factors.bases, self._form(coefficients)
        factors = [basis.term(np.ones(1)) for basis in bases]
        pairs = zip(*form.nonzero())
        return Trend.of(products=[(bases[i].term(form[i, j, None]), factors[j]) for i, j in pairs])

    def _form(self, coefficients: np.ndarray) -> np.ndarray:
        """(factors, factors), upper triangular: each product's whole coefficient."""
        own, form = coefficients[: len(self.pairs)], np.zeros((len(self.sizes),) * 2)
        form[*zip(*self.pairs)] = (
            own if self.square is None else own + coefficients[-1] * self.square
        )
        return form

    def _heights(self, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.factors.features(X, rows, np.ones(len(rows)))


def _dense_gram(
    features: Callable[[slice], np.ndarray], n_terms: int, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`gram` from the (terms, rows) features of one chunk of the rows after another."""
    step = max(LEAST_CHUNK, CELLS_PER_CHUNK // n_terms)
    gram, sums = np.zeros((n_terms, n_terms)), np.zeros((n_terms, others.shape[1]))
    for begin in range(0, len(others), step):
        chunk = features(slice(begin, begin + step))
        gram += chunk @ chunk.T
        sums += chunk @ others[begin : begin + step]
    return gram, sums
