"""The outcome's mean given x, which turns each term's effect into a least-squares problem."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hterf._causal.study import Study, Treatment
from hterf._forest.targets import Scale
from hterf._learner.effect import Pilot, fit_pilot
from hterf._learner.external import cross_fit
from hterf._learner.learner import Learner
from hterf._learner.mean import Mean, fit_mean
from hterf._learner.problem import Problem


@dataclass(frozen=True, eq=False)
class Centering:
    """On y's standardised scale."""

    treatment: Treatment
    scale: Scale
    baseline: Mean  # the mean outcome if the treatment were dealt at random
    outcome: np.ndarray  # y - m(x)
    pilots: list[Pilot]  # for each term

    def problem(self, term: int, effects: np.ndarray) -> Problem:
        """The R-loss of one term, given the (n, J) effects of the others."""
        treatment, sample = self.treatment, self.treatment.sample
        factor = treatment.factors[:, term]
        outcome = self.outcome - np.vecdot(treatment.factors, effects) + factor * effects[:, term]
        return Problem(outcome, factor.copy(), sample.weight, sample.cluster, treatment.side(term))

    @property
    def pilot_effects(self) -> np.ndarray:
        return np.column_stack([pilot.effect.held_out for pilot in self.pilots])

    def study(self, effects: np.ndarray) -> Study:
        center, unit = self.scale
        residual = self.outcome - np.vecdot(self.treatment.factors, effects)
        baseline = center + unit * self.baseline.fit.held_out
        return Study(self.treatment, baseline, unit * effects, unit * residual)


def center(learner: Learner, treatment: Treatment, outcome_model: Any = None) -> Centering:
    """Fit the baseline twice: the second time without the noise that pilot effects explain."""
    sample = learner.sample
    scale = Scale.of(sample.y, sample.weight)
    y = scale.standardise(sample.y)

    def centered(effects: np.ndarray, pilots: list[Pilot]) -> Centering:
        untreated = learner.problem(y - np.vecdot(treatment.terms, effects))
        baseline = fit_mean(learner, untreated, rough=not pilots)
        outcome = untreated.less(baseline.fit).outcome + np.vecdot(treatment.factors, effects)
        return Centering(treatment, scale, baseline, outcome, pilots)

    # The factors are instruments for the terms, so without noise these constants are exact.
    weighted = treatment.factors.T * sample.weight
    constants = np.linalg.lstsq(weighted @ treatment.terms, weighted @ y, rcond=1e-10)[0]
    effects = np.tile(constants, (len(y), 1))
    rough, pilots = centered(effects, []), []
    for term in range(len(constants)):
        pilots.append(fit_pilot(learner, rough.problem(term, effects), rough.baseline))
        effects[:, term] = pilots[-1].effect.held_out
    centering = centered(effects, pilots)
    if outcome_model is not None:
        seed = learner.grower.next_seed()
        mean = cross_fit(outcome_model, "outcome_model", sample, sample.y, seed)
        return Centering(treatment, scale, centering.baseline, y - scale.standardise(mean), pilots)
    return centering
