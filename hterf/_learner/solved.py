"""One set of a trend's terms, solved on all the rows and without each fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from hterf._kernels.sparse_ridge import Solution, SparseRidge
from hterf._learner.problem import NEGLIGIBLE, Fit, Problem
from hterf._learner.terms import Additive, Products
from hterf._learner.twins import find_twins
from hterf._scoring.model import Ensemble

if TYPE_CHECKING:
    from hterf._learner.trend import TrendFitter

UNEVEN_NOISE = 1.5  # a term's variance over the usual one: even noise seldom shows as much


class Prior(NamedTuple):
    """The arguments of `SparseRidge`."""

    edges: np.ndarray
    roughness: np.ndarray
    inflation: np.ndarray
    odds: np.ndarray
    n_dropped: int
    multiples: Sequence[float]


@dataclass(frozen=True, eq=False)
class Solved[Terms: Additive | Products]:
    """Terms fitted to all the rows, with what is needed to fit them without each fold."""

    fitter: TrendFitter
    terms: Terms
    prior: Prior
    problem: Problem
    tied: np.ndarray | None  # another regression's `readings` on these terms

    @cached_property
    def _ridge(self) -> SparseRidge:
        return SparseRidge(*self.prior)

    @property
    def evidence_alone(self) -> float:
        """Against no term at all, with each group on its own: a quick look before any solving."""
        fitter, gradient = self.fitter, self.problem.centered().gradient
        scores = fitter.map_parts(lambda rows: self.terms.scores(fitter.X, rows, gradient[rows]))
        sums, squares = sum(scores, np.zeros(1))
        return self._ridge.evidence_alone(sums / np.sqrt(squares + NEGLIGIBLE), fitter.n_rows)

    @cached_property
    def moments(self) -> np.ndarray:
        return self.fitter.moments(self.terms, self.problem)

    @cached_property
    def total(self) -> np.ndarray:
        return self.moments.sum(axis=0)

    @cached_property
    def whole(self) -> Solution:
        return self._solution(self._ridge.learn, self.total, self.fitter.n_rows, -1)

    @cached_property
    def folds(self) -> list[Solution]:
        """Without each fold."""
        _, n_rows = self.whole, self.fitter.n_rows  # the prior is learned first
        return [
            self._solution(self._ridge.refit, self.total - own, n_rows - len(rows), fold)
            for fold, (rows, own) in enumerate(zip(self.fitter.folds, self.moments))
        ]

    @property
    def readings(self) -> np.ndarray:
        """(folds + 1, 3, terms) without each fold, and last from all the rows."""
        return np.array([solution.reading for solution in (*self.folds, self.whole)])

    @cached_property
    def _turn(self) -> np.ndarray | None:
        twins = find_twins(self.total, self.moments, self.prior.edges)
        if twins is None:
            return None
        trial = self._ridge.learn(_turned(self.total, twins.turn), self.fitter.n_rows)
        return twins.without_doubtful(trial.used.repeat(np.diff(self.prior.edges)))

    def _solution(
        self, solve: Callable[..., Solution], moments: np.ndarray, n_rows: int, version: int
    ) -> Solution:
        other = None if self.tied is None else self.tied[version]
        if (turn := self._turn) is None:
            return solve(moments, n_rows, other)
        solution, firsts = solve(_turned(moments, turn), n_rows, other), self.prior.edges[:-1]
        used = (solution.used * (turn[np.ix_(firsts, firsts)] != 0)).max(axis=1)
        return solution._replace(coefficients=turn @ solution.coefficients, used=used)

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
        other = replace(self, prior=self.prior._replace(inflation=self.prior.inflation * ratio))
        vars(other)["moments"] = self.moments
        return other

    @cached_property
    def cross_fitted(self) -> Fit:
        return Fit.of(self._model(), self._values(self.folds))

    def fitted(self) -> Fit:
        """With values that are not held out."""
        return Fit.of(self._model(), self.in_sample())

    def in_sample(self) -> np.ndarray:
        return self._values([self.whole])

    def _values(self, solutions: list[Solution]) -> np.ndarray:
        coefficients = [solution.coefficients for solution in solutions]
        return self.fitter.values(self.terms, coefficients, [each.constant for each in solutions])

    def _model(self) -> Ensemble:
        return Ensemble(self.whole.constant, self.terms.trend(self.whole.coefficients))


def _turned(moments: np.ndarray, turn: np.ndarray) -> np.ndarray:
    turn = block_diag(turn, np.eye(2))
    return turn.T @ moments @ turn
