"""How many threads a fit uses, and what it leaves behind."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import parallel_config
from threadpoolctl import ThreadpoolController

import hterf
from hterf._forest.blas import one_blas_thread
from hterf._forest.grow import open_grower
from hterf._input.sample import regression_sample
from hterf._scoring import threads


def test_overlapping_fits_share_one_blas_limit_and_restore_it():
    blas = ThreadpoolController().select(user_api="blas")

    def counts():
        return {library.num_threads for library in blas.lib_controllers}

    first, second = one_blas_thread(), one_blas_thread()
    with blas.limit(limits=2), ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        before = counts()
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert other.submit(counts).result() <= {1}
        other.submit(second.__exit__, None, None, None).result()
        assert counts() == before


@pytest.mark.parametrize(
    ("texts", "cores"),
    [
        (["250000 100000"], 3),
        (["max 100000"], 64),
        (["50000", "100000"], 1),
        (["-1", "100000"], 64),
    ],
)
def test_a_containers_quota_bounds_the_cores(texts, cores, tmp_path, monkeypatch):
    paths = [tmp_path / str(number) for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text + "\n", encoding="ascii")
    monkeypatch.setattr(threads, "QUOTA_FILES", [[tmp_path / "absent"], paths])
    monkeypatch.setattr(threads, "_quota", threads._quota.__wrapped__)
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT", raising=False)
    assert (threads.thread_count(None), threads.thread_count(5)) == (cores, 5)


def test_parallel_config_stands_in_for_n_jobs():
    sample = regression_sample(np.eye(4), np.arange(4))
    with parallel_config(n_jobs=7), open_grower(sample, 0, None) as grower:
        assert (threads.thread_count(None), threads.thread_count(3), grower.n_jobs) == (7, 3, 7)


def test_grf_centers_a_row_that_every_tree_drew(monkeypatch):
    monkeypatch.setattr("hterf._causal.published.TRIAL_TREES", 2)
    data = hterf.datasets.make_steps(300, 3, random_state=0)
    forest = hterf.GRF(8, max_samples=0.7, random_state=0, n_jobs=1)
    assert np.isfinite(forest.fit(data.X, data.y, data.treatment).predict(data.X)).all()
