"""A sharp step is told from a smooth curve, and sharpens an effect that shares it."""

import numpy as np
import pytest

from hterf import CausalForest
from hterf._forest.grow import open_grower
from hterf._input.sample import regression_sample
from hterf._learner import trend
from hterf._learner.problem import Problem

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(2000, 4)), RNG.normal(size=2000)


def jumps(y, X=X):
    sample = regression_sample(X, y)
    with open_grower(sample, 0, 1) as grower:
        problem = Problem(sample.y, np.ones(len(y)), sample.weight, None)
        return trend.TrendFitter(grower).fit(problem, reach=trend.Reach.ONE_MODIFIER).jumps


@pytest.mark.parametrize("missing", [0, 0.1])
def test_a_step_is_found_and_placed(missing):
    column = np.where(RNG.random(2000) < missing, np.nan, X[:, 2])
    (jump,) = jumps(np.tanh(X[:, 0]) + (column > 0.4) + NOISE, np.column_stack([X[:, :2], column]))
    assert jump.column == 2
    assert jump.grid.knots == pytest.approx([0.4, 0.4], abs=0.06)


@pytest.mark.parametrize("shape", [np.zeros_like, np.positive, np.tanh, np.abs, np.exp])
def test_a_smooth_curve_has_none(shape):
    assert not jumps(shape(X[:, 1]) + NOISE)


@pytest.mark.slow
@pytest.mark.parametrize("in_baseline", [0.5, 0])
def test_a_jump_sharpens_the_effect(in_baseline, monkeypatch):
    def error():
        errors = []
        for seed in range(6):
            rng = np.random.default_rng(seed)
            treated, effect = rng.random(2000) < 0.5, 0.8 * (X[:, 0] > 0.3) + np.tanh(X[:, 1]) / 2
            y = (treated - 0.5 + in_baseline) * effect + rng.normal(size=2000)
            fitted = CausalForest(50, random_state=0).fit(X, y, treated).predict(X)
            errors.append(np.mean((fitted - effect) ** 2))
        return np.mean(errors)

    with_jumps = error()
    monkeypatch.setattr(trend, "best_jump", lambda *_: None)
    assert with_jumps < 0.9 * error()


@pytest.mark.parametrize("digits", [2, 3, 12])
@pytest.mark.parametrize("seed", range(4))
def test_a_steep_jump_keeps_its_levels_in_the_published_model(seed, digits):
    rng = np.random.default_rng(seed)
    X, treated = rng.normal(size=(1500, 3)).round(digits), rng.random(1500) < 0.5
    high = X[:, 0] > 0.3
    y = 5 * high + 3 * treated * high + rng.normal(size=1500)
    effect = CausalForest(20, random_state=0).fit(X, y, treated).predict(X)
    assert [effect[~high].mean(), effect[high].mean()] == pytest.approx([0, 3], abs=0.25)
