"""Ridge regression whose penalties are learned, so that useless groups of terms drop out.

A group's coefficients are either all 0, or independent normals with variance
size x roughness^-decay, for one of a grid of sizes and decays. Each round takes what the data say
of every coefficient when its own prior is left out, averages its posterior mean over that grid,
and sets the normal prior that gives the same mean. The grid's weights are learned across groups.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from hterf._kernels import priors

DECAYS = np.array([2.0, 4.0, 12.0])  # as for a step, a smooth curve and a straight line
SIZE_POWERS = np.linspace(0, 1, 10)
N_SHAPES = len(SIZE_POWERS) * len(DECAYS)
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
        return np.tile(self.roughness[:, None] ** -DECAYS, len(SIZE_POWERS))

    @cached_property
    def counts(self) -> np.ndarray:
        """Of the groups that are not favoured and those that are, imagined ones included."""
        real = np.bincount(self.favoured, minlength=2) + np.array([self.n_dropped, 0])
        return real + PRIOR_USED + PRIOR_UNUSED


@dataclass(frozen=True, eq=False)
class Equations:
    """Normal equations with the constant projected out."""

    gram: np.ndarray
    moment: np.ndarray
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


NO_TIES = Ties(np.zeros((1, 1)), np.zeros((1, 1)), np.zeros((1, 1)), np.ones(1))


@dataclass(frozen=True, eq=False)
class Prior:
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
    equations: Equations, groups: Groups, ties: Ties, n_rounds: int, start: Prior | None = None
) -> Solution:
    profile = groups.profile / equations.information
    prior = start or _first_prior(30 * profile[:, 0], groups, ties)
    for round_ in range(n_rounds):
        bare_precision, bare_score, noise = _Posterior(equations, prior).without_own_priors()
        precision, score = (bare_precision, bare_score) / (noise * groups.inflation)
        grid = profile * (noise * _sizes(equations.squares / noise))
        joint = precision + ties.precision

        # These are (multiples, groups, shapes).
        by_tie = priors.log_factors(joint, score + ties.score, grid, groups.edges)
        by_tie += (np.log(prior.ties)[:, None] - ties.rival)[..., None]
        top = by_tie.max(axis=(0, 2), initial=0)
        factors = np.exp(by_tie - top[:, None])

        likelihood = np.column_stack([factors.sum(axis=0), np.exp(-top)])
        chances = prior.chances.copy()
        posterior = priors.learn_chances(
            likelihood,
            chances,
            groups.favoured.view(np.uint8),
            groups.counts,
            PRIOR_USED,
            PRIOR_SHAPES / N_SHAPES,
            EM_STEPS,
        )
        weights = factors * (posterior / (likelihood + 1e-300))[:, :-1]

        # The posterior mean is response x (score + the tie's score), summed over the ties.
        response = priors.responses(joint, weights, grid, groups.edges)
        shrinkage = np.minimum(response.sum(axis=0) * precision, 1 - 1e-10)
        variances = shrinkage / (1 - shrinkage) / bare_precision
        if round_:  # damped, or columns that explain each other would leave and return together
            variances = np.sqrt(variances * np.maximum(prior.variances, variances / 16))
        variances *= variances * equations.gram.diagonal() > LEAST_SHRINKAGE
        means = (response * ties.score).sum(axis=0) * (1 + variances * bare_precision)
        tied = weights.sum(axis=(1, 2)) + ties.imagined
        prior = Prior(means * (variances > 0), variances, chances, tied / tied.sum())
        total = np.exp(top - top.max()) @ likelihood[:, :-1].sum(axis=1) + 1e-300
        evidence = float(top.max() + np.log(total / N_SHAPES / (len(top) + groups.n_dropped)))
        if round_ and evidence < 0:  # further rounds would only shrink what is not used
            break
    marginal = top + np.log((likelihood * chances).sum(axis=1))
    coefficients = _Posterior(equations, prior).coefficients
    # A term that explains so small a share of one row's noise would only slow the model.
    coefficients *= coefficients**2 * equations.gram.diagonal() > LEAST_SHRINKAGE * noise
    return Solution(
        coefficients,
        prior,
        Reading(precision, score, marginal),
        used=1 - posterior[:, -1],
        evidence=evidence,
    )


def evidence_alone(z: np.ndarray, groups: Groups, n_rows: int) -> float:
    """The evidence with each group on its own, from each term's z. It needs no Gram matrix."""
    grid = groups.profile * _sizes(n_rows)
    factors = priors.log_factors(np.ones((1, len(z))), z[None], grid, groups.edges)
    top = factors.max()
    n_groups = len(groups.favoured) + groups.n_dropped
    return float(top + np.log(np.exp(factors - top).sum() / N_SHAPES / n_groups))


def _sizes(total: float) -> np.ndarray:
    """(N_SHAPES,) from just detectable up to the `total` of squares, over the noise's variance."""
    return (2 * max(total / 2, 10) ** SIZE_POWERS).repeat(len(DECAYS))


def _first_prior(variances: np.ndarray, groups: Groups, ties: Ties) -> Prior:
    chances = np.ones((len(groups.favoured), N_SHAPES + 1))
    chances[:, -1] = N_SHAPES
    return Prior(0 * variances, variances, chances, ties.imagined / ties.imagined.sum())


class _Posterior:
    """The ridge regression that a prior gives, on the coefficients that it leaves in."""

    def __init__(self, equations: Equations, prior: Prior) -> None:
        gram, active = equations.gram, prior.variances.nonzero()[0]
        self.equations, self.prior, self.active, self.rows = equations, prior, active, gram[active]
        self.floor = 1e-9 * max(gram.diagonal().max(), equations.information)
        self.penalty = np.maximum(1 / prior.variances[active], self.floor)
        self.moment = equations.moment - gram @ prior.means
        matrix = self.rows.take(active, axis=1)
        matrix.flat[:: len(active) + 1] += self.penalty
        self.root, self.departure = _cholesky_solve(matrix, self.moment[active])
        self.coefficients = prior.means.copy()
        self.coefficients[active] += self.departure

    def without_own_priors(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Each coefficient's precision and score without its own prior; the noise's variance."""
        equations, active, idle = self.equations, self.active, self.prior.variances == 0
        inverse = lapack.dtrtri(self.root)[0].T if len(active) else self.root
        uncertainty = np.square(inverse).sum(axis=0)
        precision = equations.gram.diagonal().copy()
        precision[idle] -= np.square(inverse @ self.rows.compress(idle, axis=1)).sum(axis=0)
        precision[active] = 1 / uncertainty - self.penalty
        precision = np.maximum(precision, self.floor)
        score = self.moment - self.departure @ self.rows
        residual = equations.squares - self.coefficients @ (equations.moment + score)
        score[active] = self.departure / uncertainty
        freedom = equations.n_rows - 1 - len(active) + self.penalty @ uncertainty
        noise = max(residual / max(freedom, 1), 1e-10 * equations.squares / equations.n_rows)
        return precision, score + precision * self.prior.means, noise


def _cholesky_solve(matrix: np.ndarray, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The upper Cholesky factor, in the matrix's place, and the solution."""
    if not len(matrix):  # LAPACK refuses it
        return matrix, vector
    root, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("A trend's equations are not positive definite.")
    return root, lapack.dpotrs(root, vector)[0]
