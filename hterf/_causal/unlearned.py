"""The part of an effect that varies between ids with too few rows for an effect of their own.

It is in no fitted effect, so each row's interval must allow for it. An average counts each id as
much as its treatment varies, which few rows hide. That bias may reach the product of the two
unknown deviations.
"""

from collections.abc import Iterator

import numpy as np

from hterf._causal.adjustment import is_constant
from hterf._causal.blocks import FixedEffects
from hterf._causal.overlap import LEAST_UNEXPLAINED
from hterf._causal.screening import MOST_INDICATORS
from hterf._causal.study import Treatment
from hterf._learner.effect import LEAST_Z, SURE_Z
from hterf._learner.problem import kept_share


def unlearned_effects(
    treatment: Treatment, effects: np.ndarray, residual: np.ndarray
) -> tuple[np.ndarray, float]:
    """(J,) each term's deviation between levels, and the bias, for a y of variance 1."""
    sample, variances, bias = treatment.sample, np.zeros(effects.shape[1]), 0.0
    for block, least_z in _levels(treatment):
        for term, values in enumerate(treatment.terms.T):
            factor = treatment.factors[:, term]
            if block.residual(values).var() < LEAST_UNEXPLAINED * factor.var():
                continue  # a level that has one treatment shows no slope
            variance = _missed_variance(block, factor, effects[:, term], residual, least_z)
            variances[term] = max(variances[term], variance)  # a finer id holds a coarser one's
            if variance and sample.propensity is None:
                bias = max(bias, variance * _unknown_share(block, values))
    return np.sqrt(variances), bias**0.5


def _levels(treatment: Treatment) -> Iterator[tuple[FixedEffects, float]]:
    """The fixed effects' levels; then, with a higher bar, those of any other large category."""
    sample, known = treatment.sample, treatment.adjustment.levels.fixed_effects
    yield from ((block, LEAST_Z) for block in known)
    for column in np.flatnonzero(sample.schema.n_levels > MOST_INDICATORS):
        block = FixedEffects.of(sample.X[:, column], sample.weight)
        if not any(is_constant(block.cell, each.cell) for each in known):
            yield block, SURE_Z


def _missed_variance(
    block: FixedEffects,
    factor: np.ndarray,
    effect: np.ndarray,
    residual: np.ndarray,
    least_z: float,
) -> float:
    """The mean square of a cell's true slope t less its held-out one u, as far as it is sure.

    It is t^2 - u^2 - 2 u (t - u). Pairs of rows give t^2, and must do so without u, which for
    each of them holds the other's noise. Projection ties a cell's k residuals together, which the
    factor k / (k - 1) undoes.
    """
    cell, within = block.cell, block.residual(factor)
    weighted, counts = block.weight * within, np.bincount(cell)
    hessian, ties = weighted * within, counts / np.maximum(counts - 1, 1)
    effect = effect - np.average(effect, weights=block.weight)
    gradient = weighted * block.residual(residual + factor * effect)
    pairs, sizes = (
        np.bincount(cell, x) ** 2 - ties * np.bincount(cell, x**2) for x in (gradient, hessian)
    )
    if sizes.sum() <= 1e-6 * hessian @ hessian:  # cells of two rows cannot tell
        return 0.0
    information = np.bincount(cell, hessian) + 1e-300
    mean = np.bincount(cell, hessian * effect) / information
    overlap = np.bincount(cell, effect * weighted * block.residual(residual)) / information
    missed = pairs - sizes * (mean**2 + 2 * overlap)

    def sureness(terms: np.ndarray, least_z: float) -> float:
        error = np.linalg.norm(terms - sizes * (terms.sum() / sizes.sum())) + 1e-300
        return kept_share(max(terms.sum(), 0) / error, least_z)

    # Where slopes surely vary, some of that is seldom learned, so the rest needs little proof.
    return sureness(pairs, least_z) * sureness(missed, 1) * missed.sum() / sizes.sum()


def _unknown_share(block: FixedEffects, values: np.ndarray) -> float:
    """The share of the values' variance that lies between cells, and that their rows hide."""
    chance = block.rank / len(values)
    between = block.weight @ block.fitted(values) ** 2 / (block.weight @ values**2)
    share = float(np.clip((between - chance) / (1 - chance + 1e-9), 0, 1))
    return share * (1 - share) / (1 + share * (1 / chance - 1))
