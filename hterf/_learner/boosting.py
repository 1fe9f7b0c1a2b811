"""Shrunken forests, fitted one after another to what a problem has left."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hterf._forest.grow import Grower, Grown, Plan, Target, batches
from hterf._forest.out_of_bag import OutOfBag, OutOfFold
from hterf._forest.targets import difference_target, mean_target
from hterf._learner.grids import Grids
from hterf._learner.plans import kept_to
from hterf._learner.problem import NEGLIGIBLE, Fit, Problem, Step
from hterf._learner.shrinkage import Mixture, Shrunken
from hterf._splitter import Criterion

CRITERION = Criterion.PRECISION
# An out-of-bag z counts each pair of neighbours twice, so its null spread is up to sqrt(2).
FOREST_Z = 2.7
PROBE_Z = 1.0  # for each fifth of the trees: a forest that passes FOREST_Z almost always does
LEAST_PROBING = 10  # trees
LEAVES_IN_MEMORY, LEAST_BATCH = 1 << 22, 4  # trees x rows; and trees
COARSEST = 1 / 16  # a node with this share of a tree's rows is always searched


def target_of(problem: Problem) -> Target:
    """Nodes will hold (estimate of f, effective rows). Two sides are weighted by |factor|."""
    if problem.side is None:  # gradient over hessian, weighted by the hessian
        if (hessian := problem.hessian).min() < NEGLIGIBLE:
            hessian = np.maximum(hessian, NEGLIGIBLE)
        # A gradient's variance is the noise's times weight x hessian. Times the mean hessian, an
        # effective row tells as much as an average one, which is what shrinkage assumes.
        variance = problem.weight * hessian * hessian.mean()
        return mean_target(problem.gradient / hessian, hessian, variance)
    weight = problem.weight * np.abs(problem.factor)
    return difference_target(problem.outcome, weight, problem.side, CRITERION)


def forest_step(
    grower: Grower, problem: Problem, plan: Plan, rival: Fit | None = None
) -> tuple[Step, Grown]:
    """Grow a forest, shrink it by several rules, and mix them by their out-of-bag likelihood.

    With a `rival` fit, it is cut short if it shows little, or nothing that the rival lacks.
    """

    def evidence(mixture: Mixture) -> float:
        if rival is None:
            return math.inf
        gap = Fit(mixture.held_out * mixture.slope - rival.held_out, 0, {})
        return min(mixture.z, problem.less(rival).step(gap).z + PROBE_Z)

    mixture = _probed(grower, problem, plan, evidence)
    return mixture.step(), Grown.join(mixture.trees.parts)


def useful_step(grower: Grower, problem: Problem, plan: Plan, least_gain: float = 0) -> Step | None:
    """The same step if it beats chance.

    One that takes less than `least_gain` of the loss, about z^2 / n, is not worth more trees.
    """

    def evidence(mixture: Mixture) -> float:
        return mixture.z if mixture.z**2 >= least_gain * len(problem.outcome) else 0

    mixture = _probed(grower, problem, plan, evidence)
    return mixture.step() if mixture.z > FOREST_Z else None


def _probed(
    grower: Grower, problem: Problem, plan: Plan, evidence: Callable[[Mixture], float]
) -> Mixture:
    """One or two small batches of trees show whether to grow more, and how deep."""
    target, seed, n_rows = target_of(problem), grower.next_seed(), len(problem.outcome)
    n_probing, numbers = max(plan.n_trees // 5, LEAST_PROBING), range(plan.n_trees)
    probe, look = numbers[:n_probing], 1
    least = plan.limits.min_split
    n_splitting = plan.subsampling.sizes(n_rows // len(grower.blocks))[1]
    coarse = max(int(COARSEST * n_splitting), least)
    # A baseline is seldom faint, and an honest forest's signal often is.
    trees, min_split = Shrunken.none(n_rows), coarse if plan.subsampling.honest_fraction else least
    while True:
        plan = replace(plan, limits=replace(plan.limits, min_split=min_split))
        for some in batches(probe, max(LEAST_BATCH, LEAVES_IN_MEMORY // n_rows)):
            grown = grower.grow_some(target, plan, seed, some)
            if plan.subsampling.by_block:
                trees = trees.joined(problem, OutOfFold.filled(grower, grown, target))
            else:
                trees = trees.joined(problem, OutOfBag(grower, grown, grown.forest.value))
        mixture = Mixture(grower, problem, trees)
        if probe.stop == plan.n_trees or (z := evidence(mixture)) <= look * PROBE_Z:
            return mixture
        if min_split == least:
            min_split = max(min(mixture.finest_split(), coarse), least)
        elif min_split == coarse and 2 * mixture.finest_split() < 3 * coarse:
            min_split = least  # the finest splits mattered, so finer ones may
        del mixture  # it has a value for each row
        is_settled = look > 1 or (z > FOREST_Z and min_split > least)
        probe = numbers[probe.stop : None if is_settled else 2 * n_probing]
        look += 1


def boost(
    grower: Grower,
    problem: Problem,
    fit: Fit,
    plan: Plan,
    n_rounds: int,
    least_gain: float = 0,
    tolerance: float = 0,
    grids: Grids | None = None,
) -> Fit:
    """Add forests while the loss is over `tolerance`, and each cuts it by `least_gain` or more.

    Each is first tried on the columns of the strongest of the `grids`.
    """
    remaining, n_columns = problem.less(fit), grower.sample.X.shape[1]
    for _ in range(n_rounds):
        if remaining.loss < tolerance + NEGLIGIBLE:
            break
        step = None
        if grids and (columns := grids.strongest(remaining)):
            step = useful_step(grower, remaining, kept_to(plan, columns, n_columns), least_gain)
        step = step or useful_step(grower, remaining, plan, least_gain)
        if step is None:
            break
        fit += step.forward()
        del step  # memory peaks in the next round
        before, remaining = remaining.loss, problem.less(fit)
        if remaining.loss > (1 - least_gain) * before:
            break
    return fit
