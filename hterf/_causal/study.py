"""The seam between the kinds of study and the code that they share.

Every kind of study is the model y = baseline(x) + the sum over j of term_j(treatment) effect_j(x).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from hterf._causal.adjustment import Adjustment
from hterf._causal.scores import OutcomeScores, Scores
from hterf._input.sample import Sample
from hterf._learner.learner import Learner

type Center = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Treatment(ABC):
    """A kind of treatment, with its distribution given x fitted."""

    sample: Sample
    terms: np.ndarray  # (n, J) functions of the treatment, less their overall means
    factors: np.ndarray  # (n, J) the part of each that is as good as random: mean 0 given x
    loadings: np.ndarray  # (J, effects): the effects that are reported, from those of the terms
    adjustment: Adjustment = field(default_factory=Adjustment, kw_only=True)

    def adjusted(self, adjustment: Adjustment) -> Self:
        return replace(self, factors=adjustment.residual(self.factors), adjustment=adjustment)

    def recentered(self, center: Center) -> Self:
        """With factors that `center` gives, from a term's values and its present factor."""
        return self

    def side(self, term: int) -> np.ndarray | None:
        """(n,) bool, if the term is an indicator."""
        return None

    def multiples(self, term: int) -> tuple[float, ...]:
        """Minus the term's value under each treatment whose outcome may be flat in a column.

        The baseline's curve in that column is then this multiple of the effect's.
        """
        return ()

    @abstractmethod
    def doubt(self, term: int, effect: np.ndarray) -> np.ndarray:
        """(n,) the error of each row's standardised effect where the rows cannot show it."""

    @abstractmethod
    def information(self, term: int) -> np.ndarray:
        """(n,) the variance of the term's factor given x."""

    @property
    def effect_factors(self) -> np.ndarray:
        """(n, effects) what multiplies each reported effect in the R-loss."""
        return self.factors / self.loadings.item()

    @property
    def uncentered(self) -> np.ndarray:
        """(n, J) the factors before their means given x were taken off."""
        return self.terms

    @property
    def confounded_factor(self) -> np.ndarray | None:
        """(n,) the only term less its mean given x, where that is more than its factor."""
        return None

    @property
    def identified(self) -> np.ndarray | float:
        """(n,) from 0 to 1, as the factor moves the treatment of rows like each one."""
        return 1.0

    @property
    def bounds(self) -> tuple[float, float] | None:
        """Of the outcome's mean, where y's own values do not show them."""
        return None

    @property
    def outcome_gap(self) -> float | None:
        """What one event can add to y, if y is made of events."""
        y = self.sample.y
        low, high = np.clip([y.min(), y.max()], *(self.bounds or (None, None)))
        return float(high - low) if self.bounds or ((y == low) | (y == high)).all() else None

    def pooling(self, study: Study) -> np.ndarray:
        """(J,) what to add to each term's predictions, so that alike terms share their level."""
        return np.zeros(self.terms.shape[1])

    def levels(self) -> tuple[np.ndarray, np.ndarray | None] | None:
        """The (levels, J) terms at each arm or dose, and those doses, if outcomes are known."""
        return None

    def bent(self, learner: Learner, line: Study) -> Self | None:
        """The treatment with further terms, if its own miss the shape of the response."""
        return None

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
    bias: float = 0.0  # see `Scores`
    unlearned: np.ndarray | float = 0.0  # (J,) the effects' deviation between ids
    response: Study | None = None  # the fit that gives the outcomes, if this gives only a slope

    @property
    def n_effects(self) -> int:
        return self.treatment.loadings.shape[1]

    def scores(self, arm: int = 1, versus: int = 0) -> Scores:
        """Arms are positions in `treatments_`. A study with one effect has only the default."""
        return self.treatment.scores(self, arm, versus)

    def outcome_scores(self, doses: Sequence[float] | None = None) -> OutcomeScores:
        study = self.response or self
        return study.treatment.outcome_scores(study, doses)
