"""What CausalForest's intervals are made of."""

from dataclasses import replace

import numpy as np

from hterf._forest.grow import Grower
from hterf._forest.sampling import Subsampling
from hterf._learner.boosting import target_of
from hterf._learner.effect import Effect
from hterf._learner.plans import leaf_size, subsample
from hterf._learner.problem import NEGLIGIBLE, Problem
from hterf._scoring.bags import bag_moments
from hterf._scoring.model import Bags, Spread

N_BAGS, BAG_SIZE = 20, 8
LEAST_LEAF = 12
PROBES = 256
# Calibrated on simulations, for 95% coverage on average: see docs/intervals.md.
FLAT_STRETCH, RICH_STRETCH, HALFWAY_SIGNAL = 1.2, 10.0, 10.0
GAP_SHARE = 0.4


def fit_spread(grower: Grower, problem: Problem, effect: Effect, unit: float) -> Spread:
    """One more honest forest, unshrunken and in little bags, on what the effect leaves."""
    n_rows = len(grower.sample.y)
    remaining = problem.less(effect.fit)
    plan = replace(
        effect.plan,
        n_trees=N_BAGS * BAG_SIZE,
        subsampling=Subsampling(subsample(n_rows, 0.5), 0.5, BAG_SIZE),
        limits=replace(effect.plan.limits, min_leaf=leaf_size(n_rows, LEAST_LEAF, 0.12)),
    )
    grown = grower.grow(target_of(remaining), plan)
    bags = grown.with_values(grown.forest.value[:, 0]).averaged()

    # The richer the effect beside that forest's noise, the more hides below its resolution.
    probes = grower.cells.rows(np.linspace(0, n_rows - 1, PROBES).astype(np.intp))
    _, variance = bag_moments(bags, range(plan.n_trees), BAG_SIZE, probes, grower.n_jobs)
    signal = np.cov(effect.fit.held_out, aweights=remaining.weight) / (variance.mean() + NEGLIGIBLE)
    stretch = FLAT_STRETCH + (RICH_STRETCH - FLAT_STRETCH) * signal / (signal + HALFWAY_SIGNAL)

    constant_variance = remaining.variance_of_sum(remaining.gradient) / remaining.hessian.sum() ** 2
    return Spread(
        float(constant_variance * unit**2),
        biases=((effect.gap * (GAP_SHARE * unit)).model(),),
        bags=Bags(bags.scaled(np.sqrt(stretch) * unit), BAG_SIZE),
    )
