"""The outcome model m and the propensity e, which turn an effect into a least-squares problem."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hterf._statistics.boosting import Step, boost, forest_step
from hterf._statistics.learners import cross_fit
from hterf._statistics.plans import centering_plan
from hterf._statistics.problem import Fit, Problem
from hterf._statistics.propensity import fit_propensity
from hterf._statistics.trend import TrendFitter
from hterf._training.grow import Grown, Nursery, open_nursery
from hterf._training.sample import Sample
from hterf._training.targets import standardise

K = dict(rounds=4, gain=0.02, rough=1, z=2.0)


@dataclass(frozen=True, eq=False)
class Nuisance:
    """For each row, and fitted without it: e(x), m(x) = E[y | x] and tau(x), in y's units."""

    propensity: np.ndarray
    outcome: np.ndarray
    effect: np.ndarray


@dataclass(frozen=True, eq=False)
class Centering:
    problem: Problem  # the R-loss, on y's standardised scale
    propensity: np.ndarray
    pilot: Fit  # a rough effect
    pilot_forest: Grown


def fit_mean(nursery: Nursery, trends: TrendFitter, target: np.ndarray, n_forests: int) -> Fit:
    """E[target | x]: a trend, then forests on its residuals."""
    sample = nursery.sample
    problem = Problem(target, np.ones(len(target)), sample.weight, sample.cluster)
    plan = centering_plan(nursery)
    return boost(nursery, problem, trends.fit(problem), plan, n_forests, K["z"], K["gain"])


def center(
    nursery: Nursery,
    trends: TrendFitter,
    y: np.ndarray,
    outcome_model: Any = None,
    propensity_model: Any = None,
) -> Centering:
    """Fit m twice: the second time without the noise (w - e) tau that a pilot effect explains."""
    sample = nursery.sample
    propensity = fit_propensity(nursery, trends, propensity_model)
    factor = sample.treated - propensity

    def r_loss(mean: np.ndarray) -> Problem:
        return Problem(y - mean, factor, sample.weight, sample.cluster, sample.treated)

    constant = r_loss(np.zeros(len(y))).best_constant()
    rough = r_loss(fit_mean(nursery, trends, y - factor * constant.held_out, K["rough"]).held_out)
    pilot = rough.best_constant()
    step, grown = forest_step(nursery, rough.less(pilot), centering_plan(nursery, honest=True))
    pilot = pilot + step.taken()
    pilot = pilot + Step.along(rough.less(pilot), trends.fit(rough.less(pilot))).taken()
    target = y - factor * pilot.held_out
    if outcome_model is None:
        mean = fit_mean(nursery, trends, target, K["rounds"]).held_out
    else:
        mean = cross_fit(outcome_model, "outcome_model", sample, target, nursery.next_seed())
    return Centering(r_loss(mean), propensity, pilot, grown)


def fit_nuisance(sample: Sample, seed: int, n_jobs: int | None) -> Nuisance:
    y, centre, scale = standardise(sample.y, sample.weight)
    with open_nursery(sample, seed, n_jobs) as nursery:
        found = center(nursery, TrendFitter(nursery), y)
    mean = centre + scale * (y - found.problem.outcome)
    return Nuisance(found.propensity, mean, scale * found.pilot.held_out)
