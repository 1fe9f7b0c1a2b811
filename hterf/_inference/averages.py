"""Doubly robust averages of the effect, and its linear projection.

With r = y - m - (w - e) tau, every average is three weighted means:

    mean(tau) over the target  +  mean(r) over the treated  -  mean(r) over the controls,

where each arm is weighted to resemble the target. That is the augmented inverse-propensity
estimate, with its weights normalised within arms. No propensity is clipped.
"""

import math

import numpy as np

from hterf._causal.scores import Scores
from hterf._inference.estimates import (
    Estimate,
    Floats,
    NotEstimable,
    degrees_of_freedom,
    jackknife_variance,
    least_squares,
    t_estimate,
    weighted_mean,
)

TARGETS = ("all", "treated", "control", "overlap")
MAX_UNMATCHED_SHARE = 1 / 8


def average_effect(evidence: Scores, target: str = "all", level: float = 0.95) -> Estimate:
    """The mean effect in the target population."""
    _check_target(target, evidence.targets)
    unmatched = _check_overlap(evidence, target, evidence.targets)
    population, treated, control = evidence.shares(target)
    cluster = evidence.cluster
    value, shifts = weighted_mean(evidence.effect, population, cluster)
    for sign, arm in ((1, treated), (-1, control)):
        mean, arm_shifts = weighted_mean(evidence.residual, arm, cluster)
        value, shifts = value + sign * arm.sum() * mean, shifts + sign * arm.sum() * arm_shifts

    variance = evidence.inflation * jackknife_variance(shifts) + evidence.bias**2
    variance += _extrapolation_variance(evidence, unmatched)
    gap = evidence.outcome_gap
    if gap is not None:
        # An arm that happens to hold no event shows no variance: allow each arm one event more.
        variance += gap**2 * float((treated @ treated) ** 2 + (control @ control) ** 2)
    degrees = degrees_of_freedom(treated + control, cluster)
    return t_estimate(value, variance, degrees, level, sum(unmatched), gap or math.inf)


def linear_projection(
    evidence: Scores, design: Floats, target: str = "all", level: float = 0.95
) -> list[Estimate]:
    """The coefficients of the best linear fit to the effect, on an (n, k) design of full rank."""
    targets = ("all", "overlap")
    _check_target(target, targets)
    unmatched = sum(_check_overlap(evidence, target, targets))
    if target == "all":
        weight, scores, noise = evidence.weight, evidence.values, evidence.residual_weight
    else:
        # The R-loss, sum (y - m - (w - e) x'b)^2, divides by no propensity once multiplied out.
        weight, noise = evidence.weight * evidence.factor**2, 1 / evidence.factor
        scores = evidence.effect + noise * evidence.residual
    coefficients, shifts, pulls = least_squares(design, scores, weight, evidence.cluster)

    estimates = []
    for coefficient, shift, pull in zip(coefficients, shifts, pulls, strict=True):
        variance = jackknife_variance(shift)
        if unmatched:
            tails = (pull @ evidence.lacks_treated, pull @ evidence.lacks_control)
            variance += _extrapolation_variance(evidence, tails)
        degrees = degrees_of_freedom(pull * noise, evidence.cluster)
        estimates.append(t_estimate(coefficient, variance, degrees, level, unmatched))
    return estimates


def _check_target(target: str, targets: tuple[str, ...]) -> None:
    if not (isinstance(target, str) and target in targets):
        raise ValueError(
            f"target must be one of {', '.join(map(repr, targets))}, not {target!r:.60}."
        )


def _unmatched_shares(evidence: Scores, target: str) -> tuple[float, float]:
    """The target's shares that lack treated rows, and controls, to be compared with."""
    # The overlap population is, by its definition, where both arms are.
    if target == "overlap" or evidence.matched.all():
        return 0.0, 0.0
    population = evidence.shares(target)[0]
    return (
        0.0 if target == "treated" else float(population @ evidence.lacks_treated),
        0.0 if target == "control" else float(population @ evidence.lacks_control),
    )


def _check_overlap(evidence: Scores, target: str, targets: tuple[str, ...]) -> tuple[float, float]:
    for side, name in ((1, "treated"), (-1, "control")):
        if side not in evidence.side:
            raise NotEstimable(f"it has no {name} rows")
    shares = _unmatched_shares(evidence, target)
    if max(shares) > MAX_UNMATCHED_SHARE:
        usable = [
            f'target="{other}"'
            for other in targets
            if max(_unmatched_shares(evidence, other)) <= MAX_UNMATCHED_SHARE
        ]
        unmatched = min(sum(shares), 1)  # with no overlap at all, a row can be in both tails
        raise NotEstimable(
            f'the arms overlap too little for target="{target}", as {unmatched:.0%} of that '
            f"population has no comparable row in the other arm. Use {' or '.join(usable)}"
        )
    return shares


def _extrapolation_variance(evidence: Scores, pulls: tuple[float, float]) -> float:
    """Take each unmatched tail's mean effect to be as uncertain as one row's outcome and effect."""
    if not any(pulls):
        return 0.0
    centered = evidence.effect - np.average(evidence.effect, weights=evidence.weight)
    spread = np.average(evidence.residual**2 + centered**2, weights=evidence.weight)
    return float(spread * (pulls[0] ** 2 + pulls[1] ** 2))
