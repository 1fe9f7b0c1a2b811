"""A grid names the columns of what is left to fit, and a forest kept to them fits it better."""

import numpy as np

from hterf import CausalForest
from hterf._forest.grow import open_grower
from hterf._input.sample import regression_sample
from hterf._learner.grids import Grids
from hterf._learner.problem import Problem

RNG = np.random.default_rng(1)
X, NOISE, TREATED = RNG.normal(size=(60_000, 7)), RNG.normal(size=60_000), RNG.random(60_000) < 0.5


def strongest(signal):
    with open_grower(regression_sample(X, NOISE), 0, 1) as grower:
        problem = Problem(signal + NOISE, np.ones(len(X)), np.ones(len(X)), None)
        return Grids.of(grower, set(range(1, 7))).strongest(problem)


def test_the_grid_has_the_columns_of_the_surface_and_noise_has_none():
    assert strongest(0.2 * np.sin(3 * (X[:, 2] + X[:, 5]))) == [2, 5]
    assert strongest(0.1 * np.sign(X[:, 1] * X[:, 3] * X[:, 6])) == [1, 3, 6]
    assert strongest(0) == []


def test_two_ridges_are_fitted_better_one_at_a_time(monkeypatch):
    truth = X[:, :3].sum(axis=1).clip(0) - (X[:, 3] + X[:, 4]).clip(0)

    def error():
        forest = CausalForest(random_state=0).fit(X, TREATED * truth + NOISE, TREATED)
        return np.mean((forest.predict(X) - truth) ** 2)

    with_grids = error()
    monkeypatch.setattr(Grids, "of", lambda *_: None)
    assert with_grids < 0.8 * error()
