"""Chooses among many columns by what each explains alone."""

from collections.abc import Set
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import erfc

from hterf._kernels.splines import Splines
from hterf._learner.basis import COLUMNS_PER_TASK, Basis, grouped
from hterf._learner.problem import NEGLIGIBLE, Problem
from hterf._scoring.threads import map_threads

MOST_TERMS = 400
FAVOUR = 5.0  # as much as a z of 2.4
FALSE_DISCOVERIES = 0.5  # the share of noise among the columns that stand out


class _Batch(NamedTuple):
    positions: list[int]
    splines: Splines
    heights: np.ndarray  # (bases, splines, components)


class Screen:
    """Lets in the strongest `free_terms` components, and up to MOST_TERMS if they stand out."""

    def __init__(
        self, bases: list[Basis], X: np.ndarray, free_terms: int, n_jobs: int | None
    ) -> None:
        self.bases, self.X, self.free_terms, self.n_jobs = bases, X, free_terms, n_jobs
        self.widths = np.array([len(basis.roughness) for basis in bases])

    def chosen(self, problem: Problem, favoured: Set[int]) -> list[Basis]:
        """For a problem whose best constant is 0."""
        if self.widths.sum() <= self.free_terms:
            return self.bases
        strength = self._strengths(problem)
        if favoured:
            strength += [FAVOUR * (basis.column in favoured) for basis in self.bases]
        order = np.argsort(-strength, kind="stable")
        ranks, total = np.arange(1, len(order) + 1), np.cumsum(self.widths[order])
        # Benjamini and Hochberg's rule. Noise reaches a strength about twice as often as its first
        # component does. Where many columns stand out, about as many more matter and do not.
        chances = 2 * erfc(np.sqrt(np.maximum(strength[order] + 1, 0) / 2))
        n_found = ranks[chances <= FALSE_DISCOVERIES * ranks / len(order)].max(initial=0)
        kept = (total <= self.free_terms) | ((ranks < 2 * n_found) & (total <= MOST_TERMS))
        return [self.bases[i] for i in np.sort(order[kept])]

    def _strengths(self, problem: Problem) -> np.ndarray:
        """The largest standardised excess of a chi-squared of each column's first components."""
        pull = problem.gradient / np.sqrt(problem.variance_of_sum(problem.gradient) + NEGLIGIBLE)
        strength = np.empty(len(self.bases))

        def measure(batch: _Batch) -> None:
            sums = batch.splines.sums(self.X, pull).reshape(len(batch.positions), 1, -1)
            excess = np.cumsum((sums @ batch.heights)[:, 0] ** 2 - 1, axis=1)
            excess /= np.sqrt(np.arange(1, excess.shape[1] + 1))
            strength[batch.positions] = excess.max(axis=1)

        list(map_threads(measure, self._batches, self.n_jobs, self.X.size))
        return strength

    @cached_property
    def _batches(self) -> list[_Batch]:
        bases = self.bases
        alike = grouped(
            range(len(bases)), lambda i: (bases[i].heights.shape, i // COLUMNS_PER_TASK)
        )
        return [
            _Batch(
                some,
                Splines([bases[i].grid for i in some]),
                np.array([bases[i].heights for i in some]),
            )
            for some in alike
        ]
