"""Ridge regression whose penalties are learned, so that useless groups of terms drop out.

A group's coefficients are either all 0, or independent normals with variance
size x roughness^-decay, for one of a grid of sizes and decays. Each round takes what the data say
of every coefficient when its own prior is left out, averages its shrinkage over the posterior of
that grid, and sets the ridge penalty that shrinks it as much. The grid's weights are learned
across groups.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular

DECAYS = np.array([2.0, 4.0, 12.0])  # as for a step, a smooth curve and a straight line
N_SIZES = 10
LEAST_SHRINKAGE = 0.005  # a coefficient that keeps less of its estimate leaves the system
K = dict(null=1.0, low=2.0, pseudo=3.0, act=0.5)


@dataclass(frozen=True, eq=False)
class Groups:
    starts: np.ndarray  # (groups,) first coefficient
    roughness: np.ndarray  # (coefficients,)
    inflation: np.ndarray  # (coefficients,) the variance of its score, over that of plain rows


@dataclass(frozen=True, eq=False)
class Equations:
    """Normal equations with the constant projected out."""

    gram: np.ndarray
    moment: np.ndarray
    squares: float  # the loss of the best constant
    n_rows: int


@dataclass(frozen=True, eq=False)
class Solution:
    coefficients: np.ndarray
    variances: np.ndarray  # of the prior, over the noise's; 0 for a coefficient left out
    weights: np.ndarray  # of the grid, and last of "all 0"


def solve(equations: Equations, groups: Groups, n_rounds: int, start: Solution | None) -> Solution:
    n_groups, n_grid = len(groups.starts), N_SIZES * len(DECAYS)
    group = np.repeat(np.arange(n_groups), np.diff(groups.starts, append=len(groups.roughness)))
    profile = groups.roughness[:, None] ** -DECAYS
    information = max(np.diag(equations.gram).max(), 1e-300)
    prior = np.append(np.full(n_grid, K["pseudo"] / n_grid), K["pseudo"] * K["null"])
    if start is None:
        variances, weights = 30 / information * profile[:, 0], prior / prior.sum()
    else:
        variances, weights = start.variances, start.weights

    for round_ in range(n_rounds):
        _, precision, score, noise = _posterior(equations, variances)
        largest = max(equations.squares / noise, 20.0)
        sizes = np.geomspace(K["low"], largest, N_SIZES) / information
        tempered = precision / groups.inflation
        signal = ((tempered[:, None] * profile)[:, :, None] * sizes).reshape(-1, n_grid)
        kept = signal / (1 + signal)
        z_squared = score**2 / (precision * noise * groups.inflation)
        evidence = np.add.reduceat(z_squared[:, None] * kept - np.log1p(signal), groups.starts) / 2
        evidence = np.column_stack([evidence, np.zeros(n_groups)])
        likelihood = np.exp(evidence - evidence.max(axis=1, keepdims=True))
        for _ in range(3):
            posterior = likelihood * weights
            posterior /= posterior.sum(axis=1, keepdims=True)
            weights = (posterior.sum(axis=0) + prior) / (n_groups + prior.sum())
        shrinkage = np.minimum((posterior[group, :-1] * kept).sum(axis=1), 1 - 1e-10)
        proposed = shrinkage / (1 - shrinkage) / precision
        # Damped, or columns that explain each other would leave and return together.
        if round_:
            proposed = np.sqrt(proposed * np.maximum(variances, proposed / 16))
        variances = proposed * (proposed * information > LEAST_SHRINKAGE)
    return Solution(_posterior(equations, variances)[0], variances, weights)


def _posterior(
    equations: Equations, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Coefficients; each one's precision and score without its own prior; the noise's variance."""
    gram, moment = equations.gram, equations.moment
    diagonal = np.diag(gram)
    active, idle = np.flatnonzero(variances), np.flatnonzero(variances == 0)
    floor = 1e-10 * max(diagonal.max(), 1e-290)
    penalty = np.maximum(1 / variances[active], floor)
    rows = gram[active]
    root = cholesky(rows[:, active] + np.diag(penalty), lower=True, check_finite=False)
    inverse = solve_triangular(root, np.eye(len(active)), lower=True, check_finite=False)
    coefficients = np.zeros(len(moment))
    coefficients[active] = inverse.T @ (inverse @ moment[active])
    uncertainty = np.square(inverse).sum(axis=0)

    precision, score = diagonal.copy(), moment - coefficients[active] @ rows
    residual = equations.squares - coefficients @ (moment + score)
    precision[idle] -= np.square(inverse @ rows[:, idle]).sum(axis=0)
    precision[active] = 1 / uncertainty - penalty
    score[active] = coefficients[active] / uncertainty
    freedom = equations.n_rows - 1 - (1 - penalty * uncertainty).sum()
    noise = max(residual / max(freedom, 1), 1e-10 * equations.squares / equations.n_rows)
    return coefficients, np.maximum(precision, floor), score, noise
