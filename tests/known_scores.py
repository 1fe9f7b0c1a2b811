"""Simulated studies as scores, from the true nuisances, so that coverage needs no fits."""

from copy import replace

import numpy as np
from known_nuisances import two_arm_scores


def scores_of(y, treated, propensity, outcome, effect, weight=None, cluster=None):
    ones = np.ones(len(y))
    weight = ones if weight is None else weight
    return two_arm_scores(
        y, treated, weight, cluster, propensity * ones, outcome * ones, effect * ones
    )


def instrument_scores(y, took, offered, propensity=0.5):
    """The outcome and the uptake are centered by their means alone."""
    reduced, first = (
        scores_of(each * 1.0, offered, propensity, each.mean(), 0.0) for each in (y, took)
    )
    return replace(reduced, reduced_form=reduced, first_stage=first)


def share_covered(results, truth):
    return np.mean([each.lower <= truth <= each.upper for each in results])
