"""A forest's first trees spare the work that would be thrown away, and only that."""

import numpy as np
import pytest

from hterf._forest.grow import open_grower
from hterf._input.sample import regression_sample
from hterf._learner import boosting, shrinkage
from hterf._learner.plans import baseline_plan
from hterf._learner.problem import Fit, Problem


def run(step, truth, noise, seed=0):
    """The step's result, the number of trees that it grew, and the true values."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (4000, 4))
    sample = regression_sample(X, truth(X) + noise * rng.normal(size=len(X)))
    problem = Problem(sample.y - sample.y.mean(), np.ones(len(X)), sample.weight, None)
    with open_grower(sample, seed, 1) as grower:
        result = step(grower, problem, baseline_plan(X.shape))
    return result, grower.progress.total, truth(X) - truth(X).mean()


def box(X):
    return 1.0 * ((X[:, 0] > 0) & (X[:, 1] > 0))


def ripple(X):
    return np.sin(6 * X[:, 0]) * X[:, 1] + X[:, 2]


def test_most_forests_on_noise_are_given_up():
    runs = [run(boosting.useful_step, lambda X: 0 * X[:, 0], 1, seed) for seed in range(12)]
    assert sum(step is None for step, _, _ in runs) >= 11
    assert np.median([n_trees for _, n_trees, _ in runs]) == 10


def test_a_useful_forest_is_grown_whole():
    step, n_trees, truth = run(boosting.useful_step, box, 1)
    assert n_trees == step.direction.model().forest.n_trees == 50
    assert np.mean((step.forward().held_out - truth) ** 2) < 0.1 * truth.var()


@pytest.mark.parametrize(("truth", "noise", "share"), [(box, 1, 0.5), (ripple, 0.02, 1)])
def test_small_splits_are_spared_at_little_cost(monkeypatch, truth, noise, share):
    def error_and_nodes():
        (step, grown), _, expected = run(boosting.forest_step, truth, noise)
        return np.mean((step.forward().held_out - expected) ** 2), len(grown.forest.jump)

    error, n_nodes = error_and_nodes()
    monkeypatch.setattr(shrinkage, "FORGONE_SHARE", 0)
    full_error, all_nodes = error_and_nodes()
    assert n_nodes <= share * all_nodes
    assert error < 1.1 * full_error


@pytest.mark.parametrize(("known", "n_trees"), [(0, 50), (1, 10)])
def test_a_forest_is_cut_short_only_if_a_rival_has_all_that_it_shows(known, n_trees):
    def beside_rival(grower, problem, plan):
        rival = Fit(known * (box(grower.sample.X) - 0.25), 0, {})
        return boosting.forest_step(grower, problem, plan, rival)

    assert run(beside_rival, box, 1)[1] in (n_trees, min(2 * n_trees, 50))
