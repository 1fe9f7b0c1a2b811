"""The probability of treatment, and the refusal of data in which nothing is comparable."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit

from hterf._forest.grow import Grower
from hterf._input.leaks import groups_advice
from hterf._input.sample import Sample
from hterf._learner.boosting import useful_step
from hterf._learner.external import cross_fit
from hterf._learner.plans import narrowed, pilot_plan
from hterf._learner.problem import Problem
from hterf._learner.trend import FittedTrend, TrendFitter

MOST_NEWTON_STEPS = 10
CONVERGED = 0.05  # a mean squared step in the log odds
LARGEST_LOGIT = 12.0
TREND_Z = 1.5
REFUTED = 16.0  # a gain in deviance, so a z of 4
# There is no overlap if the propensity leaves less than this share of the treatment's variance.
LEAST_UNEXPLAINED = 0.1


def fit_propensity(
    grower: Grower, trends: TrendFitter | None = None, model: Any = None
) -> np.ndarray:
    """e(x) for each row: given, or else fitted without the row."""
    sample = grower.sample
    if sample.propensity is not None:
        return sample.propensity
    if model is None:
        score = _log_odds(grower, trends or TrendFitter(grower))
    else:
        target = sample.treated.astype(float)
        chance = cross_fit(model, "propensity_model", sample, target, grower.next_seed())
        score = _logit(_tempered(sample, chance.clip(0, 1)))
    propensity = expit(score.clip(-LARGEST_LOGIT, LARGEST_LOGIT))
    if np.mean((sample.treated - propensity) ** 2) < LEAST_UNEXPLAINED * sample.treated.var():
        raise ValueError(
            "There is no overlap: the columns of X all but decide the treatment, so no treated "
            "row has a comparable control. If a column records the treatment or follows from it, "
            f"drop it. {groups_advice(sample.cluster)}Otherwise these data cannot show the effect."
        )
    return propensity


def check_overlap(grower: Grower) -> None:
    """Refuse data without overlap, for an estimator that has no use for the propensity itself."""
    fit_propensity(grower)


def _tempered(sample: Sample, chance: np.ndarray) -> np.ndarray:
    """A model's held-out chances, moved toward the treated share if the rows refute them.

    Averages divide by these chances, so one that is wrongly near 0 would outweigh all the rest.
    """
    share = np.average(sample.treated, weights=sample.weight)

    def deviance(doubt: float) -> float:
        return _deviance(sample, _logit(chance + doubt * (share - chance)))

    best = minimize_scalar(deviance, bounds=(0, 1))
    return chance + best.x * (share - chance) if deviance(0) - best.fun > REFUTED else chance


def _logit(chance: np.ndarray) -> np.ndarray:
    return logit(chance).clip(-LARGEST_LOGIT, LARGEST_LOGIT)


def _deviance(sample: Sample, score: np.ndarray) -> float:
    return 2 * sample.weight @ np.logaddexp(0, np.where(sample.treated, -score, score))


def _log_odds(grower: Grower, trends: TrendFitter) -> np.ndarray:
    """A logistic trend and then one forest, each kept only if it beats chance."""
    sample = grower.sample
    score = np.full(len(sample.y), logit(np.average(sample.treated, weights=sample.weight)))
    trend = _logistic_trend(sample, trends, score)
    if _newton_problem(sample, score).step(trend.fit).z > TREND_Z:
        score = trend.fit.held_out

    # The forest learns w - e, which is bounded, and enters as a step in the log odds.
    residual = sample.treated - expit(score)
    problem = Problem(residual, np.ones(len(score)), sample.weight, sample.cluster)
    plan = narrowed(pilot_plan(sample.X.shape), trend.columns, sample.X.shape[1])
    if step := useful_step(grower, problem, plan):
        direction = step.direction.held_out
        for _ in range(3):
            slope, _ = _newton_problem(sample, score).slope(direction)
            score = _damped(sample, score, slope * direction)
    return score


def _logistic_trend(sample: Sample, trends: TrendFitter, score: np.ndarray) -> FittedTrend:
    """Newton's method. The folds take their last step from the fit of all the rows."""
    for _ in range(MOST_NEWTON_STEPS):
        problem = _newton_problem(sample, score)
        working = replace(problem, outcome=problem.outcome + problem.factor * score)
        curves = trends.curves(working)
        if curves is None:
            return trends.fit(working)
        change = curves.in_sample() - score
        if np.average(change**2, weights=problem.hessian) < CONVERGED:
            break
        score = _damped(sample, score, change)
    assert curves is not None
    return trends.completed(working, curves)


def _damped(sample: Sample, score: np.ndarray, change: np.ndarray) -> np.ndarray:
    """With a rare arm a whole Newton step overshoots, so it is halved while that fits better."""

    best = _deviance(sample, score + change)
    while (halved := _deviance(sample, score + change / 2)) < best:
        best, change = halved, change / 2
    return score + change


def _newton_problem(sample: Sample, score: np.ndarray) -> Problem:
    """The least-squares problem whose solution is the logistic likelihood's Newton step."""
    chance = expit(score.clip(-LARGEST_LOGIT, LARGEST_LOGIT))
    deviation = np.sqrt(chance * (1 - chance))
    return Problem((sample.treated - chance) / deviation, deviation, sample.weight, sample.cluster)
