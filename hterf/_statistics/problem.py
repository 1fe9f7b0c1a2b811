"""The least-squares problem that every step of CausalForest solves, and its solutions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hterf._scoring.model import Ensemble

NEGLIGIBLE = 1e-24  # a mean square that is rounding, since outcomes have variance 1


@dataclass(frozen=True, eq=False)
class Fit:
    """A function of x, and its value at each training row when fitted without that row."""

    model: Ensemble
    held_out: np.ndarray

    def __add__(self, other: "Fit") -> "Fit":
        return Fit(Ensemble.sum([self.model, other.model]), self.held_out + other.held_out)

    def __mul__(self, factor: float) -> "Fit":
        return Fit(self.model.scaled(factor), self.held_out * factor)

    @property
    def is_constant(self) -> bool:
        return self.model.forest.n_trees == len(self.model.trend.columns) == 0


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
    treated: np.ndarray | None = None  # set if f is an effect

    @cached_property
    def precision(self) -> np.ndarray:
        """How much each row says about f."""
        return self.weight * self.factor**2

    @cached_property
    def pull(self) -> np.ndarray:
        """Minus half the gradient of the loss at f = 0."""
        return self.weight * self.factor * self.outcome

    @cached_property
    def loss(self) -> float:
        """The mean loss at f = 0."""
        return float(self.weight @ self.outcome**2 / self.weight.sum())

    def less(self, fit: Fit) -> "Problem":
        """The problem that remains after a fit."""
        return replace(self, outcome=self.outcome - self.factor * fit.held_out)

    def constant(self, value: float) -> Fit:
        return Fit(Ensemble(float(value)), np.full(len(self.outcome), value))

    def best_constant(self) -> Fit:
        return self.constant(self.pull.sum() / self.precision.sum())

    def centred(self, fit: Fit) -> Fit:
        """The fit less its mean, which makes it orthogonal to a constant."""
        return fit + self.constant(-(self.precision @ fit.held_out) / self.precision.sum())

    def variance_of_sum(self, terms: np.ndarray) -> float:
        """Of terms with mean 0, one for each row: robust to clusters and to unequal noise."""
        sums = terms if self.cluster is None else np.bincount(self.cluster, terms)
        return float(sums @ sums)

    def slope(self, direction: np.ndarray) -> tuple[float, float]:
        """The best multiple of `direction`, and its standard error."""
        information = float(self.precision @ direction**2)
        if information <= NEGLIGIBLE * self.precision.sum():
            return 0.0, np.inf
        slope = float(self.pull @ direction) / information
        terms = direction * (self.pull - slope * self.precision * direction)
        return slope, max(np.sqrt(self.variance_of_sum(terms)) / information, NEGLIGIBLE)
