"""A treatment that an instrument moves.

The factor is the part of the treatment that the instrument explains: the centered instrument,
times its strength at x. So rows where no one complies carry no weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hterf._causal.adjustment import Adjustment
from hterf._causal.arms import Arms
from hterf._causal.centering import center
from hterf._causal.dose import Dose
from hterf._causal.scores import OutcomeScores, Scores
from hterf._causal.study import Center, Study, Treatment
from hterf._forest.targets import Scale
from hterf._input.sample import Sample
from hterf._learner.learner import Learner
from hterf._learner.problem import NEGLIGIBLE

# A row's strength over the usual one: up to the first it may be the first stage's error alone.
WEAK = 0.1, 0.25


@dataclass(frozen=True, eq=False)
class Instrumented(Treatment):
    """The term is in standard deviations of the treatment."""

    scale: Scale
    first_stage: Study  # with the treatment that was taken as its outcome

    @classmethod
    def fit(cls, learner: Learner, sample: Sample) -> Self:
        assert sample.uptake is not None
        kind = Arms if sample.dose is None else Dose
        centering = center(learner, kind.fit(learner, replace(sample, y=sample.uptake)))
        first_stage, scale = centering.pilot_study(), centering.scale
        strength = centering.pilot_effects
        strength = np.where(strength**2 > NEGLIGIBLE, strength, np.sqrt(NEGLIGIBLE))
        terms, loadings = scale.standardise(sample.uptake)[:, None], np.array([[1 / scale.unit]])
        factors, adjustment = centering.treatment.factors * strength, centering.treatment.adjustment
        return cls(sample, terms, factors, loadings, scale, first_stage, adjustment=adjustment)

    def adjusted(self, adjustment: Adjustment) -> Self:
        """The first stage loses the same blocks, so that a ratio compares like with like."""
        first = replace(self.first_stage, residual=adjustment.residual(self.first_stage.residual))
        adjusted = replace(self, first_stage=first, adjustment=adjustment)
        return adjusted._with_instrument(first.treatment.adjusted(adjustment))

    def recentered(self, center: Center) -> Self:
        return self._with_instrument(self.first_stage.treatment.recentered(center))

    def _with_instrument(self, assigned: Treatment) -> Self:
        """The strength is not centered with it, or a weak row would get its neighbours'."""
        first = self.first_stage
        change = (assigned.factors - first.treatment.factors) * first.effects / self.scale.unit
        first = replace(first, treatment=assigned)
        return replace(self, factors=self.factors + change, first_stage=first)

    def doubt(self, term: int, effect: np.ndarray) -> np.ndarray:
        """Without compliers, the error is y's deviation for each of the treatment's."""
        return np.maximum(self.first_stage.treatment.doubt(term, effect), 1 - self.identified)

    def information(self, term: int) -> np.ndarray:
        first = self.first_stage
        return first.treatment.information(0) * first.effects[:, 0] ** 2

    @property
    def identified(self) -> np.ndarray:
        strength = np.abs(self.first_stage.effects[:, 0])
        return np.interp(strength / (np.sqrt(np.mean(strength**2)) or np.inf), WEAK, [0, 1])

    @property
    def uncentered(self) -> np.ndarray:
        return self.first_stage.treatment.terms * self.first_stage.effects / self.scale.unit

    @property
    def confounded_factor(self) -> np.ndarray:
        first = self.first_stage
        centered = first.residual + np.vecdot(first.treatment.factors, first.effects)
        return centered / self.scale.unit

    def scores(self, study: Study, arm: int, versus: int) -> Scores:
        first, unit = self.first_stage.scores(), self.scale.unit
        effect, factor = study.effects[:, 0] / unit, self.factors[:, 0] * unit
        # y moves with the instrument by the effect times the strength, and with the rest of the
        # treatment by the effect.
        reduced_form = replace(
            first,
            effect=effect * first.effect,
            residual=study.residual + effect * first.residual,
            bias=abs(study.bias / unit * first.effect.mean()),
            control_outcome=None,
            outcome_gap=None,
        )
        # A row's own score cannot divide by its strength, which may be 0.
        variance = first.variance * np.maximum(first.effect**2, np.mean(first.effect**2) / 4)
        return replace(
            reduced_form,
            effect=effect,
            residual=study.residual,
            bias=study.bias / unit,
            factor=factor,
            variance=variance,
            representer=factor / variance,
            side=np.where(factor > 0, 1, -1).astype(np.int8),
            chances=None,
            reduced_form=reduced_form,
            first_stage=first,
        )

    def outcome_scores(self, study: Study, doses: Sequence[float] | None) -> OutcomeScores:
        raise ValueError(
            "An instrument shows the effect on those who comply, and not what everyone's outcome "
            "would be under a treatment. To choose whom to make the offer to, fit a CausalForest "
            "with the instrument as its treatment."
        )
