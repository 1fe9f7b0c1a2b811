"""The knapsack against a linear program, and a policy's value given the true nuisances."""

import numpy as np
import pytest
from scipy.optimize import linprog

from hterf._causal.scores import OutcomeScores
from hterf._inference.allocation import Cap, Knapsack
from hterf._inference.policy_value import Valuation
from hterf._scoring.knapsack import allocate, draws


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("limit", [0, 0.2, 0.7, 9])
def test_the_knapsack_is_within_one_row_of_the_linear_program(limit, tied):
    rng, n_rows = np.random.default_rng(0), 150
    gain, usage = rng.normal(1, size=(n_rows, 4)), rng.exponential(size=(n_rows, 4))
    if tied:
        gain, usage = gain.round(), usage.round()
    gain[:, 0] = usage[:, 0] = 0
    ruled_out = (rng.random(gain.shape) < 0.2) & (np.arange(4) > 0)
    share, lots = rng.dirichlet(np.full(n_rows, 9))[:, None], rng.random(n_rows).__getitem__
    best = -linprog(
        -(share * gain).ravel(),
        [(share * usage).ravel()],
        [limit],
        np.kron(np.eye(n_rows), np.ones(4)),
        np.ones(n_rows),
        [(0, 0 if out else 1) for out in ruled_out.ravel()],
    ).fun

    gain[ruled_out] = -np.inf
    cutoff, _ = Knapsack(gain, usage, share[:, 0]).cutoff(limit, lots)
    chosen = np.arange(n_rows), allocate(gain, usage, cutoff, lots)
    assert (share * usage)[chosen].sum() <= limit + 1e-9
    assert best - (share * gain).max() <= (share * gain)[chosen].sum() <= best + 1e-9


def test_draws_are_uniform_and_depend_on_the_row_and_the_seed_alone():
    keys = np.array(list(np.ndindex(100, 100)), float)
    assert np.histogram(draws(keys, 0), 10, (0, 1))[0] == pytest.approx(1000, rel=0.1)
    assert abs(np.corrcoef(draws(keys, 0), draws(keys, 1))[0, 1]) < 0.03
    assert (draws(keys[::7], 0) == draws(keys, 0)[::7]).all()
    assert np.ptp(draws(np.array([[0.0, np.nan], [-0.0, -np.nan]]), 0)) == 0


@pytest.mark.slow
@pytest.mark.parametrize("n_terms", [1, 6], ids=["the best of equal arms", "a line in noise"])
def test_the_interval_of_a_policy_learned_from_noise_holds_zero(n_terms):
    rng, n_rows, n_arms, covered = np.random.default_rng(0), 200, 5, []
    fold, zeros = np.arange(n_rows) % 5, np.zeros((n_rows, n_arms))
    for _ in range(500):
        scores = OutcomeScores(
            weight=np.ones(n_rows),
            cluster=None,
            residual=rng.normal(size=n_rows),
            labels=tuple(range(n_arms)),
            outcomes=zeros,
            representers=n_arms * np.eye(n_arms)[rng.integers(n_arms, size=n_rows)],
            available=zeros == 0,
        )
        gains = scores.values - scores.values[:, :1]
        X = np.column_stack([np.ones(n_rows), rng.normal(size=(n_rows, n_terms - 1))])
        fits = [X @ np.linalg.lstsq(X[fold != k], gains[fold != k])[0] for k in range(5)]
        valuation = Valuation(scores, 1.0, zeros, gains, zeros == 0, fold)
        gain = valuation.report([fit.argmax(axis=1) for fit in fits], Cap(), 0.95).gain
        covered.append(gain.lower <= 0 <= gain.upper)
    assert 0.93 <= np.mean(covered) < 1
