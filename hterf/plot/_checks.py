"""Plots of whether the compared rows are comparable."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hterf._estimators.base import CausalEstimator
from hterf._inference import balance as balancing
from hterf._input.arguments import count
from hterf.plot._drawing import axes, check_fitted, chosen_arms, legend, name_rows, zero_line

MOST_POINTS = 5000


def overlap(estimator: Any, *, arm: Any = None, ax: Axes | None = None) -> Axes:
    """Draw each arm's propensities, and shade those at which the other arm is lacking.

    With several arms it draws every row's chance of each, unless `arm` names one to compare with
    the control. For a dose, it draws each row's against the one expected from its X.
    """
    check_fitted(estimator, CausalEstimator, "causal estimator")
    arms, sample = chosen_arms(estimator, arm), estimator._sample
    if len(arms) > 1:
        return _chances_of_arms(estimator, ax)
    (position,) = arms
    scores, assigned = estimator._scores(position).parts[0], sample.assigned
    if scores.chances is None:
        ax = axes(ax, f"{assigned} expected from X", assigned)
        rows = np.random.default_rng(0).permutation(len(sample.y))[:MOST_POINTS]
        ax.plot((sample.dose - scores.factor)[rows], sample.dose[rows], ".", alpha=0.3)
        return ax

    propensity = scores.chances[:, 1]
    ax = axes(ax, f"propensity (probability of {arms[position] or assigned})", "share of the arm")
    edges = _edges(propensity)
    for role, k, rows in (("control", 0, scores.side < 0), ("treated", position, scores.side > 0)):
        shares = scores.weight[rows] / scores.weight[rows].sum()
        label = f"{role if sample.uptake is None else assigned} ({sample.treatments[k]})"
        ax.hist(propensity[rows], edges, weights=shares, alpha=0.6, label=label)
    for rows, end, lacking in (
        (scores.lacks_treated, 0, "treated row"),
        (scores.lacks_control, edges[-1], "control"),
    ):
        if rows.any():
            span = np.append(propensity[rows], end)
            share = np.average(rows, weights=scores.weight)
            label = f"no comparable {lacking} ({share:.0%} of rows)"
            ax.axvspan(span.min(), span.max(), color="C3", alpha=0.25, label=label)
    legend(ax, of_shares=True)
    return ax


def balance(
    estimator: Any,
    *,
    target: str = "all",
    arm: Any = None,
    n_terms: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draw the `n_terms` largest standardised differences, before and after weighting.

    With several arms it draws each term's largest, unless `arm` names one.
    """
    check_fitted(estimator, CausalEstimator, "causal estimator")
    arms, by_arm = chosen_arms(estimator, arm), estimator._each_arm(estimator.balance(target))
    largest = {
        term: balancing.Difference(
            *(max(stage, key=abs) for stage in zip(*(by_arm[k][term] for k in arms)))
        )
        for term in by_arm[min(arms)]
    }
    shown = balancing.Balance("", largest)._worst(count(n_terms, "n_terms"))
    whose = ", largest of any arm" * (len(arms) > 1)
    rival = "the control" if estimator._sample.treatments else "the lower doses"
    ax = axes(ax, f"standardised difference from {rival}{whose}", "")
    before, after = np.transpose(list(shown.values()))
    places, limit = np.arange(len(shown)), balancing.CUSTOMARY_LIMIT
    ax.plot(before, places, "o", color="C1", fillstyle="none", label="before weighting")
    ax.plot(after, places, "o", color="C0", label="after weighting")
    ax.axvspan(-limit, limit, color="grey", alpha=0.15, linewidth=0, label=f"within {limit}")
    zero_line(ax, vertical=True)
    name_rows(ax, list(shown))
    legend(ax)
    return ax


def _chances_of_arms(estimator: Any, ax: Axes | None) -> Axes:
    ax = axes(ax, "propensity (probability of the arm)", "share of rows")
    pairs = estimator._all_scores()
    series = [(pairs[0].chances[:, 0], pairs[0].lacks_control)]
    series += [(scores.chances[:, 1], scores.lacks_treated) for scores in pairs]
    edges = _edges(np.array([chance for chance, _ in series]))
    shares = pairs[0].weight / pairs[0].weight.sum()
    for label, (chance, lacking) in zip(estimator.treatments_, series):
        note = f" (lacking for {shares @ lacking:.0%} of rows)" * bool(lacking.any())
        ax.hist(chance, edges, weights=shares, histtype="step", label=f"arm {label}{note}")
    legend(ax, of_shares=True)
    return ax


def _edges(chances: np.ndarray) -> list[float]:
    """An odd number of bins, so that a constant chance lies within one."""
    return np.linspace(0, min(1, 2 * chances.max()), 42).tolist()
