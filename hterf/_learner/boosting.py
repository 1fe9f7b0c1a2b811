"""Shrunken forests, fitted one after another to what a problem has left."""

import math
from dataclasses import replace

import numpy as np

from hterf._forest.grow import Grower, Grown, Plan, Target
from hterf._forest.targets import difference_target, mean_target
from hterf._learner.problem import NEGLIGIBLE, Fit, Problem, Step
from hterf._learner.shrinkage import Mixture, shrunken
from hterf._splitter import Criterion

CRITERION = Criterion.PRECISION
# An out-of-bag z counts each pair of neighbours twice, so its null spread is up to sqrt(2).
FOREST_Z = 2.7
PROBE_Z = 1.0  # the first trees of a forest that passes FOREST_Z almost always pass this
LEAST_PROBING = 10  # trees
ROWS_TO_PROBE = 4000  # on fewer, a forest that is wanted anyway has too few small splits to spare
COARSEST = 1 / 16  # a node with this share of a tree's rows is always searched


def target_of(problem: Problem) -> Target:
    """Nodes will hold (estimate of f, effective rows). Two sides are weighted by |factor|."""
    if problem.side is None:  # gradient over hessian, weighted by the hessian
        hessian = np.maximum(problem.hessian, NEGLIGIBLE)
        return mean_target(problem.gradient / hessian, hessian)
    weight = problem.weight * np.abs(problem.factor)
    return difference_target(problem.outcome, weight, problem.side, CRITERION)


def forest_step(grower: Grower, problem: Problem, plan: Plan) -> tuple[Step, Grown]:
    """Grow a forest, shrink it by several rules, and mix them by their out-of-bag likelihood.

    Its later trees may stop short of the plan's leaf size; see `_probed`.
    """
    n_first = LEAST_PROBING if len(problem.outcome) >= ROWS_TO_PROBE else plan.n_trees
    mixture, parts = _probed(grower, problem, plan, n_first)
    return mixture.step(), Grown.join(parts)


def useful_step(grower: Grower, problem: Problem, plan: Plan) -> Step | None:
    """The same step if it beats chance. Most forests that will not are given up early."""
    n_first = max(math.ceil(plan.n_trees / 4), LEAST_PROBING)
    mixture, _ = _probed(grower, problem, plan, n_first, PROBE_Z)
    return mixture.step() if mixture.z > FOREST_Z else None


def _probed(
    grower: Grower, problem: Problem, plan: Plan, n_first: int, least_z: float = -math.inf
) -> tuple[Mixture, list[Grown]]:
    """The first trees show whether to grow the rest, and how much of them shrinkage would keep."""
    target, seed = target_of(problem), grower.next_seed()
    first = grower.grow_some(target, plan, seed, range(plan.n_trees)[:n_first])
    probe = Mixture(problem, part := shrunken(grower, problem, first))
    if probe.z <= least_z or n_first >= plan.n_trees:
        return probe, [first]
    min_split = min(probe.finest_split(), int(first.forest.cover[0] * COARSEST))
    plan = replace(plan, limits=replace(plan.limits, min_split=min_split))
    rest = grower.grow_some(target, plan, seed, range(n_first, plan.n_trees))
    return Mixture(problem, shrunken(grower, problem, rest, part)), [first, rest]


def boost(
    grower: Grower, problem: Problem, fit: Fit, plan: Plan, n_rounds: int, least_gain: float = 0
) -> Fit:
    """Add forests while each beats chance, and the last cut the loss by `least_gain`."""
    remaining = problem.less(fit)
    for _ in range(n_rounds):
        if remaining.loss < NEGLIGIBLE:
            break
        step = useful_step(grower, remaining, plan)
        if step is None:
            break
        fit += step.forward()
        before, remaining = remaining.loss, problem.less(fit)
        if remaining.loss > (1 - least_gain) * before:
            break
    return fit
