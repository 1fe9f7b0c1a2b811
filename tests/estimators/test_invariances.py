"""What must not change a fit, or must change it in a known way, for every estimator."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from input_designs import ALL, CAUSAL, fit, mixed_frame, trial
from numpy.testing import assert_allclose, assert_array_equal

import hterf

SEEDS = range(3)


@cache
def problem(seed):
    """Mixed columns and a baseline. By turns: plain, weighted and mostly treated, clustered."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(300, 500))
    data = trial(n, share=[0.5, 0.7, 0.35][seed % 3], seed=seed)
    keywords = [
        {},
        {"sample_weight": rng.lognormal(0, 0.5, n)},
        {"groups": rng.integers(60, size=n)},
    ]
    return mixed_frame(data), data.y + data.X[:, 1], data.w, keywords[seed % 3]


@cache
def reference(name, seed):
    X, y, w, keywords = problem(seed)
    return fit(name, X, y, w, **keywords)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", CAUSAL)
def test_swapping_the_arms_negates_the_effect(name, seed):
    X, y, w, keywords = problem(seed)
    swapped = fit(name, X, y, 1 - w, **keywords).predict(X)
    assert_array_equal(fit(name, X, y, w, {"control": 1}, **keywords).predict(X), swapped)
    plain = reference(name, seed).predict(X)
    if name == "HTERF" and 0.45 <= w.mean() <= 0.55:
        # The paper centers on the controls unless over 55% are treated. Here that is another
        # set of rows after the swap, so only the uncentered forest can match exactly.
        assert_allclose(swapped.mean(), -plain.mean(), rtol=0.15)
        swapped, plain = (fit(name, X, y, v, {"centering": None}).predict(X) for v in (1 - w, w))
    assert_allclose(swapped, -plain, atol=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_scores_follow_the_scale_of_y(name, seed, scale):
    X, y, w, keywords = problem(seed)
    scaled, plain = fit(name, X, y * scale, w, **keywords), reference(name, seed)
    assert_allclose(scaled.predict(X) / scale, plain.predict(X), atol=1e-6)
    if name == "CausalForest":
        assert_allclose(scaled.predict_interval(X) / scale, plain.predict_interval(X), atol=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ALL)
def test_effects_ignore_a_shift_of_y(name, seed):
    X, y, w, keywords = problem(seed)
    y = (y + 1e9) - 1e9  # so that the shift itself rounds nothing
    shifted, plain = fit(name, X, y + 1e9, w, **keywords), fit(name, X, y, w, **keywords)
    shift = 1e9 if name == "RegressionForest" else 0
    assert_allclose(shifted.predict(X) - shift, plain.predict(X), atol=1e-4)
    if name == "CausalForest":
        assert_allclose(shifted.predict_interval(X), plain.predict_interval(X), atol=1e-4)


@pytest.mark.parametrize("name", ALL)
def test_only_the_ratios_of_weights_matter(name):
    X, y, w, keywords = problem(1)
    for scale in (1e-12, 1e12):
        scaled = fit(name, X, y, w, sample_weight=keywords["sample_weight"] * scale)
        assert_array_equal(scaled.predict(X), reference(name, 1).predict(X))
    X, y, w, _ = problem(0)
    constant = fit(name, X, y, w, sample_weight=np.full(len(y), 0.3))
    assert_array_equal(constant.predict(X), reference(name, 0).predict(X))


@pytest.mark.parametrize("name", ALL)
def test_the_kind_of_frame_does_not_matter(name):
    X, y, w, keywords = problem(2)
    expected = reference(name, 2).predict(X)
    arrow = pa.table(X)
    for frame in (
        X.convert_dtypes(),
        arrow.to_pandas(types_mapper=pd.ArrowDtype),
        pl.from_arrow(arrow),
        arrow,
        X.to_numpy(),
    ):
        assert_array_equal(fit(name, frame, y, w, **keywords).predict(frame), expected)
        assert_array_equal(reference(name, 2).predict(frame), expected)


@pytest.mark.parametrize("name", ALL)
def test_the_layout_of_an_array_does_not_matter(name):
    data = trial(300)
    X = data.X.astype(np.float32).astype(np.float64)
    frozen = X.copy()
    frozen.flags.writeable = False
    expected = fit(name, X, data.y, data.w).predict(X)
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    for array in (np.asfortranarray(X), strided, frozen, X.astype(np.float32), X.tolist()):
        assert_array_equal(fit(name, array, data.y, data.w).predict(array), expected)


@pytest.mark.parametrize("name", ALL)
def test_a_model_shares_no_memory_with_its_data(name):
    X, y, w, *_ = data = trial(300)
    model = fit(name, X, y, w)
    assert all(map(np.array_equal, data, trial(300)))
    before = pickle.dumps(model)
    X[:], y[:], w[:] = 0, 0, 0
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ALL)
def test_the_number_of_threads_does_not_matter(name, seed):
    X, y, w, keywords = problem(seed)
    threaded = fit(name, X, y, w, {"n_jobs": [2, 7, 3][seed]}, **keywords)
    assert_array_equal(threaded.predict(X), reference(name, seed).predict(X))
    if not name.endswith("Learner"):
        assert_array_equal(
            threaded.feature_importances_, reference(name, seed).feature_importances_
        )


@pytest.mark.parametrize("name", ALL)
def test_a_score_depends_on_its_row_alone(name):
    X, model = problem(0)[0], reference(name, 0)
    expected = model.predict(X)
    rng = np.random.default_rng(0)
    batches = [rng.integers(len(X), size=size) for size in [1, 1, 2, 15, 17, 33, 257, 5000] * 2]
    with ThreadPoolExecutor(4) as pool:
        scores = list(pool.map(model.predict, [X.iloc[rows] for rows in batches]))
    assert_array_equal(np.concatenate(scores), expected[np.concatenate(batches)])
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("shape", [(40_000, 9), (600, 300)], ids=["tall", "wide"])
@pytest.mark.slow
def test_threads_do_not_matter_where_every_step_is_shared(shape):
    data = hterf.datasets.make_steps(*shape, random_state=0)
    one, three = (
        hterf.CausalForest(20, n_jobs=n_jobs, random_state=0).fit(data.X, data.y, data.treatment)
        for n_jobs in (1, 3)
    )
    assert one.heterogeneous_
    assert_array_equal(one.predict_interval(data.X[:300]), three.predict_interval(data.X[:300]))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", ALL)
def test_a_forked_process_gives_the_same_scores(name):
    data, X = trial(300), trial(50_000).X
    model = fit(name, data.X, data.y, data.w, {"n_jobs": 2})
    expected = model.predict(X)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(model.predict(X)))
    child.start()
    try:
        assert receiver.poll(60), "the child hung"
        assert_array_equal(receiver.recv(), expected)
    finally:
        child.kill()
        child.join()
