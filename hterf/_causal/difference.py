"""HTERF's forest: the difference between the arms' means of a centered outcome."""

from typing import Any

import numpy as np

from hterf._causal.propensity import check_overlap
from hterf._causal.published import one_arm_baseline
from hterf._forest.grow import Grower, Grown, Plan
from hterf._forest.targets import Scale, difference_target
from hterf._splitter import Criterion


def fit_difference(grower: Grower, centering: Any, plan: Plan) -> tuple[Grown, np.ndarray]:
    """The forest, whose values are effects in y's units, and the (rows,) centered outcome."""
    sample = grower.sample
    centered = sample.y
    if centering is not None:
        check_overlap(grower)
        centered = sample.y - one_arm_baseline(grower, centering, plan.n_trees)
    unit = Scale.of(sample.y, sample.weight).unit
    outcome = (centered - centered[0]) / (unit or np.inf)
    target = difference_target(outcome, sample.weight, sample.treated, Criterion.DIFFERENCE)
    grown = grower.grow(target, plan)
    return grown.with_values(grown.forest.value[:, 0] * unit), centered
