"""CausalForest's model of the effect: two boosted fits of the R-loss, blended."""

from dataclasses import dataclass, replace

import numpy as np

from hterf._scoring.model import Ensemble, Spread
from hterf._statistics.boosting import Step, boost, forest_step, grow_on
from hterf._statistics.centering import Centering
from hterf._statistics.importance import depth_weighted_importance
from hterf._statistics.problem import Fit, Problem
from hterf._statistics.trend import TrendFitter
from hterf._training.grow import Grown, Nursery, Plan
from hterf._training.sampling import Subsampling

K = dict(z=2.0, zb=2.0, rounds=3, bt=0.5, floor=0.2, blend=0.3)


@dataclass(frozen=True, eq=False)
class Effect:
    fit: Fit
    gap: Ensemble  # between the two models blended
    forest: Grown  # the first forest, which importances come from


def fit_effect(nursery: Nursery, trends: TrendFitter, centering: Centering, plan: Plan) -> Effect:
    constant = centering.problem.best_constant()
    problem = centering.problem.less(constant)
    plan = focused(plan, centering.pilot_forest, nursery.sample.X.shape[1])
    forest, grown = forest_step(nursery, problem, plan)
    trend = Step.along(problem, trends.fit(problem))
    if max(forest.z, trend.z) <= K["z"]:
        return Effect(constant, Ensemble(), grown)
    plan = replace(plan, n_trees=int(plan.n_trees * K["bt"] + 1))
    one, other = (
        boost(nursery, problem, start.taken(), plan, K["rounds"], K["zb"]) for start in (forest, trend)
    )
    gap = one + other * -1
    slope, error = problem.less((one + other) * 0.5).slope(gap.held_out)
    share = float(np.clip(0.5 + slope / (1 + (error / K["blend"]) ** 2), 0, 1))
    return Effect(constant + one * share + other * (1 - share), gap.model, grown)


def focused(plan: Plan, pilot: Grown, n_columns: int) -> Plan:
    importance = depth_weighted_importance(pilot.split_counts(n_columns)[:4], 2)
    chance = np.clip(importance * n_columns, 0, 1) ** 2
    return replace(plan, column_chance=np.maximum(chance, K["floor"]))


def fit_spread(nursery: Nursery, problem: Problem, effect: Effect, plan: Plan) -> Spread:
    plan = replace(plan, n_trees=100, subsampling=Subsampling(0.5, 0.5, 2))
    grown = grow_on(nursery, problem.less(effect.fit), plan)
    bags = grown.with_values(grown.forest.value[:, 0]).averaged()
    return Spread(0.0, bags, 2, (effect.gap.scaled(0.5**0.5),))
