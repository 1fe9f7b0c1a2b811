"""A saved and loaded model scores exactly as its estimator does, wherever it is used."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from saved_models import as_json, awkward_members, members
from sklearn.exceptions import NotFittedError

import hterf

NEW = awkward_members(200, 1)


@pytest.fixture(scope="module")
def forest():
    return hterf.CausalForest(20, control="none", random_state=0).fit(*members(1500, 0))


@pytest.fixture(scope="module")
def path(forest, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.hterf"
    forest.save(path)
    return path


@pytest.fixture(scope="module")
def scorer(path):
    return hterf.load(path)


@pytest.fixture
def reloaded(tmp_path):
    def save_and_load(forest):
        forest.save(str(tmp_path / "model.hterf"))
        return hterf.load(str(tmp_path / "model.hterf"))

    return save_and_load


def test_scores_are_the_estimators(forest, scorer):
    assert_array_equal(scorer.predict(NEW), forest.predict(NEW), strict=True)
    assert_array_equal(scorer.predict_interval(NEW, 0.8), forest.predict_interval(NEW, 0.8))
    assert_array_equal(scorer.predict(NEW.iloc[:, ::-1]), forest.predict(NEW))
    assert_array_equal(scorer.predict_outcomes(NEW), forest.predict_outcomes(NEW))
    assert_array_equal(scorer.shap_values(NEW), forest.shap_values(NEW))
    assert scorer.expected_value == forest.expected_value_
    assert scorer.drift(NEW) == forest.drift(NEW)
    assert scorer.predict(NEW[:0]).shape == (0,)
    assert scorer.predict_interval(NEW[:0]).shape == (0, 2)
    assert scorer.feature_names == tuple(NEW.columns)
    assert scorer.treatments == ("none", "offer")


def test_metadata_describes_the_fit_and_holds_no_users_model(reloaded, tmp_path):
    forest = hterf.CausalForest(
        np.int64(8), control="none", outcome_model=hterf.RegressionForest(3)
    )
    forest.fit(*members(300, 0)).set_params(n_estimators=9)
    forest.save(tmp_path / "noted.hterf", notes={"auuc": np.float32(0.5)})
    scorer = reloaded(hterf.load(tmp_path / "noted.hterf"))
    scorer.metadata["notes"].clear()
    assert scorer.metadata == forest.metadata | {"notes": {"auuc": 0.5}}
    expected = {"release": hterf.__version__, "estimator": "CausalForest", "n_rows": 300}
    assert scorer.metadata.items() >= (expected | {"treatments": ["none", "offer"]}).items()
    assert scorer.metadata["columns"]["joined"] == "datetime"
    parameters = {"n_estimators": 8, "outcome_model": "RegressionForest"}
    assert scorer.metadata["parameters"].items() >= parameters.items()
    for notes in (object(), [np.nan], np.datetime64("2024")):
        with pytest.raises(ValueError, match="notes must be"):
            forest.save(tmp_path / "noted.hterf", notes=notes)


@pytest.mark.parametrize("estimator", [hterf.CausalForest, hterf.GRF])
def test_clipping_and_the_clusters_degrees_of_freedom_are_kept(estimator, reloaded):
    X, y, w = members(600, 0)
    forest = estimator(20, control="none", random_state=0)
    forest.fit(X, y > 2, w, groups=np.arange(600) % 12)
    expected = forest.predict_interval(NEW)
    assert expected.max() == 1
    assert_array_equal(reloaded(forest).predict_interval(NEW), expected)
    assert_array_equal(reloaded(forest).predict(NEW), forest.predict(NEW))


def test_hterf_and_regressions_are_saved_without_intervals(reloaded):
    X, y, w = members(400, 0)
    for forest, treatments in [
        (hterf.HTERF(10, centering=None, control="none").fit(X, y, w), ("none", "offer")),
        (hterf.RegressionForest(10).fit(X, y), ()),
    ]:
        scorer = reloaded(forest)
        assert scorer.treatments == treatments
        assert_array_equal(scorer.predict(NEW), forest.predict(NEW))
        with pytest.raises(ValueError, match="no intervals"):
            scorer.predict_interval(NEW)


def test_a_constant_outcome_is_saved(reloaded):
    X, _, w = members(200, 0)
    for estimator in (hterf.CausalForest, hterf.GRF):
        forest = estimator(20, control="none", random_state=0).fit(X, np.full(200, 7), w)
        assert_array_equal(reloaded(forest).predict_interval(NEW), forest.predict_interval(NEW))


def test_one_row_from_json_scores_as_in_a_batch(scorer):
    scores = [scorer.predict_one(row | {"extra": [1]}) for row in as_json(NEW)]
    assert scores == scorer.predict(NEW).tolist()
    assert type(scores[0]) is float


@pytest.mark.parametrize(
    ("field", "value"),
    [("age", "41"), ("age", [41]), ("city", 3), ("joined", "last week"), ("seen", "2024-03-01")],
)
def test_an_unusable_field_is_named(scorer, field, value):
    with pytest.raises(ValueError, match=f"'{field}'"):
        scorer.predict_one(as_json(NEW[20:21])[0] | {field: value})


def test_a_missing_field_is_named(scorer):
    with pytest.raises(ValueError, match="lacks the field 'income'"):
        scorer.predict_one(as_json(NEW.drop(columns="income"))[0])


def test_it_is_immutable(scorer):
    for name in ("treatments", "_contents", "new"):
        with pytest.raises(AttributeError, match="immutable"):
            setattr(scorer, name, None)
    with pytest.raises(AttributeError, match="immutable"):
        del scorer._contents


def test_copies_score_alike_and_save_the_same_bytes(scorer, path, tmp_path):
    for twin in (pickle.loads(pickle.dumps(scorer)), copy.deepcopy(scorer)):
        assert_array_equal(twin.predict_interval(NEW), scorer.predict_interval(NEW))
        twin.save(tmp_path / "again.hterf")
        assert (tmp_path / "again.hterf").read_bytes() == path.read_bytes()


def test_threads_share_a_fresh_scorer(path, forest):
    scorer, rows = hterf.load(path), as_json(NEW)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(scorer.predict_one, rows * 5)) == forest.predict(NEW).tolist() * 5
        for intervals in pool.map(scorer.predict_interval, [NEW] * 8):
            assert_array_equal(intervals, forest.predict_interval(NEW))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_threaded_scoring_works_after_a_fork(scorer):
    X = NEW.iloc[np.arange(20_000) % len(NEW)]
    expected = scorer.predict(X, n_jobs=2)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(scorer.predict(X, n_jobs=2), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_scoring_imports_only_numpy(path, scorer):
    row = as_json(NEW[20:21])[0]
    code = f"""
import sys, numpy
before = set(sys.modules)
import hterf
model = hterf.load(sys.argv[1])
row = {row!a}
model.predict_interval(numpy.array([list(row.values())], object))
print(model.predict_one(row), *set(sys.modules) - before)
"""
    score, *modules = subprocess.check_output([sys.executable, "-c", code, path], text=True).split()
    assert float(score) == scorer.predict_one(row)
    packages = {name.split(".")[0] for name in modules if "cython" not in name}
    assert packages - sys.stdlib_module_names <= {"hterf", "numpy"}


def test_an_unfitted_forest_cannot_be_saved(tmp_path):
    with pytest.raises(NotFittedError):
        hterf.CausalForest().save(tmp_path / "model.hterf")
