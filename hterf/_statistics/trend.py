"""Fits the trend, cross-fitted from one Gram matrix for each fold."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from hterf._scoring.model import Ensemble
from hterf._scoring.threads import map_threads
from hterf._scoring.trend import Trend
from hterf._statistics import sparse_ridge
from hterf._statistics.basis import Basis, bases_of
from hterf._statistics.problem import NEGLIGIBLE, Fit, Problem
from hterf._statistics.sparse_ridge import Equations, Groups, Solution
from hterf._statistics.terms import Additive, Products
from hterf._training.grow import Nursery
from hterf._training.sampling import N_FOLDS, assign_folds

MOST_FEATURES = 400  # beyond this, columns are screened
MOST_SEGMENTS = 12
LEAST_ROWS = 25  # effective; on fewer, a trend can pass through the rows by chance
MOST_ROWS = 2_000_000  # more would add time and little precision
FAVOUR = 5.0  # in screening, as much as a z of 2.4
CELLS_PER_CHUNK = 1 << 17
LEAST_CHUNK = 4096  # rows
MOST_TASKS = 16  # fixed, so that the order of sums does not depend on the threads
ROUNDS, FOLD_ROUNDS = 6, 2
PRODUCT_Z = 2.0
PROBABLE = 0.8  # the posterior chance of a curve at which a column counts as used

Terms = TypeVar("Terms", Additive, Products)


class FittedTrend(NamedTuple):
    fit: Fit
    columns: set[int]  # those that very probably have a curve
    evidence: float  # the log of the Bayes factor of the curves against a constant


class TrendFitter:
    """Fits trends on one sample's columns and folds."""

    def __init__(self, nursery: Nursery) -> None:
        sample = nursery.sample
        self.X, self.cluster, self.n_jobs = sample.X, sample.cluster, nursery.n_jobs
        n_segments = int(np.clip(round(1.1 * len(sample.X) ** 0.25), 3, MOST_SEGMENTS))
        effective_rows = sample.weight.sum() ** 2 / (sample.weight @ sample.weight)
        self.bases = bases_of(nursery.columns, n_segments) if effective_rows >= LEAST_ROWS else []
        n_folds = min(N_FOLDS, nursery.units.count)
        folds = assign_folds(sample, n_folds, nursery.next_seed())
        self.folds = [np.flatnonzero(folds == fold) for fold in range(n_folds)]
        stride = -(-len(folds) // MOST_ROWS)
        self.fitted_folds = [rows[::stride] for rows in self.folds]
        self.n_fitted = sum(map(len, self.fitted_folds))

    def fit(self, problem: Problem, favoured: Set[int] = frozenset()) -> FittedTrend:
        """The `favoured` columns learn their chance of having a curve apart from the rest."""
        curves = self.curves(problem, favoured)
        if curves is None:
            return FittedTrend(problem.best_constant(), set(), -np.inf)
        return self.completed(problem, curves)

    def curves(
        self, problem: Problem, favoured: Set[int] = frozenset()
    ) -> "Solved[Additive] | None":
        """The additive trend of all the rows, or None if there is nothing to fit."""
        remaining = problem.less(problem.best_constant())
        if not self.bases or remaining.loss < NEGLIGIBLE:
            return None
        bases = self._screened(remaining, favoured)
        return self._solve(Additive(bases), problem, [basis.column in favoured for basis in bases])

    def completed(self, problem: Problem, curves: "Solved[Additive]") -> FittedTrend:
        """Cross-fit the curves, and add the products of the strongest if they beat chance."""
        fit, bases = curves.cross_fitted(), curves.terms.bases
        columns = {basis.column for basis, used in zip(bases, curves.whole.used) if used > PROBABLE}
        products, remaining = curves.terms.products(curves.whole.coefficients), problem.less(fit)
        if products.pairs and remaining.loss > NEGLIGIBLE:
            favoured = [pair <= columns for pair in products.column_pairs]
            solved = self._solve(products, remaining, favoured)
            if solved.whole.evidence > 0:
                step = remaining.step(solved.cross_fitted())
                if step.z > PRODUCT_Z:
                    fit += step.forward()
        return FittedTrend(fit, columns, curves.whole.evidence)

    def _solve(self, terms: Terms, problem: Problem, favoured: list[bool]) -> "Solved[Terms]":
        groups = self._groups(terms, problem.less(problem.best_constant()), favoured)
        moments = self._moments(terms, problem)
        whole = sparse_ridge.solve(
            _equations(np.sum(moments, axis=0), self.n_fitted), groups, ROUNDS, None
        )
        return Solved(self, terms, groups, moments, whole)

    def _screened(self, problem: Problem, favoured: Set[int]) -> list[Basis]:
        """The columns that say most on their own, up to MOST_FEATURES raw features."""
        widths = np.array([basis.width for basis in self.bases])
        if widths.sum() <= MOST_FEATURES:
            return self.bases
        noise = problem.variance_of_sum(problem.pull) + NEGLIGIBLE

        def strength(basis: Basis) -> float:
            x, raw = self.X[:, basis.column], np.zeros(basis.width)
            for begin in range(0, len(x), step := CELLS_PER_CHUNK // basis.width):
                rows = slice(begin, begin + step)
                raw += basis.features(x[rows]) @ problem.pull[rows]
            squares = np.cumsum((raw @ basis.components[0]) ** 2 / noise - 1)
            excess = float(np.max(squares / np.sqrt(np.arange(1, len(squares) + 1))))
            return excess + FAVOUR * (basis.column in favoured)

        order = np.argsort([-strength(basis) for basis in self.bases], kind="stable")
        return [self.bases[i] for i in np.sort(order[np.cumsum(widths[order]) <= MOST_FEATURES])]

    def _groups(self, terms: Terms, problem: Problem, favoured: list[bool]) -> Groups:
        """Weights, unequal noise and clusters all make a score noisier than its Gram matrix says.

        Clusters do so as far as the term is constant within them (Moulton's factor).
        """
        sizes = np.array([len(group) for group in terms.roughness])
        plain = max(problem.loss, NEGLIGIBLE) * problem.precision.sum()
        inflation = np.full(len(sizes), max(problem.pull @ problem.pull / plain, 1e-6))
        if self.cluster is not None:
            excess = np.maximum(problem.variance_of_sum(problem.pull) / plain - inflation, 0)
            inflation += excess * terms.between(self._share_between)
        roughness = np.concatenate(terms.roughness)
        return Groups(
            np.cumsum(sizes) - sizes, roughness, np.repeat(inflation, sizes), np.array(favoured)
        )

    @cached_property
    def _share_between(self) -> dict[int, float]:
        """For each column, the share of its first component's variance between clusters."""
        assert self.cluster is not None
        shares, sizes = {}, np.bincount(self.cluster)
        for basis in self.bases:
            line = Trend.of([(basis.column, basis.curve(basis.components[0][:, 0]))])
            x = line.predict(self.X, self.n_jobs)[:, 0]
            between = np.bincount(self.cluster, x) ** 2 / sizes
            shares[basis.column] = between.sum() / (x @ x + NEGLIGIBLE)
        return shares

    def _moments(self, terms: Terms, problem: Problem) -> np.ndarray:
        """For each fold, the weighted products of (factor x components, factor, outcome)."""
        root, width = np.sqrt(problem.weight), terms.width + 2
        n_chunks = -(-self.n_fitted // max(LEAST_CHUNK, CELLS_PER_CHUNK // width))
        folds = [np.array_split(rows, n_chunks) for rows in self.fitted_folds]

        def products(chunks: np.ndarray) -> np.ndarray:
            total = np.zeros((len(self.folds), width, width))
            for chunk in chunks:  # a part of each fold
                parts = [pieces[chunk] for pieces in folds]
                rows = np.concatenate(parts)
                features = np.ones((width, len(rows)))
                terms.fill(self.X, rows, features[:-2])
                features[:-1] *= root[rows] * problem.factor[rows]
                features[-1] = root[rows] * problem.outcome[rows]
                edges = np.cumsum([len(part) for part in parts[:-1]])
                total += [part @ part.T for part in np.split(features, edges, axis=1)]
            return total

        tasks = np.array_split(range(n_chunks), min(n_chunks, MOST_TASKS))
        raw = sum(map_threads(products, tasks, self.n_jobs)) if n_chunks > 1 else products(tasks[0])
        return terms.to_components(terms.to_components(np.asarray(raw)).swapaxes(1, 2))


@dataclass(frozen=True, eq=False)
class Solved(Generic[Terms]):
    """Terms fitted to all the rows, with what is needed to fit them without each fold."""

    fitter: TrendFitter
    terms: Terms
    groups: Groups
    moments: np.ndarray
    whole: Solution

    @cached_property
    def total(self) -> np.ndarray:
        return self.moments.sum(axis=0)

    @cached_property
    def model(self) -> Ensemble:
        return self._model(self.whole, self.total)

    def cross_fitted(self) -> Fit:
        X, total = self.fitter.X, self.total
        held_out = np.empty(len(X))
        for rows, fitted, own in zip(self.fitter.folds, self.fitter.fitted_folds, self.moments):
            equations = _equations(total - own, self.fitter.n_fitted - len(fitted))
            solution = sparse_ridge.solve(equations, self.groups, FOLD_ROUNDS, self.whole)
            held_out[rows] = self.values(self._model(solution, total - own), X[rows])
        return Fit.of(self.model, held_out)

    def values(self, model: Ensemble, X: np.ndarray) -> np.ndarray:
        return model.constant + model.trend.predict(X, self.fitter.n_jobs)[:, 0]

    def _model(self, solution: Solution, moments: np.ndarray) -> Ensemble:
        trend, offset = self.terms.trend(solution.coefficients)
        constant = (moments[-2, -1] - moments[-2, :-2] @ solution.coefficients) / moments[-2, -2]
        return Ensemble(float(constant + offset), trend)


def _equations(moments: np.ndarray, n_rows: int) -> Equations:
    centered = moments - np.outer(moments[-2], moments[-2]) / moments[-2, -2]
    squares = max(centered[-1, -1], NEGLIGIBLE * n_rows)
    return Equations(centered[:-2, :-2], centered[:-2, -1], squares, n_rows, moments[-2, -2])
