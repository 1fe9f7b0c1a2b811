"""The probability of each arm, and the refusal of data in which nothing is comparable."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import logit

from hterf._causal.adjustment import within_clusters
from hterf._causal.blocks import FixedEffects
from hterf._causal.overlap import LEAST_UNEXPLAINED
from hterf._forest.grow import Grower
from hterf._input.leaks import groups_advice
from hterf._input.sample import Sample
from hterf._learner.external import cross_fit
from hterf._learner.learner import Learner
from hterf._learner.logistic import best_along, chance_of, fit_probability

REFUTED = 16.0  # a gain in deviance, so a z of 4


def fit_propensity(learner: Learner, model: Any = None) -> np.ndarray:
    """(rows, arms) chances that sum to 1: given, or else fitted without the row."""
    sample = learner.sample
    if sample.propensity is not None:
        return sample.propensity
    return _by_arm(sample, lambda arm, flag: _chance(learner, flag, model))


def sharpened(sample: Sample, propensity: np.ndarray, block: FixedEffects) -> np.ndarray:
    """The chances, moved by what the other rows of each row's cell were given."""
    cluster = None if within_clusters(block, sample) else sample.cluster

    def chance(arm: int, flag: np.ndarray) -> np.ndarray:
        direction = block.held_out(flag - propensity[:, arm], cluster)
        return chance_of(best_along(flag, sample.weight, logit(propensity[:, arm]), direction))

    return _by_arm(sample, chance)


def _by_arm(sample: Sample, fit: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
    """Each arm is fitted against the rest. Of two, one fit serves both."""
    flags = sample.arm == np.arange(len(sample.treatments))[:, None]
    if len(flags) == 2:
        chance = fit(1, flags[1])
        propensity = np.column_stack([1 - chance, chance])
    else:
        propensity = np.column_stack([fit(arm, flag) for arm, flag in enumerate(flags)])
        propensity /= propensity.sum(axis=1, keepdims=True)
    if np.square(flags.T - propensity).mean() < LEAST_UNEXPLAINED * flags.var(axis=1).mean():
        raise ValueError(
            "There is no overlap: the columns of X all but decide the treatment, so no treated "
            "row has a comparable control. If a column records the treatment or follows from it, "
            f"drop it. {groups_advice(sample.cluster)}Otherwise these data cannot show the effect."
        )
    return propensity


def check_overlap(grower: Grower) -> None:
    """Refuse data without overlap, for an estimator that has no use for the propensity itself."""
    fit_propensity(Learner(grower))


def _chance(learner: Learner, flag: np.ndarray, model: Any) -> np.ndarray:
    sample = learner.sample
    if model is None:
        return tempered(flag, sample.weight, fit_probability(learner, flag))
    seed = learner.grower.next_seed()
    chance = cross_fit(model, "propensity_model", sample, flag.astype(float), seed).clip(0, 1)
    return tempered(flag, sample.weight, chance_of(logit(chance)), REFUTED)


def tempered(
    flag: np.ndarray, weight: np.ndarray, chance: np.ndarray, least_gain: float = 0
) -> np.ndarray:
    """The likeliest average of the chances and the overall share.

    Averages divide by these chances, so one that is wrongly near 0 would outweigh all the rest.
    At the likeliest, inverse chances have the mean that they should.
    """
    share = np.average(flag, weights=weight)
    excess = np.where(flag, share / chance, (1 - share) / (1 - chance)) - 1

    def slope(doubt: float) -> float:
        """Of the log likelihood, which is concave."""
        return weight @ (excess / (1 + doubt * excess))

    if slope(0) <= 0:
        return chance
    doubt = 1.0 if slope(1) >= 0 else brentq(slope, 0, 1, rtol=1e-3)
    refuted = 2 * weight @ np.log1p(doubt * excess) > least_gain
    return chance + refuted * doubt * (share - chance)
