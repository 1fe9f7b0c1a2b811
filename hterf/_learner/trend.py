"""Fits the trend, cross-fitted from one Gram matrix for each fold."""

from collections.abc import Callable, Iterator, Sequence, Set
from copy import copy
from dataclasses import replace
from enum import IntEnum
from functools import cache, cached_property
from itertools import accumulate, chain, islice
from typing import NamedTuple, TypeVar

import numpy as np

from hterf._forest.grow import Grower, batches
from hterf._forest.sampling import N_FOLDS
from hterf._kernels.splines import ranges
from hterf._learner.basis import Basis, bases_of
from hterf._learner.jumps import best_jump
from hterf._learner.problem import NEGLIGIBLE, Fit, Problem
from hterf._learner.screening import MOST_TERMS, Screen
from hterf._learner.solved import Prior, Solved
from hterf._learner.tails import tails_of
from hterf._learner.terms import MOST_FACTORS, Additive, Modified, Products
from hterf._scoring.threads import map_threads

MOST_SEGMENTS = 12
FREE_COLUMNS = 4  # at least so many pass the screen
LEAST_ROWS = 25  # effective; on fewer, a trend can pass through the rows by chance
ROWS_PER_TASK = 1 << 15
TASKS_PER_FOLD = 4  # at most; fixed, so that the order of sums does not depend on the threads
PRODUCTS_PER_WALK = 1024  # so many in a Gram matrix take about as long as a walk down a tree
PRODUCT_Z = 2.0
ROUGH_EVIDENCE = 2.0  # the log Bayes factor that products need in a trend without modifiers
PROBABLE = 0.8  # the posterior chance of a curve at which a column counts as used

Terms = TypeVar("Terms", bound=Additive | Products)


class Reach(IntEnum):
    """How many sets of products a trend tries. One without a modifier is rough."""

    ADDITIVE = 0
    PAIRS = 1
    ONE_MODIFIER = 2
    TWO_MODIFIERS = 3


class FittedTrend(NamedTuple):
    fit: Fit
    columns: set[int]  # those that very probably have a curve
    evidence: float  # the log of the Bayes factor of the curves against a constant
    readings: np.ndarray | None = None  # of its `terms`; see `Solved`
    terms: Additive = Additive([])
    jumps: tuple[Basis, ...] = ()  # that it probably has


class TrendFitter:
    """Fits trends on one sample's columns and folds."""

    def __init__(self, grower: Grower) -> None:
        sample = grower.sample
        self.X, self.cluster, self.n_jobs = sample.X, sample.cluster, grower.n_jobs
        self.fold, self.map_rows = grower.fold, grower.map_rows
        self._confirmed = grower.confirmed  # it grows with each forest
        self.assigning: set[int] = set()  # columns in which the treatment's mean has a curve
        self._confiners: dict[bytes, Callable[[int], Basis]] = {}
        n_segments = int(np.clip(round(1.1 * len(sample.X) ** 0.25), 3, MOST_SEGMENTS))
        effective_rows = sample.weight.sum() ** 2 / (sample.weight @ sample.weight)
        enough = effective_rows >= LEAST_ROWS
        self.bases = bases_of(grower.summary, n_segments, self.n_jobs) if enough else []
        # On many rows a column that matters stands out, so few need be let in on trust.
        free_terms = max(MOST_TERMS // len(grower.blocks), FREE_COLUMNS * n_segments)
        self.screen = Screen(self.bases, grower, free_terms)
        n_folds = min(N_FOLDS, grower.units.count)
        self.folds = [np.flatnonzero(grower.fold == fold) for fold in range(n_folds)]
        self._longer: dict[int, Basis] = {}
        self._tails = [*tails_of(self.bases, self.X)]
        self._n_blocks, self._seed = len(grower.blocks), grower.next_seed()

    @cached_property
    def rough(self) -> TrendFitter:
        """Fits to about one block's share of each fold, and still gives every row a value."""
        rough, generator = copy(self), np.random.default_rng(self._seed)
        rough.folds = [
            np.sort(generator.choice(rows, -(-len(rows) // self._n_blocks), replace=False))
            for rows in self.folds
        ]
        return rough

    def with_tails(self, remaining: Problem, least_gain: float) -> TrendFitter | None:
        """With longer curves, if some could take that share of the loss."""
        other = copy(self)
        longer = (tail.longer for tail in self._tails if tail.gain(remaining) > least_gain)
        other._longer = {basis.column: basis for basis in longer}
        return other if other._longer else None

    @property
    def rows(self) -> np.ndarray:
        """Those that are fitted to, in order. They are not kept, to save memory."""
        return np.sort(np.concatenate(self.folds), kind="stable")

    @property
    def n_rows(self) -> int:
        return sum(map(len, self.folds))

    def fit(
        self, problem: Problem, baseline: FittedTrend | None = None, reach: Reach = Reach.PAIRS
    ) -> FittedTrend:
        """An effect's trend learns from the `baseline`'s where to look, and for what shape.

        A rough one seeks no jumps.
        """
        jumps = baseline.jumps if baseline else ()
        curves = self.curves(problem, baseline, jumps)
        if curves is None:
            return FittedTrend(problem.best_constant(), set(), -np.inf)
        known = {jump.column for jump in jumps}
        if reach > Reach.PAIRS and (own := [*self._jumps(problem, curves, known)]):
            curves = self.curves(problem, baseline, [*jumps, *own]) or curves
        if baseline and reach > Reach.PAIRS and curves.whole.evidence > 0:
            curves = curves.with_local_noise()
        return self.completed(problem, curves, reach)

    def _jumps(
        self, problem: Problem, curves: Solved[Additive], known: Set[int]
    ) -> Iterator[Basis]:
        remaining = problem.less(Fit(curves.in_sample(), 0, {}))
        if remaining.loss < NEGLIGIBLE:
            return
        rows = self.rough.rows
        noise = remaining.variance_of_sum(remaining.gradient) / remaining.hessian.sum()
        noise = max(noise, NEGLIGIBLE)
        gradient, hessian = remaining.gradient[rows] / noise, remaining.hessian[rows] / noise
        least = 1 + np.log(len(self.bases))  # for the choice of the column
        for basis, part in curves.terms.largest(curves.whole.coefficients):
            # A step that could pass has already left a clear curve.
            is_sure = basis.deviation(part) ** 2 * hessian.sum() > least
            is_ordered = not basis.grid.n_levels and len(basis.grid.knots) > 2
            if is_sure and is_ordered and basis.column not in known:
                components = Additive([basis]).features(self.X, rows, np.ones(len(rows)))
                x, partial = self.X[rows, basis.column], gradient + hessian * (part @ components)
                if jump := best_jump(basis, x, components, partial, hessian, least):
                    yield jump

    def curves(
        self, problem: Problem, baseline: FittedTrend | None = None, jumps: Sequence[Basis] = ()
    ) -> Solved[Additive] | None:
        """The additive trend of all the rows, or None if there is nothing to fit."""
        remaining = problem.less(problem.best_constant())
        if not self.bases or remaining.loss < NEGLIGIBLE:
            return None
        favoured = baseline.columns if baseline else set()
        chosen = self.screen.chosen(remaining, favoured | self._confirmed)
        terms = Additive([*self._confined(chosen, problem.side), *jumps])
        tied = None
        if baseline and baseline.readings is not None and problem.multiples:
            tied = terms.aligned(baseline.terms, baseline.readings)
        hints = [favoured, self.assigning] if baseline else []
        return self._solve(terms, problem, hints, len(self.bases) - len(chosen), tied)

    def completed(
        self, problem: Problem, curves: Solved[Additive], reach: Reach = Reach.PAIRS
    ) -> FittedTrend:
        """Cross-fit the curves, and add each set of products of the strongest that beats chance."""
        bases, coefficients = curves.terms.bases, curves.whole.coefficients
        readings = curves.readings if curves.whole.evidence > 0 else None
        fit = curves.cross_fitted if curves.whole.evidence > 0 else problem.best_constant()
        columns = {basis.column for basis, used in zip(bases, curves.whole.used) if used > PROBABLE}
        for modifier in islice(chain([None], curves.terms.strongest(coefficients, columns)), reach):
            remaining = problem.less(fit)
            if remaining.loss < NEGLIGIBLE:
                break
            terms = (
                self._modified(remaining, modifier)
                if modifier
                else self._products(curves, problem.side)
            )
            if not terms.columns:
                break
            n_dropped = len(self.bases) - 1 - len(terms.columns) if modifier else 0
            solved = self._solve(terms, remaining, [columns], n_dropped)
            if solved.evidence_alone > (0 if reach > Reach.PAIRS else ROUGH_EVIDENCE):
                step = remaining.step(solved.cross_fitted)
                if step.z > PRODUCT_Z:
                    fit += step.forward()
        jumps = [b for b, used in zip(bases, curves.whole.used) if b.is_jump and used > PROBABLE]
        return FittedTrend(
            fit, columns, curves.whole.evidence, readings, curves.terms, tuple(jumps)
        )

    def _solve(
        self,
        terms: Terms,
        problem: Problem,
        hints: Sequence[Set[int]],
        n_dropped: int = 0,
        tied: np.ndarray | None = None,
    ) -> Solved[Terms]:
        sizes = [*map(len, terms.roughness)]
        inflation = self._inflation(terms, problem.centered()).repeat(sizes)
        edges, roughness = np.array([0, *accumulate(sizes)]), np.concatenate(terms.roughness)
        odds = _odds(terms.columns, hints, n_dropped)
        prior = Prior(
            edges, roughness, inflation, odds, n_dropped, () if tied is None else problem.multiples
        )
        return Solved(self, terms, prior, problem, tied)

    def _products(self, curves: Solved[Additive], side: np.ndarray | None) -> Products:
        """Columns that the screen dropped fill the spare places: they may act in products alone."""
        kept = {basis.column for basis in curves.terms.bases}
        spare = [basis for basis in self.bases if basis.column not in kept]
        spare.sort(key=lambda basis: basis.column not in self._confirmed)
        spare = self._confined(spare[: max(MOST_FACTORS - len(kept), 0)], side)
        coefficients = np.append(
            curves.whole.coefficients, [0] * sum(len(b.roughness) for b in spare)
        )
        return Additive([*curves.terms.bases, *spare]).products(coefficients, self._confirmed)

    def _modified(self, problem: Problem, modifier: Basis) -> Modified:
        """Products of one curve with the other columns, screened by what they add as such."""
        bases = self.bases
        if self.screen.selective:
            values = self.values(Additive([modifier]), [np.ones(1)], [0])
            bases = self.screen.chosen(replace(problem, factor=problem.factor * values), set())
        others = [basis for basis in bases if basis.column != modifier.column]
        return Modified(self._confined(others, problem.side), modifier)

    def _confined(self, bases: list[Basis], side: np.ndarray | None) -> list[Basis]:
        """An effect's curves are flat beyond the values that both sides reach."""
        if side is None:
            return [self._longer.get(basis.column, basis) for basis in bases]
        key = np.packbits(side).tobytes()
        if key not in self._confiners:
            runs = self.map_rows(lambda rows: ranges(self.X[rows], side[rows].view(np.uint8)))
            lows, highs = np.stack([*runs], axis=1)  # (runs, sides, columns)
            low, high = lows.min(axis=0).max(axis=0), highs.max(axis=0).min(axis=0)
            whole = {basis.column: basis for basis in self.bases}
            self._confiners[key] = cache(lambda k: whole[k].within(low[k], high[k]))
        return [self._confiners[key](basis.column) for basis in bases]

    def values(
        self, terms: Terms, coefficients: list[np.ndarray], constants: list[float]
    ) -> np.ndarray:
        """(rows,) from the solution for each row's fold, or from the only one."""
        table, levels = np.array(coefficients), np.array(constants)

        def of_run(run: slice) -> np.ndarray:
            version, rows = self.fold[run] % len(levels), np.arange(run.start, run.stop)
            return levels.take(version) + terms.values(self.X, rows, table, version)

        return np.concatenate([*self.map_rows(of_run)])

    def _inflation(self, terms: Terms, problem: Problem) -> np.ndarray:
        """Weights, unequal noise and clusters all make a score noisier than its Gram matrix says.

        Clusters do so as far as the term is constant within them (Moulton's factor).
        """
        plain = max(problem.loss, NEGLIGIBLE) * problem.hessian.sum()
        inflation = np.full(
            len(terms.roughness), max(problem.gradient @ problem.gradient / plain, 1e-6)
        )
        if self.cluster is not None:
            excess = np.maximum(problem.variance_of_sum(problem.gradient) / plain - inflation, 0)
            inflation += excess * terms.between(self._share_between)
        return inflation

    @cached_property
    def _share_between(self) -> dict[int, float]:
        """For each column, the share of its first component's variance between clusters."""
        assert self.cluster is not None
        shares, sizes = {}, np.bincount(self.cluster)
        for basis in self.bases:
            first = np.eye(len(basis.roughness))[0]
            x = Additive([basis]).values(self.X, np.arange(len(self.X)), first)
            between = np.bincount(self.cluster, x) ** 2 / sizes
            shares[basis.column] = between.sum() / (x @ x + NEGLIGIBLE)
        return shares

    def map_parts[Result](self, function: Callable[[np.ndarray], Result]) -> Iterator[Result]:
        """On runs of the rows that are fitted to."""
        runs = batches(self.rows, ROWS_PER_TASK)
        return map_threads(function, runs, self.n_jobs, np.inf if len(runs) > 1 else 0)

    def moments(self, terms: Terms, problem: Problem) -> np.ndarray:
        """For each fold, the weighted products of (factor x terms, factor, outcome)."""
        n_terms = sum(map(len, terms.roughness))
        n_parts = min(TASKS_PER_FOLD, -(-len(self.folds[0]) // ROWS_PER_TASK))

        def moments(part: tuple[int, np.ndarray]) -> np.ndarray:
            rows = part[1]
            root, others = np.sqrt(problem.weight[rows]), np.empty((len(rows), 2))
            others[:, 0] = scale = root * problem.factor[rows]
            others[:, 1] = root * problem.outcome[rows]
            result = np.empty((n_terms + 2, n_terms + 2))
            result[:-2, :-2], result[:-2, -2:] = terms.gram(self.X, rows, scale, others)
            result[-2:, :-2], result[-2:, -2:] = result[:-2, -2:].T, others.T @ others
            return result

        parts = [
            (fold, part)
            for fold, rows in enumerate(self.folds)
            for part in batches(rows, len(rows), n_parts)
        ]
        work = self.n_rows * n_terms**2 // PRODUCTS_PER_WALK
        totals = np.zeros((len(self.folds), n_terms + 2, n_terms + 2))
        for (fold, _), own in zip(parts, map_threads(moments, parts, self.n_jobs, work)):
            totals[fold] += own
        return totals


def _odds(groups: list[set[int]], hints: Sequence[Set[int]], n_dropped: int) -> np.ndarray:
    """Each group's prior odds of being used, over the usual ones.

    They have mean 1, so that noise passes no more often. Each hint shares out an equal part of the
    prior among the groups within its columns, and one part goes to all alike.
    """
    flags = [[columns <= hint for columns in groups] for hint in hints]
    parts = [np.multiply(own, (len(groups) + n_dropped) / sum(own)) for own in flags if any(own)]
    return sum(parts, np.ones(len(groups))) / (1 + len(parts))
