"""Fitted models: from encoded rows to effects and intervals, for estimators and Scorers alike."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any, ClassVar

import numpy as np

from hterf._input.arguments import share
from hterf._scoring.bags import bag_moments
from hterf._scoring.forest import Cells, Forest
from hterf._scoring.trend import Trend

LEAST_BAGS = 10


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A constant, plus a trend, plus the sum of a forest's leaves."""

    constant: float = 0.0
    trend: Trend = field(default_factory=Trend.of)
    forest: Forest = field(default_factory=Forest.empty)

    @classmethod
    def sum(cls, parts: Sequence[Ensemble]) -> Ensemble:
        return cls(
            float(sum(part.constant for part in parts)),
            Trend.of(
                [curve for part in parts for curve in part.trend.curves()],
                [product for part in parts for product in part.trend.products()],
            ),
            Forest.join([part.forest for part in parts if part.forest.n_trees]),
        )

    def scaled(self, factor: float) -> Ensemble:
        if factor == 0:
            return Ensemble()
        return Ensemble(
            float(self.constant * factor), self.trend.scaled(factor), self.forest.scaled(factor)
        )

    def predict(self, cells: Cells, n_jobs: int | None) -> np.ndarray:
        total = self.trend.predict(cells.X, n_jobs)
        if self.forest.n_trees:
            total = total + self.forest.predict(cells, n_jobs)  # for one row, += is slower
        return total[:, 0] + self.constant


@dataclass(frozen=True, eq=False)
class Bags:
    """A forest in little bags, grown on what an estimate leaves unexplained."""

    forest: Forest
    size: int
    shard_starts: tuple[int, ...] = (0,)  # each shard's first tree

    def moments(self, cells: Cells, n_jobs: int | None) -> np.ndarray:
        """(2, rows) its output and that output's variance. Shards are independent, so both add."""
        shards = starmap(range, pairwise([*self.shard_starts, self.forest.n_trees]))
        return np.sum([bag_moments(self.forest, t, self.size, cells, n_jobs) for t in shards], 0)


@dataclass(frozen=True, eq=False)
class Spread:
    """How far an `Ensemble` may be from the truth. Its mean squared error at x is

    floor + max(variance(x), 0) + the sum of bias(x)^2 over `biases`,

    plus, in a file of format 1, the variance and the squared output of `bags`.
    """

    floor: float
    variance: Ensemble = field(default_factory=Ensemble)
    biases: tuple[Ensemble, ...] = ()
    bags: Bags | None = None

    def squared_error(self, cells: Cells, n_jobs: int | None) -> np.ndarray:
        total = self.floor + np.maximum(self.variance.predict(cells, n_jobs), 0)
        if self.bags is not None:
            residual, variance = self.bags.moments(cells, n_jobs)
            total = total + variance + residual**2
        return total + sum(bias.predict(cells, n_jobs) ** 2 for bias in self.biases)


@dataclass(frozen=True, eq=False)
class Term:
    """A fitted function of x, and its error."""

    mean: Ensemble
    spread: Spread | None = None

    def squared_error(self, cells: Cells, n_jobs: int | None) -> np.ndarray:
        if self.spread is None:
            raise ValueError(
                "This model has no intervals. A CausalForest or a GRF keeps them when it is saved; "
                "HTERF's need the training rows, so only the fitted estimator has them."
            )
        return self.spread.squared_error(cells, n_jobs)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The mean outcome at level l is baseline(x) + offsets[l] . terms(x), within [low, high].

    The levels are the arms, control first, or else the `doses`, between which it is linear.
    """

    baseline: Term
    offsets: np.ndarray  # (levels, terms)
    low: float
    high: float
    doses: np.ndarray | None = None  # (levels,) increasing
    softness: float = 0.0  # the distance from a bound at which outcomes bend away from it; 0 clips


@dataclass(frozen=True, eq=False)
class SumModel:
    """Effects that are linear in a few terms, whose errors are independent.

    Two arms have one term. More arms have a shared term, and one for each arm's departure from
    it. A dose has a slope, and terms for the bend.
    """

    terms: tuple[Term, ...]
    loadings: np.ndarray  # (terms, effects)
    outcomes: Outcomes | None = None
    bound: float = math.inf  # 1 for a 0/1 outcome: effects are clipped to [-bound, bound]
    degrees_of_freedom: float = math.inf

    @classmethod
    def of(cls, ensemble: Ensemble, spread: Spread | None = None, **limits: Any) -> SumModel:
        return cls((Term(ensemble, spread),), np.ones((1, 1)), **limits)

    @property
    def n_effects(self) -> int:
        return self.loadings.shape[1]

    def estimate(self, cells: Cells, n_jobs: int | None) -> np.ndarray:
        return self.effects_of(lambda term: term.mean.predict(cells, n_jobs))

    def standard_error(self, cells: Cells, n_jobs: int | None) -> np.ndarray:
        return np.sqrt(self.effects_of(lambda term: term.squared_error(cells, n_jobs), power=2))

    def effects_of(self, values: Callable[[Term], Any], power: int = 1) -> np.ndarray:
        """The sum of values(term) loading^power, with a last axis if there are several effects."""
        if self._is_its_only_term:  # saves microseconds on one row
            return np.asarray(values(self.terms[0]))
        total = self.combine(values, self.loadings**power)
        return total[..., 0] if total.shape[-1] == 1 else total

    @cached_property
    def _is_its_only_term(self) -> bool:
        return self.loadings.tolist() == [[1]]

    def combine(self, values: Callable[[Term], np.ndarray], weights: np.ndarray) -> np.ndarray:
        """values @ weights, summed in order: BLAS would round a row by the size of its batch."""
        used = [k for k, row in enumerate(weights.tolist()) if any(row)] or [0]
        for k in used:
            value = values(self.terms[k])
            if k == used[0]:
                total = np.zeros((weights.shape[1], *np.shape(value)))
            # Most terms of many arms enter one column, so the time is linear in the arms.
            for column in weights[k].nonzero()[0].tolist():
                total[column] += value * weights[k, column]
        return np.ascontiguousarray(total.transpose(*range(1, total.ndim), 0))


@dataclass(frozen=True, eq=False)
class SlopeModel:
    """The model of GRF: the slope of y on w under the forest's weights (Equation 2.6)."""

    forest: Forest  # five outputs, as `local_slope` takes them
    scale: float  # of y
    bag_size: int  # 1 if the trees were not grown in little bags
    bound: float = math.inf
    degrees_of_freedom: float = math.inf

    n_effects: ClassVar = 1

    def estimate(self, cells: Cells, n_jobs: int | None) -> np.ndarray:
        return self.scale * local_slope(self.forest.predict(cells, n_jobs))[0]

    def standard_error(self, cells: Cells, n_jobs: int | None) -> np.ndarray:
        if self.bag_size < 2 or self.forest.n_trees < LEAST_BAGS * self.bag_size:
            raise ValueError(
                f"GRF's intervals need max_samples <= 0.5 and at least {2 * LEAST_BAGS} trees. "
                "Refit with those."
            )
        slope, mean_w, mean_y, spread_w = local_slope(self.forest.predict(cells, n_jobs))

        def influence(values: np.ndarray, rows: slice) -> np.ndarray:
            """Each leaf's mean of (w - mean_w) (y - mean_y - slope (w - mean_w)) / spread_w."""
            one, w, y, wy, ww = np.moveaxis(values, 2, 0)
            tau, w_bar = slope[rows, None], mean_w[rows, None]
            intercept = mean_y[rows, None] - tau * w_bar
            score = wy - intercept * w - tau * ww - w_bar * (y - intercept * one - tau * w)
            return score / spread_w[rows, None]

        trees = range(self.forest.n_trees)
        _, variance = bag_moments(self.forest, trees, self.bag_size, cells, n_jobs, influence)
        return self.scale * np.sqrt(variance)


Model = SumModel | SlopeModel


def transformed(
    model: Model,
    on_trend: Callable[[Trend], Trend],
    on_forest: Callable[[Forest], Forest] = lambda forest: forest,
) -> Model:
    """The model with every trend and every forest replaced."""

    def ensemble(part: Ensemble) -> Ensemble:
        return Ensemble(part.constant, on_trend(part.trend), on_forest(part.forest))

    def term(part: Term) -> Term:
        if (spread := part.spread) is not None:
            bags = spread.bags and replace(spread.bags, forest=on_forest(spread.bags.forest))
            biases = tuple(map(ensemble, spread.biases))
            spread = Spread(spread.floor, ensemble(spread.variance), biases, bags)
        return Term(ensemble(part.mean), spread)

    if isinstance(model, SlopeModel):
        return replace(model, forest=on_forest(model.forest))
    outcomes = model.outcomes and replace(model.outcomes, baseline=term(model.outcomes.baseline))
    return replace(model, terms=tuple(map(term, model.terms)), outcomes=outcomes)


def local_slope(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Slope, mean w, mean y and w's sum of squares, from (rows, 5) sums of 1, w, y, w y, w w."""
    one, w, y, wy, ww = moments.T
    mean_w, mean_y = w / one, y / one
    spread_w = ww - w * mean_w
    spread_w[spread_w <= 1e-12 * ww] = np.inf  # neighbours of one arm only: no slope
    return (wy - w * mean_y) / spread_w, mean_w, mean_y, spread_w


def predict(model: Model, cells: Cells, n_jobs: int | None) -> np.ndarray:
    return clipped(model.estimate(cells, n_jobs), model.bound)


def predict_interval(model: Model, cells: Cells, level: float, n_jobs: int | None) -> np.ndarray:
    check_level(level)
    error = model.standard_error(cells, n_jobs)
    return interval_around(predict(model, cells, n_jobs), error, level, model)


def interval_around(
    estimate: np.ndarray, standard_error: np.ndarray, level: float, model: Model
) -> np.ndarray:
    margin = _t_quantile((1 + level) / 2, model.degrees_of_freedom) * standard_error
    return clipped(np.stack([estimate - margin, estimate + margin], axis=-1), model.bound)


def clipped(effect: np.ndarray, bound: float) -> np.ndarray:
    return effect if bound == math.inf else np.minimum(np.maximum(effect, -bound), bound)


def check_level(level: float) -> None:
    share(level, "level", up_to_one=False)


def _t_quantile(probability: float, degrees: float) -> float:
    """Fisher's expansion of Student's quantile, since scoring does without SciPy."""
    from statistics import NormalDist  # slow to import

    z = NormalDist().inv_cdf(probability)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return sum(term / degrees**power for power, term in enumerate(terms))
