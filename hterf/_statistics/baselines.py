"""The centering of the two published methods."""

from dataclasses import replace
from typing import Any

import numpy as np

from hterf._scoring.forest import Cells
from hterf._statistics.learners import fit_learner
from hterf._statistics.propensity import check_overlap
from hterf._training.grow import NO_LIMIT, Limits, Nursery, Plan
from hterf._training.sampling import Subsampling
from hterf._training.targets import Scale, mean_target

MOST_TREATED = 0.55  # Remark 5.1
TRIAL_TREES = 50
# The paper draws 0.7 n rows with replacement, which reaches 1 - exp(-0.7) of them.
HALF = Subsampling(0.5, None)


def one_arm_baseline(nursery: Nursery, model: Any, n_trees: int) -> np.ndarray:
    """HTERF's centering: the outcome learned in one arm, and predicted in sample for all rows."""
    sample = nursery.sample
    arm = sample.take(sample.treated == (sample.treated.mean() > MOST_TREATED))
    if not isinstance(model, str):
        return fit_learner(model, "centering", arm, nursery.next_seed())(sample.X)

    scale = Scale.of(arm.y, arm.weight)
    y = scale.standardise(arm.y)
    target, nursery = mean_target(y, arm.weight), nursery.for_sample(arm)

    def error(limits: Limits) -> float:
        estimate = nursery.out_of_bag(nursery.grow(target, Plan(TRIAL_TREES, HALF, limits)))
        return float(np.nansum(arm.weight * (y - estimate[:, 0]) ** 2))

    p = sample.X.shape[1]
    widths = sorted({int(np.sqrt(p)), max(1, p // 3), p})
    best = min((Limits(leaf, width) for leaf in (2, 5, 10) for width in widths), key=error)
    forest = nursery.grow(target, Plan(n_trees, HALF, best)).averaged()
    cells = Cells.of(sample.X, sample.schema.n_levels)
    return scale.center + scale.unit * forest.predict(cells, nursery.n_jobs)[:, 0]


def local_centering(nursery: Nursery, y: np.ndarray, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """GRF's centering: y and w, each less its out-of-bag estimate from an honest forest."""
    sample = nursery.sample
    plan = Plan(
        max(TRIAL_TREES, plan.n_trees // 4),
        Subsampling(min(plan.subsampling.fraction, 0.7), plan.subsampling.honest_fraction),
        replace(plan.limits, min_leaf=2, max_depth=NO_LIMIT),
    )

    def residual(outcome: np.ndarray) -> np.ndarray:
        grown = nursery.grow(mean_target(outcome, sample.weight), plan)
        return outcome - nursery.out_of_bag(grown)[:, 0]

    if sample.propensity is not None:
        return residual(y), sample.treated - sample.propensity
    check_overlap(nursery)
    share = np.average(sample.treated, weights=sample.weight)
    return residual(y), residual(sample.treated - share)
