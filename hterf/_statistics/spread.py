"""What CausalForest's intervals are made of."""

from dataclasses import replace

from hterf._scoring.model import Spread
from hterf._statistics.boosting import grow_on
from hterf._statistics.centering import Centering
from hterf._statistics.effect import Effect
from hterf._statistics.plans import leaf_size, subsample
from hterf._training.grow import Nursery
from hterf._training.sampling import Subsampling

N_BAGS, BAG_SIZE = 20, 8
LEAF = 5


def fit_spread(nursery: Nursery, centering: Centering, effect: Effect) -> Spread:
    n_rows, unit = len(nursery.sample.y), centering.scale.unit
    remaining = centering.problem.less(effect.fit)
    plan = replace(
        effect.plan,
        n_trees=N_BAGS * BAG_SIZE,
        subsampling=Subsampling(subsample(n_rows, 0.5), 0.5, BAG_SIZE),
        limits=replace(effect.plan.limits, min_leaf=leaf_size(n_rows, LEAF)),
    )
    grown = grow_on(nursery, remaining, plan)
    bags = grown.with_values(grown.forest.value[:, 0] * unit).averaged()
    floor = remaining.variance_of_sum(remaining.pull) / remaining.precision.sum() ** 2
    return Spread(floor * unit**2, bags, BAG_SIZE, ((effect.gap * unit).model(),))
