"""How far a dose varies among rows that are alike, and where it does not."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import isotonic_regression

from hterf._learner.learner import Learner
from hterf._learner.mean import fit_regression
from hterf._learner.problem import NEGLIGIBLE, Fit
from hterf._learner.spread import LEAST_INFORMATION

MOST_EXPLAINED = 0.04  # of departures that are real, and not the error of the dose's fitted mean


@dataclass(frozen=True, eq=False)
class DoseSpread:
    """Least squares orders the rows well, but errs as much on small variances as on large.

    So the variance is a rising function of the fitted size, through the mean squares of its bins.
    """

    size: Fit  # the mean absolute departure from the mean dose, given x
    sizes: np.ndarray  # of the bins
    variances: np.ndarray
    fixed: float  # the variance up to which a dose does not vary at all

    @classmethod
    def fit(cls, learner: Learner, departures: np.ndarray) -> Self:
        size = fit_regression(learner, np.abs(departures), rough=True)
        weight, fitted = learner.sample.weight, size.held_out
        edges = np.quantile(fitted, np.linspace(0, 1, int(np.cbrt(len(fitted))) + 1)[1:-1])
        cell = np.unique(edges.searchsorted(fitted), return_inverse=True)[1]
        total, sizes, squares = (np.bincount(cell, weight * x) for x in (1, fitted, departures**2))
        variances = isotonic_regression(squares / total, weights=total).x
        small = LEAST_INFORMATION * np.average(np.abs(departures), weights=weight) ** 2
        # Small departures are real, as a cheap product's prices are, unless x still predicts them.
        own, fixed = departures * (np.interp(fitted, sizes / total, variances) <= small), 0.0
        if own.any():
            left = own - fit_regression(learner, own, rough=True).held_out
            fixed = small * (left.var() < (1 - MOST_EXPLAINED) * own.var())
        fixed = max(fixed, NEGLIGIBLE)
        return cls(size, sizes / total, variances, fixed)

    def variance(self, size: np.ndarray) -> np.ndarray:
        return np.maximum(np.interp(size, self.sizes, self.variances), self.fixed)
