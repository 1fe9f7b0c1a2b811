"""Published designs that can be drawn at any size, for timing and error on many rows.

`nw_` is Nie and Wager (2021), and `ai_` Athey and Imbens (2016). Each needs six columns.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit


@dataclass(frozen=True)
class Data:
    X: np.ndarray
    y: np.ndarray
    treatment: np.ndarray
    effect: np.ndarray


@dataclass(frozen=True)
class Design:
    """y = baseline + (w - offset) effect + noise. The functions take a list of the columns."""

    baseline: Callable
    effect: Callable
    propensity: Callable = lambda x: 0.5
    noise: float | None = 1.0  # None: y is 0/1, with that mean
    offset: float = 0.5
    uniform: bool = False

    def __call__(self, n_rows, n_columns, seed=0):
        rng = np.random.default_rng(seed)
        X = (rng.random if self.uniform else rng.standard_normal)((n_rows, n_columns))
        treatment = (rng.random(n_rows) < self.propensity(X.T)).astype(int)
        effect = self.effect(X.T)
        mean = self.baseline(X.T) + (treatment - self.offset) * effect
        if self.noise is None:
            return Data(X, 1.0 * (rng.random(n_rows) < mean), treatment, effect)
        return Data(X, rng.normal(mean, self.noise), treatment, effect)


def relu(x):
    return np.maximum(x, 0)


DESIGNS = {
    "nw_a": Design(
        lambda x: np.sin(np.pi * x[0] * x[1]) + 2 * (x[2] - 0.5) ** 2 + x[3] + x[4] / 2,
        lambda x: (x[0] + x[1]) / 2,
        lambda x: np.sin(np.pi * x[0] * x[1]).clip(0.1, 0.9),
        uniform=True,
    ),
    "nw_b": Design(
        lambda x: np.maximum(relu(x[0] + x[1]), x[2]) + relu(x[3] + x[4]),
        lambda x: x[0] + np.logaddexp(0, x[1]),
    ),
    "nw_d": Design(
        lambda x: (relu(x[0] + x[1] + x[2]) + relu(x[3] + x[4])) / 2,
        lambda x: relu(x[0] + x[1] + x[2]) - relu(x[3] + x[4]),
        lambda x: 1 / (1 + np.exp(-x[0]) + np.exp(-x[1])),
    ),
    "ai_2": Design(
        lambda x: (x[0] + x[1]) / 2 + x[2:6].sum(axis=0),
        lambda x: (relu(x[0]) + relu(x[1])) / 2,
        noise=0.1,
    ),
    "conversion": Design(
        lambda x: 0.3 * expit(x[0] + x[1] / 2 - 1),
        lambda x: 0.08 * (x[2] > 0) * expit(2 * x[0]),
        noise=None,
        offset=0,
    ),
    "boxes": Design(  # nothing in it is smooth, which suits the R-learner best
        lambda x: 0.0,
        lambda x: (
            1.0 * (x[0] > 0.3) * (x[1] > 0.6) * (x[2] < 0.7)
            + 0.7 * (x[3] + x[4] > 1.2)
            - 0.5 * (abs(x[5] - 0.5) < 0.1)
        ),
        uniform=True,
    ),
}
