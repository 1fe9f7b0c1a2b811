"""Estimates with errors: the leave-one-cluster-out jackknife in closed form, and t intervals.

Without clusters, each row is a cluster of its own. Everything takes time linear in the rows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit, xlog1py

from hterf._input import arguments

type Floats = NDArray[np.float64]
type Mask = NDArray[np.bool_]
type Codes = NDArray[np.intp]
type Rowset = Codes | slice

# A cluster with more leverage than this decides an estimate alone, and leaves no error to measure.
MAX_LEVERAGE = 1 - 1e-6


class NotEstimable(ValueError):
    """The rows at hand cannot support an estimate. The message is a clause for `estimating`."""


@contextmanager
def estimating(what: str, advice: str = "") -> Iterator[None]:
    """Turn NotEstimable into an error that names what was asked for."""
    try:
        yield
    except NotEstimable as reason:
        raise ValueError(f"Cannot estimate {what}: {reason}. {advice}".strip()) from None


@dataclass(frozen=True, repr=False)
class Estimate:
    """A number with its uncertainty.

    `float(estimate)` and `f"{estimate:.1%}"` give the number. `100 * estimate` changes the unit.

    Attributes
    ----------
    estimate, std_error : float
    lower, upper : float
        The ends of the interval at `level`. With a weak instrument they are infinite.
    p_value : float
        Two-sided, against no effect: 0, or 1 for a ratio.
    degrees_of_freedom : float
        Small where few clusters, or few rows of an arm, carry the estimate.
    level : float
    unmatched_share : float
        The share of the population that has no comparable row in the other arm. Its effect is
        extrapolated, and `std_error` allows for that.
    """

    estimate: float
    std_error: float
    lower: float
    upper: float
    p_value: float
    degrees_of_freedom: float
    level: float
    unmatched_share: float = 0.0

    def __float__(self) -> float:
        return self.estimate

    def __format__(self, spec: str) -> str:
        return format(self.estimate, spec) if spec else repr(self)

    def __mul__(self, factor: float) -> Estimate:
        if not isinstance(factor, Real):
            return NotImplemented
        if not (factor := float(factor)) or not math.isfinite(factor):
            raise ValueError(f"An Estimate's scale must be finite and not 0, but is {factor}.")
        lower, upper = sorted([self.lower * factor, self.upper * factor])
        error = self.std_error * abs(factor)
        return replace(
            self, estimate=self.estimate * factor, std_error=error, lower=lower, upper=upper
        )

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Estimate:
        return self * (1 / divisor)

    def __neg__(self) -> Estimate:
        return self * -1

    def __repr__(self) -> str:
        value, error, lower, upper = self._rounded()
        unmatched = f"; {self.unmatched_share:.1%} unmatched" if self.unmatched_share else ""
        return (
            f"{value} (std. error {error}, {100 * self.level:g}% interval [{lower}, {upper}], "
            f"{p_text(self.p_value)}{unmatched})"
        )

    def _rounded(self) -> list[str]:
        values = (self.estimate, self.std_error, self.lower, self.upper)
        return [format(value, self._rounding()) for value in values]

    def _rounding(self) -> str:
        """The format that goes down to the error's second significant digit."""
        if not 1e-7 < self.std_error < 1e9:
            return ".4g"
        return f"z.{max(0, 1 - math.floor(math.log10(self.std_error)))}f"


def p_text(p_value: float) -> str:
    return "p < 0.0001" if p_value < 0.0001 else f"p = {p_value:.2g}"


@dataclass(frozen=True, eq=False)
class Statistic:
    """An estimate before it has an interval, in the form in which two can be combined."""

    value: float
    errors: Floats  # (G,) by cluster: their squares sum to the sampling variance
    allowance: float  # further variance, independent of any other statistic's
    degrees: float
    unmatched: float = 0.0

    @property
    def variance(self) -> float:
        return float(self.errors @ self.errors) + self.allowance

    def estimate(self, level: float, bound: float = math.inf) -> Estimate:
        return t_estimate(self.value, self.variance, self.degrees, level, self.unmatched, bound)


def covariance_of(*statistics: Statistic) -> Floats:
    errors = np.array([each.errors for each in statistics])
    return errors @ errors.T + np.diag([each.allowance for each in statistics])


def critical_value(degrees: float, level: float) -> float:
    return float(stdtrit(degrees, (1 + arguments.share(level, "level", up_to_one=False)) / 2))


def t_estimate(
    value: float,
    variance: float,
    degrees: float,
    level: float,
    unmatched_share: float = 0.0,
    bound: float = math.inf,
) -> Estimate:
    """Build the t interval and test, for a quantity known to lie within +-bound."""
    error = math.sqrt(variance)
    reach = critical_value(degrees, level) * error
    p_value = 2 * stdtr(degrees, -abs(value) / error) if error else value == 0
    value, lower, upper = np.clip([value, value - reach, value + reach], -bound, bound).tolist()
    return Estimate(
        value, error, lower, upper, float(p_value), degrees, level, float(unmatched_share)
    )


def fieller(
    values: Sequence[float],
    covariance: Floats,
    degrees: float,
    level: float,
    unmatched_share: float = 0.0,
    null: float = 0.0,
) -> Estimate:
    """The ratio a / b of two values, with every r for which a - r b cannot be told from 0.

    For an instrument, that inverts the Anderson-Rubin test. Where b cannot be told from 0, those r
    reach both infinities, and the interval is the whole line.
    """
    a, b = map(float, values)

    def variance_at(r: float) -> float:
        return max(float(np.dot([1, -r], covariance) @ [1, -r]), 0.0)

    test = t_estimate(a - null * b, variance_at(null), degrees, level, unmatched_share)
    ratio, squared = a / b if b else math.nan, critical_value(degrees, level) ** 2
    curvature = b**2 - squared * covariance[1, 1]
    if curvature <= 0:
        return replace(test, estimate=ratio, std_error=math.inf, lower=-math.inf, upper=math.inf)
    # With r = ratio + d, the ends solve d^2 b^2 = t^2 var(a - r b), a quadratic in d.
    shift = squared * (ratio * covariance[1, 1] - covariance[0, 1]) / curvature
    reach = math.sqrt(shift**2 + squared * variance_at(ratio) / curvature)
    lower, upper = float(ratio + shift - reach), float(ratio + shift + reach)
    error = math.sqrt(variance_at(ratio)) / abs(b)
    return replace(test, estimate=ratio, std_error=error, lower=lower, upper=upper)


def ratio_of(top: Statistic, bottom: Statistic, level: float, null: float = 0.0) -> Estimate:
    degrees, unmatched = min(top.degrees, bottom.degrees), max(top.unmatched, bottom.unmatched)
    values = top.value, bottom.value
    return fieller(values, covariance_of(top, bottom), degrees, level, unmatched, null)


def simultaneous(estimate_at: Callable[[float], Estimate], level: float, count: int) -> Estimate:
    """One of `count` estimates whose intervals hold all at once, by Sidak's inequality."""
    one = estimate_at(arguments.share(level, "level", up_to_one=False) ** (1 / count))
    return replace(one, level=level, p_value=float(-np.expm1(xlog1py(count, -one.p_value))))


def cluster_totals(values: Floats, cluster: Codes | None) -> Floats:
    """Sum (n,) values within clusters, whose codes are 0..G-1."""
    return values if cluster is None else np.bincount(cluster, values).astype(float, copy=False)


def jackknife_variance(shifts: Floats) -> float:
    """The variance, from how far the estimate moves as each of the (G,) clusters is left out."""
    return float(shifts @ shifts) * (len(shifts) - 1) / len(shifts)


def jackknife_errors(shifts: Floats, inflation: float) -> Floats:
    """The shifts, scaled so that their squares sum to the variance."""
    return shifts * math.sqrt(inflation * (len(shifts) - 1) / len(shifts))


def degrees_of_freedom(weight: Floats, cluster: Codes | None) -> float:
    """Satterthwaite's count for an estimate whose noise is the sum of weight * (a row's noise).

    With v the variance that a cluster adds, it is (sum v)^2 / sum v^2 - 1: G - 1 for equal
    clusters, and about the number of treated rows where those are rare.
    """
    totals = cluster_totals(np.abs(weight), cluster)
    if not totals.any():
        return max(len(totals) - 1.0, 1.0)
    variances = (totals / totals.max()) ** 2
    return max(float(variances.sum() ** 2 / (variances @ variances)) - 1, 1.0)


def weighted_mean(values: Floats, weight: Floats, cluster: Codes | None) -> tuple[float, Floats]:
    """Return the mean, and the (G,) shifts in it as each cluster is left out."""
    return ratio_of_sums(weight * values, weight, cluster)


def ratio_of_sums(gradient: Floats, hessian: Floats, cluster: Codes | None) -> tuple[float, Floats]:
    """The same for sum(gradient) / sum(hessian), such as a slope through the origin."""
    total = hessian.sum()
    leverage = cluster_totals(hessian, cluster) / total
    if leverage.max() > MAX_LEVERAGE:
        raise NotEstimable(f"it rests on a single {'row' if cluster is None else 'cluster'}")
    ratio = float(gradient.sum() / total)
    return ratio, cluster_totals(gradient - ratio * hessian, cluster) / (total * (1 - leverage))
