"""Ridge regression whose penalties are learned, so that useless groups of terms drop out.

A group's coefficients are either all 0, or independent normals with variance
size x roughness^-decay, for one of a grid of sizes and decays. Each round takes what the data say
of every coefficient when its own prior is left out, averages its shrinkage over the posterior of
that grid, and sets the ridge penalty that shrinks it as much. The grid's weights are learned
across groups.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

DECAYS = np.array([2.0, 4.0, 12.0])  # as for a step, a smooth curve and a straight line
N_SIZES = 10
SIZE_POWERS = np.linspace(0, 1, N_SIZES)
LEAST_SHRINKAGE = 0.01  # a coefficient that keeps less of its estimate leaves the system
N_SHAPES = N_SIZES * len(DECAYS)
PRIOR_USED, PRIOR_UNUSED = 1.0, 1.5  # imagined groups, for the chance that a group is used
PRIOR_SHAPES = 3.0  # imagined groups, spread evenly over the grid


@dataclass(frozen=True, eq=False)
class Groups:
    starts: np.ndarray  # (groups,) first coefficient
    roughness: np.ndarray  # (coefficients,)
    inflation: np.ndarray  # (coefficients,) the variance of its score, over that of plain rows
    favoured: np.ndarray  # (groups,) bool: these learn their chance of being 0 apart


@dataclass(frozen=True, eq=False)
class Equations:
    """Normal equations with the constant projected out."""

    gram: np.ndarray
    moment: np.ndarray
    squares: float  # the loss of the best constant
    n_rows: int
    information: float  # about a constant, and so about any term of variance 1


@dataclass(frozen=True, eq=False)
class Solution:
    coefficients: np.ndarray
    variances: np.ndarray  # of the prior, over the noise's; 0 for a coefficient left out
    prior: np.ndarray  # (groups, N_SHAPES + 1) chances of each grid point, and last of "all 0"
    used: np.ndarray  # (groups,) the posterior chance of not being 0
    evidence: float  # the log of the mean Bayes factor against 0, over groups and grid points


def solve(equations: Equations, groups: Groups, n_rounds: int, start: Solution | None) -> Solution:
    group = groups.starts.searchsorted(np.arange(len(groups.roughness)), "right") - 1
    profile, information = groups.roughness[:, None] ** -DECAYS, equations.information
    variances = 30 / information * profile[:, 0] if start is None else start.variances
    prior = np.append(np.ones(N_SHAPES), N_SHAPES) if start is None else start.prior

    for round_ in range(n_rounds):
        _, precision, score, noise = _posterior(equations, variances)
        # From just detectable up to all of the outcome's variance.
        sizes = 2 * max(equations.squares / noise / 2, 10) ** SIZE_POWERS / information
        tempered = precision / groups.inflation
        signal = ((tempered[:, None] * profile)[:, :, None] * sizes).reshape(-1, N_SHAPES)
        kept = signal / (1 + signal)
        z_squared = score**2 / (precision * noise * groups.inflation)
        evidence = np.add.reduceat(z_squared[:, None] * kept - np.log1p(signal), groups.starts) / 2
        prior, posterior = _learn_prior(evidence, prior, groups.favoured)
        shrinkage = np.minimum((posterior[group, :-1] * kept).sum(axis=1), 1 - 1e-10)
        proposed = shrinkage / (1 - shrinkage) / precision
        if round_:  # damped, or columns that explain each other would leave and return together
            proposed = np.sqrt(proposed * np.maximum(variances, proposed / 16))
        variances = proposed * (proposed * equations.gram.diagonal() > LEAST_SHRINKAGE)
    overall = float(np.logaddexp.reduce(evidence, axis=None) - np.log(evidence.size))
    coefficients = _posterior(equations, variances)[0]
    return Solution(coefficients, variances, prior, 1 - posterior[:, -1], overall)


def _learn_prior(
    evidence: np.ndarray, prior: np.ndarray, favoured: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A few EM steps from (groups, N_SHAPES) log Bayes factors: the new prior and posterior."""
    evidence = np.column_stack([evidence, np.zeros(len(evidence))])
    likelihood = np.exp(evidence - evidence.max(axis=1, keepdims=True))
    kind = favoured.astype(np.intp)
    n_groups = np.bincount(kind) + PRIOR_USED + PRIOR_UNUSED
    for _ in range(3):
        posterior = likelihood * prior
        posterior /= posterior.sum(axis=1, keepdims=True)
        shapes = posterior[:, :-1].sum(axis=0) + PRIOR_SHAPES / N_SHAPES
        used = np.bincount(kind, 1 - posterior[:, -1]) + PRIOR_USED
        chance = (used / n_groups)[kind, None]
        prior = np.concatenate([chance * (shapes / shapes.sum()), 1 - chance], axis=1)
    return prior, posterior


def _posterior(
    equations: Equations, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Coefficients; each one's precision and score without its own prior; the noise's variance."""
    gram, moment = equations.gram, equations.moment
    diagonal = gram.diagonal()
    active, idle = variances.nonzero()[0], (variances == 0).nonzero()[0]
    floor = 1e-9 * max(diagonal.max(), equations.information)
    penalty = np.maximum(1 / variances[active], floor)
    rows = gram[active]
    inverse = _inverse_root(rows.take(active, axis=1) + np.diag(penalty))
    coefficients = np.zeros(len(moment))
    coefficients[active] = inverse.T @ (inverse @ moment[active])
    uncertainty = np.square(inverse).sum(axis=0)

    precision, score = diagonal.copy(), moment - coefficients[active] @ rows
    residual = equations.squares - coefficients @ (moment + score)
    precision[idle] -= np.square(inverse @ rows.take(idle, axis=1)).sum(axis=0)
    precision[active] = 1 / uncertainty - penalty
    score[active] = coefficients[active] / uncertainty
    freedom = equations.n_rows - 1 - (1 - penalty * uncertainty).sum()
    noise = max(residual / max(freedom, 1), 1e-10 * equations.squares / equations.n_rows)
    return coefficients, np.maximum(precision, floor), score, noise


def _inverse_root(matrix: np.ndarray) -> np.ndarray:
    """The inverse of the lower Cholesky factor."""
    if not len(matrix):  # LAPACK refuses it
        return matrix
    return lapack.dtrtri(np.linalg.cholesky(matrix).T, overwrite_c=True)[0].T
