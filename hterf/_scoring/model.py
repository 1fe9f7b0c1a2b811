"""Fitted models: from encoded rows to effects and intervals, for estimators and Scorers alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, starmap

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
        parts = self.forest.predict(cells, n_jobs) + self.trend.predict(cells.X, n_jobs)
        return parts[:, 0] + self.constant


@dataclass(frozen=True, eq=False)
class Spread:
    """How far an `Ensemble` may be from the truth. Its mean squared error at x is

    floor + variance(x) + residual(x)^2 + the sum of bias(x)^2 over `biases`,

    where `residual` is the output of `bags`, and `variance` that output's little-bags variance.
    Bags that were grown on separate shards of the data are independent, so their variances add.
    """

    floor: float
    bags: Forest
    bag_size: int
    biases: tuple[Ensemble, ...]
    shard_starts: tuple[int, ...] = (0,)  # each shard's first tree in `bags`

    def standard_error(self, cells: Cells, n_jobs: int | None) -> np.ndarray:
        shards = starmap(range, pairwise([*self.shard_starts, self.bags.n_trees]))
        residual, variance = np.sum(
            [bag_moments(self.bags, trees, self.bag_size, cells, n_jobs) for trees in shards],
            axis=0,
        )
        squared_bias = sum(bias.predict(cells, n_jobs) ** 2 for bias in self.biases)
        return np.sqrt(self.floor + variance + residual**2 + squared_bias)


@dataclass(frozen=True, eq=False)
class SumModel:
    """The model of CausalForest, HTERF and RegressionForest."""

    effect: Ensemble
    spread: Spread | None = None
    bound: float = math.inf  # 1 for a 0/1 outcome: results are clipped to [-bound, bound]
    degrees_of_freedom: float = math.inf

    def estimate(self, cells: Cells, n_jobs: int | None) -> np.ndarray:
        return self.effect.predict(cells, n_jobs)

    def standard_error(self, cells: Cells, n_jobs: int | None) -> np.ndarray:
        if self.spread is None:
            raise ValueError(
                "This model has no intervals. A CausalForest or a GRF keeps them when it is saved; "
                "HTERF's need the training rows, so only the fitted estimator has them."
            )
        return self.spread.standard_error(cells, n_jobs)


@dataclass(frozen=True, eq=False)
class SlopeModel:
    """The model of GRF: the slope of y on w under the forest's weights (Equation 2.6)."""

    forest: Forest  # five outputs, as `local_slope` takes them
    scale: float  # of y
    bag_size: int  # 1 if the trees were not grown in little bags
    bound: float = math.inf
    degrees_of_freedom: float = math.inf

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
    return clipped(np.column_stack([estimate - margin, estimate + margin]), model.bound)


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
