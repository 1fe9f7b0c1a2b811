"""The mean effect given a few of the columns, fitted to doubly robust scores.

The R-loss on those columns would weight each row by its overlap, which the other columns change.
"""

from dataclasses import replace

import numpy as np

from hterf._causal.backfit import Fitted, widened
from hterf._causal.centering import Centering, center
from hterf._causal.scores import Scores, row_variance
from hterf._forest.grow import Plan
from hterf._forest.targets import Scale
from hterf._learner.effect import fit_effect, fit_pilot
from hterf._learner.learner import Learner
from hterf._learner.mean import fit_mean, fit_regression
from hterf._learner.problem import Problem
from hterf._learner.spread import fit_spread
from hterf._scoring.model import Outcomes, SumModel, Term


def fit_given_modifiers(centering: Centering, columns: list[int], plan: Plan) -> Fitted:
    """Each effect is a term. With arms, the baseline is the control's mean given those columns."""
    whole, sample, study = centering.learner, centering.learner.sample, centering.pilot_study()
    if bent := centering.treatment.bent(whole, study):
        study = replace(study, response=center(whole, bent).pilot_study())
    schema, X = sample.schema.select(set(columns)), np.ascontiguousarray(sample.X[:, columns])
    learner = Learner(whole.grower.for_sample(replace(sample, schema=schema, X=X)))
    by_effect = [study.scores(arm) for arm in range(1, study.n_effects + 1)]
    has_arms = by_effect[0].chances is not None
    control = study.outcome_scores().values[:, 0] if has_arms else study.baseline
    scale = Scale.of(control, sample.weight)
    mean = fit_mean(learner, learner.problem(scale.standardise(control)))

    effects, terms, held_out = [], [], []
    for scores in by_effect:
        problem, (level, unit) = _problem_of(learner, scores)
        pilot = fit_pilot(learner, problem, mean)
        effect = fit_effect(learner, problem, mean, pilot, plan)
        doubt = 0.0 if scores.unseen is None else scores.unseen / (unit or np.inf)
        spread = fit_spread(learner, problem, effect.fit, pilot, unit, doubt)
        fit = effect.fit * unit + level
        # The mean takes in the rows without a comparable row, of which the data say nothing.
        unknown = scores.unmatched_share * np.sqrt(row_variance(scores, scores.effect))
        terms.append(widened(Term(fit.model(), spread), float(np.hypot(scores.bias, unknown))))
        effects.append(effect)
        held_out.append(fit.held_out)
    baseline, arms = Term((mean.fit * scale.unit + scale.center).model()), np.eye(len(terms) + 1)
    low, high = study.treatment.bounds or (float(sample.y.min()), float(sample.y.max()))
    outcomes = Outcomes(baseline, arms[:, 1:], low, high)
    model = SumModel(tuple(terms), arms[1:, 1:], outcomes if has_arms else None)
    return Fitted(model, study, effects, np.column_stack(held_out))


def _problem_of(learner: Learner, scores: Scores) -> tuple[Problem, Scale]:
    """A problem whose solution, on that scale, is the mean effect given the learner's columns."""
    if scores.first_stage is None:
        scale = Scale.of(scores.values, scores.weight)
        return learner.problem(scale.standardise(scores.values)), scale
    # Among compliers, E[reduced form - level x first stage] = E[first stage] (effect - level).
    reduced_form, first_stage = (part.values for part in scores.parts)
    level = float(np.average(scores.effect, weights=scores.weight * scores.variance))
    rest, strength = reduced_form - level * first_stage, fit_regression(learner, first_stage)
    unit, size = (
        float(np.sqrt(np.average(each**2, weights=scores.weight)))
        for each in (rest, strength.held_out)
    )
    problem = learner.problem(rest / (unit or np.inf), strength.held_out / size)
    return problem, Scale(level, unit / size)
