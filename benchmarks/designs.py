"""Simulation designs of our own, for improving CausalForest away from the published ones.

But for `SetupA`, each draw picks its columns and coefficients anew, so no step can be fitted to
one function.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

Generator = np.random.Generator
Surface = Callable[[Generator, np.ndarray], np.ndarray]
N_TEST = 2000


def normal(rng: Generator, n: int, p: int) -> np.ndarray:
    return rng.standard_normal((n, p))


def correlated(rng: Generator, n: int, p: int) -> np.ndarray:
    return 0.75 * normal(rng, n, p) + 0.66 * normal(rng, n, 3)[:, np.arange(p) % 3]


def skewed(rng: Generator, n: int, p: int) -> np.ndarray:
    return np.exp(normal(rng, n, p))


def discrete(rng: Generator, n: int, p: int) -> np.ndarray:
    return rng.binomial(rng.choice([1, 1, 3, 8], p), rng.uniform(0.2, 0.6, p), (n, p)).astype(float)


def _picked(rng: Generator, X: np.ndarray, count: int) -> np.ndarray:
    """Some of the first eight columns, so that the surfaces of a draw overlap, standardised."""
    columns = X[:, rng.choice(min(8, X.shape[1]), count, replace=False)]
    columns = np.log(columns) if columns.min() > 0 and rng.random() < 0.5 else columns
    return ((columns - columns.mean(axis=0)) / columns.std(axis=0)).clip(-4, 4).T


def flat(rng: Generator, X: np.ndarray) -> np.ndarray:
    return np.zeros(len(X))


def linear(rng: Generator, X: np.ndarray) -> np.ndarray:
    return rng.standard_normal(5) @ _picked(rng, X, 5)


def additive(rng: Generator, X: np.ndarray) -> np.ndarray:
    shapes = [np.abs, np.tanh, lambda x: np.sin(1.5 * x), lambda x: np.maximum(x, 0), np.positive]
    return sum(shapes[rng.integers(5)](x) * rng.choice([-1, 1]) for x in _picked(rng, X, 3))


def step(rng: Generator, X: np.ndarray) -> np.ndarray:
    return 1.0 * (_picked(rng, X, 1)[0] > rng.uniform(-0.3, 0.7))


def boxes(rng: Generator, X: np.ndarray) -> np.ndarray:
    a, b, c = _picked(rng, X, 3) > rng.uniform(-0.3, 0.5, (3, 1))
    return 1.0 * (a & b) - 0.7 * (~a & c)


def product(rng: Generator, X: np.ndarray) -> np.ndarray:
    a, b, c = _picked(rng, X, 3)
    return (a + rng.uniform(0, 1)) * np.tanh(b + rng.uniform(0, 1)) + 0.3 * c


def index(rng: Generator, X: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, 1.2 * _picked(rng, X, 3).sum(axis=0) - 1)


def exponential(rng: Generator, X: np.ndarray) -> np.ndarray:
    columns = X[:, rng.choice(X.shape[1], 10, replace=False)]
    return np.exp(0.7 * _unit(columns @ (rng.uniform(0.4, 1, 10) * rng.choice([-1, 1], 10))))


def modified(rng: Generator, X: np.ndarray) -> np.ndarray:
    a, b = _picked(rng, X, 2)
    return np.tanh(a) * (rng.uniform(0, 1) + np.abs(b - rng.uniform(-0.5, 0.5)))


def mixed(rng: Generator, X: np.ndarray) -> np.ndarray:
    return sum(_unit(surface(rng, X)) for surface in (additive, boxes, product, linear))


def _unit(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1)


@dataclass(frozen=True)
class Design:
    """y = baseline + w effect + noise. The sizes are standard deviations, beside unit noise."""

    n: int
    p: int
    features: Callable[[Generator, int, int], np.ndarray]
    baseline: Surface
    effect: Surface | None  # None: in proportion to the baseline
    effect_size: float
    baseline_size: float = 1.5
    treated: float = 0.5
    confounding: float = 0.0  # of the log odds, half of it along the baseline
    noise: str = "normal"

    def draw(self, name: str, seed: int) -> tuple[np.ndarray, ...]:
        """(X, w, y, X_test, effect at X_test)."""
        rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
        X = self.features(rng, self.n + N_TEST, self.p)
        baseline = _unit(self.baseline(rng, X))
        shape = baseline if self.effect is None else _unit(self.effect(rng, X))
        effect = 0.5 + self.effect_size * shape
        pull = _unit(np.tanh(baseline) + _unit(additive(rng, X)))
        odds = np.log(self.treated / (1 - self.treated)) + self.confounding * pull
        w = (rng.random(len(X)) < expit(odds)).astype(int)
        baseline = self.baseline_size * baseline
        if self.noise in ("binary", "risk"):
            control, treated = expit(baseline - 2), expit(baseline - 2 + effect)
            if self.noise == "risk":
                treated = (control + effect / 10).clip(0, 1)
            y = 1.0 * (rng.random(len(X)) < np.where(w, treated, control))
            effect = treated - control
        elif self.noise == "count":
            control, treated = np.exp(baseline), np.exp(baseline + effect / 2)
            y, effect = 1.0 * rng.poisson(np.where(w, treated, control)), treated - control
        else:
            heavy = rng.standard_t(3, len(X)) * np.exp(0.4 * _picked(rng, X, 1)[0]) / 2
            y = (
                baseline
                + w * effect
                + (heavy if self.noise == "heavy" else rng.normal(size=len(X)))
            )
        return X[: self.n], w[: self.n], y[: self.n], X[self.n :], effect[self.n :]


class SetupA:
    """From Nie and Wager (2021): one ridge drives both the treatment and the outcome."""

    def draw(self, name: str, seed: int) -> tuple[np.ndarray, ...]:
        rng, n = np.random.default_rng([zlib.crc32(name.encode()), seed]), 2000
        X = rng.random((n + N_TEST, 6))
        ridge, effect = np.sin(np.pi * X[:, 0] * X[:, 1]), X[:, :2].mean(axis=1)
        w = (rng.random(len(X)) < ridge.clip(0.1, 0.9)).astype(int)
        baseline = ridge + 2 * (X[:, 2] - 0.5) ** 2 + X[:, 3] + X[:, 4] / 2
        y = baseline + (w - 0.5) * effect + rng.normal(size=len(X))
        return X[:n], w[:n], y[:n], X[n:], effect[n:]


DESIGNS: dict[str, Design | SetupA] = {
    "wide": Design(1500, 100, normal, mixed, additive, 0.7),
    "wide_boxes": Design(3000, 60, correlated, linear, boxes, 0.7, confounding=0.5),
    "skewed": Design(3000, 10, skewed, mixed, additive, 0.6, confounding=0.7),
    "discrete": Design(3000, 20, discrete, mixed, boxes, 0.5, confounding=0.5),
    "mostly_treated": Design(4000, 10, correlated, mixed, index, 0.8, treated=0.9),
    "faint_line": Design(4000, 10, normal, additive, linear, 0.17),
    "faint_step": Design(4000, 15, normal, index, step, 0.17, confounding=0.5),
    "product": Design(3000, 10, normal, additive, product, 1.0),
    "modified": Design(3000, 10, normal, mixed, modified, 1.0),
    "curved_sum": Design(2000, 15, normal, exponential, exponential, 1.0),
    "boxes": Design(2500, 8, normal, boxes, boxes, 1.0, confounding=0.8),
    "proportional": Design(2000, 12, correlated, index, None, 0.6, baseline_size=3),
    "binary": Design(8000, 10, correlated, mixed, additive, 0.3, 1.0, noise="binary"),
    "odds": Design(6000, 10, correlated, mixed, flat, 0.0, 1.0, noise="binary"),
    "linear_risk": Design(8000, 10, normal, mixed, step, 0.4, 1.0, noise="risk"),
    "counts": Design(4000, 10, normal, mixed, step, 0.4, 0.7, noise="count"),
    "heavy_noise": Design(3000, 10, normal, mixed, additive, 0.5, noise="heavy"),
    "low_noise": Design(3000, 8, normal, mixed, mixed, 4.0, baseline_size=8, confounding=0.5),
    "small": Design(300, 8, normal, additive, linear, 0.8),
    "confounded_flat": Design(2500, 12, correlated, mixed, flat, 0.0, 2.5, confounding=1.2),
    "entangled": SetupA(),
    "dense": Design(3000, 10, correlated, mixed, mixed, 0.8, treated=0.3, confounding=0.8),
}
