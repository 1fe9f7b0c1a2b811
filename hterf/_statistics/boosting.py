"""Shrunken forests, fitted one after another to what a problem has left."""

from dataclasses import dataclass, replace

import numpy as np

from hterf import _nodes
from hterf._scoring.forest import Forest
from hterf._scoring.model import Ensemble
from hterf._splitter import Criterion
from hterf._statistics.problem import NEGLIGIBLE, Fit, Problem
from hterf._training.grow import Grown, Nursery, Plan
from hterf._training.targets import difference_target, mean_target

K = dict(crit=Criterion.PRECISION, pen=[1e-9, 8, 32, 128, 512, 2048], maxslope=4.0, zs=1.0)


@dataclass(frozen=True, eq=False)
class Step:
    """A candidate addition to a fit, and the held-out evidence for it."""

    direction: Fit
    slope: float
    z: float

    @classmethod
    def along(cls, problem: Problem, direction: Fit) -> "Step":
        direction = problem.centred(direction)
        slope, error = problem.slope(direction.held_out)
        return cls(direction, slope, slope / error)

    def taken(self) -> Fit:
        """The direction times its slope, shrunk toward 0 by the slope's own noise."""
        kept = 1 - K["zs"] / self.z**2 if self.z > np.sqrt(K["zs"]) else 0.0
        return self.direction * min(self.slope * kept, K["maxslope"])


def grow_on(nursery: Nursery, problem: Problem, plan: Plan) -> Grown:
    """Trees whose nodes hold (estimate of f, effective rows). Effects are weighted by |w - e|."""
    if problem.treated is None:
        return nursery.grow(mean_target(problem.outcome, problem.weight), plan)
    weight = problem.weight * np.abs(problem.factor)
    target = difference_target(problem.outcome, weight, problem.treated, K["crit"])
    return nursery.grow(target, plan)


def forest_step(nursery: Nursery, problem: Problem, plan: Plan) -> tuple[Step, Grown]:
    """Grow a forest, and shrink its nodes toward their parents as far as helps out of bag."""
    grown = grow_on(nursery, problem, plan)
    forest = grown.forest
    raw, size = np.ascontiguousarray(forest.value.T)
    values = _nodes.shrink(forest.jump, raw, size, np.array(K["pen"], float))
    held_out = np.nan_to_num(nursery.out_of_bag(grown.with_values(values)), copy=False)
    means = problem.precision @ held_out / problem.precision.sum()
    held_out -= means
    along, squares = problem.pull @ held_out, problem.precision @ held_out**2 + NEGLIGIBLE
    slopes = np.clip(along / squares, 0, K["maxslope"])
    best = int(np.argmax(slopes * (2 * along - slopes * squares)))
    model = Ensemble(-means[best], forest=forest.with_values(values[:, best] / plan.n_trees))
    return Step.along(problem, Fit(model, held_out[:, best].copy())), grown


def boost(
    nursery: Nursery,
    problem: Problem,
    fit: Fit,
    plan: Plan,
    n_rounds: int,
    least_z: float,
    least_gain: float = 0.0,
) -> Fit:
    """Add forests while each has a z above `least_z`, and the last cut the loss by `least_gain`."""
    remaining = problem.less(fit)
    for _ in range(n_rounds):
        if remaining.loss < NEGLIGIBLE:
            break
        step, _ = forest_step(nursery, remaining, plan)
        if step.z <= least_z:
            break
        fit = fit + step.taken()
        before, remaining = remaining.loss, problem.less(fit)
        if remaining.loss > (1 - least_gain) * before:
            break
    return fit
