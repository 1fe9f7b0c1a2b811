"""Plots of fitted estimators and of their evaluations. They need the extra `plot`.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from hterf.plot._checks import balance, overlap
from hterf.plot._effects import dose_response, effect_by, effects, importance, survival_curves
from hterf.plot._evaluations import calibration, gain_curve, qini, toc

__all__ = [
    "balance",
    "calibration",
    "dose_response",
    "effect_by",
    "effects",
    "gain_curve",
    "importance",
    "overlap",
    "qini",
    "survival_curves",
    "toc",
]
