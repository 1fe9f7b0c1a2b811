"""Fits the effect of each of a treatment's terms, in turn, to what the others leave."""

from dataclasses import dataclass, replace

import numpy as np

from hterf._causal.adjustment import stratifies
from hterf._causal.centering import Centering, center
from hterf._causal.link import fit_bounded_effect
from hterf._causal.study import Study
from hterf._forest.grow import Plan
from hterf._learner.effect import Effect
from hterf._learner.mean import fit_regression
from hterf._learner.spread import fit_spread
from hterf._scoring.model import Outcomes, SumModel, Term


@dataclass(frozen=True, eq=False)
class Fitted:
    model: SumModel
    study: Study
    effects: list[Effect]  # of the terms that the model's effects are made of
    held_out: np.ndarray  # (n, effects)


def fit_study(centering: Centering, plan: Plan) -> Fitted:
    """The effects; and where a dose's response bends, further terms for its outcomes."""
    fitted = _backfit(centering, plan)
    bent = centering.treatment.bent(centering.learner, fitted.study)
    if bent is None:
        return fitted
    curve, line = _backfit(center(centering.learner, bent), plan), fitted.model
    outcomes = curve.model.outcomes
    assert outcomes is not None
    model = SumModel(
        line.terms + curve.model.terms,
        np.vstack([line.loadings, curve.model.loadings]),
        replace(outcomes, offsets=np.pad(outcomes.offsets, ((0, 0), (len(line.terms), 0)))),
    )
    return replace(fitted, model=model, study=replace(fitted.study, response=curve.study))


def widened(term: Term, error: float) -> Term:
    """With a further error that is the same at every x."""
    assert term.spread is not None
    return replace(term, spread=replace(term.spread, floor=term.spread.floor + error**2))


def _backfit(centering: Centering, plan: Plan) -> Fitted:
    learner, treatment, (mean, unit) = centering.learner, centering.treatment, centering.scale
    values, effects = centering.pilot_effects, list[Effect]()
    for term, pilot in enumerate(centering.pilots):
        problem, shapes = centering.problem(term, values), [each.fit for each in effects[:1]]
        effect = fit_bounded_effect(learner, problem, centering.baseline, pilot, plan, shapes)
        values[:, term] = effect.fit.held_out
        effects.append(effect)

    study, terms, outcomes = centering.study(values), [], None
    for term, (effect, pilot) in enumerate(zip(effects, centering.pilots)):
        spread = fit_spread(learner, centering.problem(term, values), effect.fit, pilot, unit)
        terms.append(widened(Term((effect.fit * unit).model(), spread), study.bias))
    if levels := treatment.levels():
        baseline, y = centering.baseline.fit * unit + mean, treatment.sample.y
        if stratifies(treatment.sample):  # the centering held each stratum out whole
            baseline = fit_regression(learner, y - np.vecdot(treatment.terms, study.effects))
        outcomes = Outcomes(
            Term(baseline.model()), levels[0], float(y.min()), float(y.max()), levels[1]
        )
    model = SumModel(tuple(terms), treatment.loadings, outcomes)
    return Fitted(model, study, effects, study.effects @ treatment.loadings)
