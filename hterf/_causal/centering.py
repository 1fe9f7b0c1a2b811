"""The outcome's mean given x, which turns each term's effect into a least-squares problem."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hterf._causal.adjustment import Adjustment, stratifies
from hterf._causal.study import Study, Treatment
from hterf._forest.grow import Grower
from hterf._forest.targets import Scale
from hterf._learner.effect import Pilot, fit_pilot
from hterf._learner.external import cross_fit
from hterf._learner.learner import Learner
from hterf._learner.mean import Mean, fit_mean
from hterf._learner.problem import Problem


@dataclass(frozen=True, eq=False)
class Centering:
    """On y's standardised scale."""

    learner: Learner
    treatment: Treatment
    scale: Scale
    baseline: Mean  # the mean outcome if the treatment were given at random
    outcome: np.ndarray  # y - m(x)
    pilots: list[Pilot]  # for each term

    def problem(self, term: int, effects: np.ndarray) -> Problem:
        """The R-loss of one term, given the (n, J) effects of the others."""
        treatment = self.treatment
        factor = treatment.factors[:, term]
        outcome = self.outcome - np.vecdot(treatment.factors, effects) + factor * effects[:, term]
        return self.learner.problem(outcome, factor.copy(), treatment.side(term))

    @property
    def pilot_effects(self) -> np.ndarray:
        return np.column_stack([pilot.effect.held_out for pilot in self.pilots])

    def study(self, effects: np.ndarray) -> Study:
        center, unit = self.scale
        residual = self.outcome - np.vecdot(self.treatment.factors, effects)
        baseline = center + unit * self.baseline.fit.held_out
        bias = unit * self.treatment.adjustment.bias
        return Study(self.treatment, baseline, unit * effects, unit * residual, bias)


def learner_for(grower: Grower) -> Learner:
    """Clusters that are a column of X are strata, and the learner must see rows of each."""
    if stratifies(grower.sample):
        grower = grower.for_sample(replace(grower.sample, cluster=None))
    return Learner(grower)


def center(
    learner: Learner, treatment: Treatment, outcome_model: Any = None, *, rough: bool = False
) -> Centering:
    """Fit the baseline twice: the second time without the noise that pilot effects explain.

    A rough centering stops after the first, and has no pilots.
    """
    learner = learner.with_outcome(treatment.sample.y)
    sample = learner.sample
    scale = Scale.of(sample.y, sample.weight)
    y = scale.standardise(sample.y)

    def centered(effects: np.ndarray, pilots: list[Pilot]) -> Centering:
        untreated = learner.problem(y - np.vecdot(treatment.terms, effects))
        baseline = fit_mean(learner, untreated, rough=not pilots)
        outcome = untreated.less(baseline.fit).outcome + np.vecdot(treatment.factors, effects)
        return Centering(learner, treatment, scale, baseline, outcome, pilots)

    # The factors are instruments for the terms, so without noise these constants are exact.
    weighted = treatment.factors.T * sample.weight
    constants = np.linalg.lstsq(weighted @ treatment.terms, weighted @ y, rcond=1e-10)[0]
    effects = np.tile(constants, (len(y), 1))
    first, pilots = centered(effects, []), []
    if rough:
        return _adjusted(first, effects)
    for term in range(len(constants)):
        pilots.append(fit_pilot(learner, first.problem(term, effects), first.baseline))
        effects[:, term] = pilots[-1].effect.held_out
    centering = centered(effects, pilots)
    if outcome_model is not None:
        seed = learner.grower.next_seed()
        mean = cross_fit(outcome_model, "outcome_model", sample, sample.y, seed)
        centering = replace(centering, outcome=y - scale.standardise(mean))
    return _adjusted(centering, effects)


def _adjusted(centering: Centering, effects: np.ndarray) -> Centering:
    before, seed = centering.treatment, centering.learner.grower.next_seed()
    noise = centering.outcome - np.vecdot(before.factors, effects)
    adjustment = Adjustment.find(before.sample, before.factors, noise, seed)
    treatment = before.adjusted(adjustment)
    outcome = treatment.adjustment.residual(noise) + np.vecdot(treatment.factors, effects)
    return replace(centering, treatment=treatment, outcome=outcome)
