"""Ridge regression whose penalties are learned, so that useless groups of terms drop out.

A group's coefficients are either all 0, or independent normals with variance
size x roughness^-decay, for one of a grid of sizes and decays. Each round takes what the data say
of every coefficient when its own prior is left out, averages its posterior mean over that grid,
and sets the normal prior that gives the same mean. The grid's weights are learned across groups.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hterf._kernels import priors
from hterf._kernels.ridge import Ridge

DECAYS = np.array([2.0, 4.0, 12.0])  # as for a step, a smooth curve and a straight line
N_SIZES = 10
SIZE_POWERS, N_SHAPES = np.linspace(0, 1, N_SIZES).repeat(len(DECAYS)), N_SIZES * len(DECAYS)
LEAST_SHRINKAGE = 0.01  # a coefficient that keeps less of its estimate leaves the system
PRIOR_USED, PRIOR_UNUSED = 1.0, 1.5  # imagined groups, for the chance that a group is used
PRIOR_SHAPES = 3.0  # imagined groups, spread evenly over the grid
EM_STEPS = 3  # on the grid's weights, in each round


@dataclass(frozen=True, eq=False)
class Groups:
    edges: np.ndarray  # group g has the coefficients edges[g]:edges[g + 1]
    roughness: np.ndarray  # (coefficients,)
    inflation: np.ndarray  # (coefficients,) the variance of its score, over that of plain rows
    favoured: np.ndarray  # (groups,) bool: these learn their chance of being 0 apart
    # Groups that screening dropped. They count as unused, or the luckiest would seem the rule.
    n_dropped: int

    @cached_property
    def profile(self) -> np.ndarray:
        """(coefficients, N_SHAPES) prior variances, over the size that each shape has."""
        return np.tile(self.roughness[:, None] ** -DECAYS, N_SIZES)

    @cached_property
    def counts(self) -> np.ndarray:
        """Of the groups that are not favoured and those that are, imagined ones included."""
        real = np.bincount(self.favoured, minlength=2) + np.array([self.n_dropped, 0])
        return real + PRIOR_USED + PRIOR_UNUSED

    @cached_property
    def no_ties(self) -> Ties:
        nothing = np.zeros((1, len(self.roughness)))
        return Ties(nothing, nothing, np.zeros((1, len(self.favoured))), np.ones(1))

    def mean_evidence(self, total: float) -> float:
        """The log of the mean Bayes factor over groups and shapes, from that of their sum."""
        return total - math.log(N_SHAPES * (len(self.favoured) + self.n_dropped))


class Equations(NamedTuple):
    """Normal equations with the constant projected out."""

    moments: np.ndarray  # products of the terms, the constant and the outcome, in that order
    squares: float  # the loss of the best constant
    n_rows: int
    information: float  # about a constant, and so about any term of variance 1


class Reading(NamedTuple):
    """What the data say of each coefficient when its own prior is left out."""

    precision: np.ndarray  # (coefficients,)
    score: np.ndarray  # (coefficients,) its estimate times its precision
    evidence: np.ndarray  # (groups,) the log Bayes factor of the learned prior against 0


class Ties(NamedTuple):
    """Another regression on the same terms. In any group, its coefficients may be a multiple of
    these, and then it is a second measurement of them. The arrays have a row for each multiple.
    """

    precision: np.ndarray  # (multiples, coefficients) that it adds
    score: np.ndarray
    rival: np.ndarray  # (multiples, groups) the evidence for its own prior, which a tie replaces
    imagined: np.ndarray  # (multiples,) groups, for the chance of each

    @classmethod
    def of(cls, other: Reading, multiples: np.ndarray) -> Ties:
        """The first row is for no tie, which starts as likely as all the multiples together."""
        column = np.append(0.0, multiples)[:, None]
        imagined = np.append(1.0, np.ones(len(multiples)) / len(multiples))
        return cls(
            other.precision * column**2,
            other.score * column,
            other.evidence * (column != 0),
            imagined,
        )


class Prior(NamedTuple):
    means: np.ndarray  # (coefficients,)
    variances: np.ndarray  # (coefficients,) over the noise's; 0 for a coefficient left out
    chances: np.ndarray  # (groups, N_SHAPES + 1) of each grid point, and last of "all 0"
    ties: np.ndarray  # (multiples,) chances


@dataclass(frozen=True, eq=False)
class Solution:
    coefficients: np.ndarray
    prior: Prior
    reading: Reading
    used: np.ndarray  # (groups,) the posterior chance of not being 0
    evidence: float  # the log of the mean Bayes factor against 0, over groups and grid points


def solve(
    equations: Equations,
    groups: Groups,
    ties: Ties | None,
    n_rounds: int,
    start: Prior | None = None,
) -> Solution:
    moments, squares, n_rows, information = equations
    ties, diagonal = ties or groups.no_ties, moments.diagonal()[:-2]
    grid = priors.Grid(groups.edges, groups.profile, ties.precision, ties.score, ties.rival)
    start = start or _first_prior(30 * groups.profile[:, 0] / information, groups, ties)
    prior = means, variances, chances, tie_chances = Prior(*map(np.copy, start))
    kinds = groups.favoured.view(np.uint8)
    for round_ in range(n_rounds):
        ridge = Ridge(moments, information, means, variances)
        bare, noise = ridge.without_own_priors(squares, n_rows)
        reading = bare / (noise * groups.inflation)
        sizes = _sizes(squares / noise) * (noise / information)
        evidence = groups.mean_evidence(grid.weigh(reading, sizes, tie_chances))
        grid.learn_chances(
            chances, kinds, groups.counts, PRIOR_USED, PRIOR_SHAPES / N_SHAPES, EM_STEPS
        )
        tied = ties.imagined.copy()
        responses = grid.responses(reading, tied)
        priors.match_normal(
            responses, bare[0], reading[0], diagonal, LEAST_SHRINKAGE, round_ > 0, means, variances
        )
        tie_chances[:] = tied / tied.sum()
        if round_ and evidence < 0:  # further rounds would only shrink what is not used
            break
    coefficients = Ridge(moments, information, means, variances).coefficients
    # A term that explains so small a share of one row's noise would only slow the model.
    coefficients *= coefficients**2 * diagonal > LEAST_SHRINKAGE * noise
    marginal, used = grid.by_group(chances)
    return Solution(coefficients, prior, Reading(reading[0], reading[1], marginal), used, evidence)


def evidence_alone(z: np.ndarray, groups: Groups, n_rows: int) -> float:
    """The evidence with each group on its own, from each term's z. It needs no Gram matrix."""
    grid = priors.Grid(groups.edges, groups.profile, *groups.no_ties[:3])
    reading = np.array([np.ones(len(z)), z])
    return groups.mean_evidence(grid.weigh(reading, _sizes(n_rows), np.ones(1)))


def _sizes(total: float) -> np.ndarray:
    """(N_SHAPES,) from just detectable up to the `total` of squares, over the noise's variance."""
    return 2 * max(total / 2, 10) ** SIZE_POWERS


def _first_prior(variances: np.ndarray, groups: Groups, ties: Ties) -> Prior:
    chances = np.ones((len(groups.favoured), N_SHAPES + 1))
    chances[:, -1] = N_SHAPES
    return Prior(0 * variances, variances, chances, ties.imagined / ties.imagined.sum())
