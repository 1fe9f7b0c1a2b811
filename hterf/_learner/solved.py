"""One set of a trend's terms, solved on all the rows and without each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import block_diag

from hterf._learner import sparse_ridge
from hterf._learner.problem import NEGLIGIBLE, Fit, Problem
from hterf._learner.sparse_ridge import Equations, Groups, Prior, Solution, Ties
from hterf._learner.terms import Additive, Products
from hterf._learner.twins import find_twins
from hterf._scoring.model import Ensemble

if TYPE_CHECKING:
    from hterf._learner.trend import TrendFitter

ROUNDS, FOLD_ROUNDS = 5, 1  # a fold starts from the prior that all the rows gave
UNEVEN_NOISE = 1.5  # a term's variance over the usual one: even noise seldom shows as much


@dataclass(frozen=True, eq=False)
class Solved[Terms: Additive | Products]:
    """Terms fitted to all the rows, with what is needed to fit them without each fold."""

    fitter: TrendFitter
    terms: Terms
    groups: Groups
    problem: Problem
    ties: Sequence[Ties | None]  # without each fold and last from all the rows

    @property
    def evidence_alone(self) -> float:
        """Against no term at all, with each group on its own: a quick look before any solving."""
        fitter, gradient = self.fitter, self.problem.centered().gradient
        scores = fitter.map_parts(lambda rows: self.terms.scores(fitter.X, rows, gradient[rows]))
        sums, squares = sum(scores, np.zeros(1))
        z = sums / np.sqrt(squares + NEGLIGIBLE)
        return sparse_ridge.evidence_alone(z, self.groups, fitter.n_rows)

    @cached_property
    def moments(self) -> list[np.ndarray]:
        return self.fitter.moments(self.terms, self.problem)

    @cached_property
    def total(self) -> np.ndarray:
        return reduce(np.add, self.moments)

    @cached_property
    def equations(self) -> Equations:
        return _equations(self.total, self.fitter.n_rows)

    @cached_property
    def whole(self) -> Solution:
        return self._solution(self.equations, self.ties[-1], ROUNDS)

    @cached_property
    def _turn(self) -> np.ndarray | None:
        by_fold, edges = (_centered(own)[:-2, :-2] for own in self.moments), self.groups.edges
        twins = find_twins(self.equations.moments, by_fold, edges)
        if twins is None:
            return None
        trial = sparse_ridge.solve(_turned(self.equations, twins.turn), self.groups, None, ROUNDS)
        return twins.without_doubtful(trial.used.repeat(np.diff(edges)))

    def _solution(
        self, equations: Equations, ties: Ties | None, n_rounds: int, start: Prior | None = None
    ) -> Solution:
        if (turn := self._turn) is None:
            return sparse_ridge.solve(equations, self.groups, ties, n_rounds, start)
        solution = sparse_ridge.solve(_turned(equations, turn), self.groups, ties, n_rounds, start)
        firsts = self.groups.edges[:-1]
        used = (solution.used * (turn[np.ix_(firsts, firsts)] != 0)).max(axis=1)
        return replace(solution, coefficients=turn @ solution.coefficients, used=used)

    @cached_property
    def folds(self) -> list[Solution]:
        """Without each fold."""
        return [
            self._solution(
                _equations(self.total - own, self.fitter.n_rows - len(rows)),
                ties,
                FOLD_ROUNDS,
                self.whole.prior,
            )
            for rows, own, ties in zip(self.fitter.folds, self.moments, self.ties)
        ]

    def with_local_noise(self: Solved[Additive]) -> Solved[Additive]:
        """Solved again if some terms lie where the held-out residuals are far larger than usual."""
        X, remaining = self.fitter.X, self.problem.less(self.cross_fitted)
        both = remaining.gradient**2 + NEGLIGIBLE * remaining.hessian, remaining.hessian

        def sums(rows: slice) -> np.ndarray:
            return np.array([self.terms.sums(X[rows], each[rows], power=2) for each in both])

        noise, information = sum(self.fitter.map_rows(sums), np.zeros(1)) + NEGLIGIBLE
        ratio = noise / information / (both[0].sum() / both[1].sum())
        if ratio.max() < UNEVEN_NOISE:
            return self
        other = replace(self, groups=replace(self.groups, inflation=self.groups.inflation * ratio))
        vars(other)["moments"] = self.moments
        return other

    @cached_property
    def cross_fitted(self) -> Fit:
        coefficients = [solution.coefficients for solution in self.folds]
        constants = [
            _constant(solution, self.total[-2] - own[-2])
            for solution, own in zip(self.folds, self.moments)
        ]
        held_out = self.fitter.values(self.terms, coefficients, constants)
        return Fit.of(self._model(), held_out)

    def fitted(self) -> Fit:
        """With values that are not held out."""
        return Fit.of(self._model(), self.in_sample())

    def in_sample(self) -> np.ndarray:
        constant = _constant(self.whole, self.total[-2])
        return self.fitter.values(self.terms, [self.whole.coefficients], [constant])

    def _model(self) -> Ensemble:
        constant = _constant(self.whole, self.total[-2])
        return Ensemble(constant, self.terms.trend(self.whole.coefficients))


def _constant(solution: Solution, sums: np.ndarray) -> float:
    """The intercept, from the factor's row of the moments."""
    return float((sums[-1] - sums[:-2] @ solution.coefficients) / max(sums[-2], NEGLIGIBLE))


def _turned(equations: Equations, turn: np.ndarray) -> Equations:
    turn = block_diag(turn, np.eye(2))
    return equations._replace(moments=turn.T @ equations.moments @ turn)


def _centered(moments: np.ndarray) -> np.ndarray:
    """With the constant projected out. One fold may hold all that is known of it."""
    return moments - np.outer(moments[-2], moments[-2]) / max(moments[-2, -2], NEGLIGIBLE)


def _equations(moments: np.ndarray, n_rows: int) -> Equations:
    centered = _centered(moments)
    squares = max(centered[-1, -1], NEGLIGIBLE * n_rows)
    return Equations(centered, squares, n_rows, max(moments[-2, -2], NEGLIGIBLE))
