"""How far a hidden confounder could move the average effect.

Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, "Long Story Short": if it explains a share c_y
of the residuals' variance, and a share c_w of the variance that the representer would have with
it, then

    |bias| <= sqrt(c_y c_w / (1 - c_w)) S,   where S^2 = E[residual^2] E[representer^2].

With an instrument, that bounds the instrument's effect on y - effect x treatment, which is 0.
"""

import math
from copy import replace
from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy.optimize import brentq

from hterf._causal.scores import Scores
from hterf._inference.averages import estimate_of, means_of
from hterf._inference.estimates import (
    Estimate,
    Floats,
    Statistic,
    critical_value,
    fieller,
    jackknife_errors,
    ratio_of,
    weighted_mean,
)
from hterf._inference.tables import Block, Report, Table


@dataclass(frozen=True)
class Bounds:
    """Where the average effect lies, if a hidden confounder is at most this strong.

    Attributes
    ----------
    outcome_share, treatment_share : float
        Its strength, as given to `Sensitivity.bounds`.
    lowest, highest : float
        How far it could have moved the estimate.
    lower, upper : float
        The same, widened for sampling error.
    """

    outcome_share: float
    treatment_share: float
    lowest: float
    highest: float
    lower: float
    upper: float


class Sensitivity(Report):
    """What it would take for a confounder that is not in X to explain the average effect.

    Attributes
    ----------
    average_effect : Estimate
    robustness_value : float
        The share, 0 to 1, of what X leaves unexplained in both the outcome and the treatment that
        a confounder must explain to bring the estimate to 0.
    robustness_value_with_error : float
        The share that brings its interval to 0. It is 0 if the interval holds 0 already.
    benchmarks : dict
        For each column named, the `Bounds` for a hidden confounder as strong as that column.
    """

    def __init__(self, scores: Scores, target: str, level: float) -> None:
        self._averages = means_of(scores, target, "difference")
        self._bound = scores.bound
        self.average_effect = estimate_of(self._averages, level, self._bound)
        self.benchmarks: dict[str, Bounds] = {}
        self._parts, self._target, self._level = scores.parts, target, level
        effect, scale = self._averages[0], self._scale(scores.parts[0].residual)
        sign = math.copysign(1, effect.value)

        def clearance(strength: float) -> float:
            interval = _shifted(effect, scale, -sign * strength).estimate(level)
            return min(sign * interval.lower, sign * interval.upper)

        erasing = reaching = abs(effect.value) / scale.value if scale.value else 0.0
        if clearance(0) <= 0:
            reaching = 0.0
        elif clearance(erasing) < 0:
            reaching = brentq(clearance, 0, erasing)
        else:  # There is no noise for a confounder to explain.
            erasing = reaching = math.inf
        self.robustness_value = _equal_share(erasing)
        self.robustness_value_with_error = _equal_share(reaching)

    def bounds(self, outcome_share: float, treatment_share: float | None = None) -> Bounds:
        """Bound the average effect, under the most harmful confounder of a stated strength.

        Parameters
        ----------
        outcome_share : float
            The share of the outcome's unexplained variance that it explains, from 0 to 1.
        treatment_share : float, optional
            The share of the variance of the weights, such as 1 / e and -1 / (1 - e), that is
            missed without it. For a dose, the share of its unexplained variance. By default the
            same as `outcome_share`.
        """
        treatment_share = outcome_share if treatment_share is None else treatment_share
        for name, share in {"outcome": outcome_share, "treatment": treatment_share}.items():
            if not (isinstance(share, Real) and 0 <= share < 1):
                raise ValueError(f"{name}_share must be in [0, 1), as 0.05 for 5%, not {share!r}.")
        strength = math.sqrt(outcome_share * treatment_share / (1 - treatment_share))
        low, high = self._extremes(strength)
        return Bounds(
            outcome_share, treatment_share, low.estimate, high.estimate, low.lower, high.upper
        )

    def _extremes(self, strength: float) -> list[Estimate]:
        """The estimate, less and plus the largest bias."""
        effect, residual = self._averages[0], self._parts[0].residual
        if len(self._parts) == 1:
            scale = self._scale(residual)
            shifted = [_shifted(effect, scale, sign * strength) for sign in (-1, 1)]
            return [each.estimate(self._level, self._bound) for each in shifted]

        # The effects r with |a - r b| <= strength S(r) are a Fieller interval, S^2 its variance.
        stage, scores = self._averages[1], self._parts[0]
        residuals = np.array([residual, self._parts[1].residual])
        moments = residuals * scores.weight @ residuals.T / scores.weight.sum()
        moments *= scores.inflation * second_moments(scores, self._target)[1]
        factor = (strength / critical_value(math.inf, self._level)) ** 2
        ends = fieller((effect.value, stage.value), factor * moments, math.inf, self._level)

        def widened(end: float) -> Estimate:
            if math.isinf(end):
                return replace(ends, estimate=end)
            bias = math.copysign(strength, end * stage.value - effect.value)
            scale = self._scale(np.dot([1, -end], residuals))
            return ratio_of(_shifted(effect, scale, bias), stage, self._level)

        return [widened(ends.lower), widened(ends.upper)]

    def _scale(self, residual: Floats) -> Statistic:
        """S, with its sampling error."""
        scores = self._parts[0]
        (noise, noise_shifts), (spread, spread_shifts) = (
            weighted_mean(each**2, scores.weight, scores.cluster)
            for each in (residual, scores.representer_for(self._target))
        )
        value = math.sqrt(scores.inflation * noise * spread)
        shifts = value / 2 * (noise_shifts / (noise or math.inf) + spread_shifts / spread)
        return Statistic(value, jackknife_errors(shifts, scores.inflation), 0.0, math.inf)

    def _verdict(self) -> str:
        if not self.robustness_value_with_error:
            return "The average effect cannot be told from 0, even with no hidden confounder."
        assigned = "instrument" if len(self._parts) == 2 else "treatment"
        return (
            f"To erase the average effect, a hidden confounder must explain "
            f"{self.robustness_value:.1%} of what X leaves unexplained in both the outcome and the "
            f"{assigned}; to bring its interval to 0, {self.robustness_value_with_error:.1%}."
        )

    def _blocks(self) -> list[Block]:
        header = ["as strong as", "outcome share", "treatment share", "bounds", "with error"]
        number = self.average_effect._rounding()
        rows = [
            [
                name,
                f"{each.outcome_share:.1%}",
                f"{each.treatment_share:.1%}",
                f"[{each.lowest:{number}}, {each.highest:{number}}]",
                f"[{each.lower:{number}}, {each.upper:{number}}]",
            ]
            for name, each in self.benchmarks.items()
        ]
        text = f"Average effect: {self.average_effect}\n{self._verdict()}"
        return [text, Table(header, rows)] if rows else [text]


def second_moments(scores: Scores, target: str) -> Floats:
    """E[residual^2] and E[representer^2]."""
    squares = np.square([scores.residual, scores.representer_for(target)])
    return np.average(squares, axis=1, weights=scores.weight)


def strength_of(full: Scores, without: Scores, target: str) -> tuple[float, float]:
    """The shares of a confounder that would add as much as some columns did to a fit without."""
    (noise, spread), (more_noise, less_spread) = (
        second_moments(each.parts[0], target) for each in (full, without)
    )
    shares = [(more_noise - noise) / (noise or math.inf), 1 - less_spread / spread]
    outcome, treatment = np.clip(shares, 0, np.nextafter(1, 0)).tolist()
    return outcome, treatment


def _shifted(effect: Statistic, scale: Statistic, strength: float) -> Statistic:
    errors = effect.errors + strength * scale.errors
    return replace(effect, value=effect.value + strength * scale.value, errors=errors)


def _equal_share(strength: float) -> float:
    """The c with c^2 / (1 - c) = strength^2."""
    return 2 / (1 + math.hypot(1, 2 / strength)) if strength else 0.0
