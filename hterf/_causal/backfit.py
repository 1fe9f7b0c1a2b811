"""Fits the effect of each of a treatment's terms, in turn, to what the others leave."""

from dataclasses import dataclass, replace

import numpy as np

from hterf._causal.adjustment import stratifies
from hterf._causal.centering import Centering, center
from hterf._causal.link import fit_bounded_effect
from hterf._causal.study import Study
from hterf._forest.grow import Plan
from hterf._learner.effect import Effect, fit_effect, forest_share, p_value
from hterf._learner.mean import fit_regression
from hterf._learner.plans import halved
from hterf._learner.problem import NEGLIGIBLE, Fit, Problem
from hterf._learner.spread import fit_spread
from hterf._scoring.model import Outcomes, Spread, SumModel, Term


@dataclass(frozen=True, eq=False)
class Fitted:
    model: SumModel
    study: Study
    effects: list[Effect]  # of the terms that the model's effects are made of
    held_out: np.ndarray  # (n, effects)


def fit_study(centering: Centering, plan: Plan, intervals: bool) -> Fitted:
    """The effects; and where a dose's response bends, further terms for its outcomes."""
    fitted = _backfit(centering, plan, intervals)
    bent = centering.treatment.bent(centering.learner, fitted.study)
    if bent is None:
        return fitted
    curve, line = _backfit(center(centering.learner, bent), plan, intervals), fitted.model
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
    if term.spread is None:
        return term
    return replace(term, spread=replace(term.spread, floor=term.spread.floor + error**2))


def _backfit(centering: Centering, plan: Plan, intervals: bool) -> Fitted:
    learner, treatment, (mean, unit) = centering.learner, centering.treatment, centering.scale
    values, effects = centering.pilot_effects, list[Effect]()
    for term, pilot in enumerate(centering.pilots):
        problem, shapes = centering.problem(term, values), [each.fit for each in effects[:1]]
        # What the first term leaves is faint, and more trees gain nothing on it.
        own_plan = halved(halved(plan)) if term else plan
        effects.append(_fit_term(centering, problem, pilot, own_plan, shapes))
        values[:, term] = effects[-1].fit.held_out

    def spread(term: int) -> Spread:
        problem, pilot = centering.problem(term, values), centering.pilots[term]
        doubt = treatment.doubt(term, values[:, sorted({0, term})].sum(axis=1))
        information = treatment.information(term)
        return fit_spread(learner, problem, effects[term].fit, pilot, unit, doubt, information)

    spreads = [spread(term) if intervals else None for term in range(len(effects))]
    study, outcomes = centering.study(values), None
    shifts = treatment.pooling(study)
    means = [(effect.fit * unit + shift).model() for effect, shift in zip(effects, shifts)]
    errors = np.hypot(study.bias, study.unlearned).tolist()
    terms = [*map(widened, map(Term, means, spreads), errors)]
    if levels := treatment.levels():
        baseline, y = centering.baseline.fit * unit + mean, treatment.sample.y
        if stratifies(treatment.sample):  # the centering held each stratum out whole
            baseline = fit_regression(learner, y - np.vecdot(treatment.terms, study.effects))
        low, high = treatment.bounds or (float(y.min()), float(y.max()))
        outcomes = Outcomes(Term(baseline.model()), levels[0], low, high, levels[1])
    model = SumModel(tuple(terms), treatment.loadings, outcomes)
    return Fitted(model, study, effects, (study.effects + shifts) @ treatment.loadings)


def _fit_term(
    centering: Centering, problem: Problem, pilot: Fit, plan: Plan, shapes: list[Fit]
) -> Effect:
    learner, mean, treatment = centering.learner, centering.baseline, centering.treatment
    effect = fit_bounded_effect(learner, problem, mean, pilot, plan, shapes, treatment.bounds)
    wider = treatment.confounded_factor
    if wider is None:
        return effect
    # All of the treatment's variation shows the effect's shape far better than the instrument's
    # part does, but with any shape that the bias has. So the instrument alone judges the blend.
    observed = learner.problem(problem.less(pilot).outcome + wider * pilot.held_out, wider)
    guess, robust = (
        fit_effect(learner, observed, mean, pilot, plan),
        problem.winsorized().centered(),
    )
    start, plain = robust.step(guess.fit).forward(), robust.step(effect.fit).direction
    fit = start.toward(plain, forest_share(robust, start, plain))
    # Where no one complies, nothing judges that shape, so the effect stays at its level.
    unjudged = (treatment.identified - 1) * fit.held_out
    if unjudged.var() > NEGLIGIBLE:
        fit += fit_regression(learner, unjudged)
    grown = effect.grown if effect.fit.parts else guess.grown
    return Effect(problem.levelled(fit), p_value(robust, fit), grown)
