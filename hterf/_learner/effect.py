"""CausalForest's model of the effect: two boosted fits of the R-loss, blended."""

from dataclasses import dataclass, replace

import numpy as np

from hterf._causal.centering import Centering
from hterf._causal.link import find_link
from hterf._forest.grow import Grower, Grown, Plan
from hterf._learner.boosting import FOREST_Z, boost, forest_step
from hterf._learner.plans import focused, halved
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


def fit_effect(grower: Grower, trends: TrendFitter, centering: Centering, plan: Plan) -> Effect:
    """Fit the effect as a difference. Where y is bounded, blend it with a fit as a ratio."""
    effect = _fit_blend(grower, trends, centering, centering.problem, plan)
    link = find_link(centering, grower.sample.y)
    if link is None:
        return effect
    problem = link.divide(centering.problem)
    if effect.fit.parts:
        ratio = _fit_blend(grower, trends, centering, problem, halved(plan))
        multiplied = link.multiply(grower, trends, ratio.fit)
        step = centering.problem.less(effect.fit).step(multiplied - effect.fit)
        share = min(max(step.slope_given_prior(link.chance, BLEND_DOUBT), 0), 1)
        gap = effect.gap.toward(ratio.gap, share)
        return replace(effect, fit=effect.fit.toward(multiplied, share), gap=gap)
    if link.evident:  # no column modifies the effect, but the ratio may be what is constant
        multiplied = link.multiply(grower, trends, problem.best_constant())
        return replace(effect, fit=effect.fit.toward(multiplied, link.chance))
    return effect


def _fit_blend(
    grower: Grower, trends: TrendFitter, centering: Centering, problem: Problem, plan: Plan
) -> Effect:
    constant = problem.best_constant()
    problem = problem.less(constant)
    if centering.pilot.forest.z > FOREST_Z:  # a focus on noise would then vouch for that noise
        plan = focused(plan, centering.pilot.grown, grower.sample.X.shape[1])
    forest, grown = forest_step(grower, problem, plan)
    if plan.subsampling.fraction == 1:  # no row is out of bag, so the pilot's rows stand in
        stand_in = centering.pilot.forest.direction.held_out
        forest = problem.step(replace(forest.direction, held_out=stand_in))
    trend, trend_evidence = trend_step(trends, problem, centering)
    baseline = problem.step(centering.baseline)
    if trend_evidence < 0 and max(trend.z, forest.z, abs(baseline.z)) < LEAST_Z:
        return Effect(constant, problem.constant(0), grown, plan)

    starts = (
        with_baseline(problem, forest.forward(), baseline),
        smooth_start(trends, problem, centering, trend, baseline),
    )
    one, other = (boost(grower, problem, start, halved(plan), BOOSTING_ROUNDS) for start in starts)
    return Effect(constant + blend(problem, one, other), one - other, grown, plan)


def trend_step(trends: TrendFitter, problem: Problem, centering: Centering) -> tuple[Step, float]:
    """The effect's trend, and the log of its Bayes factor against a constant."""
    trend = trends.fit(problem, centering.trend, MODIFIERS)
    return problem.step(trend.fit), trend.evidence


def smooth_start(
    trends: TrendFitter, problem: Problem, centering: Centering, trend: Step, baseline: Step
) -> Fit:
    """The trend and a multiple of the baseline: the stronger first, the other on what is left."""

    def trusted(step: Step) -> Fit:
        # A trend is a posterior mean, so its slope should be 1.
        return step.direction * max(0, step.slope_given_prior(1, TREND_DOUBT))

    if abs(baseline.z) <= max(LEAST_Z, STRONGER * trend.z):
        return with_baseline(problem, trusted(trend), baseline)
    first = baseline.beyond(1)
    return first + trusted(trend_step(trends, problem.less(first), centering)[0])


def with_baseline(problem: Problem, fit: Fit, baseline: Step) -> Fit:
    """Effects often scale with the outcome, which is far better known. Add what that explains."""
    overlap = problem.inner(fit, baseline.direction) / (problem.inner(fit, fit) or np.inf)
    return fit + problem.less(fit).step(baseline.direction - fit * overlap).beyond(LEAST_Z)


def blend(problem: Problem, forest: Fit, smooth: Fit) -> Fit:
    step = problem.less(smooth).step(forest - smooth)
    share = min(max(step.slope_given_prior(FOREST_SHARE, BLEND_DOUBT), 0.05), 0.95)
    return smooth.toward(forest, share)
