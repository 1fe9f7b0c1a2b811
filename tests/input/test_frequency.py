"""Rows with a frequency give the results of the repeated rows, in the user's own rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hterf
from hterf._input.sample import causal_sample

RNG = np.random.default_rng(0)
UNITS = RNG.integers(2, size=(900, 5))
UNITS[:, 4] = RNG.binomial(3, 0.2 + 0.5 * UNITS[:, 3] * UNITS[:, 0])
CELLS, COUNTS = np.unique(UNITS, axis=0, return_counts=True)
CELLS, COUNTS = np.vstack([CELLS, CELLS[0]]), np.append(COUNTS, 0)
ROW = np.repeat(np.arange(len(CELLS)), COUNTS)
X, W, Y = CELLS[:, :3], CELLS[:, 3], CELLS[:, 4]
SEEDED = {"random_state": 0, "n_jobs": 1}


@pytest.mark.parametrize(
    ("estimator", "data"),
    [
        (hterf.CausalForest(32, **SEEDED), {"treatment": W}),
        (hterf.HTERF(32, **SEEDED), {"treatment": W}),
        (hterf.DoseForest(32, **SEEDED), {"treatment": W * (1 + X[:, 1])}),
        (hterf.InstrumentalForest(32, **SEEDED), {"treatment": W * X[:, 0], "instrument": W}),
        (
            hterf.CausalSurvivalForest(n_estimators=32, horizon=2, **SEEDED),
            {"treatment": W, "event": X[:, 1] | X[:, 2]},
        ),
    ],
)
def test_the_results_are_those_of_the_repeated_rows(estimator, data):
    def results(X, y, **data):
        estimator.fit(X, y, **data)
        average = estimator.average_effect(subset=X[:, 0] == 1)
        return (
            estimator.oob_prediction_,
            (average.estimate, average.lower),
            estimator.score(X, y, **data),
        )

    repeated = results(X[ROW], Y[ROW], **{name: value[ROW] for name, value in data.items()})
    counted = results(X, Y, frequency=COUNTS, **data)
    assert counted[1:] == repeated[1:]
    assert_allclose(counted[0][:-1], np.bincount(ROW, repeated[0]) / COUNTS[:-1])
    assert_array_equal(counted[0][-1:], estimator.predict(X[-1:]))


def test_evaluate_takes_a_frequency():
    forest = hterf.CausalForest(32, **SEEDED)
    counted = hterf.evaluate(forest, X, Y, W, frequency=COUNTS)
    assert str(counted) == str(hterf.evaluate(forest, X[ROW], Y[ROW], W[ROW]))


def test_forest_weights_add_up_over_a_rows_copies():
    forest = hterf.HTERF(16, **SEEDED).fit(X, Y, W, frequency=COUNTS)
    signed = (2 * W - 1) * forest.centered_y_
    assert_allclose(forest.forest_weights(X) @ signed, forest.predict(X), atol=1e-6)


def test_copies_are_independent_units():
    X, y = np.random.default_rng(0).normal(size=(2, 200, 1))
    sample = causal_sample(X, y, np.arange(200) % 2, frequency=np.full(200, 3))
    assert (len(sample.y), sample.cluster) == (600, None)


@pytest.mark.parametrize(
    ("frequency", "cause"),
    [
        (COUNTS / 2, "whole number.*sample_weight"),
        (-COUNTS, "whole number of zero or more"),
        (0 * COUNTS, "adds up to 0"),
        (COUNTS * 1e30, "the limit is 10,000,000"),
    ],
)
def test_unusable_frequencies(frequency, cause):
    with pytest.raises(ValueError, match=f"^frequency.*{cause}"):
        causal_sample(X, Y, W, frequency=frequency)


def test_a_message_counts_the_users_rows():
    with pytest.raises(ValueError, match=r"in 1 row, first in row 3 .*sample_weight of 0.*biases"):
        causal_sample(X, np.where(np.arange(len(Y)) == 3, np.nan, Y), W, frequency=COUNTS + 2)
