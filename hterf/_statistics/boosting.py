"""Shrunken forests, fitted one after another to what a problem has left."""

import numpy as np

from hterf import _nodes
from hterf._scoring.forest import Forest
from hterf._scoring.model import Ensemble
from hterf._splitter import Criterion
from hterf._statistics.problem import NEGLIGIBLE, STEEPEST, Fit, Problem, Step
from hterf._training.grow import Grown, Nursery, Plan
from hterf._training.targets import difference_target, mean_target

CRITERION = Criterion.PRECISION
# An out-of-bag z counts each pair of neighbours twice, so its null spread is up to sqrt(2).
FOREST_Z = 2.7
FADING_PENALTIES = 16, 256
HALF_FADED = 18  # a sum of two squared z scores
PRICE = 0.02  # of keeping a split, as a share of what an unshrunken one moves by chance


def grow_on(nursery: Nursery, problem: Problem, plan: Plan) -> Grown:
    """Trees whose nodes hold (estimate of f, effective rows). Effects are weighted by |w - e|."""
    if problem.treated is None:
        return nursery.grow(mean_target(problem.outcome, problem.weight), plan)
    weight = problem.weight * np.abs(problem.factor)
    target = difference_target(problem.outcome, weight, problem.treated, CRITERION)
    return nursery.grow(target, plan)


def forest_step(nursery: Nursery, problem: Problem, plan: Plan) -> tuple[Step, Grown]:
    """Grow a forest, shrink it by several rules, and mix them by their out-of-bag likelihood."""
    grown = grow_on(nursery, problem, plan)
    forest = grown.forest
    raw = np.ascontiguousarray(forest.value[:, 0])
    values = _nodes.shrink(forest.jump, raw, shares_kept(grown, problem))
    held_out = np.nan_to_num(nursery.out_of_bag(grown.with_values(values)), copy=False)

    means = problem.precision @ held_out / problem.precision.sum()
    held_out -= means
    along = problem.pull @ held_out
    squares = np.einsum("i,ij,ij->j", problem.precision, held_out, held_out) + NEGLIGIBLE
    slopes = np.clip(along / squares, 0, STEEPEST)
    gains = slopes * (2 * along - slopes * squares)
    noise = max(problem.loss - gains.max() / len(held_out), NEGLIGIBLE)
    mix = np.exp((gains - gains.max()) / (2 * noise)) * (slopes + 1e-9)
    mix /= mix.sum()

    price = PRICE * noise / problem.precision.mean()
    trees = pruned(forest.with_values(values @ mix), price).scaled(1 / plan.n_trees)
    fit = Fit.of(Ensemble(-float(means @ mix), forest=trees), held_out @ mix)
    return problem.step(fit), grown


def shares_kept(grown: Grown, problem: Problem) -> np.ndarray:
    """(splits, rules): how much of its children's difference each split keeps.

    A split with n effective estimation rows keeps n / (n + penalty). Two more rules also fade
    out the splits that the splitting and the estimation rows together are not sure of.
    """
    splits = np.flatnonzero(grown.forest.jump)
    left = splits + grown.forest.jump[splits]
    estimate, size = grown.forest.value.T
    largest = max(2048, len(problem.outcome) / 4)
    penalties = np.array([1e-9, *np.geomspace(8, largest, 5), *FADING_PENALTIES])
    kept = size[splits, None] / (size[splits, None] + penalties)

    row_variance = max(problem.loss, NEGLIGIBLE) / problem.precision.mean()
    information = size[left] * size[left + 1] / (size[left] + size[left + 1] + NEGLIGIBLE)
    confirmed = (estimate[left] - estimate[left + 1]) ** 2 * information / row_variance
    odds = np.minimum((grown.z_squared[splits] + confirmed) / HALF_FADED, 100) ** 3
    kept[:, -len(FADING_PENALTIES) :] *= (odds**2 / (1 + odds**2))[:, None]
    return kept


def pruned(forest: Forest, price: float) -> Forest:
    """The forest without the subtrees whose values barely differ from their root's."""
    stays, splits = _nodes.prune(forest.jump, forest.value[:, 0], forest.cover, price)
    number = np.cumsum(stays, dtype=np.int32) - 1
    nodes = np.flatnonzero(stays)
    splits = splits[nodes]
    return Forest(
        roots=number[forest.roots],
        feature=forest.feature[nodes] * splits,
        threshold=np.where(splits, forest.threshold[nodes], np.inf),
        jump=(number[nodes + forest.jump[nodes]] - number[nodes]) * splits,
        set_start=forest.set_start[nodes] * splits,
        sets=forest.sets,
        cover=forest.cover[nodes],
        value=forest.value[nodes],
    )


def boost(
    nursery: Nursery, problem: Problem, fit: Fit, plan: Plan, n_rounds: int, least_gain: float = 0
) -> Fit:
    """Add forests while each beats chance, and the last cut the loss by `least_gain`."""
    remaining = problem.less(fit)
    for _ in range(n_rounds):
        if remaining.loss < NEGLIGIBLE:
            break
        step, _ = forest_step(nursery, remaining, plan)
        if step.z <= FOREST_Z:
            break
        fit += step.forward()
        before, remaining = remaining.loss, problem.less(fit)
        if remaining.loss > (1 - least_gain) * before:
            break
    return fit
