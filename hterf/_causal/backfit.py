"""Fits the effect of each of a treatment's terms, in turn, to what the others leave."""

from hterf._causal.centering import Centering
from hterf._causal.link import fit_bounded_effect
from hterf._forest.grow import Plan
from hterf._learner.effect import Effect
from hterf._learner.learner import Learner
from hterf._learner.spread import fit_spread
from hterf._scoring.model import Term


def fit_terms(
    learner: Learner, centering: Centering, plan: Plan
) -> tuple[list[Effect], list[Term]]:
    """Each term's effect on y's standardised scale, and as a model in y's units."""
    values, effects, unit = centering.pilot_effects, [], centering.scale.unit
    for term, pilot in enumerate(centering.pilots):
        problem = centering.problem(term, values)
        effect = fit_bounded_effect(
            learner, problem, centering.baseline, pilot, plan, centering.scale
        )
        values[:, term] = effect.fit.held_out
        effects.append(effect)
    return effects, [
        Term(
            (effect.fit * unit).model(),
            fit_spread(learner.grower, centering.problem(term, values), effect, unit),
        )
        for term, effect in enumerate(effects)
    ]
