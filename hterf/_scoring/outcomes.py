"""Each row's mean outcome under each arm or dose, kept within the outcome's range."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from hterf._input.values import show
from hterf._scoring.forest import Cells
from hterf._scoring.model import Model, Outcomes, SlopeModel, SumModel, clipped

RECENTERING_STEPS = 8


def predict_outcomes(model: Model, cells: Cells, doses: Any, n_jobs: int | None) -> np.ndarray:
    """(rows, arms), whose differences from the control are `predict`; or (rows, doses)."""
    if isinstance(model, SlopeModel) or model.outcomes is None:
        raise ValueError(
            "This model holds effects alone, and no outcomes. A CausalForest, a "
            "CausalSurvivalForest and a DoseForest without modifiers have them. If it is from a "
            "file of format 1, fit it again and save it with this release."
        )
    return _bounded(model.outcomes, *_unbounded(model, model.outcomes, cells, doses, n_jobs))


def _unbounded(
    model: SumModel, outcomes: Outcomes, cells: Cells, doses: Any, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The outcomes, as a part that may move to stay in range and a part that may not."""
    values = cache(lambda term: term.mean.predict(cells, n_jobs))
    baseline = values(outcomes.baseline)[:, None]
    if outcomes.doses is not None:
        offsets = offsets_at(outcomes.offsets, outcomes.doses, doses)
        return baseline + model.combine(values, offsets.T), np.zeros((1, 1))
    if doses is not None:
        raise ValueError("This model's treatment is not a dose. Call predict_outcomes(X) alone.")
    effects = clipped(model.combine(values, model.loadings), model.bound)
    control = baseline + model.combine(values, outcomes.offsets[:1].T)
    return control, np.pad(effects, ((0, 0), (1, 0)))


def _bounded(outcomes: Outcomes, x: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """All arms move together, unless they lie further apart than the range is wide."""
    low = outcomes.low - effects.min(axis=1, keepdims=True)
    high = outcomes.high - effects.max(axis=1, keepdims=True)
    gap = np.maximum(low - high, 0) / 2
    low, high = low - gap, high + gap
    if softness := outcomes.softness:  # a clip whose corners are rounded into hyperbolas
        x = (low + high + np.hypot(x - low, softness) - np.hypot(x - high, softness)) / 2
    margin = math.ulp(1) * bool(softness)  # for effects that leave no room
    return np.clip(np.clip(x, low, high) + effects, outcomes.low + margin, outcomes.high - margin)


def with_calibrated_risks(
    model: SumModel, outcomes: Outcomes, cells: Cells, n_rows: int
) -> Outcomes:
    """For chances, given some of the training rows.

    Not even the event rate is known to within two of its standard errors, so a risk bends away
    from 0 and 1 at that distance. The baseline then moves to keep the mean risk as it was fitted.
    """
    doses = None if outcomes.doses is None else [np.median(outcomes.doses)]
    x, effects = _unbounded(model, outcomes, cells, doses, 1)
    mean, shift = np.mean(x + effects).clip(1 / n_rows, 1 - 1 / n_rows), 0.0
    outcomes = replace(outcomes, softness=2 * math.sqrt(mean * (1 - mean) / n_rows))
    for _ in range(RECENTERING_STEPS):  # the slope is at most 1, so no step overshoots
        shift += mean - _bounded(outcomes, x + shift, effects).mean()
    baseline = outcomes.baseline.mean
    baseline = replace(baseline, constant=float(baseline.constant + shift))
    return replace(outcomes, baseline=replace(outcomes.baseline, mean=baseline))


def offsets_at(offsets: np.ndarray, knots: Any, doses: Any) -> np.ndarray:
    """(doses, terms) the rows of `offsets`, interpolated."""
    span = f"from {knots[0]:g} to {knots[-1]:g}"
    try:
        wanted = np.atleast_1d(np.asarray(doses, np.float64))
    except TypeError, ValueError:
        wanted = np.empty(0)
    if doses is None or wanted.ndim != 1 or not len(wanted):
        raise ValueError(f"doses must be a list of numbers {span}, not {show(doses)}.")
    if len(outside := wanted[~((knots[0] <= wanted) & (wanted <= knots[-1]))]):
        raise ValueError(
            f"The model was fitted on doses {span}, so it says nothing of {outside[0]:g}. "
            "Ask for doses in that range."
        )
    return np.column_stack([np.interp(wanted, knots, column) for column in offsets.T])
