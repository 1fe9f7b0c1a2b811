"""HTERF's forest: the difference between the arms' means of a centered outcome."""

from typing import Any

import numpy as np

from hterf._splitter import Criterion
from hterf._statistics.baselines import one_arm_baseline
from hterf._statistics.propensity import check_overlap
from hterf._training.grow import Grown, Nursery, Plan
from hterf._training.targets import Scale, difference_target


def fit_difference(nursery: Nursery, centering: Any, plan: Plan) -> tuple[Grown, np.ndarray]:
    """The forest, whose values are effects in y's units, and the (rows,) centered outcome."""
    sample = nursery.sample
    centered = sample.y
    if centering is not None:
        check_overlap(nursery)
        centered = sample.y - one_arm_baseline(nursery, centering, plan.n_trees)
    unit = Scale.of(sample.y, sample.weight).unit
    outcome = (centered - centered[0]) / (unit or np.inf)
    target = difference_target(outcome, sample.weight, sample.treated, Criterion.DIFFERENCE)
    grown = nursery.grow(target, plan)
    return grown.with_values(grown.forest.value[:, 0] * unit), centered
