"""What all the fits to one sample's columns share."""

from copy import copy, replace
from functools import cached_property
from typing import Self

import numpy as np

from hterf._forest.grow import Grower
from hterf._learner.problem import Problem
from hterf._learner.trend import TrendFitter


class Learner:
    """The sorted columns that forests grow on, and the bases and folds of trends."""

    def __init__(self, grower: Grower) -> None:
        self.grower, self.sample = grower, grower.sample

    @cached_property
    def trends(self) -> TrendFitter:
        return TrendFitter(self.grower)

    def with_outcome(self, y: np.ndarray) -> Self:
        """The same columns, bases and folds, for a sample with another y."""
        other = copy(self)
        other.sample, other.trends = replace(self.sample, y=y), self.trends
        return other

    def problem(
        self, outcome: np.ndarray, factor: np.ndarray | None = None, side: np.ndarray | None = None
    ) -> Problem:
        """On this sample's weights and clusters. Without a factor, it is a plain regression."""
        factor = np.broadcast_to(1.0, len(outcome)) if factor is None else factor
        return Problem(outcome, factor, self.sample.weight, self.sample.cluster, side)
