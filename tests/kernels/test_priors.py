"""The loops over the ridge's grid of priors agree with their formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hterf._kernels.priors import learn_chances, log_factors, responses

EDGES = np.array([0, 1, 4, 70], np.intp)


@pytest.mark.parametrize("size", [1, 1e15], ids=["modest", "the product would overflow"])
def test_factors_and_responses(size):
    rng = np.random.default_rng(0)
    precision, score = size * rng.lognormal(size=(3, 70)), rng.normal(size=(3, 70))
    grid, weights = rng.lognormal(size=(70, 5)), rng.random((3, 3, 5))
    spread = 1 + precision[..., None] * grid
    each = (score[..., None] ** 2 * grid / spread - np.log(spread)) / 2
    assert_allclose(
        log_factors(precision, score, grid, EDGES), np.add.reduceat(each, EDGES[:-1], 1)
    )
    expected = (weights.repeat(np.diff(EDGES), axis=1) * grid / spread).sum(axis=2)
    assert_allclose(responses(precision, weights, grid, EDGES), expected)


def test_chances_follow_expectation_maximisation():
    rng = np.random.default_rng(0)
    likelihood, prior = rng.random((2, 6, 5))
    kind, n_groups = np.array([0, 1, 0, 0, 1, 0], np.uint8), np.array([9.5, 4.5])
    learned = prior.copy()
    found = learn_chances(likelihood, learned, kind, n_groups, 1.0, 0.25, 3)
    for _ in range(3):
        posterior = likelihood * prior / (likelihood * prior).sum(axis=1, keepdims=True)
        shapes = posterior[:, :-1].sum(axis=0) + 0.25
        used = ((np.bincount(kind, 1 - posterior[:, -1]) + 1) / n_groups)[kind, None]
        prior = np.hstack([used * shapes / shapes.sum(), 1 - used])
    assert_allclose(found, posterior)
    assert_allclose(learned, prior)
