"""The estimators keep scikit-learn's conventions, and fail cleanly."""

import _thread
import io
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import hterf
from hterf import GRF, HTERF, CausalForest, RegressionForest, SLearner, TLearner
from hterf._forest import grow
from hterf.datasets import make_steps

DATA = make_steps(400, 3, random_state=0)
X, Y, W = DATA.X, DATA.y, DATA.treatment
FORESTS = [CausalForest, HTERF, GRF, RegressionForest]
CAUSAL = [CausalForest, HTERF, GRF, TLearner, SLearner]


def small(kind, **parameters):
    size = RegressionForest(10, n_jobs=1) if issubclass(kind, TLearner | SLearner) else 20
    if issubclass(kind, hterf.CausalSurvivalForest):
        parameters = {"horizon": 1000} | parameters
    return kind(size, random_state=0, n_jobs=1).set_params(**parameters)


def fit(model):
    return model.fit(X, Y) if isinstance(model, RegressionForest) else model.fit(X, Y, W)


class Assigned:
    """Supplies the treatment that the checks lack: 0110 1001..., which no periodic X decides."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y, self._treatment(y), sample_weight=sample_weight)

    def score(self, X, y):
        return super().score(X, y, self._treatment(y))

    @staticmethod
    def _treatment(y):
        return np.bitwise_count(np.arange(np.asarray(y).size)) % 2


class CheckedCausalForest(Assigned, CausalForest):
    pass


class CheckedHTERF(Assigned, HTERF):
    pass


class CheckedGRF(Assigned, GRF):
    pass


class CheckedTLearner(Assigned, TLearner):
    pass


class CheckedSLearner(Assigned, SLearner):
    pass


class CheckedDoseForest(Assigned, hterf.DoseForest):
    pass


class CheckedInstrumentalForest(Assigned, hterf.InstrumentalForest):
    def _read_sample(self, X, y, treatment, **arguments):
        return super()._read_sample(X, y, treatment, **arguments | {"instrument": treatment})


class CheckedSurvivalForest(Assigned, hterf.CausalSurvivalForest):
    def _read_sample(self, X, y, treatment, **arguments):
        seen = np.ones_like(treatment)
        return super()._read_sample(X, y, treatment, **arguments | {"event": seen})


def expected_failures(estimator):
    failures = {
        "check_sample_weight_equivalence_on_dense_data": (
            "Subsamples and leaf sizes count rows, so a weight of 2 is not a repeated row."
        )
    }
    if isinstance(estimator, RegressionForest):
        failures["check_supervised_y_2d"] = "A one-column y is taken without a warning."
    return failures


@parametrize_with_checks(
    [small(kind) for kind in (RegressionForest, *Assigned.__subclasses__())],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", CAUSAL)
def test_clone_pickle_and_pipeline(kind):
    model = fit(small(kind))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    with pytest.raises(NotFittedError):
        clone(model).predict(X)
    assert_array_equal(fit(clone(model).set_params(n_jobs=3)).predict(X), model.predict(X))

    scaled = StandardScaler().fit_transform(X)
    direct = clone(model).fit(scaled, Y, W)
    pipeline = make_pipeline(StandardScaler(), clone(model))
    with config_context(enable_metadata_routing=True):
        pipeline.fit(X, Y, treatment=W)
        assert pipeline.score(X, Y, treatment=W) == direct.score(scaled, Y, W)
    assert_array_equal(pipeline.predict(X), direct.predict(scaled))


@pytest.mark.parametrize("kind", CAUSAL)
def test_cross_validate_routes_every_argument(kind):
    rows = np.arange(len(Y))
    given = {
        "treatment": W,
        "groups": rows // 4,
        "sample_weight": 1.0 + rows % 3,
        "propensity": np.full(len(Y), 0.5),
    }
    with config_context(enable_metadata_routing=True):
        scores = cross_validate(small(kind), X, Y, params=given, cv=GroupKFold(2))["test_score"]

    def part(rows):
        return {"X": X[rows], "y": Y[rows]} | {name: v[rows] for name, v in given.items()}

    train, test = next(GroupKFold(2).split(X, groups=given["groups"]))
    assert scores[0] == small(kind).fit(**part(train)).score(**part(test))


def test_grid_search_prefers_the_model_that_finds_the_effect():
    search = GridSearchCV(small(HTERF), {"min_samples_leaf": [1000, 5]}, cv=KFold(2))
    with config_context(enable_metadata_routing=True):
        search.fit(X, Y + 10 * W * X[:, 0], treatment=W)
    assert search.best_params_ == {"min_samples_leaf": 5}


def test_a_search_without_routing_says_how_to_turn_it_on():
    search = GridSearchCV(small(HTERF), {"max_depth": [1, 2]}, cv=2, error_score="raise")
    with pytest.raises(ValueError, match="enable_metadata_routing=True"):
        search.fit(X, Y, treatment=W)


IMPOSSIBLE = {
    "n_estimators": [0, 2.5, "9", True],
    "max_samples": [0, 1.5, np.nan, "half"],
    "honest_fraction": [0, 1, -0.5],
    "min_samples_leaf": [0, -1, 0.1],
    "max_features": [0, 0.0, 1.5, "auto", [1]],
    "max_depth": [0, 2.0],
    "n_jobs": [0, 1.5],
}


@pytest.mark.parametrize("kind", FORESTS)
@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_an_impossible_parameter_is_named(kind, name):
    for value in IMPOSSIBLE[name]:
        with pytest.raises(ValueError, match=name):
            fit(small(kind, **{name: value}))


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (HTERF, "centering"),
        (TLearner, "estimator"),
        (CausalForest, "outcome_model"),
        (CausalForest, "propensity_model"),
    ],
)
def test_an_impossible_inner_model_is_named(kind, name):
    classifier = [] if name == "propensity_model" else [LogisticRegression()]
    for value in ["linear", LinearRegression, StandardScaler(), *classifier]:
        with pytest.raises((TypeError, ValueError), match=name):
            fit(small(kind, **{name: value}))


@pytest.mark.parametrize("kind", FORESTS)
def test_enormous_limits_are_harmless(kind):
    model = fit(small(kind, min_samples_leaf=10**30, max_depth=10**30, max_features=10**30))
    assert model.split_frequencies().sum() == 0
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("kind", [TLearner, SLearner])
def test_a_metalearner_differences_its_regressions(kind):
    line = LinearRegression()
    if kind is TLearner:
        expected = [line.fit(X[arm], Y[arm]).predict(X) for arm in (W == 0, W == 1)]
    else:
        line.fit(np.column_stack([X, W]), Y)
        expected = [line.predict(np.insert(X, 3, arm, axis=1)) for arm in (0, 1)]
    model = fit(kind(line))
    assert_allclose(model.predict_outcomes(X).T, expected)
    assert_allclose(model.predict(X), expected[1] - expected[0])


def test_ctrl_c_stops_a_fit_and_keeps_the_last_one(monkeypatch, request):
    # A process started in the background inherits an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    model = fit(small(RegressionForest))
    before, grow_batch, batches = model.predict(X), grow._Job.grow, []
    threads = set(threading.enumerate())

    def interrupted(*arguments):
        batches.append(arguments[-1])
        if len(batches) == 2:
            _thread.interrupt_main()
        return grow_batch(*arguments)

    monkeypatch.setattr(grow._Job, "grow", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(model.set_params(n_estimators=50_000))
    for thread in set(threading.enumerate()) - threads:
        thread.join()
    assert sum(map(len, batches)) < 10_000
    assert_array_equal(model.predict(X), before)


OUT_OF_MEMORY = """
import resource
import numpy as np
from hterf import RegressionForest

X = np.random.default_rng(0).normal(size=(5000, 1))
model = RegressionForest(2, min_samples_leaf=1, n_jobs=1).fit(X, X[:, 0])
with open("/proc/self/statm") as pages:
    limit = int(pages.read().split()[0]) * resource.getpagesize() + 50 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    model.set_params(n_estimators=20_000).fit(X, X[:, 0])
except MemoryError:
    print("refused")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.slow
def test_a_failed_allocation_is_a_memory_error():
    home = Path(hterf.__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", OUT_OF_MEMORY], cwd=home) == b"refused\n"


@pytest.mark.parametrize(
    ("verbose", "terminal", "long", "shown"),
    [
        (None, True, True, True),
        (None, True, False, False),
        (None, False, True, False),
        (False, True, True, False),
        (True, False, False, True),
    ],
)
def test_progress_bar(monkeypatch, verbose, terminal, long, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(grow, "SECONDS_BEFORE_PROGRESS", 0 if long else 1000)
    fit(small(RegressionForest, verbose=verbose))
    assert bool(stream.getvalue()) == shown


def test_an_unbuilt_checkout_says_what_to_do(tmp_path):
    (tmp_path / "hterf" / "_kernels").mkdir(parents=True)
    shutil.copy(hterf.__file__, tmp_path / "hterf")
    command = [sys.executable, "-S", "-c", "import hterf"]  # -S hides any installed copy
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "pip install -e ." in result.stderr.splitlines()[-1]
