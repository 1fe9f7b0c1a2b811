"""The three kinds of forest: what each splits on, and how its nodes' sums become estimates."""

from typing import NamedTuple

import numpy as np

from hterf._forest.grow import Target
from hterf._kernels.nodes import nearest_usable
from hterf._splitter import Criterion

# Variances are held in y's units, so their squares must stay within floating point.
SMALLEST_SPAN, LARGEST_SPAN = 1e-100, 1e100


def check_span(values: np.ndarray, name: str) -> None:
    """Refuse values that vary too much or too little for a variance in their units."""
    span = float(values.max()) - float(values.min())
    if span and not SMALLEST_SPAN < span < LARGEST_SPAN:
        raise ValueError(
            f"{name} spans {span:.3g}, outside {SMALLEST_SPAN:g} to {LARGEST_SPAN:g}. Rescale it."
        )


class Scale(NamedTuple):
    """y = center + unit z, where z has mean 0 and variance 1. A constant y has unit 0."""

    center: float
    unit: float

    @classmethod
    def of(cls, y: np.ndarray, weight: np.ndarray) -> Scale:
        if y.min() == y.max():
            return cls(float(y[0]), 0.0)
        check_span(y, "y")
        shifted = y - y[0]  # exact under a large common offset
        mean = np.average(shifted, weights=weight)
        deviation = np.sqrt(np.average((shifted - mean) ** 2, weights=weight))
        return cls(float(y[0] + mean), float(deviation))

    def standardise(self, y: np.ndarray) -> np.ndarray:
        return (y - self.center) / (self.unit or np.inf)


def mean_target(
    outcome: np.ndarray, weight: np.ndarray, variance: np.ndarray | None = None
) -> Target:
    """CART. A node's outputs are its mean outcome and its effective number of rows."""
    return Target(Criterion.VARIANCE, outcome, weight, _mean_sums, _solve_mean, variance=variance)


def _mean_sums(rows: Target) -> list[np.ndarray]:
    variance = rows.weight**2 if rows.variance is None else rows.variance
    return [rows.weight, rows.weight * rows.outcome, variance]


def _solve_mean(jump: np.ndarray, sums: np.ndarray) -> np.ndarray:
    weight, outcome, squares = _inherit(jump, sums, sums[:, 0] > 0)
    return np.column_stack([_ratio(outcome, weight), _ratio(weight**2, squares)])


def difference_target(
    outcome: np.ndarray, weight: np.ndarray, treated: np.ndarray, criterion: Criterion
) -> Target:
    """HTERF. A node's outputs are its difference of means and its effective number of rows.

    That number is the size of an unweighted 50/50 trial whose difference is as precise.
    """
    return Target(criterion, outcome, weight, _difference_sums, _solve_difference, treated)


def _difference_sums(rows: Target) -> list[np.ndarray]:
    treated = rows.weight * rows.treated
    arms = treated, rows.weight - treated
    return [*arms, *(arm * factor for factor in (rows.outcome, rows.weight) for arm in arms)]


def _solve_difference(jump: np.ndarray, sums: np.ndarray) -> np.ndarray:
    has_both_arms = (sums[:, 0] > 0) & (sums[:, 1] > 0)
    weight, outcome, squares = _inherit(jump, sums, has_both_arms).reshape(3, 2, -1)
    means, variances = _ratio(outcome, weight), _ratio(squares, weight**2)
    return np.column_stack([means[0] - means[1], _ratio(4.0, variances[0] + variances[1])])


def slope_target(
    outcome: np.ndarray, weight: np.ndarray, treated: np.ndarray, dose: np.ndarray
) -> Target:
    """GRF. A node's outputs are its rows' means of weight x (1, w, y, w y, w w).

    Dividing by the rows and not by their weight keeps small leaves from undoing the weights.
    """
    return Target(Criterion.VARIANCE, outcome, weight, _moment_sums, _solve_moments, treated, dose)


def _moment_sums(rows: Target) -> list[np.ndarray]:
    w, y = rows.dose, rows.outcome
    assert w is not None
    return [np.ones(len(y)), *(rows.weight * factor for factor in (1, w, y, w * y, w * w))]


def _solve_moments(jump: np.ndarray, sums: np.ndarray) -> np.ndarray:
    sums = _inherit(jump, sums, sums[:, 0] > 0)
    return np.ascontiguousarray(_ratio(sums[1:], sums[0]).T)


def _inherit(jump: np.ndarray, sums: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """(k, nodes) sums, each node's own or its nearest usable ancestor's."""
    return np.ascontiguousarray(sums.take(nearest_usable(jump, usable.view(np.uint8)), axis=0).T)


def _ratio(numerator: np.ndarray | float, denominator: np.ndarray) -> np.ndarray:
    """The quotient, and 0 where even a root has no rows."""
    return numerator / np.where(denominator > 0, denominator, np.inf)
