"""Sharded fits and partition scoring, in this process and on a cluster of worker processes."""

import os
from dataclasses import replace
from functools import partial
from itertools import product

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import awkward_members, members, random_model, random_rows

import hterf
from hterf._inference.estimates import Statistic, t_estimate
from hterf._inference.pooling import pooled_average
from hterf._input.column import Column
from hterf._input.schema import Schema
from hterf._scoring import model as scoring
from hterf._scoring.forest import Cells
from hterf._scoring.outcomes import predict_outcomes
from hterf._scoring.pooling import pooled_model, pooled_schema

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
    effects = loaded.predict(NEW)
    assert_allclose(loaded.shap_values(NEW).sum(axis=1) + loaded.expected_value, effects)
    assert loaded.expected_value == pytest.approx(loaded.predict(X).mean(), abs=0.1)
    assert_allclose(np.diff(loaded.predict_outcomes(NEW)).ravel(), effects)
    assert loaded.drift(X).drifted == [] and not loaded.unfamiliar(X).any()
    assert loaded.drift(X.assign(age=X["age"] + 9)).drifted == ["age"]
    assert (loaded.metadata["n_rows"], loaded.metadata["parameters"]["random_state"]) == (3000, 0)


def test_neither_order_nor_partitions_change_the_fit(fitted):
    data = dd.from_pandas(TABLE.sample(frac=1, random_state=0), 3, sort=False).shuffle("age")
    result = sharded(data)
    assert_array_equal(result.scorer.predict_interval(NEW), fitted.scorer.predict_interval(NEW))
    assert result.average_effect() == fitted.average_effect()


def test_pooling_averages_effects_and_variances_but_keeps_a_common_bias():
    rng, n_levels = np.random.default_rng(0), np.int32([0, 3, 0])
    model, cells = random_model(rng, n_levels), Cells.of(random_rows(rng, n_levels, 50), n_levels)
    spreads = [replace(term.spread, biases=()) for term in model.terms]
    unbiased = replace(model, terms=tuple(map(scoring.Term, [None] * 3, spreads, strict=True)))
    pooled, _ = pooled_model([model, model], np.array([0.25, 0.75]))
    assert_allclose(pooled.estimate(cells, 1), model.estimate(cells, 1), atol=1e-12)
    saved = model.standard_error(cells, 1) ** 2 - pooled.standard_error(cells, 1) ** 2
    assert_allclose(saved, unbiased.standard_error(cells, 1) ** 2 * (1 - 0.25**2 - 0.75**2))


def test_doses_pool_whatever_their_units_knots_and_terms():
    rng, n_levels = np.random.default_rng(0), np.int32([0, 3, 0])
    bent, line = (random_model(rng, n_levels, np.array(d)) for d in ([0.0, 1, 4], [1.0, 3]))
    outcomes = replace(line.outcomes, offsets=line.outcomes.offsets[:, :1])
    line = scoring.SumModel(line.terms[:1], np.array([[0.3]]), outcomes)
    cells = Cells.of(random_rows(rng, n_levels, 50), n_levels)
    pooled, _ = pooled_model([line, bent], np.array([0.25, 0.75]))
    for result in (
        lambda model: model.estimate(cells, 1),
        lambda model: predict_outcomes(model, cells, [1, 2.5], 1),
    ):
        assert_allclose(result(pooled), 0.25 * result(line) + 0.75 * result(bent))


def test_four_averages_halve_the_sampling_error_but_not_that_of_extrapolating():
    parts = [[Statistic(value, np.array([6.0]), 16.0, 9, 0.25)] for value in (1, 2, 3, 6)]
    pooled = pooled_average(parts, np.full(4, 0.25), 0.9, np.inf)
    assert pooled == t_estimate(3.0, 3**2 + 4**2, 36, 0.9, 0.25)


def test_an_instruments_ratio_is_of_pooled_sums():
    def mean(value):
        return Statistic(value, np.array([0.01]), 0, 99)

    shards = [[mean(1), mean(0.1)], [mean(1), mean(0.9)]]
    assert pooled_average(shards, np.full(2, 0.5), 0.9, np.inf).estimate == 2


def study(kind, n=4000):
    """A table in which the effect is 1 + a, the estimator, and its further columns."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    effect, noise, coin = 1 + table["a"], rng.normal(size=n), rng.integers(2, size=n)
    if kind == "dose":
        dose = table["b"] + rng.normal(size=n)
        return table.assign(arm=dose, y=effect * dose + table["b"] + noise), hterf.DoseForest, {}
    if kind == "instrument":
        took = 1.0 * (2 * coin + noise > 1)
        table = table.assign(arm=took, z=coin, y=effect * took + noise)
        return table, hterf.InstrumentalForest, {"instrument": "z"}
    time, end = 10 + effect * coin + noise, rng.uniform(5, 60, n)
    table = table.assign(arm=coin, y=np.minimum(time, end), seen=time <= end)
    return table, partial(hterf.CausalSurvivalForest, horizon=16), {"event": "seen"}


@pytest.mark.parametrize("kind", ["dose", "instrument", "survival"])
def test_every_kind_of_study_is_sharded(kind, tmp_path):
    table, estimator, roles = study(kind)
    result = sharded(table, estimator(16, n_jobs=1, random_state=0), 2, **roles)
    average = result.average_effect()
    assert abs(average.estimate - 1) < 3 * average.std_error < 0.25
    result.scorer.save(tmp_path / "model.hterf")
    loaded = hterf.load(tmp_path / "model.hterf")
    assert loaded.feature_names == ("a", "b")
    assert np.mean((loaded.predict(table) - 1 - table["a"]) ** 2) < 0.1
    if kind == "dose":
        loaded.predict_outcomes(table[:1], [table["arm"].min(), table["arm"].max()])
        gain = np.diff(loaded.predict_outcomes(table, [0, 1])).ravel()
        assert np.mean((gain - 1 - table["a"]) ** 2) < 0.1


def test_several_arms_and_modifiers():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["a", "b"])
    arm = rng.integers(3, size=3000)
    table = table.assign(arm=np.array(["none", "call", "mail"])[arm], p=1 / 3)
    table["y"] = arm * (1 + table["a"]) + table["b"] + rng.normal(size=3000)
    forest = hterf.CausalForest(16, control="none", modifiers=["a"], n_jobs=1, random_state=0)
    result = sharded(table, forest, 2, propensity={"none": 1 / 3, "call": "p", "mail": "p"})
    averages = result.average_effect()
    assert {arm: round(each.estimate) for arm, each in averages.items()} == {"call": 1, "mail": 2}
    data = dd.from_pandas(table[["a"]], 2)
    effects = hterf.dask.predict(result.scorer, data).compute()
    assert np.mean((effects["mail"] - 2 - 2 * table["a"]) ** 2) < 0.1
    intervals = hterf.dask.predict_interval(result.scorer, data).compute()
    assert_array_equal(intervals["mail_lower"], result.scorer.predict_interval(table)[:, 1, 0])


def offers(n_arms, n=3000):
    """Arm k has the mean outcome 2 + k."""
    rng = np.random.default_rng(0)
    arm, (a, noise) = rng.integers(n_arms, size=n), rng.normal(size=(2, n))
    table = pd.DataFrame({"a": a, "arm": arm, "y": 2 + arm + a + noise})
    return table, hterf.CausalForest(10, control=0, n_jobs=1, random_state=0)


@pytest.mark.parametrize("n_arms", [2, 3])
def test_ratios_and_other_arms_are_pooled_as_one_fit_has_them(n_arms):
    table, forest = offers(n_arms)
    result, whole = sharded(table, forest), forest.fit(table[["a"]], table["y"], table["arm"])
    for target, scale, versus in product(["all", "treated"], ["difference", "ratio"], [None, 1]):
        both = [each.average_effect(target, scale=scale, versus=versus) for each in (result, whole)]
        ours, theirs = both if n_arms > 2 else ({0: each} for each in both)
        assert list(ours) == list(theirs)
        for pooled, single in zip(ours.values(), theirs.values()):
            assert pooled.estimate == pytest.approx(single.estimate, abs=single.std_error / 2)
            assert pooled.std_error == pytest.approx(single.std_error, rel=0.1)


def test_a_ratio_needs_only_the_pooled_control_to_differ_from_0():
    shards = [[Statistic(mean, np.array([0.1]), 0, 99) for mean in (3, base)] for base in (0, 2)]
    assert pooled_average(shards, np.full(2, 0.5), 0.9, np.inf, "ratio").estimate == 3


def test_averages_that_have_no_meaning_are_refused(monkeypatch):
    monkeypatch.setattr(hterf.dask, "_MOST_PAIRED_ARMS", 2)
    table, forest = offers(3, 900)
    arms = sharded(table.assign(y=table["y"] - 9), forest, 2)
    dose = sharded(study("dose", 600)[0], hterf.DoseForest(10, n_jobs=1, random_state=0), 2)
    assert arms.average_effect(versus=0) == arms.average_effect()
    for result, arguments, message in [
        (arms, {"scale": "ratio"}, "for arm 1: the control's mean outcome, .* is negative"),
        (arms, {"scale": "odds"}, "scale must be one of"),
        (arms, {"versus": 7}, "versus must be one of"),
        (arms, {"versus": 2}, "Fit with control=2"),
        (dose, {"scale": "ratio"}, "which a dose or an instrument does not give"),
        (dose, {"versus": 1}, "this study has none"),
    ]:
        with pytest.raises(ValueError, match=message):
            result.average_effect(**arguments)[1]


def test_copies_stay_together():
    once = sharded(TABLE[:900], n_shards=2).average_effect()
    thrice = sharded(pd.concat([TABLE[:900]] * 3), n_shards=2)
    assert all(n_rows % 3 == 0 for n_rows in thrice.shard_rows)
    assert thrice.average_effect().std_error == pytest.approx(once.std_error, rel=0.3)


def test_rows_of_few_kinds_reach_every_shard():
    a, b, arm, noise = np.random.default_rng(0).integers(2, size=(4, 4000))
    table = pd.DataFrame({"a": a, "b": b, "arm": arm, "y": noise | (a & arm)})
    result = sharded(table, hterf.CausalForest(16, n_jobs=1, random_state=0), 4)
    assert np.ptp(result.shard_rows) <= 12
    assert_allclose(result.scorer.predict(table), a / 2, atol=0.1)


def test_a_unit_that_one_column_names_needs_groups():
    rng = np.random.default_rng(0)
    person = np.arange(4000) // 20
    table = pd.DataFrame({"person": person, "x": rng.normal(size=4000), "y": rng.normal(size=4000)})
    with pytest.raises(ValueError, match="Pass groups='person'"):
        sharded(table.assign(arm=rng.integers(2, size=200)[person]), hterf.CausalForest(), 2)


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
        with pytest.raises(ValueError, match=r"in shard 1 of 4, .* overlap too little"):
            result.average_effect()
    else:
        single = forest.fit(table[["x"]], table["y"], table["arm"]).average_effect()
        assert result.average_effect().std_error == pytest.approx(single.std_error, rel=0.25)


def test_clusters_stay_whole_however_partitions_spell_their_ids():
    ids = np.arange(600) % 40
    spellings = [ids, ids.astype(float), pd.Categorical(ids)]
    split = [
        hterf.dask.split_partition(pd.DataFrame({"x": k, "id": spelled}), ["x"], "id", 4, 7)
        for k, spelled in enumerate(spellings)
    ]
    members_of = [{int(id) for each in pieces for id in each.frame["id"]} for pieces in zip(*split)]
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
    """Each partition has its own categories, and a label is rare by the rows of all shards."""
    parts = [TABLE[start : start + 500].copy() for start in (0, 500)]
    parts[0].loc[:4, "city"], parts[0].loc[5:8, "city"] = "Oslo", "Rome"
    parts[1]["store"] = parts[1]["store"].cat.rename_categories(lambda store: store + 100)
    data = dd.from_delayed(
        list(map(dask.delayed, parts)), dd.utils.clear_known_categories(parts[0][:0])
    )
    columns = sharded(data, features=["city", "store", "age"]).scorer._contents.schema.columns
    counts = pd.concat([part["store"].astype(int) for part in parts]).value_counts()
    assert columns[0].levels == ("Lyon", "Oslo", "Zürich", "東京")
    assert columns[1].levels == tuple(sorted(counts.index[counts >= 5]))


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
        ({"forest": hterf.GRF()}, TypeError, "must be a CausalForest"),
        ({"instrument": "member"}, TypeError, "CausalForest takes no instrument"),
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


@pytest.mark.slow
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
