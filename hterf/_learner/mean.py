"""A conditional mean: a trend, and boosted forests on what it leaves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hterf._forest.targets import Scale
from hterf._learner.boosting import boost
from hterf._learner.learner import Learner
from hterf._learner.plans import baseline_plan, focused_on, halved, kept_to, narrowed
from hterf._learner.problem import Fit, Problem
from hterf._learner.trend import FittedTrend, Reach

ROUGH_FORESTS, FORESTS = 1, 4
LEAST_GAIN = 0.02


class Mean(NamedTuple):
    fit: Fit
    trend: FittedTrend


def fit_mean(
    learner: Learner,
    problem: Problem,
    rough: bool = False,
    tolerance: float = 0,
    robust: bool = False,
) -> Mean:
    """The outcome should have a variance near 1. A rough fit takes a fraction of the time.

    No forest is added once the mean squared error is within the `tolerance`. A `robust` fit cuts
    back wild outcomes, unless a column's far values explain them.
    """
    shape, tame = learner.sample.X.shape, Problem.winsorized if robust else lambda same: same
    trends, reach = learner.trends, Reach.ONE_MODIFIER
    if rough:
        trends, reach = trends.rough, Reach.PAIRS
    trend = trends.fit(tame(problem), reach=reach)
    remaining = problem.less(trend.fit)
    if longer := trends.with_tails(remaining, LEAST_GAIN):
        rival = longer.fit(problem, reach=reach)._replace(readings=None)
        if (less := problem.less(rival.fit)).loss < (1 - LEAST_GAIN) * remaining.loss:
            trend, remaining = rival, less
    plan, n_forests = focused_on(baseline_plan(shape), trend.columns), FORESTS
    if rough:
        plan, n_forests = narrowed(halved(plan), trend.columns, shape[1]), ROUGH_FORESTS
    remaining, nothing = tame(remaining), problem.constant(0)
    forests = boost(learner.grower, remaining, nothing, plan, n_forests, LEAST_GAIN, tolerance)
    return Mean(trend.fit + forests, trend)


def fit_regression(
    learner: Learner, values: np.ndarray, rough: bool = False, tolerance: float = 0
) -> Fit:
    """The same for values on any scale."""
    scale = Scale.of(values, learner.sample.weight)
    problem = learner.problem(scale.standardise(values))
    fit = fit_mean(learner, problem, rough, tolerance / (scale.unit**2 or np.inf)).fit
    return fit * scale.unit + scale.center


def fit_on_columns(learner: Learner, values: np.ndarray, columns: Sequence[int]) -> Fit:
    """Boosted forests alone, which may split on these columns only."""
    shape, problem = learner.sample.X.shape, learner.problem(values)
    plan = kept_to(baseline_plan(shape), columns, shape[1])
    return boost(learner.grower, problem, problem.constant(0), plan, FORESTS)
