"""HTERF and GRF follow their papers."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from tree_reference import descend

from hterf import GRF, HTERF
from hterf._forest import jackknife, neighbours
from hterf._scoring.forest import Cells
from hterf.datasets import make_customers, make_steps


@pytest.mark.parametrize("pairs_per_task", [100, 2000, 1 << 21])
@pytest.mark.parametrize("weighted", [False, True])
def test_forest_weights_reproduce_predict(monkeypatch, weighted, pairs_per_task):
    monkeypatch.setattr(neighbours, "PAIRS_PER_TASK", pairs_per_task)
    data, rows = make_customers(500, random_state=0), np.arange(500)
    given = {"sample_weight": rows % 4, "groups": rows // 5} if weighted else {}
    model = HTERF(21, min_samples_leaf=2, random_state=0)
    model.fit(data.X, data.y, data.treatment, **given)
    treated, X = np.asarray(data.treatment) == 1, make_customers(120, random_state=1).X
    alpha = model.forest_weights(X).toarray()
    assert alpha.min() == 0
    assert_allclose(alpha @ np.column_stack([treated, ~treated]), 1)
    assert_allclose(alpha @ (np.where(treated, 1, -1) * model.centered_y_), model.predict(X))
    assert alpha[:, ::4].any() != weighted
    assert_allclose(model.forest_weights(X[:7]).toarray(), alpha[:7])
    assert model.forest_weights(X[:0]).shape == (0, 500)


def test_forest_weights_do_not_depend_on_how_the_work_is_divided(monkeypatch):
    data = make_steps(200, 2, random_state=0)
    model = HTERF(20, centering=None, n_jobs=1, random_state=0).fit(data.X, data.y, data.treatment)
    alpha = model.forest_weights(data.X).toarray()
    monkeypatch.setattr(neighbours, "PAIRS_PER_TASK", 700)
    restored = pickle.loads(pickle.dumps(model)).set_params(n_jobs=3)
    assert_array_equal(restored.forest_weights(data.X).toarray(), alpha)


@pytest.mark.parametrize(("n_treated", "learns_from"), [(60, 0), (110, 0), (111, 1), (160, 1)])
def test_remark_5_1_centers_on_the_treated_above_55_percent(n_treated, learns_from):
    rng = np.random.default_rng(0)
    X, treated = rng.random((200, 2)), rng.permutation(200) < n_treated
    y, arm = 3 * X[:, 1] + treated * (2 + X[:, 0]), treated == learns_from
    model = HTERF(50, centering=LinearRegression(), random_state=0).fit(X, y, treated)
    baseline = LinearRegression().fit(X[arm], y[arm]).predict(X)
    assert_allclose(model.centered_y_, y - baseline, atol=1e-10)
    assert np.mean((model.predict(X) - (2 + X[:, 0])) ** 2) < X[:, 0].var() / 2


@pytest.mark.parametrize(("max_depth", "decay"), [(4, 2), (2, 0), (30, 1.5)])
def test_importance_is_equation_3_5(max_depth, decay):
    data = make_steps(500, 4, random_state=0)
    model = HTERF(10, centering=None, random_state=0).fit(data.X, data.y, data.treatment)
    forest, counts = model._grown.forest, np.zeros((30, 4))
    for root in forest.roots:
        for node, ancestors, _ in descend(forest, root, data.X, np.zeros(4)):
            counts[len(ancestors), forest.feature[node]] += forest.jump[node] > 0
    assert_array_equal(model.split_frequencies(max_depth), counts[:max_depth])
    shares = [row / row.sum() for row in counts[:max_depth] if row.any()]
    expected = np.average(shares, axis=0, weights=np.arange(1.0, len(shares) + 1) ** -decay)
    assert_allclose(model.variable_importance(max_depth, decay), expected)


@pytest.mark.parametrize("cluster_size", [1, 4])
def test_the_jackknife_against_its_formula(monkeypatch, cluster_size):
    monkeypatch.setattr(jackknife, "CELLS_IN_MEMORY", 700)  # several runs of rows and of trees
    data, n_trees, n = make_steps(200, 2, random_state=0), 300, 200 // cluster_size
    model = HTERF(n_trees, centering=None, max_samples=0.6, random_state=0)
    model.fit(data.X, data.y, data.treatment, groups=np.arange(200) // cluster_size)
    grown, cells, units = model._grown, Cells(data.X[:30], None), np.arange(0, 200, cluster_size)
    trees = grown.forest.value[grown.forest.leaves(cells, 0, n_trees), 0]
    drawn = np.unpackbits(grown.in_bag, axis=1, bitorder="little")[:, units]
    covariance = np.cov(trees, drawn.T, bias=True)[:30, 30:]
    size = drawn[0].sum()
    monte_carlo = drawn.var(axis=0).sum() * trees.var(axis=1) / n_trees
    expected = n * (n - 1) / (n - size) ** 2 * (np.sum(covariance**2, axis=1) - monte_carlo)
    variance, r = jackknife._estimate(grown, units, cells)
    # The code takes each unit's share of the trees at its mean, which moves the correction by 1/B.
    assert_allclose(variance, expected, atol=n * r.max() * 2 / n_trees)
    assert (
        jackknife.infinitesimal_jackknife(grown, units, cells) > np.maximum(variance, 0) * 0.999
    ).all()


@pytest.mark.parametrize("n_trees", [20, 100])
@pytest.mark.parametrize("seed", range(3))
def test_the_jackknife_refuses_few_trees_and_names_enough(n_trees, seed):
    data = make_steps(300, 2, random_state=seed)
    model = HTERF(n_trees, centering=None, random_state=seed).fit(data.X, data.y, data.treatment)
    with pytest.raises(ValueError, match="Monte Carlo") as refusal:
        model.predict_interval(data.X)
    model.set_params(n_estimators=int(re.search(r"n_estimators=(\d+)", str(refusal.value))[1]))
    lower, upper = model.fit(data.X, data.y, data.treatment).predict_interval(data.X).T
    assert np.mean((lower < data.effect) & (data.effect < upper)) > 0.7


@pytest.mark.parametrize("model", [HTERF(20, max_samples=1), GRF(20, max_samples=0.6), GRF(4)])
def test_intervals_are_refused_where_the_subsamples_cannot_give_them(model):
    data = make_steps(200, 2, random_state=0)
    with pytest.raises(ValueError, match="max_samples"):
        model.fit(data.X, data.y, data.treatment).predict_interval(data.X)


@pytest.mark.slow
def test_grf_intervals_cover_and_match_the_spread_of_its_estimates():
    points = np.random.default_rng(0).uniform(0.2, 0.8, (40, 2))
    intervals = []
    for seed in range(1, 21):
        rng = np.random.default_rng(seed)
        X, treated = rng.random((500, 2)), rng.random(500) < 0.5
        y = X[:, 1] + treated * X[:, 0] + rng.normal(size=500)
        model = GRF(600, random_state=seed).fit(X, y, treated)
        intervals.append(model.predict_interval(points).T)
    lower, upper = np.swapaxes(intervals, 0, 1)
    assert np.mean((lower < points[:, 0]) & (points[:, 0] < upper)) > 0.88
    claimed, actual = (
        np.mean(upper - lower) / (2 * 1.96),
        np.std((lower + upper) / 2, axis=0).mean(),
    )
    assert 0.8 < claimed / actual < 1.5
