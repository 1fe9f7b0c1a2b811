"""The least-squares problem that every step of CausalForest solves, and its solutions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hterf._scoring.model import Ensemble

NEGLIGIBLE = 1e-22  # a mean square that is rounding, since outcomes have variance 1
HUBER_ROUNDS = 8  # each takes most of a wild row's pull off the constant
STEEPEST = 3.0  # the most that a held-out slope may stretch a fit


@dataclass(frozen=True, eq=False)
class Fit:
    """A function of x, and its value at each training row when fitted without that row."""

    held_out: np.ndarray
    constant: float
    parts: dict[Ensemble, float]  # with their multiples, so that a part used twice is kept once

    @classmethod
    def of(cls, model: Ensemble, held_out: np.ndarray) -> Fit:
        return cls(held_out, 0.0, {model: 1.0})

    def __add__(self, other: Fit | float) -> Fit:
        if not isinstance(other, Fit):
            return Fit(self.held_out + other, self.constant + other, self.parts)
        parts = {
            part: self.parts.get(part, 0) + other.parts.get(part, 0)
            for part in self.parts | other.parts
        }
        return Fit(self.held_out + other.held_out, self.constant + other.constant, parts)

    def __mul__(self, factor: float) -> Fit:
        parts = {part: multiple * factor for part, multiple in self.parts.items() if factor}
        return Fit(self.held_out * factor, self.constant * factor, parts)

    def __sub__(self, other: Fit) -> Fit:
        return self + other * -1

    def toward(self, other: Fit, share: float) -> Fit:
        return other * share + self * (1 - share)

    def model(self) -> Ensemble:
        parts = [part.scaled(multiple) for part, multiple in self.parts.items()]
        return Ensemble.sum([Ensemble(float(self.constant)), *parts])


@dataclass(frozen=True, eq=False)
class Problem:
    """Find the f that minimises the sum of weight (outcome - factor f(x))^2.

    With factor 1, f is a conditional mean. With outcome y - m and factor w - e, this is the
    R-loss, and f is the effect.
    """

    outcome: np.ndarray
    factor: np.ndarray
    weight: np.ndarray
    cluster: np.ndarray | None
    side: np.ndarray | None = None  # bool, where the factor is an indicator less its mean
    multiples: tuple[float, ...] = ()  # of a curve of f, that the baseline's curve may be

    @cached_property
    def hessian(self) -> np.ndarray:
        """How much each row says about f."""
        return self.weight * self.factor**2

    @cached_property
    def gradient(self) -> np.ndarray:
        """Minus half the gradient of the loss at f = 0."""
        return self.weight * self.factor * self.outcome

    @cached_property
    def loss(self) -> float:
        """The mean loss at f = 0."""
        return float(self.weight @ self.outcome**2 / self.weight.sum())

    def less(self, fit: Fit) -> Problem:
        """The problem that remains after a fit."""
        return self._with_outcome(self.outcome - self.factor * fit.held_out)

    def _with_outcome(self, outcome: np.ndarray) -> Problem:
        other = replace(self, outcome=outcome)
        vars(other)["hessian"] = self.hessian  # the same, so it is computed and kept once
        return other

    def constant(self, value: float) -> Fit:
        return Fit(np.full(len(self.outcome), float(value)), value, {})

    def best_constant(self) -> Fit:
        return self.constant(self.weight * self.factor @ self.outcome / self.hessian.sum())

    def centered(self) -> Problem:
        return self.less(self.best_constant())

    def levelled(self, fit: Fit) -> Fit:
        """The fit, plus the constant that it leaves."""
        return fit + self.less(fit).best_constant()

    def winsorized(self) -> Problem:
        """The problem with wild residuals cut back, so that a few rows cannot set a fit's shape.

        The cut c solves sum min(residual^2, c^2) = c^2 log n (Wang, Zheng, Zhou and Zhou, 2021).
        That is about 14 deviations out on 1,500 rows, and further on more.
        """
        robust, count = self, np.log(len(self.outcome) + 1)
        for _ in range(HUBER_ROUNDS):
            fitted = self.factor * robust.best_constant().constant
            squares = (self.outcome - fitted) ** 2
            largest = np.sort(np.partition(squares, -int(count))[-int(count) :])[::-1]
            rest = np.maximum(squares.sum() - largest.cumsum() + largest, 0)
            cut = np.sqrt((rest / (count - np.arange(len(rest)))).min())
            if cut**2 >= largest[0]:
                break
            robust = self._with_outcome(self.outcome.clip(fitted - cut, fitted + cut))
        return robust

    def inner(self, one: Fit, other: Fit) -> float:
        return float(self.hessian @ (one.held_out * other.held_out) / self.hessian.sum())

    def variance_of_sum(self, terms: np.ndarray) -> float:
        """Of terms with mean 0, one for each row: robust to clusters and to unequal noise."""
        sums = terms if self.cluster is None else np.bincount(self.cluster, terms)
        return float(sums @ sums)

    @property
    def variance_of_mean(self) -> float:
        """That of the best constant, if it is near 0. No fit can do better."""
        return self.variance_of_sum(self.gradient) / self.hessian.sum() ** 2

    def slope(self, direction: np.ndarray) -> tuple[float, float]:
        """The best multiple of `direction`, and its standard error, which may be infinite."""
        information = float(self.hessian @ direction**2)
        if information <= NEGLIGIBLE * self.hessian.sum() or self.loss <= NEGLIGIBLE:
            return 0.0, np.inf
        slope = float(self.gradient @ direction) / information
        terms = direction * (self.gradient - slope * self.hessian * direction)
        return slope, max(np.sqrt(self.variance_of_sum(terms)) / information, NEGLIGIBLE)

    def step(self, direction: Fit) -> Step:
        direction += -float(self.hessian @ direction.held_out / self.hessian.sum())
        return Step(direction, *self.slope(direction.held_out))


def kept_share(z: float, least_z: float) -> float:
    """1 - (least_z / z)^2, or 0: a weight that rises smoothly with the evidence."""
    return 1 - (least_z / max(abs(z), least_z)) ** 2


@dataclass(frozen=True, eq=False)
class Step:
    """A centered direction in which a fit might move, and the held-out evidence for it."""

    direction: Fit
    slope: float
    error: float

    @property
    def z(self) -> float:
        return self.slope / self.error

    def kept(self, least_z: float) -> float:
        return kept_share(self.z, least_z)

    def beyond(self, least_z: float) -> Fit:
        """The step, with its slope shrunk by that weight."""
        return self.direction * (self.slope * self.kept(least_z))

    def forward(self) -> Fit:
        """The same for a direction that was fitted to this problem, so its slope is near 1."""
        return self.direction * (min(max(self.slope, 0), STEEPEST) * self.kept(1))
