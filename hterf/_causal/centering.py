"""The outcome's mean given x, which turns each term's effect into a least-squares problem."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hterf._causal.adjustment import Adjustment
from hterf._causal.screening import MOST_ROWS
from hterf._causal.study import Study, Treatment
from hterf._causal.unlearned import unlearned_effects
from hterf._forest.targets import Scale
from hterf._learner.effect import fit_pilot, rough_trend
from hterf._learner.external import cross_fit
from hterf._learner.learner import Learner
from hterf._learner.mean import Mean, fit_mean, fit_on_columns, fit_regression
from hterf._learner.problem import NEGLIGIBLE, Fit, Problem
from hterf._learner.trend import Reach
from hterf._scoring.forest import Cells

TRUSTED = 0.75  # of a diffuse bias: some treatments follow only the baseline's strongest parts
WILD = 4  # mean absolute residuals, or 3.2 deviations of normal noise


@dataclass(frozen=True, eq=False)
class Centering:
    """On y's standardised scale."""

    learner: Learner
    treatment: Treatment
    scale: Scale
    baseline: Mean  # the mean outcome if the treatment were given at random
    outcome: np.ndarray  # y - m(x)
    pilots: list[Fit]  # for each term

    def problem(self, term: int, effects: np.ndarray) -> Problem:
        """The R-loss of one term, given the (n, J) effects of the others."""
        treatment = self.treatment
        factor = np.ascontiguousarray(treatment.factors[:, term])
        outcome = self.outcome - np.vecdot(treatment.factors, effects) + factor * effects[:, term]
        problem = self.learner.problem(outcome, factor, treatment.side(term))
        return replace(problem, multiples=treatment.multiples(term))

    @property
    def pilot_effects(self) -> np.ndarray:
        """(n, J), with the constants that together suit the adjusted residuals."""
        effects = np.column_stack([pilot.held_out for pilot in self.pilots])
        factors = self.treatment.factors
        return effects + _constants(
            self.treatment, factors, self.outcome - np.vecdot(factors, effects)
        )

    def pilot_study(self) -> Study:
        return self.study(self.pilot_effects)

    def study(self, effects: np.ndarray) -> Study:
        treatment, unit = self.treatment, self.scale.unit
        residual = unit * (self.outcome - np.vecdot(treatment.factors, effects))
        # Unlike the fitted baseline, this holds what the adjustment took off the residual.
        baseline = treatment.sample.y - unit * np.vecdot(treatment.terms, effects) - residual
        unlearned, bias = unlearned_effects(treatment, effects, residual / (unit or np.inf))
        bias = unit * float(np.hypot(bias, treatment.adjustment.bias))
        return Study(treatment, baseline, unit * effects, residual, bias, unit * unlearned)


def center(
    learner: Learner, treatment: Treatment, outcome_model: Any = None, *, rough: bool = False
) -> Centering:
    """Fit the baseline twice: the second time without the noise that pilot effects explain.

    A rough centering stops after the first, and has no pilots.
    """
    learner = learner.with_outcome(treatment.sample.y)
    sample, seed = learner.sample, learner.grower.next_seed()
    scale = Scale.of(sample.y, sample.weight)
    y = scale.standardise(sample.y)

    def fit_baseline(effects: np.ndarray, rough: bool) -> tuple[Mean, np.ndarray]:
        """Given the terms' effects; and the noise that both leave."""
        untreated = learner.problem(y - np.vecdot(treatment.terms, effects))
        baseline = fit_mean(learner, untreated, rough, robust=True)
        baseline = baseline._replace(fit=untreated.levelled(baseline.fit))
        if rough or outcome_model is None:
            return baseline, untreated.less(baseline.fit).outcome
        mean = scale.standardise(cross_fit(outcome_model, "outcome_model", sample, sample.y, seed))
        return baseline, y - mean - np.vecdot(treatment.factors, effects)

    # The factors are instruments for the terms, so without noise these constants are exact.
    effects = np.tile(_constants(treatment, treatment.terms, y), (len(y), 1))
    baseline, noise = fit_baseline(effects, rough=True)
    pilots = []
    if not rough:
        outcome = noise + np.vecdot(treatment.factors, effects)
        first = Centering(learner, treatment, scale, baseline, outcome, [])
        pilots = _pilots(first, effects)
        del first, baseline, noise, outcome  # on many rows, the next fit is a peak of memory
        baseline, noise = fit_baseline(effects, rough=False)

    adjustment = treatment.adjustment.extended(treatment.sample, treatment.factors, noise, seed)
    if adjustment.shift is not None and outcome_model is None:
        # A held-out baseline magnifies the effects' error within a cell, by about 1 / its rows.
        effects += adjustment.shift
        baseline, noise = fit_baseline(effects, rough)
    if adjustment.too_fine:  # trees can put their cuts where a grid cannot
        noise = noise - fit_on_columns(learner, noise, adjustment.too_fine).held_out
    treatment = treatment.adjusted(adjustment)
    if outcome_model is None and adjustment.levels.blocks:
        untreated = y - np.vecdot(treatment.terms, effects)
        treatment, noise = _recentered(learner, treatment, untreated, noise, seed)
    built_in = outcome_model is None and sample.propensity is None
    if built_in and not rough and all(block.is_grid for block in adjustment.blocks):
        bias = _diffuse_bias(learner, treatment, baseline.fit, noise)
        bias /= 2 if adjustment.blocks else 1  # a grid has taken a part of it
        effects -= TRUSTED * bias
        doubt = max(adjustment.bias, float(np.abs(bias).max()))
        treatment = replace(treatment, adjustment=replace(adjustment, bias=doubt))
    outcome = treatment.adjustment.residual(noise) + np.vecdot(treatment.factors, effects)
    learner = effect_learner(learner, treatment.adjustment)
    return Centering(learner, treatment, scale, baseline, outcome, pilots)


def _pilots(rough: Centering, effects: np.ndarray) -> list[Fit]:
    """A pilot for each term, whose values replace those in `effects`.

    What the first term takes from a single arm, all the others would have to give back. So they
    get curves before it, and those that had any get a trend after it.
    """
    learner, baseline, later = rough.learner, rough.baseline, range(1, effects.shape[1])
    pilots: dict[int, Fit] = {}
    for term in (*later, 0, *later):
        if term in pilots and not pilots[term].parts:
            continue
        problem = rough.problem(term, effects)
        if term == 0:
            pilots[term] = fit_pilot(learner, problem, baseline)
        elif term in pilots:
            pilots[term] = rough_trend(learner, problem, baseline, Reach.PAIRS)
        else:
            if problem.side is None:
                problem = _beyond_the_line(rough, problem, effects[:, term])
            pilots[term] = rough_trend(learner, problem, baseline, Reach.ADDITIVE)
        effects[:, term] = pilots[term].held_out
    return [pilots[term] for term in sorted(pilots)]


def _beyond_the_line(rough: Centering, bend: Problem, effect: np.ndarray) -> Problem:
    """With only the part of its factor that no slope at x could stand for.

    Where x moves the dose the two factors are much alike, and fits in turn would barely converge.
    """
    alike = rough.learner.problem(bend.factor, np.ascontiguousarray(rough.treatment.factors[:, 0]))
    own = alike.less(rough.learner.trends.rough.fit(alike).fit).outcome
    return rough.learner.problem(bend.outcome + (own - bend.factor) * effect, own)


def _recentered(
    learner: Learner, treatment: Treatment, untreated: np.ndarray, noise: np.ndarray, seed: int
) -> tuple[Treatment, np.ndarray]:
    """The treatment and the noise, centered within levels until that reveals no further ones."""
    while True:
        known = treatment.adjustment
        within = partial(_within_levels, learner, known)
        noise, treatment = within(untreated, noise), treatment.recentered(within)
        found = known.extended(treatment.sample, treatment.factors, noise, seed)
        if len(found.blocks) > len(known.blocks):
            treatment = treatment.adjusted(found)
        if len(found.levels.blocks) == len(known.levels.blocks):
            return treatment, noise


def _within_levels(
    learner: Learner, adjustment: Adjustment, values: np.ndarray, centered: np.ndarray
) -> np.ndarray:
    """The values less their mean given x, with the levels taken out first if that leaves less.

    Held-out fits of a level differ among its rows, so no projection removes their errors,
    which are much the same for y and a dose.
    """
    within = adjustment.levels.residual(values)
    within -= fit_regression(learner, within).held_out
    both = map(adjustment.residual, (centered, within))
    return min(both, key=lambda each: learner.sample.weight @ each**2)


def _diffuse_bias(
    learner: Learner, treatment: Treatment, baseline: Fit, noise: np.ndarray
) -> np.ndarray:
    """(J,) the effects' bias, if what the baseline misses confounds as what it found does.

    The baseline's squared error is the noise's variance times the leverage, which shows in how
    far the model lies from its held-out values. What wild rows add is noise, which confounds
    nothing. The result is a guess, so it is an error too.
    """
    rows = slice(None, None, 1 + len(noise) // MOST_ROWS)
    weight, held_out = learner.sample.weight[rows], baseline.held_out[rows]
    cells = Cells.of(np.ascontiguousarray(learner.sample.X[rows]), learner.sample.schema.n_levels)
    moves = baseline.model().predict(cells, learner.grower.n_jobs) - held_out
    found = held_out - np.average(held_out, weights=weight)
    wild = WILD * np.abs(noise).mean() + NEGLIGIBLE
    tame = weight * (wild / np.maximum(np.abs(noise[rows]), wild)) ** 2
    missed, explained = max(tame * noise[rows] @ moves, 0), weight @ found**2
    share = missed / (max(missed, explained) + NEGLIGIBLE)
    factors, given = treatment.factors[rows], treatment.uncentered[rows]
    return np.linalg.lstsq(factors.T * weight @ factors, share * weight * found @ given)[0]


def _constants(treatment: Treatment, regressors: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """The coefficients that leave a residual orthogonal to the factors."""
    weighted = treatment.factors.T * treatment.sample.weight
    return np.linalg.lstsq(weighted @ regressors, weighted @ outcome, rcond=1e-10)[0]


def effect_learner(learner: Learner, adjustment: Adjustment) -> Learner:
    cluster = adjustment.held_out_together(learner.sample)
    if cluster is learner.sample.cluster:
        return learner
    return Learner(learner.grower.for_sample(replace(learner.sample, cluster=cluster)))
