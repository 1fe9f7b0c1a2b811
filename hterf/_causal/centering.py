"""The outcome model m and the propensity e, which turn an effect into a least-squares problem."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hterf._causal.propensity import fit_propensity
from hterf._forest.grow import Grower, Grown
from hterf._forest.targets import Scale
from hterf._input.sample import Sample
from hterf._learner.boosting import boost, forest_step
from hterf._learner.external import cross_fit
from hterf._learner.plans import baseline_plan, halved, narrowed, pilot_plan
from hterf._learner.problem import Fit, Problem, Step
from hterf._learner.trend import FittedTrend, TrendFitter

ROUGH_FORESTS, FORESTS = 1, 4
MODIFIERS = 1
LEAST_GAIN = 0.02
RIDGE_ROWS = 5  # imagined rows at 0, so that a few extreme propensities cannot bend the curve


@dataclass(frozen=True, eq=False)
class Nuisance:
    """For each row, and fitted without it: e(x), m(x) = E[y | x] and tau(x), in y's units."""

    propensity: np.ndarray
    outcome: np.ndarray
    effect: np.ndarray


@dataclass(frozen=True, eq=False)
class Pilot:
    """A rough effect."""

    effect: Fit
    forest: Step
    grown: Grown


@dataclass(frozen=True, eq=False)
class Centering:
    """All on y's standardised scale. With s the treated share, m = baseline + (e - s) tau."""

    scale: Scale
    problem: Problem  # the R-loss
    propensity: np.ndarray
    baseline: Fit  # the mean outcome if a random share s were treated
    trend: FittedTrend  # the baseline's
    pilot: Pilot

    def nuisance(self, sample: Sample, effect: Fit) -> Nuisance:
        unit = self.scale.unit
        outcome = sample.y - unit * self.problem.outcome
        return Nuisance(self.propensity, outcome, unit * effect.held_out)


def center(
    grower: Grower, trends: TrendFitter, outcome_model: Any = None, propensity_model: Any = None
) -> Centering:
    """Fit the baseline twice: the second time without the noise that a pilot effect explains."""
    sample = grower.sample
    scale = Scale.of(sample.y, sample.weight)
    y, propensity = scale.standardise(sample.y), fit_propensity(grower, trends, propensity_model)
    _, trend, rough = fit_baseline(grower, trends, y, propensity)
    pilot = _fit_pilot(grower, trends, rough, trend)
    baseline, trend, problem = fit_baseline(grower, trends, y, propensity, pilot.effect.held_out)
    if outcome_model is not None:
        mean = cross_fit(outcome_model, "outcome_model", sample, sample.y, grower.next_seed())
        problem = _r_loss(sample, y - scale.standardise(mean), problem.factor)
    elif sample.propensity is None and np.ptp(propensity) > 0:
        missed = _curve_in_propensity(problem.less(pilot.effect), propensity, trends.folds)
        problem = replace(problem, outcome=problem.outcome - missed)
    return Centering(scale, problem, propensity, baseline, trend, pilot)


def fit_baseline(
    grower: Grower,
    trends: TrendFitter,
    y: np.ndarray,
    propensity: np.ndarray,
    effect: np.ndarray | None = None,
) -> tuple[Fit, FittedTrend, Problem]:
    """The baseline, its trend and the R-loss. Without an effect it is rough, for a constant one."""
    sample = grower.sample
    factor = sample.treated - propensity
    offset = sample.treated - np.average(sample.treated, weights=sample.weight)
    rough = effect is None
    if rough:  # w - e is an instrument for w, so without noise this is exact
        effect = (sample.weight * factor) @ y / max((sample.weight * factor) @ offset, 1e-300)
    problem = Problem(y - offset * effect, np.ones(len(y)), sample.weight, sample.cluster)
    trend = trends.fit(problem, n_modifiers=0 if rough else MODIFIERS)
    plan, n_forests = baseline_plan(sample.X.shape), FORESTS
    if rough:
        plan, n_forests = narrowed(halved(plan), trend.columns, sample.X.shape[1]), ROUGH_FORESTS
    baseline = boost(grower, problem, trend.fit, plan, n_forests, LEAST_GAIN)
    residual = problem.less(baseline).outcome + factor * effect
    return baseline, trend, _r_loss(sample, residual, factor)


def _curve_in_propensity(
    problem: Problem, propensity: np.ndarray, folds: list[np.ndarray]
) -> np.ndarray:
    """A cross-fitted cubic in the propensity, through what the outcome's model has left.

    The effect's bias is the product of the errors of m and e. Both are smoothed, so they tend to
    err together where e is extreme.
    """
    weight, scaled = problem.weight, (propensity - propensity.min()) / np.ptp(propensity)
    powers = np.polynomial.legendre.legvander(2 * scaled - 1, 3)
    terms = np.column_stack([powers, problem.outcome]) * np.sqrt(weight)[:, None]
    products = [terms[rows].T @ terms[rows] for rows in folds]
    ridge = RIDGE_ROWS * np.average(weight, weights=weight) * np.eye(5)
    curve = np.empty(len(propensity))
    for rows, others in zip(folds, np.sum(products, axis=0) + ridge - products):
        curve[rows] = powers[rows] @ np.linalg.solve(others[:-1, :-1], others[:-1, -1])
    return curve


def _r_loss(sample: Sample, residual: np.ndarray, factor: np.ndarray) -> Problem:
    return Problem(residual, factor, sample.weight, sample.cluster, sample.treated)


def _fit_pilot(grower: Grower, trends: TrendFitter, problem: Problem, trend: FittedTrend) -> Pilot:
    effect = problem.best_constant()
    plan = pilot_plan(grower.sample.X.shape)
    forest, grown = forest_step(grower, problem.less(effect), plan)
    effect += forest.forward()
    remaining = problem.less(effect)
    effect += remaining.step(trends.fit(remaining, trend).fit).forward()
    return Pilot(effect, forest, grown)
