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
from hterf._statistics.sparse_ridge import NO_TIES, Equations, Groups, Reading, Solution, Ties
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
ROUNDS, FOLD_ROUNDS = 6, 1  # a fold starts from the prior that all the rows gave
PRODUCT_Z = 2.0
PROBABLE = 0.8  # the posterior chance of a curve at which a column counts as used

Terms = TypeVar("Terms", bound=Additive | Products)


class FittedTrend(NamedTuple):
    fit: Fit
    columns: set[int]  # those that very probably have a curve
    evidence: float  # the log of the Bayes factor of the curves against a constant
    readings: list[dict[int, Reading]]  # by column: without each fold, and last from all the rows


class TrendFitter:
    """Fits trends on one sample's columns and folds."""

    def __init__(self, nursery: Nursery) -> None:
        sample = nursery.sample
        self.X, self.cluster, self.n_jobs = sample.X, sample.cluster, nursery.n_jobs
        self.treated = sample.treated
        n_segments = int(np.clip(round(1.1 * len(sample.X) ** 0.25), 3, MOST_SEGMENTS))
        effective_rows = sample.weight.sum() ** 2 / (sample.weight @ sample.weight)
        self.bases = bases_of(nursery.columns, n_segments) if effective_rows >= LEAST_ROWS else []
        n_folds = min(N_FOLDS, nursery.units.count)
        folds = assign_folds(sample, n_folds, nursery.next_seed())
        self.folds = [np.flatnonzero(folds == fold) for fold in range(n_folds)]
        stride = -(-len(folds) // MOST_ROWS)
        self.fitted_folds = [rows[::stride] for rows in self.folds]
        self.n_fitted = sum(map(len, self.fitted_folds))

    def fit(
        self, problem: Problem, baseline: FittedTrend | None = None, n_modifiers: int = 0
    ) -> FittedTrend:
        """An effect's trend learns from the `baseline`'s where to look, and for what shape."""
        curves = self.curves(problem, baseline)
        if curves is None:
            return FittedTrend(problem.best_constant(), set(), -np.inf, [])
        return self.completed(problem, curves, n_modifiers)

    def curves(
        self, problem: Problem, baseline: FittedTrend | None = None
    ) -> "Solved[Additive] | None":
        """The additive trend of all the rows, or None if there is nothing to fit."""
        remaining = problem.less(problem.best_constant())
        if not self.bases or remaining.loss < NEGLIGIBLE:
            return None
        favoured = baseline.columns if baseline else set()
        bases = self.bases if problem.treated is None else self._confined_bases
        terms = Additive(self._screened(bases, remaining, favoured))
        ties = None
        if baseline and baseline.readings:
            # With a share s treated, a curve of the effect is s times as large in the baseline
            # if the controls are flat in that column, and s - 1 times if the treated are.
            share = np.average(np.asarray(problem.treated), weights=problem.weight)
            multiples = np.array([share, share - 1])
            ties = [Ties.of(terms.joined(reading), multiples) for reading in baseline.readings]
        return self._solve(terms, problem, favoured, len(self.bases) - len(terms.bases), ties)

    def completed(
        self, problem: Problem, curves: "Solved[Additive]", n_modifiers: int = 0
    ) -> FittedTrend:
        """Cross-fit the curves, and add each set of products of the strongest that beats chance."""
        fit, bases = curves.cross_fitted(), curves.terms.bases
        columns = {basis.column for basis, used in zip(bases, curves.whole.used) if used > PROBABLE}
        interactions: list[Additive | Products] = [
            curves.terms.products(curves.whole.coefficients),
            *curves.terms.modified(curves.whole.coefficients, columns, n_modifiers),
        ]
        for terms in interactions:
            remaining = problem.less(fit)
            if not terms.width or remaining.loss < NEGLIGIBLE:
                break
            solved = self._solve(terms, remaining, columns)
            if sparse_ridge.evidence_alone(solved.equations, solved.groups) > 0:
                step = remaining.step(solved.cross_fitted())
                if step.z > PRODUCT_Z:
                    fit += step.forward()
        readings = [curves.terms.by_column(each.reading) for each in (*curves.folds, curves.whole)]
        return FittedTrend(fit, columns, curves.whole.evidence, readings)

    def _solve(
        self,
        terms: Terms,
        problem: Problem,
        favoured: Set[int],
        n_dropped: int = 0,
        ties: list[Ties] | None = None,
    ) -> "Solved[Terms]":
        sizes = np.array([len(group) for group in terms.roughness])
        inflation = np.repeat(self._inflation(terms, problem.less(problem.best_constant())), sizes)
        roughness = np.concatenate(terms.roughness)
        favour = np.array([columns <= favoured for columns in terms.columns])
        groups = Groups(sizes.cumsum() - sizes, roughness, inflation, favour, n_dropped)
        ties = ties or [NO_TIES] * (len(self.folds) + 1)
        return Solved(self, terms, groups, self._moments(terms, problem), ties)

    @cached_property
    def _confined_bases(self) -> list[Basis]:
        """An effect's curves are flat beyond the values that both arms reach."""
        arms = self.treated[:, None], ~self.treated[:, None]
        lows = np.maximum(*(np.fmin.reduce(self.X, where=arm, initial=np.inf) for arm in arms))
        highs = np.minimum(*(np.fmax.reduce(self.X, where=arm, initial=-np.inf) for arm in arms))
        return [basis.within(lows[basis.column], highs[basis.column]) for basis in self.bases]

    def _screened(self, bases: list[Basis], problem: Problem, favoured: Set[int]) -> list[Basis]:
        """The columns that say most on their own, up to MOST_FEATURES raw features."""
        widths = np.array([basis.width for basis in bases])
        if widths.sum() <= MOST_FEATURES:
            return bases
        noise = problem.variance_of_sum(problem.pull) + NEGLIGIBLE

        def strength(basis: Basis) -> float:
            x, raw = self.X[:, basis.column], np.zeros(basis.width)
            for begin in range(0, len(x), step := CELLS_PER_CHUNK // basis.width):
                rows = slice(begin, begin + step)
                raw += basis.features(x[rows]) @ problem.pull[rows]
            squares = np.cumsum((raw @ basis.components[0]) ** 2 / noise - 1)
            excess = float(np.max(squares / np.sqrt(np.arange(1, len(squares) + 1))))
            return excess + FAVOUR * (basis.column in favoured)

        order = np.argsort([-strength(basis) for basis in bases], kind="stable")
        return [bases[i] for i in np.sort(order[np.cumsum(widths[order]) <= MOST_FEATURES])]

    def _inflation(self, terms: Terms, problem: Problem) -> np.ndarray:
        """Weights, unequal noise and clusters all make a score noisier than its Gram matrix says.

        Clusters do so as far as the term is constant within them (Moulton's factor).
        """
        plain = max(problem.loss, NEGLIGIBLE) * problem.precision.sum()
        inflation = np.full(len(terms.roughness), max(problem.pull @ problem.pull / plain, 1e-6))
        if self.cluster is not None:
            excess = np.maximum(problem.variance_of_sum(problem.pull) / plain - inflation, 0)
            inflation += excess * terms.between(self._share_between)
        return inflation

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
    ties: list[Ties]  # without each fold and last from all the rows

    @cached_property
    def total(self) -> np.ndarray:
        return self.moments.sum(axis=0)

    @cached_property
    def equations(self) -> Equations:
        return _equations(self.total, self.fitter.n_fitted)

    @cached_property
    def whole(self) -> Solution:
        return sparse_ridge.solve(self.equations, self.groups, self.ties[-1], ROUNDS)

    @cached_property
    def folds(self) -> list[Solution]:
        """Without each fold."""
        return [
            sparse_ridge.solve(
                _equations(self.total - own, self.fitter.n_fitted - len(rows)),
                self.groups,
                ties,
                FOLD_ROUNDS,
                self.whole.prior,
            )
            for rows, own, ties in zip(self.fitter.fitted_folds, self.moments, self.ties)
        ]

    @cached_property
    def model(self) -> Ensemble:
        return self._model(self.whole, self.total)

    def cross_fitted(self) -> Fit:
        X = self.fitter.X
        held_out = np.empty(len(X))
        for rows, solution, own in zip(self.fitter.folds, self.folds, self.moments):
            held_out[rows] = self.values(self._model(solution, self.total - own), X[rows])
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
