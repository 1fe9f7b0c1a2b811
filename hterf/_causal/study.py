"""The seam between the kinds of study and the code that they share.

Every kind of study is the model y = baseline(x) + the sum over j of term_j(treatment) effect_j(x).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hterf._causal.scores import OutcomeScores, Scores
from hterf._input.sample import Sample


@dataclass(frozen=True, eq=False)
class Treatment(ABC):
    """A kind of treatment, with its distribution given x fitted."""

    sample: Sample
    terms: np.ndarray  # (n, J) functions of the treatment, less their overall means
    factors: np.ndarray  # (n, J) the part of each that is as good as random: mean 0 given x
    loadings: np.ndarray  # (J, effects): the effects that are reported, from those of the terms

    def side(self, term: int) -> np.ndarray | None:
        """(n,) bool, if the term is an indicator."""
        return None

    @abstractmethod
    def levels(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The (levels, J) terms at each arm or dose, and those doses."""

    @abstractmethod
    def scores(self, study: Study, arm: int, versus: int) -> Scores: ...

    @abstractmethod
    def outcome_scores(self, study: Study, doses: Sequence[float] | None) -> OutcomeScores: ...


@dataclass(frozen=True, eq=False)
class Study:
    """Each training row's fitted values, from fits that did not see it, in y's units."""

    treatment: Treatment
    baseline: np.ndarray  # (n,)
    effects: np.ndarray  # (n, J)
    residual: np.ndarray  # (n,)

    @property
    def n_effects(self) -> int:
        return self.treatment.loadings.shape[1]

    def scores(self, arm: int = 1, versus: int = 0) -> Scores:
        """Arms are positions in `treatments_`. A study with one effect has only the default."""
        return self.treatment.scores(self, arm, versus)

    def outcome_scores(self, doses: Sequence[float] | None = None) -> OutcomeScores:
        return self.treatment.outcome_scores(self, doses)
