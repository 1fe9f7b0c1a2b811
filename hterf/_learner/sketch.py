"""Quick versions of CausalForest's steps, for choosing among models and among segments."""

from dataclasses import replace

import numpy as np

from hterf._forest.grow import Grower, Plan
from hterf._input.sample import Sample
from hterf._learner.boosting import FOREST_Z, forest_step
from hterf._learner.effect import blend
from hterf._learner.plans import focused, narrowed, pilot_plan
from hterf._learner.problem import Problem
from hterf._learner.trend import TrendFitter

FREE_TERMS = 100  # of a trend; more must stand out from noise, one column at a time


def sketch_effect(grower: Grower, problem: Problem) -> np.ndarray:
    """(rows,) the effect less its mean, or 0 if nothing hints that it varies.

    It blends a forest, which finds steps and interactions, with a trend, which finds faint slopes.
    """
    problem, shape = problem.less(problem.best_constant()), grower.sample.X.shape
    curves, plan = TrendFitter(grower, FREE_TERMS).curves(problem), _sketch_plan(grower.sample)
    screened = set() if curves is None else {basis.column for basis in curves.terms.bases}
    forest, grown = forest_step(grower, problem, narrowed(plan, screened, shape[1]))
    if forest.z <= 1 and (curves is None or curves.whole.evidence < 0):
        return np.zeros(shape[0])
    if forest.z > FOREST_Z:
        forest, _ = forest_step(grower, problem, focused(plan, grown, shape[1]))
    trend = problem.constant(0) if curves is None else curves.cross_fitted()
    effect = blend(problem, forest.forward(), trend)
    return effect.model().predict(grower.columns.cells, grower.n_jobs)


def _sketch_plan(sample: Sample) -> Plan:
    """A tree splits on a quarter of the rows. Where an arm is rare, let those fill four leaves."""
    plan = pilot_plan(sample.X.shape)
    n_rarer = int(np.bincount(sample.treated).min())
    min_leaf = min(plan.limits.min_leaf, max(1, n_rarer // 16))
    return replace(plan, limits=replace(plan.limits, min_leaf=min_leaf))
