"""The test along the columns, given the true nuisances."""

import numpy as np
import pytest
from known_nuisances import two_arm_scores

from hterf._inference.heterogeneity import columns_p_values, combined
from hterf._input.column import Column
from hterf._input.schema import Schema

SCHEMA = Schema((Column("x", "number"), Column("c", "category", tuple(range(8)))), True)
NOISES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy tails": lambda rng, n: rng.lognormal(0, 2, n) - np.exp(2),
    "rare events": lambda rng, n: (rng.random(n) < 0.03) - 0.03,
}


def p_value(seed, noise, effect=lambda X: 0, n=500):
    rng, ones = np.random.default_rng(seed), np.ones(n)
    X = np.column_stack([rng.integers(-9, 10, n) / 5, rng.integers(8, size=n)])
    X[rng.random(n) < 0.1, 0] = np.nan
    treated = rng.random(n) < 0.25
    y = treated * effect(X) + noise(rng, n)
    scores = two_arm_scores(y, treated, ones, None, ones / 4, 0 * ones, 0 * ones)
    return combined(columns_p_values(scores, X, SCHEMA))


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES)
def test_it_holds_its_level(noise):
    assert np.mean([p_value(seed, NOISES[noise]) < 0.05 for seed in range(500)]) <= 0.06


@pytest.mark.parametrize(
    "effect",
    [
        lambda X: np.nan_to_num(X[:, 0]) / 2,
        lambda X: np.abs(X[:, 0]) > 1,
        lambda X: np.isnan(X[:, 0]),
        lambda X: X[:, 1] == 3,
    ],
    ids=["slope", "bend", "missing", "label"],
)
def test_it_finds(effect):
    assert p_value(0, NOISES["normal"], effect, n=2000) < 0.001


def many_columns(seed, slope, shared):
    rng, ones = np.random.default_rng(seed), np.ones(400)
    X, treated = (
        rng.normal(size=(400, 12)) + shared * rng.normal(size=(400, 1)),
        rng.random(400) < 0.5,
    )
    y = treated * slope * X.sum(axis=1) + rng.normal(size=400)
    scores = two_arm_scores(y, treated, ones, None, ones / 2, 0 * ones, 0 * ones)
    return columns_p_values(scores, X, Schema((Column("x", "number"),) * 12, False))


@pytest.mark.slow
def test_faint_slopes_add_up_and_correlated_columns_do_not():
    alone, together = np.less([many_columns(seed, 0.15, 0) for seed in range(40)], 0.01).T
    assert together.mean() > alone.mean() + 0.2
    assert np.mean([many_columns(seed, 0, 2)[1] < 0.05 for seed in range(200)]) < 0.08


def test_p_values_are_combined_by_simes_rule():
    assert combined([0.04, 0.03]) == 0.04
    assert combined([0.9, 0.01, 0.5]) == pytest.approx(0.03)
    assert combined([]) == 1
