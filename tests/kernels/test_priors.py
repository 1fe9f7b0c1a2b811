"""The loops over the ridge's grid of priors agree with their formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from hterf._kernels.priors import Grid, match_normal

EDGES = np.array([0, 1, 4, 70], np.intp)


@pytest.mark.parametrize("size", [1, 1e15], ids=["modest", "the product would overflow"])
def test_a_round_follows_bayes_and_expectation_maximisation(size):
    rng = np.random.default_rng(0)
    reading = np.array([size * rng.lognormal(size=70), size**0.5 * rng.normal(size=70)])
    added, tie_score = rng.lognormal(size=(3, 70)), rng.normal(size=(3, 70))
    profile, sizes, rival = rng.lognormal(size=(70, 5)), rng.lognormal(size=5), rng.random((3, 3))
    ties, prior, tied = np.array([0.5, 0.3, 0.2]), rng.random((3, 6)), np.ones(3)
    kind, n_groups = np.array([0, 1, 0], np.uint8), np.array([9.5, 4.5])

    grid, learned = Grid(EDGES, profile, added, tie_score, rival), prior.copy()
    total = grid.weigh(reading, sizes, ties)
    grid.learn_chances(learned, kind, n_groups, 1.0, 0.25, 3)
    responses = grid.responses(reading, tied)

    variance = profile * sizes
    spread = 1 + (reading[0] + added)[..., None] * variance
    each = ((reading[1] + tie_score)[..., None] ** 2 * variance / spread - np.log(spread)) / 2
    logs = np.add.reduceat(each, EDGES[:-1], 1) + (np.log(ties)[:, None] - rival)[..., None]
    assert total == pytest.approx(logsumexp(logs))
    factors = np.exp(logs)
    likelihood = np.column_stack([factors.sum(axis=0), np.ones(3)])
    for _ in range(3):
        evidence = (likelihood * prior).sum(axis=1, keepdims=True)
        posterior, weights = likelihood * prior / evidence, factors * (prior / evidence)[:, :-1]
        shapes = posterior[:, :-1].sum(axis=0) + 0.25
        used = ((np.bincount(kind, 1 - posterior[:, -1]) + 1) / n_groups)[kind, None]
        prior = np.hstack([used * shapes / shapes.sum(), 1 - used])
    assert_allclose(learned, prior)
    assert_allclose(tied, 1 + weights.sum(axis=(1, 2)))
    by_tie = (weights.repeat(np.diff(EDGES), axis=1) * variance / spread).sum(axis=2)
    assert_allclose(responses, [by_tie.sum(axis=0), (by_tie * tie_score).sum(axis=0)], atol=1e-200)
    marginal = np.log((likelihood * prior).sum(axis=1))
    assert_allclose(grid.by_group(learned), [marginal, 1 - posterior[:, -1]], atol=1e-12)


def test_the_matched_normal_prior_gives_the_same_posterior_mean():
    precision, score = np.array([4.0, 4.0]), np.array([3.0, 3.0])
    responses, (means, variances) = np.array([[0.2, 1e-9], [0.5, 0.5]]), np.ones((2, 2))
    match_normal(responses, precision, precision, precision, 0.01, False, means, variances)
    posterior = (score * variances + means) / (1 + precision * variances)
    assert_allclose(posterior, [0.2 * 3 + 0.5, 0])
    variances[0] = 4
    match_normal(responses, precision, precision, precision, 0.01, True, means, variances)
    assert_allclose(variances, [2, 0])  # the geometric mean of 1 and 4
