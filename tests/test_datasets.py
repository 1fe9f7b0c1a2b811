from functools import partial

import narwhals
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from hterf import datasets

# Each outcome as the paper writes it, a function of the columns and the treatment.
OUTCOMES = [
    (datasets.make_sine, lambda x, w: np.sin(x[0]) * w + np.cos(2 * x[1] + 3 * x[2])),
    (
        partial(datasets.make_sine, baseline_scale=5),
        lambda x, w: np.sin(x[0]) * w + 5 * np.cos(2 * x[1] + 3 * x[2]),
    ),
    (datasets.make_cubic, lambda x, w: np.sin(x[0]) * (w + 2) ** 3 + np.cos(x[1])),
    (datasets.make_linear_baseline, lambda x, w: np.sin(x[0]) * w + 2 * x[1] + 3 * x[2]),
    (
        datasets.make_ishigami,
        lambda x, w: 0.3 * x[2] ** 4 * np.sin(x[0]) * w + np.sin(x[0]) + 7 * np.sin(x[1]) ** 2,
    ),
]
SIMULATORS = [getattr(datasets, name) for name in datasets.__all__ if name.startswith("make_")]
TWO_ARMS = [simulate for simulate in SIMULATORS if simulate is not datasets.make_retention]
CONFOUNDED = [
    partial(datasets.make_steps, confounded=True),
    partial(datasets.make_customers, confounded=True),
]


@pytest.mark.parametrize(("simulate", "outcome"), OUTCOMES)
def test_outcome_and_effect_follow_the_papers_formula(simulate, outcome):
    data = simulate(500, random_state=0)
    assert_allclose(data.y, outcome(data.X.T, data.treatment), atol=1e-12)
    assert_allclose(data.effect, outcome(data.X.T, 1) - outcome(data.X.T, 0), atol=1e-12)


@pytest.mark.parametrize("simulate", [datasets.make_cubic, datasets.make_ishigami])
def test_angles_span_a_full_turn(simulate):
    X = simulate(random_state=0).X
    assert_allclose([X.min(), X.max()], [-np.pi, np.pi], atol=0.01)


def test_each_arms_effect_on_retention_is_a_difference_in_means():
    data = datasets.make_retention(200_000, random_state=0)
    for arm, effect in zip(("call", "discount"), data.effect.T, strict=True):
        error = 3 * data.y * ((data.treatment == arm) * 1 - (data.treatment == "none")) - effect
        for rows in (effect <= np.median(effect), effect > np.median(effect)):
            assert abs(error[rows].mean()) < 4 * stats.sem(error[rows])


@pytest.mark.parametrize("simulate", TWO_ARMS + CONFOUNDED)
def test_weighting_by_the_propensity_recovers_the_effect(simulate):
    data = simulate(100_000, random_state=0)
    e = data.propensity
    error = (data.y - data.y.mean()) * (data.treatment - e) / (e * (1 - e)) - data.effect
    for rows in (data.effect <= np.median(data.effect), data.effect > np.median(data.effect)):
        assert abs(error[rows].mean()) < 4 * stats.sem(error[rows])


@pytest.mark.parametrize("confounded", [False, True])
def test_steps_are_scaled_to_unit_deviation(confounded):
    data = datasets.make_steps(100_000, confounded=confounded, noise=0, random_state=0)
    mean_outcome = data.y - (data.treatment - data.propensity) * data.effect
    assert_allclose([data.effect.std(), mean_outcome.std()], 1, rtol=0.01)


def test_steps_are_confounded_by_the_first_column():
    data = datasets.make_steps(confounded=True, heterogeneous=False, noise=0, random_state=0)
    assert_allclose(data.propensity, (1 + stats.beta.pdf(data.X[:, 0], 2, 4)) / 4)
    assert_allclose(data.y, (2 * data.X[:, 0] - 1) * np.sqrt(3), atol=1e-4)
    assert not data.effect.any()


def test_steps_have_the_same_truth_at_every_size():
    few, many = (datasets.make_steps(n, random_state=0) for n in (3, 300))
    assert_array_equal(few.effect, many.effect[:3])


def test_noise_is_a_standard_deviation():
    clean, noisy = (datasets.make_sine(noise=noise, random_state=0) for noise in (0, 2))
    assert (noisy.y - clean.y).std() == pytest.approx(2, rel=0.03)


@pytest.mark.parametrize("simulate", SIMULATORS)
def test_the_seed_fixes_the_draw(simulate):
    first, again, other = (simulate(50, random_state=seed).y for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert (first != other).mean() > 0.1


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_customers_hold_mixed_columns(backend):
    X = datasets.make_customers(backend=backend, random_state=0).X
    frame = narwhals.from_native(X)
    assert type(X).__module__.startswith(backend)
    assert frame.columns == ["age", "income", "visits", "member", "city", "channel"]
    assert frame.schema["city"] == narwhals.String
    assert frame.schema["member"] == narwhals.Boolean
    assert np.isnan(frame["income"].to_numpy()).mean() == pytest.approx(0.15, abs=0.02)


@pytest.mark.parametrize(
    "arguments", [{"n_samples": 0}, {"n_samples": 1e4}, {"n_features": 2}, {"noise": -1}]
)
def test_impossible_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        datasets.make_sine(**arguments)
