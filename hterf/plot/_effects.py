"""Plots of fitted effects, and of mean outcomes along a dose or over time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from numpy.typing import ArrayLike

from hterf._causal.scores import Scores
from hterf._estimators.base import CausalEstimator, Estimator
from hterf._estimators.forest import ForestEstimator
from hterf._estimators.summary import drivers_verdict, importances_of, typical_doses
from hterf._estimators.wording import effect_name, outcome_name, time_name
from hterf._inference.averages import average_effect
from hterf._inference.covariates import SECONDS_PER_DAY, find_column, user_rows
from hterf._inference.estimates import Codes, Floats
from hterf._inference.tables import attempt, interval_ends, label_text, number_text
from hterf._input.arguments import count
from hterf._input.column import Column
from hterf.plot._drawing import axes, band, check_fitted, chosen_arms, legend, name_rows, zero_line

MOST_LEVELS = 20


def effects(estimator: Any, X: Any = None, *, arm: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the distribution of fitted effects: of the training rows, or of the rows X.

    With several arms it draws them all, unless `arm` names one.
    """
    check_fitted(estimator, Estimator, "estimator")
    fitted = _training_effects(estimator) if X is None else estimator.predict(X)
    if not len(fitted):
        raise ValueError("X has no rows, so there are no effects to draw.")
    weight = estimator._sample.weight if X is None else np.ones(len(fitted))
    ax = axes(ax, f"fitted {effect_name(estimator)}", "share of rows")
    arms = chosen_arms(estimator, arm)
    columns = fitted.reshape(len(fitted), -1)[:, [k - 1 for k in arms]]
    for index, (label, values) in enumerate(zip(arms.values(), columns.T)):
        style: dict[str, Any] = {"color": f"C{index}", "alpha": 1 if len(arms) == 1 else 0.5}
        if np.ptp(values) > 1e-9 * np.abs(values).max():
            edges = np.linspace(columns.min(), columns.max(), 41).tolist()
            ax.hist(values, edges, weights=weight / weight.sum(), label=label, **style)
        else:
            label = f"{label}: {number_text(values[0])} for every row".removeprefix(": ")
            ax.plot(values[[0, 0]], [0, 1], linewidth=6, label=label, **style)
            zero_line(ax, vertical=True)  # which also gives the axis a width
    legend(ax, of_shares=True)
    return ax


def effect_by(
    estimator: Any,
    column: str | int,
    *,
    arm: Any = None,
    n_bins: int = 8,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw the average effect along a column, with its band, beside the model's fitted effects.

    The band joins the doubly robust intervals of `n_bins` equally filled bins. A category shows
    its 20 commonest levels. Rows with no comparable row in the other arm are left out, and a bin
    or level without a finite interval is left blank. With several arms it draws them all, unless
    `arm` names one.
    """
    check_fitted(estimator, CausalEstimator, "causal estimator")
    count(n_bins, "n_bins")
    sample, arms = estimator._sample, chosen_arms(estimator, arm)
    position = find_column(sample.schema, column, "column")
    described, values = sample.schema.columns[position], sample.X[:, position]
    discrete = described.kind == "category" or np.isin(values[~np.isnan(values)], (0, 1)).all()
    bins = _levels(values) if discrete else _bins(described, values, n_bins)
    fitted = _training_effects(estimator).reshape(len(values), -1)
    if discrete:
        ax = axes(ax, effect_name(estimator), described.name)
    else:
        centers, name = _centers(described, values, bins)
        ax = axes(ax, name, effect_name(estimator))

    for index, (k, label) in enumerate(arms.items()):
        scores, color = estimator._scores(k), f"C{index}"
        ends, means = _by_bin(scores, fitted[:, k - 1], bins, level)
        label = label or "average effect"
        if left_out := scores.parts[0].unmatched_share:
            label += f", without {left_out:.0%} unmatched rows"
        if n_blank := np.isnan(ends[0]).sum():
            label += f" ({n_blank} left blank: unknown)"
        model: dict[str, Any] = {"color": "C1" if len(arms) == 1 else color, "zorder": 3}
        model["label"] = "mean fitted effect" * (index == len(arms) - 1)
        if discrete:
            places = np.arange(len(bins)) + 0.6 * ((index + 0.5) / len(arms) - 0.5)
            errors = np.abs(ends[1:] - ends[0])
            ax.errorbar(ends[0], places, xerr=errors, fmt="o", color=color, label=label)
            ax.plot(means, places, "x", **model)
        else:
            band(ax, centers, ends, label, marker="o", color=color)
            ax.plot(centers, means, "--", **model)
    zero_line(ax, vertical=bool(discrete))
    if discrete:
        name_rows(ax, [label_text(described.decode(float(values[rows[0]]))) for rows in bins])
    elif described.kind == "datetime":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    legend(ax, f"with {100 * level:g}% intervals")
    return ax


def importance(estimator: Any, *, n_columns: int = 15, ax: Axes | None = None) -> Axes:
    """Draw a forest's `feature_importances_`, for the `n_columns` most important columns."""
    check_fitted(estimator, ForestEstimator, "forest")
    top = list(importances_of(estimator).items())[: count(n_columns, "n_columns")]
    ax = axes(ax, f"importance for the {effect_name(estimator)}", "")
    ax.barh(np.arange(len(top)), [value for _, value in top])
    name_rows(ax, [name for name, _ in top])
    if not top[0][1]:
        ax.set_xlim(0, 1)
    if doubt := drivers_verdict(estimator):
        ax.set_title(doubt, fontsize="small", wrap=True)
    return ax


def dose_response(
    estimator: Any, doses: ArrayLike | None = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw a `DoseForest`'s `dose_response`, by default at quantiles of the training doses."""
    _check_has(estimator, "dose_response", "DoseForest")
    doses = typical_doses(estimator._sample, 25) if doses is None else np.unique(doses)
    curve = estimator.dose_response(doses, level=level)
    ax = axes(ax, "dose", f"mean of {outcome_name(estimator)}")
    label = f"if every row got that dose, with {100 * level:g}% intervals"
    band(ax, list(curve), interval_ends(curve._entries.values()), label, marker=".")
    legend(ax)
    return ax


def survival_curves(estimator: Any, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """Draw a `CausalSurvivalForest`'s adjusted survival curve for each arm."""
    _check_has(estimator, "survival_curves", "CausalSurvivalForest")
    ax = axes(ax, time_name(estimator._sample), "share without the event")
    for arm, curve in estimator.survival_curves(level=level)._granted().items():
        band(ax, list(curve), interval_ends(curve._entries.values()).clip(0, 1), f"arm {arm}")
    legend(ax, f"adjusted for X, with {100 * level:g}% intervals", of_shares=True)
    return ax


def _check_has(estimator: Any, method: str, owner: str) -> None:
    check_fitted(estimator, CausalEstimator if hasattr(estimator, method) else type(None), owner)


def _training_effects(estimator: Any) -> Floats:
    """Out of bag for a forest, in sample otherwise."""
    sample = estimator._sample
    if isinstance(estimator, ForestEstimator):
        return estimator.oob_prediction_[user_rows(sample)]
    return estimator._predict_encoded(sample.X)


def _by_bin(
    scores: Scores, fitted: Floats, bins: list[Codes], level: float
) -> tuple[Floats, list[float]]:
    """The average effect's `interval_ends` in each bin's matched rows, and its mean fit."""
    matched = scores.parts[0].matched
    members = [rows[matched[rows]] for rows in bins]
    estimates = [attempt("", average_effect, scores.take(rows), "all", level) for rows in members]
    ends = interval_ends(estimates)
    means = [
        np.average(fitted[rows], weights=scores.weight[rows]) if known else np.nan
        for rows, known in zip(members, np.isfinite(ends[0]))
    ]
    return ends, means


def _centers(column: Column, values: Floats, bins: list[Codes]) -> tuple[Any, str]:
    """Where each bin lies on the axis, and that axis's label."""
    centers, name = np.array([np.median(values[rows]) for rows in bins]), column.name
    if column.kind == "datetime":
        centers = centers.astype("datetime64[s]")
    elif column.kind == "duration":
        centers, name = centers / SECONDS_PER_DAY, f"{name} (days)"
    if hidden := np.count_nonzero(~np.isfinite(values)):
        name += f" (not shown: {hidden:,} rows without a finite value)"
    return centers, name


def _levels(values: Floats) -> list[Codes]:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    commonest = np.sort(np.argsort(-counts, kind="stable")[:MOST_LEVELS])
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
