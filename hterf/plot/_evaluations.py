"""Plots of what was measured on held-out rows. With several arms, each has its own line."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from hterf._estimators.evaluate import Evaluation, Evaluations
from hterf._inference.policy_value import GainCurve
from hterf._inference.tables import interval_ends
from hterf.plot._drawing import axes, band, legend, zero_line

SHARES = np.linspace(0.05, 1, 20)


def calibration(result: Any, *, n_groups: int = 5, ax: Axes | None = None) -> Axes:
    """Draw an evaluation's effects against mean scores, for groups of rows ranked by score."""
    results, outcome = _labelled(result, "effect")
    ax = axes(ax, "mean score of the group", f"held-out effect on {outcome}")
    for label, each in results.items():
        scores = each.quantile_scores(n_groups)
        estimates = interval_ends(list(each.quantile_effects(n_groups).values()))
        errors = np.abs(estimates[1:] - estimates[0])
        ax.errorbar(scores, estimates[0], yerr=errors, fmt="o", label=label)
    ax.axline((scores[0], scores[0]), slope=1, color="grey", linestyle="--", label="calibrated")
    legend(ax)
    return ax


def toc(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw how far the effect among an evaluation's best-scored rows exceeds the average."""
    results, outcome = _labelled(result, "TOC")
    ax = axes(ax, "best-scored share of rows", f"effect on {outcome}, above the average")
    for label, each in results.items():
        band(ax, SHARES, interval_ends([each.toc(share) for share in SHARES]), label)
    zero_line(ax)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    legend(ax, "AUTOC " + ", ".join(f"{each.autoc:.3g}" for each in results.values()))
    return ax


def qini(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw an evaluation's gain from treating the best-scored share, beside that by lot."""
    results, outcome = _labelled(result, "treating the best-scored")
    ax = axes(ax, "share of rows treated", f"gain in {outcome} per row of the population")
    shares = np.append(0, SHARES)
    for label, each in results.items():
        gains = interval_ends([each.policy_value(share) for share in shares])
        band(ax, shares, gains, label)
        (by_lot,) = ax.plot([0, 1], [0, gains[0, -1]], "--", color="grey")
    by_lot.set_label("treating by lot")
    zero_line(ax)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    legend(ax, "Qini " + ", ".join(f"{each.qini:.3g}" for each in results.values()))
    return ax


def gain_curve(curve: GainCurve, *, ax: Axes | None = None) -> Axes:
    """Draw what the best policy gains under each cap, from an estimator's `gain_curve()`."""
    if not isinstance(curve, GainCurve):
        raise TypeError(f"curve must come from forest.gain_curve(); got {type(curve).__name__}.")
    gains = curve._granted()
    ax = axes(ax, curve._title, "net gain per row")
    level = max((each.level for each in gains.values()), default=0.95)
    label = f"the policy, with {100 * level:g}% intervals"
    band(ax, list(gains), interval_ends(list(gains.values())), label, marker="o")
    ax.plot(list(curve), curve.single_arm, "--", color="grey", label="the best single arm, by lot")
    zero_line(ax)
    legend(ax)
    return ax


def _labelled(result: Any, what: str) -> tuple[dict[str, Evaluation], str]:
    """Each evaluation by its entry in a legend, and the outcome's name."""
    if isinstance(result, Evaluation):
        results = {what: result}
    elif isinstance(result, Evaluations):
        results = {f"arm {arm}": result[arm] for arm in result._granted() or result}
    else:
        raise TypeError(f"result must come from hterf.evaluate; got {type(result).__name__}.")
    first = next(iter(results.values()))
    intervals = f"with {100 * first._level:g}% intervals"
    return {f"{name}, {intervals}": each for name, each in results.items()}, first._outcome
