"""Where y has a floor or a ceiling, an effect is often simpler as a ratio than as a difference.

A change g(x) in the log odds moves a chance p by about p (1 - p) g(x), and one in the log moves a
count's mean p by about p g(x). So such an effect is also fitted as room(x) g(x).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from hterf._forest.grow import Grower, Plan
from hterf._forest.targets import Scale
from hterf._learner.boosting import boost
from hterf._learner.effect import BLEND_DOUBT, Effect, Pilot, fit_effect
from hterf._learner.learner import Learner
from hterf._learner.mean import LEAST_GAIN, Mean
from hterf._learner.plans import baseline_plan, halved
from hterf._learner.problem import Fit, Problem
from hterf._learner.trend import TrendFitter

PILE = 0.05  # y's least or greatest value is a bound if this share of the rows have it
LEAST_ROOM = 0.15  # over the mean room: less is mostly the baseline's error
LEAST_CHANCE = 0.03
FORESTS = 2


@dataclass(frozen=True, eq=False)
class Link:
    room: np.ndarray  # (rows,) the held-out baseline's distance from the bounds, with mean 1
    chance: float  # that the ratio is constant and not the difference, from even odds
    evident: bool  # whether that would move a constant effect by more than a standard error

    def divide(self, problem: Problem) -> Problem:
        """The problem that g solves. The noise's variance, too, is taken to follow the room."""
        outcome, weight = problem.outcome / self.room, problem.weight * self.room
        return replace(problem, outcome=outcome, weight=weight)

    def multiply(self, grower: Grower, trends: TrendFitter, ratio: Fit) -> Fit:
        """The effect. A model is a sum, so (room - 1) g is copied by a trend and forests."""
        sample, excess = grower.sample, (self.room - 1) * ratio.held_out
        problem = Problem(excess, np.ones(len(excess)), sample.weight, sample.cluster)
        plan = baseline_plan(sample.X.shape)
        copy = boost(grower, problem, trends.fit(problem).fit, plan, FORESTS, LEAST_GAIN)
        return ratio + replace(copy, held_out=excess)


def fit_bounded_effect(
    learner: Learner,
    problem: Problem,
    mean: Mean,
    pilot: Pilot,
    plan: Plan,
    scale: Scale,
    shapes: Sequence[Fit] = (),
) -> Effect:
    """Fit the effect as a difference. Where y is bounded, blend it with a fit as a ratio."""
    grower, trends = learner.grower, learner.trends
    effect = fit_effect(learner, problem, mean, pilot, plan, shapes)
    link = find_link(problem, mean.fit, scale, learner.sample.y)
    if link is None:
        return effect
    divided = link.divide(problem)
    if effect.fit.parts:
        ratio = fit_effect(learner, divided, mean, pilot, halved(plan))
        multiplied = link.multiply(grower, trends, ratio.fit)
        step = problem.less(effect.fit).step(multiplied - effect.fit)
        share = min(max(step.slope_given_prior(link.chance, BLEND_DOUBT), 0), 1)
        gap = effect.gap.toward(ratio.gap, share)
        return replace(effect, fit=effect.fit.toward(multiplied, share), gap=gap)
    if link.evident:  # no column modifies the effect, but the ratio may be what is constant
        multiplied = link.multiply(grower, trends, divided.best_constant())
        return replace(effect, fit=effect.fit.toward(multiplied, link.chance))
    return effect


def find_link(problem: Problem, baseline: Fit, scale: Scale, y: np.ndarray) -> Link | None:
    """None if y has no bound, the baseline is flat, or the data refute a constant ratio."""
    pile = min(PILE, np.mean((y != y.min()) & (y != y.max())))  # of two values, both are bounds
    floor, ceiling = (int(np.mean(y == end) >= pile) for end in (y.min(), y.max()))
    if not (floor or ceiling) or not baseline.parts:
        return None
    constant = problem.best_constant()
    problem = problem.less(constant)
    mean = scale.center + scale.unit * baseline.held_out
    place = ((mean - y.min()) / np.ptp(y)).clip(0, 1)
    room = place**floor * (1 - place) ** ceiling
    room = np.maximum(room / (np.average(room, weights=problem.hessian) or 1), LEAST_ROOM)
    room /= np.average(room, weights=problem.hessian)
    slope, error = problem.slope(constant.constant * (room - 1))  # 1 if the ratio is constant
    chance = float(expit((slope - 0.5) / error**2))
    return Link(room, chance, chance > error) if chance > LEAST_CHANCE else None
