"""Doubly robust averages of the effect, and its linear projection.

With r = y - m - (w - e) tau, every average is three weighted means:

    mean(tau) over the target  +  mean(r) over the treated  -  mean(r) over the controls,

where each arm is weighted to resemble the target. That is the augmented inverse-propensity
estimate, with its weights normalised within arms. No propensity is clipped.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hterf._causal.overlap import unmatched_rows
from hterf._inference.estimates import (
    Codes,
    Estimate,
    Floats,
    Mask,
    NotEstimable,
    degrees_of_freedom,
    jackknife_variance,
    least_squares,
    t_estimate,
    weighted_mean,
)

TARGETS = ("all", "treated", "control", "overlap")
MAX_UNMATCHED_SHARE = 1 / 8


@dataclass(frozen=True)
class Evidence:
    """What each row says about the effect. Every array is (n,)."""

    treated: Mask
    weight: Floats
    cluster: Codes | None  # codes 0..G-1
    propensity: Floats  # e
    effect: Floats  # tau, fitted without the row
    residual: Floats  # y - m - (w - e) tau
    lacks_treated: Mask
    lacks_control: Mask
    outcome_gap: float | None  # between the outcome's values, where it has only two

    def take(self, rows: Mask | Codes) -> Evidence:
        cluster = self.cluster
        return Evidence(
            self.treated[rows],
            self.weight[rows],
            None if cluster is None else np.unique(cluster[rows], return_inverse=True)[1],
            self.propensity[rows],
            self.effect[rows],
            self.residual[rows],
            self.lacks_treated[rows],
            self.lacks_control[rows],
            self.outcome_gap,
        )

    @property
    def matched(self) -> Mask:
        return ~(self.lacks_treated | self.lacks_control)

    @property
    def unmatched_share(self) -> float:
        return float(np.average(~self.matched, weights=self.weight))

    @cached_property
    def surprise(self) -> Floats:
        """w - e."""
        return self.treated - self.propensity

    @cached_property
    def centered_outcome(self) -> Floats:
        """y - m."""
        return self.residual + self.surprise * self.effect

    @cached_property
    def residual_weight(self) -> Floats:
        """1 / e for the treated and -1 / (1 - e) for controls, scaled so each arm averages +-1."""
        _, treated, control = _shares(self, "all")
        return (treated - control) * self.weight.sum() / self.weight

    @cached_property
    def scores(self) -> Floats:
        """Doubly robust scores: noisy, but their mean at any x is the effect there."""
        return self.effect + self.residual_weight * self.residual


def gather_evidence(
    y: Floats,
    treated: Mask,
    weight: Floats,
    cluster: Codes | None,
    propensity: Floats,
    outcome: Floats,
    effect: Floats,
) -> Evidence:
    """Combine the data with e(x), m(x) and tau(x), each fitted without the row."""
    residual = y - outcome - (treated - propensity) * effect
    lacks_treated, lacks_control = unmatched_rows(propensity, treated, cluster)
    low, high = y.min(), y.max()
    gap = float(high - low) if ((y == low) | (y == high)).all() else None
    return Evidence(
        treated, weight, cluster, propensity, effect, residual, lacks_treated, lacks_control, gap
    )


def average_effect(evidence: Evidence, target: str = "all", level: float = 0.95) -> Estimate:
    """The mean effect in the target population."""
    _check_target(target, TARGETS)
    population, treated, control = _shares(evidence, target)
    unmatched = _check_overlap(evidence, target, TARGETS)
    cluster = evidence.cluster
    value, shifts = weighted_mean(evidence.effect, population, cluster)
    for sign, arm in ((1, treated), (-1, control)):
        mean, arm_shifts = weighted_mean(evidence.residual, arm, cluster)
        value, shifts = value + sign * mean, shifts + sign * arm_shifts

    variance = jackknife_variance(shifts) + _extrapolation_variance(evidence, unmatched)
    gap = evidence.outcome_gap
    if gap is not None:
        # An arm that happens to hold no event shows no variance: allow each arm one event more.
        variance += gap**2 * float((treated @ treated) ** 2 + (control @ control) ** 2)
    degrees = degrees_of_freedom(treated + control, cluster)
    return t_estimate(value, variance, degrees, level, sum(unmatched), gap or math.inf)


def linear_projection(
    evidence: Evidence, design: Floats, target: str = "all", level: float = 0.95
) -> list[Estimate]:
    """The coefficients of the best linear fit to the effect, on an (n, k) design of full rank."""
    targets = ("all", "overlap")
    _check_target(target, targets)
    unmatched = sum(_check_overlap(evidence, target, targets))
    if target == "all":
        weight, scores, noise = evidence.weight, evidence.scores, evidence.residual_weight
    else:
        # The R-loss, sum (y - m - (w - e) x'b)^2, divides by no propensity once multiplied out.
        weight, noise = evidence.weight * evidence.surprise**2, 1 / evidence.surprise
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


def _shares(evidence: Evidence, target: str) -> tuple[Floats, Floats, Floats]:
    """Weights that sum to 1: of the target population, and of each arm made to resemble it."""
    w, e = evidence.treated, evidence.propensity
    if w.all() or not w.any():
        raise NotEstimable(f"it has no {'control' if w.any() else 'treated'} rows")
    # The target's density is the sample's times `tilt`; `member` is unbiased for that given x.
    tilt: Floats | float = 1.0
    member: np.ndarray | float = 1.0
    if target == "treated":
        tilt, member = e, w
    elif target == "control":
        tilt, member = 1 - e, ~w
    elif target == "overlap":
        tilt, member = e * (1 - e), evidence.surprise**2
    resembling = evidence.weight * tilt / np.where(w, e, 1 - e)
    population, treated, control = evidence.weight * member, resembling * w, resembling * ~w
    for shares in (population, treated, control):
        shares /= shares.sum()
    return population, treated, control


def _unmatched_shares(evidence: Evidence, target: str) -> tuple[float, float]:
    """The target's shares that lack treated rows, and controls, to be compared with."""
    # The overlap population is, by its definition, where both arms are.
    if target == "overlap" or evidence.matched.all():
        return 0.0, 0.0
    population = _shares(evidence, target)[0]
    return (
        0.0 if target == "treated" else float(population @ evidence.lacks_treated),
        0.0 if target == "control" else float(population @ evidence.lacks_control),
    )


def _check_overlap(
    evidence: Evidence, target: str, targets: tuple[str, ...]
) -> tuple[float, float]:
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


def _extrapolation_variance(evidence: Evidence, pulls: tuple[float, float]) -> float:
    """Take each unmatched tail's mean effect to be as uncertain as one row's outcome and effect."""
    if not any(pulls):
        return 0.0
    centered = evidence.effect - np.average(evidence.effect, weights=evidence.weight)
    spread = np.average(evidence.residual**2 + centered**2, weights=evidence.weight)
    return float(spread * (pulls[0] ** 2 + pulls[1] ** 2))
