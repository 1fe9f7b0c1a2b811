"""Exported graphs, run in onnxruntime."""

import os

import numpy as np
import pandas as pd
import pytest
from saved_models import (
    awkward_members,
    members,
    random_ensemble,
    random_forest,
    random_model,
    random_rows,
)

import hterf
from hterf._input.column import Column
from hterf._input.schema import Schema
from hterf._scoring.file_format import Contents
from hterf._scoring.forest import Cells
from hterf._scoring.model import Ensemble, SumModel, predict

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


@pytest.fixture
def run(tmp_path):
    def export_and_run(model, feed):
        hterf.to_onnx(model, tmp_path / "model.onnx")
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        return session.run(None, feed)[0]

    return export_and_run


def assert_matches(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9, strict=True)


def feed_of(X):
    times = {
        "joined": X["joined"] - pd.Timestamp(0),
        "seen": X["seen"] - pd.Timestamp(0, tz="UTC"),
        "waited": X["waited"],
    }
    numbers = X.assign(**{name: time.dt.total_seconds() for name, time in times.items()})
    feed = {name: numbers[name].to_numpy(float) for name in X if name != "city"}
    return feed | {"city": X["city"].fillna("").to_numpy(object)}


@pytest.mark.parametrize(
    "forest",
    [
        hterf.CausalForest(20, control="none", random_state=0),
        hterf.HTERF(10, centering=None, control="none", random_state=0),
        hterf.GRF(10, control="none", random_state=0),
    ],
    ids=lambda forest: type(forest).__name__,
)
def test_a_frame_of_every_kind_of_column(run, forest):
    forest.fit(*members(1500, 0))
    X = awkward_members(500, 1)
    assert_matches(run(forest, feed_of(X)), forest.predict(X))
    assert run(forest, feed_of(X[:0])).shape == (0,)


def test_an_array_has_one_input(run, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    hterf.RegressionForest(5, random_state=0).fit(X, X[:, 0] ** 2).save(tmp_path / "model.hterf")
    model, new = hterf.load(tmp_path / "model.hterf"), random_rows(rng, [0, 0, 0], 200)
    assert_matches(run(model, {"X": new}), model.predict(new))


@pytest.mark.parametrize("seed", range(5))
def test_random_trees_trends_and_clipping(run, seed):
    """Lone leaves, one-sided sets, and sets on either side of 32 and 64 levels."""
    rng, n_levels = np.random.default_rng(seed), np.int32([0, 1, 2, 0, 30, 31, 63, 64, 300])
    # Names that the graph would otherwise use for itself.
    names = ["effect", "constant_0", "Concat_16", *"abcdef"]
    columns = [
        Column(name, "category" if count else "number", tuple(range(count)))
        for name, count in zip(names, n_levels)
    ]
    model = SumModel.of(random_ensemble(rng, n_levels, n_trees=30, n_splits=8), bound=6.0)
    scorer = hterf.Scorer(Contents(model, Schema(tuple(columns), True), (0, 1)))
    X = random_rows(rng, n_levels, 500)
    expected = predict(model, Cells.of(X, n_levels), 1)
    assert 0 < np.mean(np.abs(expected) == 6) < 1
    assert_matches(run(scorer, dict(zip(names, X.T.copy()))), expected)


@pytest.mark.parametrize("doses", [None, np.array([0.0, 1, 2])])
def test_several_arms_and_a_dose(run, doses):
    rng = np.random.default_rng(0)
    schema = Schema(tuple(Column(f"x{j}", "number") for j in range(4)), named=False)
    scorer = hterf.Scorer(Contents(random_model(rng, schema.n_levels, doses), schema, ()))
    X = random_rows(rng, schema.n_levels, 100)
    for rows in (X, X[:0]):
        assert_matches(run(scorer, {"X": rows}), scorer.predict(rows))


def test_training_rows_match_however_their_labels_are_spelled(run):
    labels = ["basic ", "basic", "\tplus  ", "Orl\xe9ans", "Orle\u0301ans"] * 40 + ["PLUS", "rare"]
    rows = np.arange(len(labels))
    X = pd.DataFrame(
        {"plan": labels, "id": pd.Categorical(rows), "name": pd.Categorical(rows.astype(str))}
    )
    forest = hterf.RegressionForest(20, random_state=0).fit(X, rows % 5)
    feed = {
        "plan": X["plan"].to_numpy(object),
        "id": rows.astype(float),
        "name": X["name"].to_numpy(object),
    }
    assert_matches(run(forest, feed), forest.predict(X))


def test_a_graph_is_refused_if_it_would_pass_the_limit(tmp_path, monkeypatch):
    n_levels = np.int32([0, 3000])
    schema = Schema((Column("a", "number"), Column("b", "category", tuple(range(3000)))), True)
    forest = random_forest(np.random.default_rng(0), n_levels, 10, 10)
    scorer = hterf.Scorer(Contents(SumModel.of(Ensemble(forest=forest)), schema, ()))
    hterf.to_onnx(scorer, tmp_path / "model.onnx")
    size = (tmp_path / "model.onnx").stat().st_size
    monkeypatch.setattr("hterf._onnx.MOST_BYTES", 1.1 * size)
    hterf.to_onnx(scorer, tmp_path / "model.onnx")
    monkeypatch.setattr("hterf._onnx.MOST_BYTES", size - 1)
    with pytest.raises(ValueError, match="limit is 2 GB"):
        hterf.to_onnx(scorer, tmp_path / "model.onnx")


def test_a_constant_model_still_has_rows(run):
    schema = Schema((Column("x0", "number"),), named=False)
    scorer = hterf.Scorer(Contents(SumModel.of(Ensemble(2.5)), schema, (0, 1)))
    assert run(scorer, {"X": np.zeros((3, 1))}).tolist() == [2.5] * 3


def test_labels_that_no_float_can_hold_are_text(run):
    ids = 2**60 + np.arange(100) % 4
    X = pd.DataFrame({"id": pd.Categorical(ids)})
    forest = hterf.RegressionForest(5, random_state=0).fit(X, ids % 4)
    assert_matches(run(forest, {"id": ids.astype(str).astype(object)}), forest.predict(X))


def test_refuses_what_it_cannot_export(tmp_path):
    with pytest.raises(TypeError, match="fitted hterf forest or a Scorer"):
        hterf.to_onnx("model.hterf", tmp_path / "model.onnx")
    X = pd.DataFrame({"code": pd.Categorical([1, "1"] * 20)})
    forest = hterf.RegressionForest(2).fit(X, np.arange(40))
    with pytest.raises(ValueError, match="'code' has a label both"):
        hterf.to_onnx(forest, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
