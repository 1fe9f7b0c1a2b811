"""A conditional probability, by Newton steps in the log odds."""

from copy import replace

import numpy as np
from scipy.special import expit, logit

from hterf._learner.boosting import useful_step
from hterf._learner.learner import Learner
from hterf._learner.plans import focused_on, narrowed, pilot_plan
from hterf._learner.problem import NEGLIGIBLE, Problem
from hterf._learner.trend import FittedTrend

MOST_NEWTON_STEPS = 10
CONVERGED = 0.05  # a mean squared step in the log odds
LARGEST_LOGIT = 12.0
TREND_Z = 1.5


def fit_probability(learner: Learner, flag: np.ndarray) -> np.ndarray:
    """(rows,) held-out P(flag | x): a logistic trend and one forest, each if it beats chance."""
    sample = learner.sample
    score = np.full(len(flag), logit(np.average(flag, weights=sample.weight)))
    trend = _logistic_trend(learner, flag, score)
    if _newton_problem(learner, flag, score).step(trend.fit).z > TREND_Z:
        score = trend.fit.held_out
        learner.trends.assigning.update(trend.columns)

    # The forest learns flag - chance, which is bounded, and enters as a step in the log odds.
    plan = narrowed(pilot_plan(sample.X.shape), trend.columns, sample.X.shape[1])
    plan = focused_on(plan, trend.columns)
    if step := useful_step(learner.grower, learner.problem(flag - expit(score)), plan):
        score = best_along(flag, sample.weight, score, step.direction.held_out)
    return chance_of(score)


def toward_logistic(learner: Learner, flag: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """The best average of held-out least-squares chances and those of a logistic trend.

    Least squares errs as much on a small chance as on a large one, which spoils their ratio.
    """
    score = np.full(len(flag), logit(np.average(flag, weights=learner.sample.weight)))
    change = chance_of(_logistic_trend(learner, flag, score).fit.held_out) - chance
    share, _ = learner.problem(flag - chance).slope(change)
    return chance + np.clip(share, 0, 1) * change


def best_along(
    flag: np.ndarray, weight: np.ndarray, score: np.ndarray, direction: np.ndarray
) -> np.ndarray:
    """The log odds plus the likeliest positive multiple of a direction, by Newton steps."""
    start = score
    for _ in range(3):
        chance = chance_of(score)
        curvature = weight @ (chance * (1 - chance) * direction**2) + NEGLIGIBLE
        slope = weight @ ((flag - chance) * direction) / curvature
        score = _damped(flag, weight, score, slope * direction)
    return score if (score - start) @ direction > 0 else start


def chance_of(score: np.ndarray) -> np.ndarray:
    return expit(score.clip(-LARGEST_LOGIT, LARGEST_LOGIT))


def deviance(flag: np.ndarray, weight: np.ndarray, score: np.ndarray) -> float:
    against = score - 2 * score * flag  # logaddexp(0, this), in functions that NumPy vectorises
    return 2 * weight @ (np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against))))


def _logistic_trend(learner: Learner, flag: np.ndarray, score: np.ndarray) -> FittedTrend:
    """Newton's method. The folds take their last step from the fit of all the rows."""
    for _ in range(MOST_NEWTON_STEPS):
        problem = _newton_problem(learner, flag, score)
        working = replace(problem, outcome=problem.outcome + problem.factor * score)
        curves = learner.trends.curves(working)
        if curves is None:
            return learner.trends.fit(working)
        change = curves.in_sample() - score
        if np.average(change**2, weights=problem.hessian) < CONVERGED:
            break
        score = _damped(flag, problem.weight, score, change)
    assert curves is not None
    return learner.trends.completed(working, curves)


def _damped(
    flag: np.ndarray, weight: np.ndarray, score: np.ndarray, change: np.ndarray
) -> np.ndarray:
    """With a rare flag a whole Newton step overshoots, so it is halved while that fits better."""
    best = deviance(flag, weight, score + change)
    while (halved := deviance(flag, weight, score + change / 2)) < best:
        best, change = halved, change / 2
    return score + change


def _newton_problem(learner: Learner, flag: np.ndarray, score: np.ndarray) -> Problem:
    """The least-squares problem whose solution is the logistic likelihood's Newton step."""
    chance = chance_of(score)
    deviation = np.sqrt(chance * (1 - chance))
    return learner.problem((flag - chance) / deviation, deviation)
