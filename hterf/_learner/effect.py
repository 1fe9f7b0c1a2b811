"""CausalForest's model of an effect: a trend and a forest, blended by their held-out loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, softmax

from hterf._forest.grow import Grown, Plan
from hterf._learner.boosting import FOREST_Z, boost, forest_step
from hterf._learner.grids import Grids
from hterf._learner.learner import Learner
from hterf._learner.levels import with_levels
from hterf._learner.mean import Mean
from hterf._learner.plans import focused_on, halved, narrowed, pilot_plan
from hterf._learner.problem import Fit, Problem
from hterf._learner.trend import FittedTrend, Reach, TrendFitter

LEAST_Z = 2.0  # a direction with less held-out evidence gets a weight of exactly 0
SURE_Z = 3.2  # noise seldom reaches it, even as the best of many tries
BOOSTING_ROUNDS = 6  # at most
OTHER_COLUMNS = 100  # in a tree; with fewer, a column that acts only within a box is often missed
# Quantiles of the prior of the forest's share in a blend. Its mean is 2/7, and its mode is 0,
# since a trend of the right shape leaves a forest nothing to add.
FOREST_SHARES = np.linspace(0, 1, 101) ** 2.5


@dataclass(frozen=True, eq=False)
class Effect:
    fit: Fit
    p_value: float  # of the test that the effect is the same at every x
    grown: Grown  # the main forest, whose splits `variable_importance` counts


def fit_pilot(learner: Learner, problem: Problem, baseline: Mean) -> Fit:
    """A rough effect: a small forest, which takes any sharp steps, and curves on the rest."""
    robust = problem.winsorized().centered()
    shape = learner.sample.X.shape
    plan = narrowed(halved(pilot_plan(shape)), baseline.trend.columns, shape[1])
    effect = forest_step(learner.grower, robust, plan, robust.constant(0))[0].forward()
    effect += fit_trend(learner.trends.rough, robust.less(effect), baseline, Reach.ADDITIVE).fit
    return problem.levelled(effect)


def rough_trend(learner: Learner, problem: Problem, baseline: Mean, reach: Reach) -> Fit:
    robust = problem.winsorized().centered()
    return problem.levelled(fit_trend(learner.trends.rough, robust, baseline, reach).fit)


def fit_effect(
    learner: Learner,
    problem: Problem,
    mean: Mean,
    pilot: Fit,
    plan: Plan,
    shapes: Sequence[Fit] = (),
) -> Effect:
    """An effect often follows the outcome's `mean`, or other `shapes`, such as another effect."""
    robust, shapes = problem.winsorized().centered(), [*shapes, mean.fit]
    trend = fit_trend(learner.trends, robust, mean, Reach.TWO_MODIFIERS)
    plan = narrowed(plan, trend.columns, learner.sample.X.shape[1], OTHER_COLUMNS)
    plan = focused_on(plan, trend.columns)
    step, grown = forest_step(learner.grower, robust, plan, trend.fit if plan.may_stop else None)
    if plan.subsampling.fraction == 1:  # no row is out of bag, so the pilot's rows stand in
        stand_in = robust.step(pilot).direction.held_out
        step = robust.step(replace(step.direction, held_out=stand_in))
    forest = with_shapes(robust, step.forward(), shapes)
    smooth = with_levels(learner, robust, with_shapes(robust, trend.fit, shapes))
    plan = halved(plan)
    trust = min(max(step.z - FOREST_Z, 0), 1)
    del step, trend  # memory peaks in boosting
    if trust:  # or else trees could not see the whole effect, let alone what the trend leaves
        grids = Grids.of(learner.grower, plan.focus)
        smooth = boost(learner.grower, robust, smooth, plan, BOOSTING_ROUNDS, grids=grids)
    fit = smooth.toward(forest, trust * forest_share(robust, smooth, forest))
    return Effect(problem.levelled(fit), p_value(robust, fit), grown)


def fit_trend(
    trends: TrendFitter, problem: Problem, mean: Mean, reach: Reach = Reach.PAIRS
) -> FittedTrend:
    """A trend is a posterior mean, so it is taken whole once the evidence favours it.

    The Bayes factor speaks for the curves alone, and the held-out z for their products too.
    """
    trend = trends.fit(problem, mean.trend, reach)
    step = problem.step(trend.fit)
    weight = max(min(trend.evidence, 1), step.kept(LEAST_Z) * (step.z > 0))
    return trend._replace(fit=step.direction * weight)


def with_shapes(problem: Problem, fit: Fit, shapes: Sequence[Fit]) -> Fit:
    """Add the multiple of each shape that the data support, in the part that `fit` lacks."""
    for shape in shapes:
        overlap = problem.inner(fit, shape) / (problem.inner(fit, fit) or np.inf)
        fit += problem.less(fit).step(shape - fit * overlap).beyond(LEAST_Z)
    return fit


def forest_share(problem: Problem, smooth: Fit, forest: Fit) -> float:
    """The posterior mean of the forest's weight in an average of the two."""
    step = problem.less(smooth).step(forest - smooth)
    posterior = softmax(-(((FOREST_SHARES - step.slope) / step.error) ** 2) / 2)
    return float(posterior @ FOREST_SHARES)


def p_value(problem: Problem, fit: Fit) -> float:
    """Against a constant effect, from how well the fit's held-out values predict.

    Two rows each help to predict the other, which can double the variance of z. The fit is the
    better of two kinds, smooth or a forest.
    """
    return min(2 * float(ndtr(-problem.centered().step(fit).z / np.sqrt(2))), 1.0)
