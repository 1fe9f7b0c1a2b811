"""Where y has two values, an effect is often simpler in the log odds than in the mean.

A change g(x) in the log odds moves the mean p by about p (1 - p) g(x). So the effect is fitted as
s(x) g(x), where the stretch s follows that variance as far as the data favour it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from hterf._statistics.boosting import boost
from hterf._statistics.centering import LEAST_GAIN, Centering
from hterf._statistics.plans import baseline_plan
from hterf._statistics.problem import Fit, Problem
from hterf._statistics.trend import TrendFitter
from hterf._training.grow import Nursery

LEAST_VARIANCE = 0.15  # over the mean variance: a smaller one is mostly the baseline's error
FORESTS = 2


@dataclass(frozen=True, eq=False)
class Stretch:
    values: np.ndarray | None = None  # (rows,) held out, and near 1 on average; None for all 1
    evident: bool = False  # whether it moves even a constant g by more than a standard error

    def divide(self, problem: Problem) -> Problem:
        """The problem that g solves. The noise's variance, too, is in proportion to s."""
        if self.values is None:
            return problem
        outcome, weight = problem.outcome / self.values, problem.weight * self.values
        return replace(problem, outcome=outcome, weight=weight)

    def multiply(self, nursery: Nursery, trends: TrendFitter, fit: Fit) -> Fit:
        """The effect s g. A model is a sum, so (s - 1) g is copied by a trend and forests."""
        if self.values is None or not (fit.parts or self.evident):
            return fit
        sample, excess = nursery.sample, (self.values - 1) * fit.held_out
        problem = Problem(excess, np.ones(len(excess)), sample.weight, sample.cluster)
        plan = baseline_plan(sample.X.shape)
        copy = boost(nursery, problem, trends.fit(problem).fit, plan, FORESTS, LEAST_GAIN)
        return fit + replace(copy, held_out=excess)


def choose_stretch(centering: Centering, y: np.ndarray) -> Stretch:
    """Move s from 1 toward the variance by the posterior chance, from even odds, that the odds
    ratio is constant and not the difference.
    """
    if np.count_nonzero((y != y.min()) & (y != y.max())) or centering.scale.unit == 0:
        return Stretch()
    constant = centering.problem.best_constant()
    problem = centering.problem.less(constant)
    risk = (centering.baseline * centering.scale.unit + centering.scale.center).held_out
    share = ((risk - y.min()) / np.ptp(y)).clip(0, 1)
    variance = share * (1 - share)
    variance /= np.average(variance, weights=problem.precision) or 1
    variance = np.maximum(variance, LEAST_VARIANCE)
    excess = variance / np.average(variance, weights=problem.precision) - 1
    slope, error = problem.slope(constant.constant * excess)  # 1 if the odds ratio is constant
    chance = expit((slope - 0.5) / error**2)
    return Stretch(1 + chance * excess, bool(chance > error))
