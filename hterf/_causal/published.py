"""The centering of the two published methods."""

from dataclasses import replace
from typing import Any

import numpy as np

from hterf._causal.propensity import check_overlap
from hterf._forest.grow import NO_LIMIT, Grower, Limits, Plan
from hterf._forest.sampling import Subsampling
from hterf._forest.targets import Scale, mean_target
from hterf._learner.external import fit_learner
from hterf._scoring.forest import Cells

MOST_TREATED = 0.55  # Remark 5.1
TRIAL_TREES = 50
# The paper draws 0.7 n rows with replacement, which reaches 1 - exp(-0.7) of them.
HALF = Subsampling(0.5, None)


def one_arm_baseline(grower: Grower, model: Any, n_trees: int) -> np.ndarray:
    """HTERF's centering: the outcome learned in one arm, and predicted in sample for all rows."""
    sample = grower.sample
    arm = sample.take(sample.treated == (sample.treated.mean() > MOST_TREATED))
    if not isinstance(model, str):
        return fit_learner(model, "centering", arm, grower.next_seed())(sample.X)

    scale = Scale.of(arm.y, arm.weight)
    y = scale.standardise(arm.y)
    target, grower = mean_target(y, arm.weight), grower.for_sample(arm)

    def error(limits: Limits) -> float:
        estimate = grower.out_of_bag(grower.grow(target, Plan(TRIAL_TREES, HALF, limits)))
        return float(np.nansum(arm.weight * (y - estimate[:, 0]) ** 2))

    p = sample.X.shape[1]
    widths = sorted({int(np.sqrt(p)), max(1, p // 3), p})
    best = min((Limits(leaf, width) for leaf in (2, 5, 10) for width in widths), key=error)
    forest = grower.grow(target, Plan(n_trees, HALF, best)).averaged()
    cells = Cells.of(sample.X, sample.schema.n_levels)
    return scale.center + scale.unit * forest.predict(cells, grower.n_jobs)[:, 0]


def local_centering(grower: Grower, y: np.ndarray, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """GRF's centering: y and w, each less its out-of-bag estimate from an honest forest."""
    sample = grower.sample
    plan = Plan(
        max(TRIAL_TREES, plan.n_trees // 4),
        Subsampling(min(plan.subsampling.fraction, 0.7), plan.subsampling.honest_fraction),
        replace(plan.limits, min_leaf=2, max_depth=NO_LIMIT),
    )

    def residual(outcome: np.ndarray) -> np.ndarray:
        grown = grower.grow(mean_target(outcome, sample.weight), plan)
        # A row that every tree drew has no estimate but the mean.
        mean = float(np.average(outcome, weights=sample.weight))
        return outcome - np.nan_to_num(grower.out_of_bag(grown)[:, 0], nan=mean)

    if sample.propensity is not None:
        return residual(y), sample.treated - sample.propensity[:, 1]
    check_overlap(grower)
    share = np.average(sample.treated, weights=sample.weight)
    return residual(y), residual(sample.treated - share)
