"""The steps of an effect's fit: each against a formula, or against the fit without it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hterf import CausalForest
from hterf._learner import effect
from hterf._learner.problem import Fit, Problem, Step


def regression(outcome):
    return Problem(outcome, np.ones(len(outcome)), np.ones(len(outcome)), None)


def test_winsorizing_leaves_normal_noise_and_cuts_a_wild_row_where_the_equation_says():
    noise = np.random.default_rng(0).normal(size=1500)
    assert np.array_equal(regression(noise).winsorized().outcome, noise)
    cut = regression(np.append(noise, 1e6)).winsorized().outcome
    assert np.array_equal(cut[:-1], noise)
    squares = (cut - cut.mean()) ** 2
    assert squares.sum() / squares[-1] == pytest.approx(np.log(1501), rel=0.01)


def test_a_steps_weight_is_0_up_to_a_threshold_and_then_rises_without_a_jump():
    weights = [Step(None, z, 1.0).kept(2) for z in (0, -2, 2, 2.001, 4, -4)]
    assert_allclose(weights, [0, 0, 0, 0.001, 0.75, 0.75], atol=1e-6)


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_the_forests_share_follows_clear_evidence(share):
    smooth, forest, noise = np.random.default_rng(0).normal(size=(3, 5000))
    problem = regression(share * forest + (1 - share) * smooth + noise)
    found = effect.forest_share(problem, Fit(smooth, 0, {}), Fit(forest, 0, {}))
    assert found == pytest.approx(share, abs=0.03)


def many_columns(X):
    return X[:, :8].sum(axis=1)


def box(X):
    return 3.0 * (X[:, :3] > 0).all(axis=1)


def no_trend(trends, problem, mean, reach=None):
    return mean.trend._replace(fit=problem.constant(0))


@pytest.mark.parametrize(
    ("name", "nothing", "truth"),
    [
        ("fit_trend", no_trend, lambda X: X[:, 8] - X[:, 9]),
        ("with_shapes", lambda _, fit, __: fit, lambda X: 0.1 * many_columns(X)),
        ("forest_share", lambda *_: 0.0, box),
        ("BOOSTING_ROUNDS", 0, lambda X: 5 * (box(X) + X[:, 3:].sum(axis=1))),
    ],
)
def test_each_step_lowers_the_error_of_the_effect_that_it_is_for(name, nothing, truth, monkeypatch):
    rng = np.random.default_rng(0)
    (X, fresh), w = rng.normal(size=(2, 2000, 10)), rng.random(2000) < 0.5
    y = many_columns(X) + w * truth(X) + rng.normal(size=2000)

    def error():
        return np.var(CausalForest(60, random_state=0).fit(X, y, w).predict(fresh) - truth(fresh))

    with_step = error()
    monkeypatch.setattr(effect, name, nothing)
    assert with_step < 0.75 * error()


@pytest.mark.parametrize("share", [0.08, 0.03])
def test_an_effect_within_a_rare_flag_is_found(share):
    rng = np.random.default_rng(0)
    X, w = rng.random((20_000, 5)), rng.random(20_000) < 0.5
    X[:, 0] = X[:, 0] < share
    truth = 3 * X[:, 0] * (np.abs(X[:, 1] - 0.5) < 0.2)
    forest = CausalForest(random_state=0).fit(X, w * truth + rng.normal(size=20_000), w)
    assert np.mean((forest.predict(X) - truth) ** 2) < 0.008
