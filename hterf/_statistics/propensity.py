"""The probability of treatment, and the refusal of data in which nothing is comparable."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from hterf._statistics.boosting import Step, forest_step
from hterf._statistics.learners import cross_fit
from hterf._statistics.plans import centering_plan
from hterf._statistics.problem import Problem
from hterf._statistics.trend import TrendFitter
from hterf._training.grow import Nursery
from hterf._training.sample import Sample

NEWTON_STEPS = 4
LARGEST_LOGIT = 12.0
LEAST_Z = 2.0
# There is no overlap if the propensity leaves less than this share of the treatment's variance.
LEAST_UNEXPLAINED = 0.1


def fit_propensity(
    nursery: Nursery, trends: TrendFitter | None = None, model: Any = None
) -> np.ndarray:
    """e(x) for each row: given, or else fitted without the row."""
    sample = nursery.sample
    if sample.propensity is not None:
        return sample.propensity
    check_separation(sample)
    if model is None:
        score = _log_odds(nursery, trends or TrendFitter(nursery))
    else:
        target = sample.treated.astype(float)
        chance = cross_fit(model, "propensity_model", sample, target, nursery.next_seed())
        score = logit(chance.clip(0, 1))
    propensity = expit(score.clip(-LARGEST_LOGIT, LARGEST_LOGIT))
    share = np.average(sample.treated, weights=sample.weight)
    unexplained = np.average((sample.treated - propensity) ** 2, weights=sample.weight)
    if unexplained < LEAST_UNEXPLAINED * share * (1 - share):
        raise _no_overlap("the columns of X all but decide the treatment")
    return propensity


def check_separation(sample: Sample) -> None:
    """Refuse a treatment that a threshold on one column decides."""

    def separates(X: np.ndarray, treated: np.ndarray) -> np.ndarray:
        one, other = X[treated], X[~treated]
        return (one.max(axis=0) < other.min(axis=0)) | (other.max(axis=0) < one.min(axis=0))

    few = np.concatenate([np.flatnonzero(sample.treated == arm)[:64] for arm in (False, True)])
    suspects = separates(sample.X[few], sample.treated[few]) & (sample.schema.n_levels == 0)
    for column in np.flatnonzero(suspects):
        if separates(sample.X[:, column], sample.treated):
            name = sample.schema.names[column]
            raise _no_overlap(f"a threshold on column {name!r} decides the treatment")


def _no_overlap(cause: str) -> ValueError:
    return ValueError(
        f"There is no overlap: {cause}, so no treated row has a comparable control. If a column "
        "records the treatment or follows from it, drop it. If treatment went by cluster, pass "
        "groups=. Otherwise these data cannot show the effect."
    )


def _log_odds(nursery: Nursery, trends: TrendFitter) -> np.ndarray:
    """A logistic trend and then one forest, each kept only if it beats chance."""
    sample = nursery.sample
    constant = np.full(len(sample.y), logit(np.average(sample.treated, weights=sample.weight)))
    at_constant = _newton_problem(sample, constant)
    held_out = fitted = constant
    for _ in range(NEWTON_STEPS):
        problem = _newton_problem(sample, fitted)
        trend = trends.fit(replace(problem, outcome=problem.outcome + problem.factor * fitted))
        if Step.along(at_constant, trend).z <= LEAST_Z:
            break
        held_out, previous = trend.held_out, fitted
        fitted = trend.model.predict(nursery.columns.cells, nursery.n_jobs)
        if np.average((fitted - previous) ** 2, weights=problem.precision) < 0.1:
            break

    # The forest learns w - e, which is bounded, and enters as a step in the log odds.
    residual = Problem(
        sample.treated - expit(held_out), np.ones(len(sample.y)), sample.weight, sample.cluster
    )
    step, _ = forest_step(nursery, residual, centering_plan(nursery, honest=True))
    if step.z <= LEAST_Z:
        return held_out
    direction = step.direction.held_out
    for _ in range(NEWTON_STEPS):
        held_out = held_out + direction * _newton_problem(sample, held_out).slope(direction)[0]
    return held_out


def _newton_problem(sample: Sample, score: np.ndarray) -> Problem:
    """The least-squares problem whose solution is the logistic likelihood's Newton step."""
    chance = expit(score.clip(-LARGEST_LOGIT, LARGEST_LOGIT))
    deviation = np.sqrt(chance * (1 - chance))
    return Problem((sample.treated - chance) / deviation, deviation, sample.weight, sample.cluster)
