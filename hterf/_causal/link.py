"""Where y has a floor or a ceiling, an effect is often simpler as a ratio than as a difference.

A change g(x) in the log odds moves a chance p by about p (1 - p) g(x), and one in the log moves a
count's mean m by about m g(x). That multiplier is the variance function V of a generalised linear
model. An effect is fitted as V(x)^power g(x), where a power of 0 is the plain difference.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from hterf._forest.grow import Grown, Plan
from hterf._forest.targets import Scale
from hterf._learner.effect import (
    SURE_Z,
    Effect,
    fit_effect,
    fit_trend,
    forest_share,
    p_value,
    rough_trend,
    with_shapes,
)
from hterf._learner.learner import Learner
from hterf._learner.logistic import toward_logistic
from hterf._learner.mean import Mean, fit_regression
from hterf._learner.problem import NEGLIGIBLE, Fit, Problem
from hterf._learner.trend import Reach

PILE = 0.05  # y's least or greatest value is a bound if this share of the rows have it
LEAST_NOISE = 0.15  # over its mean: less is mostly the baseline's error
EVEN_NOISE = 0.1  # a deviation of the noise's size: weights for less would gain under 1%
RATIO_LOG_ODDS = 1.0  # before the data: most treatments multiply a chance or a count


def fit_bounded_effect(
    learner: Learner,
    problem: Problem,
    mean: Mean,
    pilot: Fit,
    plan: Plan,
    shapes: Sequence[Fit] = (),
    bounds: tuple[float, float] | None = None,
) -> Effect:
    """`fit_effect` on the scale that suits the outcome, with more weight on the quiet rows."""
    variance = variance_function(learner, mean.fit, bounds)
    y, weighted = learner.sample.y, problem
    if variance is None or not np.isin(y, (y.min(), y.max())).all():  # a chance sets its own noise
        weighted = _evened(learner, problem, mean, pilot, variance)
    if variance is None:
        effect = fit_effect(learner, weighted, mean, pilot, plan, shapes)
        return replace(effect, fit=problem.levelled(effect.fit))

    link = _Link.fit(learner, weighted, mean, variance)
    fit, grown = link.fit_ratio(lambda ratio: fit_effect(learner, ratio, mean, pilot, plan, shapes))
    # A model is a sum, so what the multipliers add to g is copied by a regression.
    added = link.level + (link.multiplier(link.power) - 1) * fit.held_out
    del link, variance, weighted  # on many rows, that regression is a peak of memory
    if added.var() > NEGLIGIBLE:
        tolerance = problem.centered().variance_of_mean / 4
        fit += replace(fit_regression(learner, added, tolerance=tolerance), held_out=added)
    return Effect(problem.levelled(fit), p_value(problem.winsorized(), fit), grown)


def _evened(
    learner: Learner, problem: Problem, mean: Mean, pilot: Fit, variance: np.ndarray | None
) -> Problem:
    """With less weight on the noisy rows."""
    size = noise_size(learner, problem.less(pilot), mean.fit, variance)
    if size is not None:  # what a pilot misses of a large effect passes for noise, so look again
        weighted = replace(problem, weight=problem.weight / size)
        trend = rough_trend(learner, weighted, mean, Reach.TWO_MODIFIERS)
        closer = pilot.toward(trend, forest_share(weighted, pilot, trend))
        size = noise_size(learner, problem.less(closer), mean.fit, variance)
    return problem if size is None else replace(problem, weight=problem.weight / size)


@dataclass(frozen=True, eq=False)
class _Link:
    """The effect is `level` + `multiplier(power)` g. Arrays are made as needed, to save memory."""

    problem: Problem
    variance: np.ndarray
    power: float = 0.0
    sure_power: float = 0.0  # as far as the evidence goes: without any, a constant stays one
    constant: float = 0.0

    @classmethod
    def fit(cls, learner: Learner, problem: Problem, mean: Mean, variance: np.ndarray) -> _Link:
        """The power is the posterior chance of a trend in the ratio, not in the difference."""
        robust = problem.winsorized()
        link = cls(problem, variance)

        def trend_at(power: float) -> Fit:
            """Held-out values alone."""
            of_ratio = link.divided(robust, power)
            ratio = fit_trend(learner.trends.rough, of_ratio.centered(), mean).fit
            return Fit(link.multiplier(power) * of_ratio.levelled(ratio).held_out, 0, {})

        difference = trend_at(0)
        step = robust.less(difference).step(trend_at(1) - difference)
        power = float(expit(RATIO_LOG_ODDS + (step.slope - 0.5) / step.error**2))
        sure_power = power * replace(step, slope=power).kept(1)
        return cls(problem, variance, power, sure_power, robust.best_constant().constant)

    @property
    def level(self) -> np.ndarray:
        return self.constant * self.multiplier(self.sure_power)

    def multiplier(self, power: float) -> np.ndarray:
        powers = self.variance**power
        return powers / np.average(powers, weights=self.problem.hessian)

    def divided(self, problem: Problem, power: float) -> Problem:
        """The problem that g solves. At power 0 its weights are 1 / sqrt(V), as in `noise_size`."""
        times = self.multiplier(power)
        weight = problem.weight * times * np.sqrt(times / self.variance)
        return replace(problem, outcome=problem.outcome / times, weight=weight)

    def fit_ratio(self, fit: Callable[[Problem], Effect]) -> tuple[Fit, Grown]:
        """g, centered."""
        of_ratio = self.divided(self.problem.less(Fit(self.level, 0, {})), self.power)
        ratio = fit(of_ratio)
        return of_ratio.step(ratio.fit).direction, ratio.grown


def variance_function(
    learner: Learner, baseline: Fit, bounds: tuple[float, float] | None
) -> np.ndarray | None:
    """(n,) the baseline's distance from y's bounds, multiplied; None without bounds or a shape."""
    sample, y = learner.sample, learner.sample.y
    pile = min(PILE, np.mean((y != y.min()) & (y != y.max())))  # of two values, both are bounds
    floor, ceiling = (int(bool(bounds) or np.mean(y == end) >= pile) for end in (y.min(), y.max()))
    if not (floor or ceiling) or not baseline.parts:
        return None
    center, unit = Scale.of(y, sample.weight)
    low, high = bounds or (y.min(), y.max())
    place = ((center + unit * baseline.held_out - low) / (high - low)).clip(0, 1)
    if np.isin(y, (low, high)).all():
        place = toward_logistic(learner, y == high, place)
    variance = place**floor * (1 - place) ** ceiling
    return np.maximum(variance / (np.average(variance, weights=sample.weight) or 1), LEAST_NOISE)


def noise_size(
    learner: Learner, remaining: Problem, baseline: Fit, variance: np.ndarray | None
) -> np.ndarray | None:
    """The mean absolute residual given x, over what a variance function says; None if even.

    Weights of 1 / size go half way to precision weights, which would neglect the noisy rows.
    """
    if remaining.loss < NEGLIGIBLE:
        return None
    sizes = np.abs(remaining.winsorized().outcome) / (1 if variance is None else np.sqrt(variance))
    excess = learner.problem(sizes / np.average(sizes, weights=remaining.weight) - 1)
    curves = learner.trends.rough.fit(excess, reach=Reach.ADDITIVE).fit
    step = excess.step(with_shapes(excess, curves, [baseline]))
    size = np.maximum(1 + step.direction.held_out * step.kept(SURE_Z) * (step.z > 0), LEAST_NOISE)
    return size if size.std() > EVEN_NOISE else None
