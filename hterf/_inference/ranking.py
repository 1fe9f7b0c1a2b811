"""How well does a priority, such as a model's fitted effect, rank held-out rows by their effect?

Within a fold, let u in [0, 1] be a row's position from the highest priority down. Every metric is
the integral of effect(u) dC(u) for a `Curve` C: C(u) = min(u, q) treats the best share q, for
example. Tied rows share an interval of u, and C's mean slope over it, so row order never matters.
Priorities are never compared across folds, where different models gave them.

Where each fold's model was fitted to the other folds, two folds can vouch for each other's noise.
That at most doubles the variance which the noise in the ranking causes. `noise` is the share of the
priority's variance that is such noise: 0 if no row that is judged helped to fit it.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import numpy as np
from scipy.special import stdtr, xlogy

from hterf._causal.scores import Scores
from hterf._inference.estimates import (
    Codes,
    Estimate,
    Floats,
    cluster_totals,
    degrees_of_freedom,
    jackknife_variance,
    ratio_of_sums,
    t_estimate,
    weighted_mean,
)

type Curve = Callable[[Floats], Floats]


@dataclass(frozen=True, repr=False)
class PolicyEstimate(Estimate):
    share_treated: float = 0.0

    def __repr__(self) -> str:
        return f"{super().__repr__()}, from treating {self.share_treated:.1%} of the rows"


@dataclass(frozen=True)
class RankedFold:
    """One fold's rows, gathered into k ties from the highest priority down."""

    rows: Codes
    tie: Codes  # each row's tie
    priority: Floats  # (k,)
    edges: Floats  # (k + 1,) positions from 0 to 1
    effect: Floats  # (k,) mean doubly robust score around each tie

    def slopes(self, heights: Floats) -> Floats:
        """(k,) a curve's mean slope over each tie, from its heights at the edges."""
        widths = np.diff(self.edges)  # 0 for a tie too light to count in floating point
        return np.diff(heights) / np.where(widths > 0, widths, 1)


def rank_folds(scores: Scores, priority: Floats, fold: Codes) -> list[RankedFold]:
    ranked = []
    for label in np.unique(fold):
        rows = np.flatnonzero(fold == label)
        negated, tie = np.unique(-priority[rows], return_inverse=True)
        weight = scores.weight[rows]
        edges = np.append(0, np.cumsum(np.bincount(tie, weight)))
        gains = np.append(0, np.cumsum(np.bincount(tie, weight * scores.values[rows])))
        edges, gains = edges / edges[-1], gains / edges[-1]
        n_units = len(rows if scores.cluster is None else np.unique(scores.cluster[rows]))
        middle, reach = (edges[:-1] + edges[1:]) / 2, n_units ** (-1 / 3) / 2
        start = np.clip(middle - reach, 0, edges[:-1])
        stop = np.clip(middle + reach, edges[1:], 1)
        effect = (np.interp(stop, edges, gains) - np.interp(start, edges, gains)) / (stop - start)
        ranked.append(RankedFold(rows, tie, -negated, edges, effect))
    return ranked


def autoc_curve(u: Floats) -> Floats:
    """The mean over q of (the effect in the best share q) - (the average effect)."""
    return -xlogy(u, u)


def qini_curve(u: Floats) -> Floats:
    """The same, with each q weighted by q."""
    return u * (1 - u) / 2


def rank_metric(
    scores: Scores, folds: list[RankedFold], curve: Curve, noise: float, level: float
) -> Estimate:
    """Integrate the effect against the curve in each fold, and average over the folds."""
    values, slopes = np.empty((2, len(scores.weight)))
    for fold in folds:
        slope = fold.slopes(curve(fold.edges))
        # A row also pushes those below it down the ranking. With c = C', its influence is
        # c (score - effect) plus the sum, over the edges below it, of c times the effect's drop.
        inner, step = fold.edges[1:-1], 1e-6
        rise = curve(inner * (1 + step)) - curve(inner * (1 - step))
        drops = rise / (2 * step * inner) * -np.diff(fold.effect)
        push = np.append(np.cumsum(drops[::-1])[::-1], 0) - slope * fold.effect
        push -= push @ np.diff(fold.edges)
        slopes[fold.rows] = slope = slope[fold.tie]
        values[fold.rows] = slope * scores.values[fold.rows] + push[fold.tie]
    return _mean(scores, values, slopes, len(folds), noise, level)


def policy_value(
    scores: Scores,
    folds: list[RankedFold],
    budget: float,
    cost: float | None,
    versus: str,
    noise: float,
    level: float,
) -> PolicyEstimate:
    """The mean of (effect - cost) times (the policy's chance of treating, less the rival's)."""
    values, slopes, treated = np.empty((3, len(scores.weight)))
    price = cost or 0.0
    if scores.first_stage is not None:
        (scores, folds), price = among_compliers(scores, folds, price), 0.0
    for fold in folds:
        worthwhile = 1.0 if cost is None else fold.edges[np.count_nonzero(fold.priority > cost)]
        share = min(budget, worthwhile)
        chance = fold.slopes(np.minimum(fold.edges, share))[fold.tie]
        rival = {"nobody": 0.0, "random": share, "everyone": 1.0}[versus]
        net = scores.values[fold.rows] - price
        # What else a treated row changes: under a binding budget it displaces the row at the
        # margin. Otherwise it raises the share treated, and so the random rival's share.
        if budget < worthwhile:
            displaced = fold.effect[np.searchsorted(fold.edges[1:], share)] - price
        else:
            displaced = (versus == "random") * np.average(net, weights=scores.weight[fold.rows])
        slopes[fold.rows], treated[fold.rows] = chance - rival, chance
        values[fold.rows] = (chance - rival) * net - (chance - share) * displaced
    gain = _mean(scores, values, slopes, len(folds), noise, level)
    share = float(np.average(treated, weights=scores.weight))
    return PolicyEstimate(**asdict(gain), share_treated=share)


def among_compliers(
    scores: Scores, folds: list[RankedFold], price: float = 0.0
) -> tuple[Scores, list[RankedFold]]:
    """Scores of the net gain from moving the instrument toward treatment: only compliers gain."""
    outcome, uptake = scores.parts
    toward = np.sign(uptake.weight @ uptake.values)
    net = replace(
        outcome,
        effect=toward * (outcome.effect - price * uptake.effect),
        residual=toward * (outcome.residual - price * uptake.residual),
    )
    priority, number = np.empty(len(net.weight)), np.empty(len(net.weight), np.intp)
    for k, fold in enumerate(folds):
        priority[fold.rows], number[fold.rows] = fold.priority[fold.tie], k
    return net, rank_folds(net, priority, number)


def _mean(
    scores: Scores, values: Floats, slopes: Floats, n_folds: int, noise: float, level: float
) -> Estimate:
    """Average pseudo-values, each of which holds `slopes` times its row's doubly robust score."""
    value, shifts = weighted_mean(values, scores.weight, scores.cluster)
    lever = scores.weight * scores.residual_weight / scores.weight.sum()
    ranked = slopes - np.average(slopes, weights=scores.weight)
    repeated = cluster_totals(ranked * lever * scores.residual, scores.cluster)
    degrees = degrees_of_freedom(slopes * lever, scores.cluster)
    variance = scores.inflation * (jackknife_variance(shifts) + noise * float(repeated @ repeated))
    return _within_folds(value, variance, len(shifts), degrees, n_folds, level)


def _within_folds(
    value: float, variance: float, n_units: int, degrees: float, n_folds: int, level: float
) -> Estimate:
    """Comparing within folds spends a cluster in each, which the jackknife does not know of."""
    free = max(n_units - n_folds, 1)
    return t_estimate(value, variance * (n_units - 1) / free, min(degrees, free), level)


def calibration_slope(
    scores: Scores, priority: Floats, folds: list[RankedFold], noise: float, level: float
) -> Estimate | None:
    """The slope of the effect on the priority within folds, or None if it varies in none."""
    return _slope(scores, _centered(scores, priority, folds), folds, noise, level)


def heterogeneity_p_value(
    scores: Scores, priority: Floats, folds: list[RankedFold], noise: float = 0
) -> float:
    """Test, one-sided, that the effect rises with the priority.

    It is standardised in each fold, so that a model does not count for more by being noisier.
    """
    centered = _centered(scores, priority, folds)
    for fold in folds:
        if centered[fold.rows].any():
            unit = centered[fold.rows] / np.abs(centered[fold.rows]).max()
            spread = np.average(unit**2, weights=scores.weight[fold.rows]) ** 0.5
            centered[fold.rows] = unit / spread
    slope = _slope(scores, centered, folds, noise, level=0.95)
    if slope is None or slope.std_error == 0:
        return 1.0
    return float(stdtr(slope.degrees_of_freedom, -slope.estimate / slope.std_error))


def less_constant_effect(scores: Scores, rows: Codes | slice) -> Floats:
    """y - m - (w - e) c on these rows, for the constant effect c that fits them best."""
    factor, outcome = scores.factor[rows], scores.centered_outcome[rows]
    weighted = scores.weight[rows] * factor
    residual = outcome - factor * (weighted @ outcome) / (weighted @ factor)
    return residual * (np.abs(residual).max() > 1e-9 * np.abs(outcome).max())  # else it is rounding


def _centered(scores: Scores, priority: Floats, folds: list[RankedFold]) -> Floats:
    precision = scores.weight * scores.factor**2
    centered = np.zeros(len(priority))
    for fold in folds:
        if np.ptp(priority[fold.rows]) > 0:
            mean = np.average(priority[fold.rows], weights=precision[fold.rows])
            centered[fold.rows] = priority[fold.rows] - mean
    return centered


def _slope(
    scores: Scores, centered: Floats, folds: list[RankedFold], noise: float, level: float
) -> Estimate | None:
    """Fit y - m = (w - e) (a constant per fold + slope * priority), dividing by no propensity."""
    if not centered.any():
        return None
    outcome = np.empty(len(centered))
    for fold in folds:
        outcome[fold.rows] = less_constant_effect(scores, fold.rows)
    design = scores.factor * centered
    design /= (unit := np.abs(design).max() or 1)  # so that its squares are finite
    lever = scores.weight * design
    slope, shifts = ratio_of_sums(lever * outcome / unit, lever * design, scores.cluster)
    degrees = degrees_of_freedom(lever, scores.cluster)
    variance = scores.inflation * (1 + noise) * jackknife_variance(shifts)
    return _within_folds(slope, variance, len(shifts), degrees, len(folds), level)
