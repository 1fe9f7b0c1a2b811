"""CausalForest's model of the effect: two boosted fits of the R-loss, blended."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hterf._forest.grow import Grown, Plan
from hterf._learner.boosting import FOREST_Z, boost, forest_step
from hterf._learner.learner import Learner
from hterf._learner.mean import Mean
from hterf._learner.plans import focused, halved, pilot_plan
from hterf._learner.problem import Fit, Problem, Step
from hterf._learner.trend import TrendFitter

LEAST_Z = 2.0
STRONGER = 0.9  # the baseline goes first if its z is over this share of the trend's
BOOSTING_ROUNDS = 3
MODIFIERS = 2
TREND_DOUBT = 0.1  # the prior deviation from 1 of the trend's held-out slope
FOREST_SHARE, BLEND_DOUBT = 0.35, 0.3  # the prior mean and deviation of the blend's weight


@dataclass(frozen=True, eq=False)
class Effect:
    fit: Fit
    gap: Fit  # between the two fits that were blended
    grown: Grown  # the first forest, which importances come from
    plan: Plan  # with its focus on the useful columns


@dataclass(frozen=True, eq=False)
class Pilot:
    """A rough effect, and the baseline that it was fitted beside."""

    effect: Fit
    forest: Step
    grown: Grown


def fit_pilot(learner: Learner, problem: Problem, baseline: Mean) -> Pilot:
    effect = problem.best_constant()
    plan = pilot_plan(learner.sample.X.shape)
    forest, grown = forest_step(learner.grower, problem.less(effect), plan)
    effect += forest.forward()
    remaining = problem.less(effect)
    effect += remaining.step(learner.trends.fit(remaining, baseline.trend).fit).forward()
    return Pilot(effect, forest, grown)


def fit_effect(
    learner: Learner,
    problem: Problem,
    mean: Mean,
    pilot: Pilot,
    plan: Plan,
    shapes: Sequence[Fit] = (),
) -> Effect:
    """An effect often follows the outcome's `mean`, or other `shapes`, such as another effect."""
    grower, trends = learner.grower, learner.trends
    constant = problem.best_constant()
    for shape in shapes:
        constant += problem.less(constant).step(shape).beyond(LEAST_Z)
    problem = problem.less(constant)
    if pilot.forest.z > FOREST_Z:  # a focus on noise would then vouch for that noise
        plan = focused(plan, pilot.grown, grower.sample.X.shape[1])
    forest, grown = forest_step(grower, problem, plan)
    if plan.subsampling.fraction == 1:  # no row is out of bag, so the pilot's rows stand in
        stand_in = pilot.forest.direction.held_out
        forest = problem.step(replace(forest.direction, held_out=stand_in))
    trend, trend_evidence = trend_step(trends, problem, mean)
    baseline = problem.step(mean.fit)
    if trend_evidence < 0 and max(trend.z, forest.z, abs(baseline.z)) < LEAST_Z:
        return Effect(constant, problem.constant(0), grown, plan)

    starts = (
        with_baseline(problem, forest.forward(), baseline),
        smooth_start(trends, problem, mean, trend, baseline),
    )
    one, other = (boost(grower, problem, start, halved(plan), BOOSTING_ROUNDS) for start in starts)
    return Effect(constant + blend(problem, one, other), one - other, grown, plan)


def trend_step(trends: TrendFitter, problem: Problem, mean: Mean) -> tuple[Step, float]:
    """The effect's trend, and the log of its Bayes factor against a constant."""
    trend = trends.fit(problem, mean.trend, MODIFIERS)
    return problem.step(trend.fit), trend.evidence


def smooth_start(
    trends: TrendFitter, problem: Problem, mean: Mean, trend: Step, baseline: Step
) -> Fit:
    """The trend and a multiple of the baseline: the stronger first, the other on what is left."""

    def trusted(step: Step) -> Fit:
        # A trend is a posterior mean, so its slope should be 1.
        return step.direction * max(0, step.slope_given_prior(1, TREND_DOUBT))

    if abs(baseline.z) <= max(LEAST_Z, STRONGER * trend.z):
        return with_baseline(problem, trusted(trend), baseline)
    first = baseline.beyond(1)
    return first + trusted(trend_step(trends, problem.less(first), mean)[0])


def with_baseline(problem: Problem, fit: Fit, baseline: Step) -> Fit:
    """Effects often scale with the outcome, which is far better known. Add what that explains."""
    overlap = problem.inner(fit, baseline.direction) / (problem.inner(fit, fit) or np.inf)
    return fit + problem.less(fit).step(baseline.direction - fit * overlap).beyond(LEAST_Z)


def blend(problem: Problem, forest: Fit, smooth: Fit) -> Fit:
    step = problem.less(smooth).step(forest - smooth)
    share = min(max(step.slope_given_prior(FOREST_SHARE, BLEND_DOUBT), 0.05), 0.95)
    return smooth.toward(forest, share)
