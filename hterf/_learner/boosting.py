"""Shrunken forests, fitted one after another to what a problem has left."""

import math
from dataclasses import replace

import numpy as np

from hterf._forest.grow import Grower, Grown, Plan, Target, batches
from hterf._forest.out_of_bag import OutOfBag, OutOfFold
from hterf._forest.targets import difference_target, mean_target
from hterf._learner.plans import LEAST_TREES
from hterf._learner.problem import NEGLIGIBLE, Fit, Problem, Step
from hterf._learner.shrinkage import Mixture, Shrunken
from hterf._splitter import Criterion

CRITERION = Criterion.PRECISION
# An out-of-bag z counts each pair of neighbours twice, so its null spread is up to sqrt(2).
FOREST_Z = 2.7
PROBE_Z = 1.0  # the first trees of a forest that passes FOREST_Z almost always pass this
LEAST_PROBING = 10  # trees
LEAVES_IN_MEMORY = 1 << 24  # trees x rows
COARSEST = 1 / 16  # a node with this share of a tree's rows is always searched


def target_of(problem: Problem) -> Target:
    """Nodes will hold (estimate of f, effective rows). Two sides are weighted by |factor|."""
    if problem.side is None:  # gradient over hessian, weighted by the hessian
        hessian = np.maximum(problem.hessian, NEGLIGIBLE)
        # A gradient's variance is the noise's times weight x hessian. Times the mean hessian, an
        # effective row tells as much as an average one, which is what shrinkage assumes.
        variance = problem.weight * hessian * hessian.mean()
        return mean_target(problem.gradient / hessian, hessian, variance)
    weight = problem.weight * np.abs(problem.factor)
    return difference_target(problem.outcome, weight, problem.side, CRITERION)


def forest_step(grower: Grower, problem: Problem, plan: Plan) -> tuple[Step, Grown]:
    """Grow a forest, shrink it by several rules, and mix them by their out-of-bag likelihood.

    Its later trees may stop short of the plan's leaf size; see `_probed`.
    """
    mixture = _probed(grower, problem, plan, LEAST_PROBING)
    return mixture.step(), Grown.join(mixture.trees.parts)


def useful_step(grower: Grower, problem: Problem, plan: Plan) -> Step | None:
    """The same step if it beats chance."""
    mixture = _useful(grower, problem, plan)
    return mixture.step() if mixture else None


def _useful(grower: Grower, problem: Problem, plan: Plan) -> Mixture | None:
    """Most forests that will not beat chance are given up early."""
    n_first = max(math.ceil(plan.n_trees / 4), LEAST_PROBING)
    mixture = _probed(grower, problem, plan, n_first, PROBE_Z)
    return mixture if mixture.z > FOREST_Z else None


def _probed(
    grower: Grower, problem: Problem, plan: Plan, n_first: int, least_z: float = -math.inf
) -> Mixture:
    """The first trees show whether to grow the rest, and how much of them shrinkage would keep."""
    target, seed = target_of(problem), grower.next_seed()

    def extended(trees: Shrunken, numbers: range, plan: Plan) -> Mixture:
        for some in batches(numbers, max(LEAST_TREES, LEAVES_IN_MEMORY // len(trees.total))):
            grown = grower.grow_some(target, plan, seed, some)
            if plan.subsampling.by_block:
                trees = trees.joined(problem, OutOfFold.filled(grower, grown, target))
            else:
                trees = trees.joined(problem, OutOfBag(grower, grown, grown.forest.value))
        return Mixture(grower, problem, trees)

    probe = extended(Shrunken.none(len(problem.outcome)), range(plan.n_trees)[:n_first], plan)
    if probe.z <= least_z or n_first >= plan.n_trees:
        return probe
    finest = min(probe.finest_split(), int(probe.forests[0].cover[0] * COARSEST))
    min_split = max(finest, plan.limits.min_split)
    plan = replace(plan, limits=replace(plan.limits, min_split=min_split))
    return extended(probe.trees, range(n_first, plan.n_trees), plan)


def boost(
    grower: Grower, problem: Problem, fit: Fit, plan: Plan, n_rounds: int, least_gain: float = 0
) -> Fit:
    """Add forests while each beats chance, and the last cut the loss by `least_gain`."""
    remaining = problem.less(fit)
    for _ in range(n_rounds):
        if remaining.loss < NEGLIGIBLE:
            break
        mixture = _useful(grower, remaining, plan)
        if mixture is None:
            break
        fit += mixture.step().forward()
        del mixture  # it has several values for each row
        before, remaining = remaining.loss, problem.less(fit)
        if remaining.loss > (1 - least_gain) * before:
            break
    return fit
