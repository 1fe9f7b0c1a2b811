"""Sharded fits and partition scoring, in this process and on a cluster of worker processes."""

import os

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import awkward_members, members

import hterf
from hterf._inference.estimates import t_estimate
from hterf._inference.pooling import Average, pooled_average, pooled_model, pooled_schema
from hterf._input.column import Column
from hterf._input.schema import Schema
from hterf._scoring.forest import Cells

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

FOREST = hterf.CausalForest(20, control="none", n_jobs=1, random_state=0)
NEW = awkward_members(100, 1)
X, y, w = members(3000, 0)
TABLE = X.assign(y=y, arm=w)


@pytest.fixture(autouse=True)
def _in_this_process():
    with dask.config.set(scheduler="synchronous"):
        yield


def sharded(table, forest=FOREST, n_shards=3, **roles):
    data = dd.from_pandas(table, 5, sort=False) if isinstance(table, pd.DataFrame) else table
    return hterf.dask.fit(forest, data, y="y", treatment="arm", n_shards=n_shards, **roles)


@pytest.fixture(scope="module")
def fitted():
    with dask.config.set(scheduler="synchronous"):
        return sharded(TABLE)


def test_sorted_partitions_give_a_fit_like_one_on_all_rows():
    study = hterf.datasets.make_customers(12_000, random_state=0)
    table = study.X.assign(y=study.y, arm=study.treatment).sort_values(["arm", "city"])
    forest = hterf.CausalForest(20, random_state=0)
    result = sharded(table, forest)
    assert not hasattr(forest, "n_features_in_")
    assert sum(result.shard_rows) == 12_000
    assert min(result.shard_rows) > 3800

    whole = forest.fit(study.X, study.y, study.treatment)
    assert np.std(result.scorer.predict(study.X) - study.effect) < 0.35 * study.effect.std()
    lower, upper = result.scorer.predict_interval(study.X).T
    assert np.mean((lower < study.effect) & (study.effect < upper)) > 0.85
    for target in ("all", "treated"):
        pooled, single = result.average_effect(target), whole.average_effect(target)
        assert pooled.estimate == pytest.approx(single.estimate, abs=single.std_error)
        assert pooled.std_error == pytest.approx(single.std_error, rel=0.1)


def test_the_merged_model_is_saved_whole(fitted, tmp_path):
    fitted.scorer.save(tmp_path / "model.hterf")
    loaded = hterf.load(tmp_path / "model.hterf")
    assert loaded.treatments == ("none", "offer")
    assert loaded.feature_names == tuple(X.columns)
    assert_array_equal(loaded.predict_interval(NEW), fitted.scorer.predict_interval(NEW))


def test_pooling_averages_effects_and_variances_but_keeps_a_common_bias():
    forest = hterf.CausalForest(20, control="none", random_state=0).fit(X, y, w)
    model, cells = forest._model, Cells.of(forest._encode(NEW), forest._sample.schema.n_levels)
    pooled, spread = pooled_model([model, model], np.array([0.25, 0.75])), model.terms[0].spread
    assert_allclose(pooled.estimate(cells, 1), model.estimate(cells, 1), atol=1e-12)
    variance = spread.floor + spread.bags.moments(cells, 1)[1]
    saved = model.standard_error(cells, 1) ** 2 - pooled.standard_error(cells, 1) ** 2
    assert_allclose(saved, variance * (1 - 0.25**2 - 0.75**2))


def test_four_averages_halve_the_sampling_error_but_not_that_of_extrapolating():
    parts = [Average(value, 6.0, 4.0, 9, 0.25) for value in (1, 2, 3, 6)]
    pooled = pooled_average(parts, np.full(4, 0.25), 0.9, np.inf)
    assert pooled == t_estimate(3.0, 3**2 + 4**2, 36, 0.9, 0.25)


@pytest.mark.parametrize("edge", [-1.4, -0.5])
def test_poor_overlap_is_allowed_for_or_refused(edge):
    rng = np.random.default_rng(0)
    x = rng.normal(size=6000)
    arm = (rng.random(6000) < 0.5) & (x > edge)
    table = pd.DataFrame({"x": x, "arm": arm, "y": x + arm + rng.normal(size=6000)})
    forest = hterf.CausalForest(10, random_state=0)
    result = sharded(table, forest, n_shards=4)
    assert result.average_effect("treated").estimate == pytest.approx(1, abs=0.15)
    if edge > -1:
        with pytest.raises(ValueError, match=r"In shard 1 of 4: .* overlap too little"):
            result.average_effect()
    else:
        single = forest.fit(table[["x"]], table["y"], table["arm"]).average_effect()
        assert result.average_effect().std_error == pytest.approx(single.std_error, rel=0.25)


def test_clusters_stay_whole_however_partitions_spell_their_ids():
    ids = np.arange(600) % 40
    spellings = [ids, ids.astype(float), pd.Categorical(ids)]
    dealt = [
        hterf.dask._deal(pd.DataFrame({"id": spelled}), "id", 4, 7, number)
        for number, spelled in enumerate(spellings)
    ]
    members_of = [{int(id) for piece in pieces for id in piece["id"]} for pieces in zip(*dealt)]
    assert sum(map(len, members_of)) == 40
    assert all(members_of)


def test_weights_clusters_and_propensities_reach_the_shards():
    once = TABLE[:900].assign(person=np.arange(900), weight=1 + 8.0 * (X["age"] > 60), e=0.5)
    roles = {"features": ["age", "city", "member"], "sample_weight": "weight", "n_shards": 2}
    plain = sharded(once, propensity=0.5, **roles).average_effect()
    repeated = sharded(pd.concat([once] * 4), groups="person", propensity="e", **roles)
    assert all(n_rows % 4 == 0 for n_rows in repeated.shard_rows)
    assert repeated.average_effect().std_error == pytest.approx(plain.std_error, rel=0.3)
    weighted, unweighted = (
        np.average(arm["y"], weights=arm["weight"] ** power)
        for power in (1, 0)
        for arm in [once[once["arm"] == "offer"]]
    )
    assert abs(plain.estimate - weighted) < abs(plain.estimate - unweighted)


def test_shards_share_one_schema():
    """Each partition has its own categories, and one level occurs in a single row."""
    parts = [TABLE[start : start + 500].copy() for start in (0, 500)]
    parts[0].loc[0, "city"] = "Oslo"
    parts[1]["store"] = parts[1]["store"].cat.rename_categories(lambda store: store + 100)
    data = dd.from_delayed(
        list(map(dask.delayed, parts)), dd.utils.clear_known_categories(parts[0][:0])
    )
    columns = sharded(data, features=["city", "store"]).scorer._contents.schema.columns
    assert columns[0].levels == ("Lyon", "Oslo", "Zürich", "東京")
    assert columns[1].levels == (*range(7500, 7540), *range(7600, 7640))


def test_a_column_has_one_kind():
    empty, number, text = (
        Schema((Column("a", *details),), True)
        for details in (["category"], ["number"], ["category", ("x",)])
    )
    assert pooled_schema([empty, number, empty]) == number
    with pytest.raises(ValueError, match="'a' is a category in some shards and a number"):
        pooled_schema([number, text])


def test_hterf_is_sharded_without_intervals():
    forest = hterf.HTERF(10, centering=None, control="none", random_state=0)
    scorer = sharded(TABLE, forest, n_shards=None).scorer
    assert np.isfinite(scorer.predict(NEW)).all()
    with pytest.raises(ValueError, match="no intervals"):
        scorer.predict_interval(NEW)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"forest": hterf.GRF()}, TypeError, "CausalForest or an HTERF"),
        ({"groups": "school"}, ValueError, "groups names 'school'"),
        ({"groups": np.arange(3000)}, TypeError, "groups must name a column"),
        ({"features": "age"}, TypeError, "list of column names"),
        ({"features": ["age", "y"]}, ValueError, "'y' of X is the outcome"),
        ({"n_shards": 0}, ValueError, "n_shards"),
        ({"groups": "member"}, ValueError, "In shard .* lower n_shards"),
        ({"forest": hterf.CausalForest()}, ValueError, "control="),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        sharded(TABLE, **arguments)


def test_partitions_are_scored_lazily_under_their_index(fitted):
    data = dd.from_pandas(X.set_axis(X.index + 7), 4)
    effects = hterf.dask.predict(fitted.scorer, data).compute()
    assert effects.index.equals(X.index + 7)
    assert_array_equal(effects, fitted.scorer.predict(X))
    intervals = hterf.dask.predict_interval(fitted.scorer, data, 0.8).compute()
    assert_array_equal(intervals[["lower", "upper"]], fitted.scorer.predict_interval(X, 0.8))
    with pytest.raises(ValueError, match="lacks the column 'age'"):
        hterf.dask.predict(fitted.scorer, data.drop(columns="age"))
    with pytest.raises(TypeError, match="Dask DataFrame"):
        hterf.dask.predict(fitted.scorer, X)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_trees_grow_on_joblibs_dask_back_end(client):
    forest = hterf.HTERF(8, centering=None, control="none", random_state=0)
    expected = forest.fit(X, y, w).predict(NEW)

    def n_tasks():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = n_tasks()
    with joblib.parallel_config(backend="dask", client=client):
        assert_array_equal(forest.fit(X, y, w).predict(NEW), expected)
    assert n_tasks() > before


def test_a_worker_killed_in_mid_fit_changes_nothing(client, fitted, tmp_path):
    grave = tmp_path / "killed"

    class Doomed(hterf.CausalForest):
        """The first worker to grow a shard's trees dies, with them and all else that it holds."""

        def _fit(self, grower):
            result = super()._fit(grower)
            try:
                grave.touch(exist_ok=False)
            except FileExistsError:
                return result
            os._exit(1)

    def pids():
        return set(client.run(os.getpid).values())

    before = pids()
    with dask.config.set(scheduler=client.get):
        result = sharded(TABLE, Doomed(**FOREST.get_params()))
        effects = hterf.dask.predict(result.scorer, dd.from_pandas(X, 3)).compute()
    assert grave.exists()
    assert len(before - pids()) == 1
    assert_array_equal(effects, fitted.scorer.predict(X))
    assert result.average_effect() == fitted.average_effect()
