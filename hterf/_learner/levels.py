"""Random effects for the levels of a large category that have no height in a trend."""

import numpy as np

from hterf._forest.grow import Grower
from hterf._forest.sampling import N_FOLDS
from hterf._learner.boosting import FOREST_Z
from hterf._learner.learner import Learner
from hterf._learner.problem import NEGLIGIBLE, Fit, Problem
from hterf._scoring.model import Ensemble
from hterf._scoring.trend import Curve, Trend


def with_levels(learner: Learner, problem: Problem, fit: Fit) -> Fit:
    """Add each category's shrunken level means, if their held-out values beat chance."""
    for grid in (basis.grid for basis in learner.trends.bases):
        if grid.n_levels > len(grid.knots):
            remaining = problem.less(fit).centered()
            in_trend = grid.knots.astype(np.intp)
            step = remaining.step(_level_means(learner.grower, remaining, grid.column, in_trend))
            if step.z > FOREST_Z:
                fit += step.forward()
    return fit


def _level_means(grower: Grower, problem: Problem, column: int, left_out: np.ndarray) -> Fit:
    """Posterior means. A level's sum G of gradients has variance noise H + prior H^2."""
    n_levels = int(grower.sample.schema.n_levels[column])
    level = np.nan_to_num(grower.sample.X[:, column], nan=n_levels).astype(np.intp)
    cell = level * N_FOLDS + grower.fold
    by_fold = np.array(
        [
            np.bincount(cell, each, (n_levels + 1) * N_FOLDS).reshape(-1, N_FOLDS)
            for each in (problem.gradient, problem.hessian)
        ]
    )
    by_fold[:, [*left_out, n_levels]] = 0
    sums, information = by_fold @ (1 - np.eye(N_FOLDS, N_FOLDS + 1))  # the last from all folds
    noise = problem.variance_of_sum(problem.gradient) / problem.hessian.sum()
    excess = np.sum(sums[:, -1] ** 2 - noise * information[:, -1])
    prior = max(excess, 0) / (information[:, -1] @ information[:, -1] + NEGLIGIBLE)
    means = prior * sums / (prior * information + noise + NEGLIGIBLE)
    curve = Curve(np.arange(float(n_levels)), means[:-1, -1], 0.0)
    return Fit.of(Ensemble(trend=Trend.of([(column, curve)])), means[level, grower.fold])
