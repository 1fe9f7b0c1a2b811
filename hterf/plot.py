"""Plots of fitted estimators and of their evaluations. They need the extra `plot`.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import PercentFormatter
from sklearn.utils.validation import check_is_fitted

from hterf._estimators.base import CausalEstimator, Estimator
from hterf._estimators.evaluate import Evaluation
from hterf._estimators.forest import ForestEstimator
from hterf._estimators.summary import NO_HETEROGENEITY
from hterf._inference.averages import average_effect
from hterf._inference.covariates import SECONDS_PER_DAY, decode, find_column
from hterf._inference.estimates import Codes, Estimate, Floats, NotEstimable
from hterf._input.arguments import count
from hterf._input.column import Column

__all__ = ["calibration", "effect_by", "effects", "importance", "overlap", "qini", "toc"]

_MAX_LEVELS = 20
_SHARES = np.linspace(0.05, 1, 20)


def effects(estimator: Any, X: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw the distribution of fitted effects: of the training rows, or of the rows X."""
    _check_fitted(estimator, Estimator, "estimator")
    if X is None:
        values, weight = _training_effects(estimator), estimator._sample.weight
    else:
        values = estimator.predict(X)
        weight = np.ones(len(values))
    if not len(values):
        raise ValueError("X has no rows, so there are no effects to draw.")
    ax = _axes(ax, "fitted effect", "share of rows")
    if np.ptp(values) > 1e-9 * np.abs(values).max():
        ax.hist(values, bins=40, weights=weight / weight.sum())
    else:
        ax.vlines(values[0], 0, 1, linewidth=6, label=f"{values[0]:.3g} for every row")
        _legend(ax)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def effect_by(
    estimator: Any,
    column: str | int,
    *,
    n_bins: int = 8,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw the average effect along a column, with its band, beside the model's fitted effects.

    The band joins the doubly robust intervals of `n_bins` equally filled bins. A category shows
    its 20 commonest levels. Rows with no comparable row in the other arm are left out, and a bin
    or level whose effect cannot be estimated is left blank.
    """
    _check_fitted(estimator, CausalEstimator, "causal estimator")
    count(n_bins, "n_bins")
    evidence, sample = estimator._scores(), estimator._sample
    position = find_column(sample.schema, column, "column")
    described, values = sample.schema.columns[position], sample.X[:, position]
    matched = np.flatnonzero(evidence.matched)
    discrete = described.kind == "category" or np.isin(values[~np.isnan(values)], (0, 1)).all()
    bins = _levels(values[matched]) if discrete else _bins(described, values[matched], n_bins)
    members = [matched[rows] for rows in bins]
    estimates = np.full((3, len(members)), np.nan)
    for index, rows in enumerate(members):
        with suppress(NotEstimable):
            estimates[:, index] = _ends([average_effect(evidence.take(rows), "all", level)])[:, 0]
    fitted = _training_effects(estimator)
    means = [np.average(fitted[rows], weights=sample.weight[rows]) for rows in members]
    label = f"average effect, {100 * level:g}% interval"

    if discrete:
        ax = _axes(ax, "effect", described.name)
        places = np.arange(len(members))
        errors = np.abs(estimates[1:] - estimates[0])
        ax.errorbar(estimates[0], places, xerr=errors, fmt="o", label=label)
        ax.plot(means, places, "x", color="C1", zorder=3, label="mean fitted effect")
        levels = [decode(described, values[rows[0]]) for rows in members]
        _name_rows(ax, ["(missing)" if each is None else str(each) for each in levels])
        ax.set_ylim(bottom=1.2 * len(members) - 0.5)  # room for the legend
        ax.axvline(0, color="grey", linewidth=0.8)
    else:
        centers: Any = np.array([np.median(values[rows]) for rows in members])
        name = described.name
        if described.kind == "datetime":
            centers = centers.astype("datetime64[s]")
        elif described.kind == "duration":
            centers, name = centers / SECONDS_PER_DAY, f"{name} (days)"
        if hidden := np.count_nonzero(~np.isfinite(values)):
            name += f" (not shown: {hidden:,} rows without a finite value)"
        ax = _axes(ax, name, "effect")
        _band(ax, centers, estimates, label, marker="o")
        ax.plot(centers, means, "--", color="C1", label="mean fitted effect")
        if described.kind == "datetime":
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    left_out = evidence.unmatched_share
    _legend(ax, f"without {left_out:.0%} unmatched rows" if left_out else None)
    return ax


def importance(estimator: Any, *, n_columns: int = 15, ax: Axes | None = None) -> Axes:
    """Draw a forest's `feature_importances_`, for the `n_columns` most important columns."""
    _check_fitted(estimator, ForestEstimator, "forest")
    values = estimator.feature_importances_
    top = np.argsort(-values, kind="stable")[: count(n_columns, "n_columns")]
    ax = _axes(ax, "importance", "")
    ax.barh(np.arange(len(top)), values[top])
    names = estimator._sample.schema.names
    _name_rows(ax, [names[position] for position in top])
    if not values.any():
        ax.set_xlim(0, 1)
        ax.text(
            0.5, 0.5, NO_HETEROGENEITY.replace(": ", ":\n"), ha="center", transform=ax.transAxes
        )
    return ax


def overlap(estimator: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each arm's propensities, and shade those at which the other arm is lacking."""
    _check_fitted(estimator, CausalEstimator, "causal estimator")
    evidence = estimator._scores()
    propensity = evidence.chances[:, 1]
    ax = _axes(ax, "propensity (probability of treatment)", "share of the arm")
    edges = np.linspace(0, min(1, 2 * propensity.max()), 42).tolist()
    arms = zip(
        ("control", "treated"), estimator.treatments_, (evidence.side < 0, evidence.side > 0)
    )
    for role, label, arm in arms:
        shares = evidence.weight[arm] / evidence.weight[arm].sum()
        ax.hist(propensity[arm], edges, weights=shares, alpha=0.6, label=f"{role} ({label})")
    for rows, end, lacking in (
        (evidence.lacks_treated, 0, "treated row"),
        (evidence.lacks_control, 1, "control"),
    ):
        if rows.any():
            share = np.average(rows, weights=evidence.weight)
            span = np.append(propensity[rows], end)
            label = f"no comparable {lacking} ({share:.0%} of rows)"
            ax.axvspan(span.min(), span.max(), color="C3", alpha=0.25, label=label)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.margins(y=0.35)  # room for the legend
    _legend(ax)
    return ax


def calibration(result: Evaluation, *, n_groups: int = 5, ax: Axes | None = None) -> Axes:
    """Draw held-out effects against mean scores, for groups of rows ranked by score."""
    _check_evaluation(result)
    scores = result.quantile_scores(n_groups)
    estimates = _ends(list(result.quantile_effects(n_groups).values()))
    ax = _axes(ax, "mean score of the group", "held-out effect")
    errors = np.abs(estimates[1:] - estimates[0])
    ax.errorbar(scores, estimates[0], yerr=errors, fmt="o", label=_interval_label(result))
    ax.axline((scores[0], scores[0]), slope=1, color="grey", linestyle="--", label="calibrated")
    _legend(ax)
    return ax


def toc(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw how far the effect among the best-scored rows exceeds the average effect."""
    _check_evaluation(result)
    ax = _axes(ax, "best-scored share of rows", "effect above the average")
    _band(ax, _SHARES, _ends([result.toc(share) for share in _SHARES]), _interval_label(result))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    _legend(ax, f"AUTOC {result.autoc.estimate:.3g}")
    return ax


def qini(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw the gain from treating the best-scored share, beside that from treating by lot."""
    _check_evaluation(result)
    shares = np.append(0, _SHARES)
    gains = _ends([result.policy_value(share) for share in shares])
    ax = _axes(ax, "share of rows treated", "gain per row of the population")
    _band(ax, shares, gains, _interval_label(result))
    ax.plot([0, 1], [0, gains[0, -1]], "--", color="grey", label="treating by lot")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    _legend(ax, f"Qini {result.qini.estimate:.3g}")
    return ax


def _axes(ax: Axes | None, x_label: str, y_label: str) -> Axes:
    if ax is None:
        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(y_label, parse_math=False)
    return ax


def _legend(ax: Axes, title: str | None = None) -> None:
    for text in ax.legend(title=title, fontsize="small", title_fontsize="small").get_texts():
        text.set_parse_math(False)


def _name_rows(ax: Axes, names: list[str]) -> None:
    ax.set_yticks(np.arange(len(names)), names, parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)


def _band(ax: Axes, x: Any, estimates: Floats, label: str, marker: str = "") -> None:
    (line,) = ax.plot(x, estimates[0], marker=marker, label=label)
    ax.fill_between(x, estimates[1], estimates[2], color=line.get_color(), alpha=0.2, linewidth=0)
    ax.axhline(0, color="grey", linewidth=0.8)


def _ends(estimates: list[Estimate]) -> Floats:
    """(3, k): the estimates, their lower ends and their upper ends."""
    return np.array([(each.estimate, each.lower, each.upper) for each in estimates]).T


def _interval_label(result: Evaluation) -> str:
    return f"{100 * result.autoc.level:g}% interval"


def _check_fitted(estimator: Any, kind: type, noun: str) -> None:
    if not isinstance(estimator, kind):
        raise TypeError(f"This plot needs a fitted hterf {noun}, not a {type(estimator).__name__}.")
    check_is_fitted(estimator)


def _check_evaluation(result: Evaluation) -> None:
    if not isinstance(result, Evaluation):
        raise TypeError(f"result must come from hterf.evaluate; got {type(result).__name__}.")


def _training_effects(estimator: Any) -> Floats:
    """Out of bag for a forest, in sample otherwise."""
    if isinstance(estimator, ForestEstimator):
        return estimator.oob_prediction_[estimator._sample.kept]
    return estimator._predict_encoded(estimator._sample.X)


def _levels(values: Floats) -> list[Codes]:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    commonest = np.sort(np.argsort(-counts, kind="stable")[:_MAX_LEVELS])
    return [np.flatnonzero(codes == code) for code in commonest]


def _bins(column: Column, values: Floats, n_bins: int) -> list[Codes]:
    rows = np.flatnonzero(np.isfinite(values))
    if not len(rows):
        raise ValueError(f"Column {column.name!r} has no finite value to plot against.")
    cuts = np.unique(values[rows])
    if len(cuts) > n_bins:
        cuts = np.quantile(values[rows], np.arange(1, n_bins) / n_bins, method="lower")
    codes = np.searchsorted(cuts, values[rows])
    return [rows[codes == code] for code in np.unique(codes)]
