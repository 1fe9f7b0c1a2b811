"""The learned ridge agrees with its formulas, and holds up on any number of rows."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

from hterf._kernels.sparse_ridge import DECAYS, SparseRidge

EDGES = np.array([0, 1, 4, 8, 30])
SIZES = np.diff(EDGES)
ROUGHNESS = np.concatenate([np.arange(1.0, size + 1) ** (size < 10) for size in SIZES])


def posterior(terms, y, means, variances):
    """The coefficients, each one's precision and score without its own prior, and the noise."""

    def covariance(variances):
        return np.eye(len(y)) + terms * variances @ terms.T

    residual, reading = np.linalg.solve(covariance(variances), y - terms @ means), []
    for k, others in enumerate(1 - np.eye(len(means))):
        lever = np.linalg.solve(covariance(variances * others), terms[:, k])
        reading.append([lever @ terms[:, k], lever @ (y - terms @ (means * others))])
    noise = residual @ residual / (np.trace(np.linalg.inv(covariance(variances))) - 1)
    return means + variances * (residual @ terms), np.transpose(reading), noise


def reference(terms, y, prior, other, multiples, inflation, odds, n_all, n_rounds):
    """Returns the solution's fields, and the prior that was learned."""
    centers, level = terms.mean(axis=0), y.mean()
    terms, y, (means, variances, chances, ties) = terms - centers, y - level, prior
    imagined = np.array([1, *(1 / len(multiples) for _ in multiples)])
    multiples, diagonal = np.array([0, *multiples])[:, None], (terms**2).sum(axis=0)
    for turn in range(n_rounds):
        _, bare, noise = posterior(terms, y, means, variances)
        reading = bare / (noise * inflation)
        sizes = np.geomspace(2, max(y @ y / noise, 20), 10) * noise / len(y)
        grid = (sizes[:, None] * ROUGHNESS[:, None, None] ** -DECAYS).reshape(-1, 30)
        spread = 1 + (reading[0] + multiples**2 * other[0])[..., None] * grid
        each = (reading[1] + multiples * other[1])[..., None] ** 2 * grid / spread - np.log(spread)
        before = np.log(ties[:, None] * odds) - (multiples != 0) * other[2, EDGES[:-1]]
        logs = np.add.reduceat(each / 2, EDGES[:-1], 1) + before[..., None]
        evidence = logsumexp(logs) - np.log(30 * n_all)
        likelihood = np.column_stack([logsumexp(logs, axis=0), np.zeros(len(odds))])
        for _ in range(3):
            after = softmax(likelihood + np.log(chances), axis=1)
            shapes, used = after[:, :-1].sum(axis=0) + 0.1, 1 - after[:, -1]
            share = (used.sum() + 1) / (n_all + 2.5)
            chances = np.append(share * shapes / shapes.sum(), 1 - share)
        weights = softmax(logs, axis=0) * after[:, :-1]
        by_tie = (weights.repeat(SIZES, axis=1) * grid / spread).sum(axis=2)
        shrinkage = by_tie.sum(axis=0) * reading[0]
        new = shrinkage / (1 - shrinkage) / bare[0]
        new = np.sqrt(new * np.maximum(variances, new / 16)) if turn else new
        variances = new * (new * diagonal > 0.01)
        means = (by_tie * multiples * other[1]).sum(axis=0) / (1 - shrinkage) * (variances > 0)
        ties = imagined + weights.sum(axis=(1, 2))
        ties /= ties.sum()
    coefficients = posterior(terms, y, means, variances)[0]
    coefficients *= coefficients**2 * diagonal > 0.01 * noise
    reading = [*reading, logsumexp(likelihood + np.log(chances), axis=1).repeat(SIZES)]
    solution = coefficients, level - centers @ coefficients, reading, used, evidence
    return solution, (means, variances, chances, ties)


def moments_of(terms, y):
    columns = np.column_stack([terms, np.ones(len(y)), y])
    return columns.T @ columns


@pytest.mark.parametrize("multiples", [[], [0.4, -0.6]])
@pytest.mark.parametrize("noise", [1, 0.01])
def test_learning_and_refitting_follow_bayes_and_expectation_maximisation(multiples, noise):
    rng = np.random.default_rng(0)
    terms = rng.normal(1, size=(90, 30)) + rng.normal(size=(90, 1)) / 2
    truth = np.append([0, 2, -0.5, 0.1], np.zeros(26))
    y = 3 + terms @ truth + noise * rng.normal(size=90)
    other = np.array([np.full(30, 40), 16 * truth + 6 * rng.normal(size=30), rng.random(30)])
    inflation, odds = rng.uniform(1, 2, 30), np.array([0.5, 2, 1, 0.5])
    ridge = SparseRidge(EDGES, ROUGHNESS, inflation, odds, 3, multiples)
    ties = np.array([0.5, 0.25, 0.25] if multiples else [1.0])
    first = np.zeros(30), 30 / ROUGHNESS**2 / 90, np.append(np.ones(30), 30), ties
    arguments = other, multiples, inflation, odds, 7

    expected, learned = reference(terms, y, first, *arguments, 5)
    pairs = [(ridge.learn(moments_of(terms, y), 90, other), expected)]
    for rows in (slice(70), slice(20, None)):  # each starts from the same prior
        expected, _ = reference(terms[rows], y[rows], learned, *arguments, 1)
        pairs.append((ridge.refit(moments_of(terms[rows], y[rows]), 70, other), expected))
    for solution, expected in pairs:
        for own, right in zip(solution, expected, strict=True):
            assert_allclose(own, right, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("n_rows", [100, 1e30], ids=["few", "the product would overflow"])
def test_the_evidence_of_each_group_alone(n_rows):
    z, odds = np.random.default_rng(0).normal(size=30), np.array([0.5, 2, 1, 0.5])
    grid = np.geomspace(2, n_rows, 10)[:, None] * ROUGHNESS[:, None, None] ** -DECAYS
    each = (z[:, None, None] ** 2 * grid / (1 + grid) - np.log1p(grid)) / 2
    logs = [each[a:b].sum(axis=0) + np.log(own) for (a, b), own in zip(pairwise(EDGES), odds)]
    ridge = SparseRidge(EDGES, ROUGHNESS, np.ones(30), odds, 3, [])
    assert ridge.evidence_alone(z, n_rows) == pytest.approx(logsumexp(logs) - np.log(30 * 7))


def test_equations_that_are_not_positive_definite_are_an_error():
    ridge = SparseRidge(EDGES, ROUGHNESS, np.ones(30), np.ones(4), 0, [])
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        ridge.learn(np.diag([-5.0] * 30 + [1, 1]), 10)


def draw_moments(rng, gram, truth, n_rows):
    sums = gram @ truth + np.linalg.cholesky(gram) @ rng.normal(size=len(truth))
    moments = np.pad(gram, (0, 2))
    moments[:-2, -1] = moments[-1, :-2] = sums
    moments[-2, -2], moments[-1, -1] = n_rows, n_rows + sums @ np.linalg.solve(gram, sums)
    return moments


@pytest.mark.parametrize("n_rows", [10**3, 10**5, 10**7])
@pytest.mark.parametrize("correlation", [0, 0.5, 0.99])
def test_a_tie_that_comes_and_goes_leaves_the_error_of_least_squares(n_rows, correlation):
    rng, roughness = np.random.default_rng(0), np.tile(np.arange(1.0, 5), 6)
    gram = n_rows * np.kron(correlation + (1 - correlation) * np.eye(6), np.eye(4))
    plain, tied = (
        SparseRidge(np.arange(0, 25, 4), roughness, np.ones(24), np.ones(6), 0, multiples)
        for multiples in ([], [0.5, -0.5])
    )
    for _ in range(60):
        truth = rng.normal(size=24) / roughness**2
        nearly_tied = truth / 2 + 5 * rng.normal(size=24) / np.sqrt(n_rows)
        other = plain.learn(draw_moments(rng, gram, nearly_tied, n_rows), n_rows).reading
        solution = tied.learn(draw_moments(rng, gram, truth, n_rows), n_rows, other)
        error = solution.coefficients - truth
        assert error @ gram @ error < 4 * 24  # least squares gives 24 on average
