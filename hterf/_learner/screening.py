"""Chooses among many columns by what each explains alone."""

from collections.abc import Set
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import erfc

from hterf._forest.grow import Grower
from hterf._kernels.splines import Splines
from hterf._learner.basis import Basis, grouped
from hterf._learner.problem import NEGLIGIBLE, Problem

MOST_TERMS = 400
FAVOUR = 5.0  # as much as a z of 2.4
FALSE_DISCOVERIES = 0.5  # the share of noise among the columns that stand out


class _Batch(NamedTuple):
    positions: list[int]
    splines: np.ndarray  # (bases, 1, splines) their numbers among all
    heights: np.ndarray  # (bases, splines, components)


class Screen:
    """Lets in the strongest `free_terms` components, and up to MOST_TERMS if they stand out."""

    def __init__(self, bases: list[Basis], grower: Grower, free_terms: int) -> None:
        self.bases, self.grower, self.free_terms = bases, grower, free_terms
        self.widths = np.array([len(basis.roughness) for basis in bases], np.intp)
        self.selective = self.widths.sum() > free_terms

    def chosen(self, problem: Problem, favoured: Set[int]) -> list[Basis]:
        """For a problem whose best constant is 0."""
        if not self.selective:
            return self.bases
        strength = self._strengths(problem)
        if favoured:
            strength += [FAVOUR * (basis.column in favoured) for basis in self.bases]
        order = np.argsort(-strength, kind="stable")
        ranks, total = np.arange(1, len(order) + 1), np.cumsum(self.widths[order])
        # Benjamini and Hochberg's rule. Noise reaches a strength about twice as often as its first
        # component does. Where many columns stand out, about as many more matter and do not.
        chances = 2 * erfc(np.sqrt(np.maximum(strength[order] + 1, 0) / 2))
        rate = FALSE_DISCOVERIES / len(self.grower.blocks) ** 2  # on many rows, few are missed
        n_found = ranks[chances <= rate * ranks / len(order)].max(initial=0)
        kept = (total <= self.free_terms) | ((ranks < 2 * n_found) & (total <= MOST_TERMS))
        return [self.bases[i] for i in np.sort(order[kept])]

    def z_scores(self, problem: Problem) -> np.ndarray:
        """(bases, components) the evidence for each alone; 0 where a basis has fewer."""
        X, gradient = self.grower.sample.X, problem.gradient
        z = np.zeros((len(self.bases), self.widths.max(initial=0)))
        if not self.bases:
            return z
        by_run = self.grower.map_rows(lambda rows: self._splines.sums(X[rows], gradient[rows]))
        sums = sum(by_run, np.zeros(1)) / np.sqrt(problem.variance_of_sum(gradient) + NEGLIGIBLE)
        for positions, splines, heights in self._batches:
            z[positions, : heights.shape[2]] = (sums[splines] @ heights)[:, 0]
        return z

    def _strengths(self, problem: Problem) -> np.ndarray:
        """The largest standardised excess of a chi-squared of each column's first components."""
        counts = np.arange(1, self.widths.max() + 1)
        excess = np.cumsum(self.z_scores(problem) ** 2 - 1, axis=1) / np.sqrt(counts)
        return excess.max(axis=1, where=counts <= self.widths[:, None], initial=-np.inf)

    @cached_property
    def _splines(self) -> Splines:
        return Splines([basis.grid for basis in self.bases])

    @cached_property
    def _batches(self) -> list[_Batch]:
        bases = self.bases
        starts = np.cumsum([0, *(len(basis.heights) for basis in bases)])
        return [
            _Batch(
                some,
                starts[some, None, None] + np.arange(len(bases[some[0]].heights)),
                np.array([bases[i].heights for i in some]),
            )
            for some in grouped(range(len(bases)), lambda i: bases[i].heights.shape)
        ]
