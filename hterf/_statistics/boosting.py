"""Shrunken forests, fitted one after another to what a problem has left."""

import math

import numpy as np

from hterf._splitter import Criterion
from hterf._statistics.problem import NEGLIGIBLE, Fit, Problem, Step
from hterf._statistics.shrinkage import Mixture, shrunken
from hterf._training.grow import Grown, Nursery, Plan, Target
from hterf._training.targets import difference_target, mean_target

CRITERION = Criterion.PRECISION
# An out-of-bag z counts each pair of neighbours twice, so its null spread is up to sqrt(2).
FOREST_Z = 2.7
PROBE_Z = 1.0  # the first trees of a forest that passes FOREST_Z almost always pass this
LEAST_PROBING = 10  # trees


def target_of(problem: Problem) -> Target:
    """For trees whose nodes hold (estimate of f, effective rows). Effects are weighted by |w - e|."""
    if problem.treated is None:
        return mean_target(problem.outcome, problem.weight)
    weight = problem.weight * np.abs(problem.factor)
    return difference_target(problem.outcome, weight, problem.treated, CRITERION)


def forest_step(nursery: Nursery, problem: Problem, plan: Plan) -> tuple[Step, Grown]:
    """Grow a forest, shrink it by several rules, and mix them by their out-of-bag likelihood."""
    grown = nursery.grow(target_of(problem), plan)
    return Mixture(problem, [shrunken(nursery, problem, grown)]).step(), grown


def useful_step(nursery: Nursery, problem: Problem, plan: Plan) -> Step | None:
    """The same step if it beats chance. Most forests that will not are given up early."""
    target, seed, parts = target_of(problem), nursery.next_seed(), []
    n_probing = min(max(math.ceil(plan.n_trees / 4), LEAST_PROBING), plan.n_trees)
    for trees in filter(None, (range(n_probing), range(n_probing, plan.n_trees))):
        parts.append(shrunken(nursery, problem, nursery.grow_some(target, plan, seed, trees)))
        mixture = Mixture(problem, parts)
        if mixture.z <= PROBE_Z:
            break
    return mixture.step() if mixture.z > FOREST_Z else None


def boost(
    nursery: Nursery, problem: Problem, fit: Fit, plan: Plan, n_rounds: int, least_gain: float = 0
) -> Fit:
    """Add forests while each beats chance, and the last cut the loss by `least_gain`."""
    remaining = problem.less(fit)
    for _ in range(n_rounds):
        if remaining.loss < NEGLIGIBLE:
            break
        step = useful_step(nursery, remaining, plan)
        if step is None:
            break
        fit += step.forward()
        before, remaining = remaining.loss, problem.less(fit)
        if remaining.loss > (1 - least_gain) * before:
            break
    return fit
