"""Plots of what `hterf.evaluate` measured on held-out rows."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from hterf._estimators.evaluate import Evaluation
from hterf._inference.tables import interval_ends
from hterf.plot._drawing import axes, band, legend, zero_line

SHARES = np.linspace(0.05, 1, 20)


def calibration(result: Evaluation, *, n_groups: int = 5, ax: Axes | None = None) -> Axes:
    """Draw held-out effects against mean scores, for groups of rows ranked by score."""
    _check_evaluation(result)
    scores = result.quantile_scores(n_groups)
    estimates = interval_ends(list(result.quantile_effects(n_groups).values()))
    ax = axes(ax, "mean score of the group", f"held-out effect on {result._outcome}")
    errors = np.abs(estimates[1:] - estimates[0])
    ax.errorbar(scores, estimates[0], yerr=errors, fmt="o", label=_with_intervals("effect", result))
    ax.axline((scores[0], scores[0]), slope=1, color="grey", linestyle="--", label="calibrated")
    legend(ax)
    return ax


def toc(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw how far the effect among the best-scored rows exceeds the average effect."""
    _check_evaluation(result)
    ax = axes(ax, "best-scored share of rows", f"effect on {result._outcome}, above the average")
    band(
        ax,
        SHARES,
        interval_ends([result.toc(share) for share in SHARES]),
        _with_intervals("TOC", result),
    )
    zero_line(ax)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    legend(ax, f"AUTOC {result.autoc.estimate:.3g}")
    return ax


def qini(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw the gain from treating the best-scored share, beside that from treating by lot."""
    _check_evaluation(result)
    shares = np.append(0, SHARES)
    gains = interval_ends([result.policy_value(share) for share in shares])
    ax = axes(ax, "share of rows treated", f"gain in {result._outcome} per row of the population")
    band(ax, shares, gains, _with_intervals("treating the best-scored", result))
    zero_line(ax)
    ax.plot([0, 1], [0, gains[0, -1]], "--", color="grey", label="treating by lot")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    legend(ax, f"Qini {result.qini.estimate:.3g}")
    return ax


def _with_intervals(what: str, result: Evaluation) -> str:
    return f"{what}, with {100 * result.autoc.level:g}% intervals"


def _check_evaluation(result: Evaluation) -> None:
    if not isinstance(result, Evaluation):
        raise TypeError(f"result must come from hterf.evaluate; got {type(result).__name__}.")
