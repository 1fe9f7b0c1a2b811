"""How well do scores rank held-out rows by their effect?

Within a fold, let u in [0, 1] be a row's position from the highest score down. Every metric is the
integral of effect(u) dC(u) for a `Curve` C: C(u) = min(u, q) treats the best share q, for example.
Tied rows share an interval of u, and C's mean slope over it, so row order never matters. Scores
are never compared across folds, where different models gave them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, xlogy

from hterf._causal.scores import Scores
from hterf._inference.estimates import (
    Codes,
    Estimate,
    Floats,
    degrees_of_freedom,
    jackknife_variance,
    least_squares,
    t_estimate,
    weighted_mean,
)

Curve = Callable[[Floats], Floats]


@dataclass(frozen=True)
class RankedFold:
    """One fold's rows, gathered into k ties from the highest score down."""

    rows: Codes
    tie: Codes  # each row's tie
    scores: Floats  # (k,)
    edges: Floats  # (k + 1,) positions from 0 to 1
    effect: Floats  # (k,) mean doubly robust score around each tie

    def slopes(self, heights: Floats) -> Floats:
        """(k,) a curve's mean slope over each tie, from its heights at the edges."""
        widths = np.diff(self.edges)  # 0 for a tie too light to count in floating point
        return np.diff(heights) / np.where(widths > 0, widths, 1)


def rank_folds(evidence: Scores, scores: Floats, fold: Codes) -> list[RankedFold]:
    ranked = []
    for label in np.unique(fold):
        rows = np.flatnonzero(fold == label)
        negated, tie = np.unique(-scores[rows], return_inverse=True)
        weight = evidence.weight[rows]
        edges = np.append(0, np.cumsum(np.bincount(tie, weight)))
        gains = np.append(0, np.cumsum(np.bincount(tie, weight * evidence.values[rows])))
        edges, gains = edges / edges[-1], gains / edges[-1]
        n_units = len(rows if evidence.cluster is None else np.unique(evidence.cluster[rows]))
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


def rank_metric(evidence: Scores, folds: list[RankedFold], curve: Curve, level: float) -> Estimate:
    """Integrate the effect against the curve in each fold, and average over the folds."""
    values, slopes = np.empty((2, len(evidence.weight)))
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
        values[fold.rows] = slope * evidence.values[fold.rows] + push[fold.tie]
    return _mean(evidence, values, slopes, len(folds), level)


def policy_value(
    evidence: Scores,
    folds: list[RankedFold],
    budget: float,
    cost: float | None,
    versus: str,
    level: float,
) -> Estimate:
    """The mean of (effect - cost) times (the policy's chance of treating, less the rival's)."""
    values, slopes = np.empty((2, len(evidence.weight)))
    price = cost or 0.0
    for fold in folds:
        worthwhile = 1.0 if cost is None else fold.edges[np.count_nonzero(fold.scores > cost)]
        share = min(budget, worthwhile)
        chance = fold.slopes(np.minimum(fold.edges, share))[fold.tie]
        rival = {"nobody": 0.0, "random": share, "everyone": 1.0}[versus]
        net = evidence.values[fold.rows] - price
        # What else a treated row changes: under a binding budget it displaces the row at the
        # margin. Otherwise it raises the share treated, and so the random rival's share.
        if budget < worthwhile:
            displaced = fold.effect[np.searchsorted(fold.edges[1:], share)] - price
        else:
            displaced = (versus == "random") * np.average(net, weights=evidence.weight[fold.rows])
        slopes[fold.rows] = chance - rival
        values[fold.rows] = (chance - rival) * net - (chance - share) * displaced
    return _mean(evidence, values, slopes, len(folds), level)


def _mean(evidence: Scores, values: Floats, slopes: Floats, n_folds: int, level: float) -> Estimate:
    """Average pseudo-values, each of which holds `slopes` times its row's doubly robust score."""
    value, shifts = weighted_mean(values, evidence.weight, evidence.cluster)
    pull = slopes * evidence.weight * evidence.residual_weight
    return _within_folds(value, shifts, degrees_of_freedom(pull, evidence.cluster), n_folds, level)


def _within_folds(
    value: float, shifts: Floats, degrees: float, n_folds: int, level: float
) -> Estimate:
    """Comparing within folds spends a cluster in each, which the jackknife does not know of."""
    free = max(len(shifts) - n_folds, 1)
    variance = jackknife_variance(shifts) * (len(shifts) - 1) / free
    return t_estimate(value, variance, min(degrees, free), level)


def calibration_slope(
    evidence: Scores, scores: Floats, folds: list[RankedFold], level: float
) -> Estimate | None:
    """The slope of the effect on the score within folds, or None if no fold's scores vary."""
    return _slope(evidence, _center_scores(evidence, scores, folds), folds, level)


def heterogeneity_p_value(evidence: Scores, scores: Floats, folds: list[RankedFold]) -> float:
    """Test, one-sided, that the effect rises with the score.

    Each fold's scores are standardised, so that a model does not count for more by being noisier.
    """
    centered = _center_scores(evidence, scores, folds)
    for fold in folds:
        if centered[fold.rows].any():
            unit = centered[fold.rows] / np.abs(centered[fold.rows]).max()
            spread = np.average(unit**2, weights=evidence.weight[fold.rows]) ** 0.5
            centered[fold.rows] = unit / spread
    slope = _slope(evidence, centered, folds, level=0.95)
    if slope is None or slope.std_error == 0:
        return 1.0
    return float(stdtr(slope.degrees_of_freedom, -slope.estimate / slope.std_error))


def less_constant_effect(evidence: Scores, rows: Codes | slice) -> Floats:
    """y - m - (w - e) c on these rows, for the constant effect c that fits them best."""
    factor, outcome = evidence.factor[rows], evidence.centered_outcome[rows]
    weighted = evidence.weight[rows] * factor
    residual = outcome - factor * (weighted @ outcome) / (weighted @ factor)
    return residual * (np.abs(residual).max() > 1e-9 * np.abs(outcome).max())  # else it is rounding


def _center_scores(evidence: Scores, scores: Floats, folds: list[RankedFold]) -> Floats:
    precision = evidence.weight * evidence.factor**2
    centered = np.zeros(len(scores))
    for fold in folds:
        if np.ptp(scores[fold.rows]) > 0:
            mean = np.average(scores[fold.rows], weights=precision[fold.rows])
            centered[fold.rows] = scores[fold.rows] - mean
    return centered


def _slope(
    evidence: Scores, centered: Floats, folds: list[RankedFold], level: float
) -> Estimate | None:
    """Fit y - m = (w - e) (a constant per fold + slope * score), which divides by no propensity."""
    if not centered.any():
        return None
    outcome = np.empty(len(centered))
    for fold in folds:
        outcome[fold.rows] = less_constant_effect(evidence, fold.rows)
    design = (evidence.factor * centered)[:, None]
    (slope,), (shifts,), (pull,) = least_squares(design, outcome, evidence.weight, evidence.cluster)
    degrees = degrees_of_freedom(pull, evidence.cluster)
    return _within_folds(slope, shifts, degrees, len(folds), level)
