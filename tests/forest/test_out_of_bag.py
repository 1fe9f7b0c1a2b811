"""Trees that are split on one block and filled by the other rows, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hterf import CausalForest
from hterf._forest import grow, sampling
from hterf._forest.grow import Limits, Plan, open_grower
from hterf._forest.out_of_bag import OutOfFold
from hterf._forest.sampling import N_FOLDS, Subsampling
from hterf._forest.targets import difference_target
from hterf._input.sample import causal_sample
from hterf._splitter import Criterion

N_ROWS, N_TREES = 3000, 7
PLAN = Plan(N_TREES, Subsampling(0.7, None, by_block=True), Limits(15, max_depth=3))


@pytest.fixture(autouse=True)
def four_blocks_and_two_runs(monkeypatch):
    monkeypatch.setattr(sampling, "LEAST_BLOCK", 180)
    monkeypatch.setattr(grow, "ROWS_PER_RUN", 1600)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X, cluster = rng.normal(size=(N_ROWS, 4)), rng.integers(600, size=N_ROWS)
    X[:, 2], X[::9, 3] = X[:, 2] > 0, np.nan
    w = rng.random(600)[cluster] < 0.5
    return X, w * (X[:, 0] > 0) + X[:, 1] + rng.normal(size=N_ROWS), w, cluster


def filled(data, plan=PLAN):
    X, y, w, cluster = data
    sample = causal_sample(X, y, w, groups=cluster, sample_weight=1 + np.arange(N_ROWS) % 3)
    target = difference_target(sample.y, sample.weight, sample.treated, Criterion.PRECISION)
    with open_grower(sample, 0, 2) as grower:
        trees = OutOfFold.filled(grower, grower.grow(target, plan), target)
    return trees, np.unpackbits(trees.grown.in_bag, 1, N_ROWS, "little").astype(bool)


def test_blocks_folds_and_trees_take_whole_clusters(data):
    (trees, drawn), cluster = filled(data), data[3]
    block = np.full(N_ROWS, -1)
    for number, each in enumerate(trees.grower.blocks):
        block[each.columns.rows] = number
    assert set(block) == {0, 1, 2, 3}
    for labels in block, trees.grower.fold, *drawn:
        assert len(set(zip(cluster, labels))) == len(set(cluster))
    homes = [set(block[rows]) for rows in drawn]
    assert {len(home) for home in homes} == {1}
    assert len(set.union(*homes[:4])) == 4


def test_cuts_are_those_of_the_rows_that_a_tree_drew(data):
    trees, drawn = filled(data)
    forest = trees.grown.forest
    leaves, is_leaf = forest.leaves(trees.grower.cells, 0, N_TREES), forest.jump == 0
    assert is_leaf.sum() > 3 * N_TREES
    counts = np.bincount(leaves[drawn.T], minlength=len(is_leaf))
    assert_array_equal(counts[is_leaf], forest.cover[is_leaf])


def test_a_row_gets_the_estimates_that_lack_its_fold(data):
    trees, drawn = filled(data)
    grower, forest = trees.grower, trees.grown.forest
    y, w, weight = grower.sample.y, grower.sample.treated, grower.sample.weight

    def difference(rows):
        treated, control = (
            np.average(y[rows & arm], weights=weight[rows & arm]) for arm in (w, ~w)
        )
        return treated - control

    expected, whole = np.zeros(N_ROWS), trees.estimates[-len(forest.jump) :, 0]
    for leaves, in_bag in zip(forest.leaves(grower.cells, 0, N_TREES).T, drawn):
        for leaf in np.unique(leaves):
            rows = (leaves == leaf) & ~in_bag
            assert whole[leaf] == pytest.approx(difference(rows))
            for fold in range(N_FOLDS):
                expected[rows & (grower.fold == fold)] += difference(rows & (grower.fold != fold))
    total = np.zeros((N_ROWS, 8))
    trees.add(trees.estimates[:, :1] * np.arange(8), total)
    assert_allclose(total, np.outer(expected, np.arange(8)), atol=1e-9)


def test_one_tree_in_each_turn_looks_beyond_the_focus(data):
    forest = filled(data, replace(PLAN, focus=frozenset({1})))[0].grown.forest
    trees = np.split(np.where(forest.jump > 0, forest.feature, 1), forest.roots[1:])
    assert [number for number, tree in enumerate(trees) if set(tree) != {1}] == [0, 4]


def test_a_fit_by_blocks_finds_the_effect_whatever_the_threads(data):
    X, y, w, cluster = data
    one, two = (
        CausalForest(random_state=0, n_jobs=n_jobs).fit(X, y, treatment=w, groups=cluster)
        for n_jobs in (1, 2)
    )
    assert_array_equal(one.predict_interval(X), two.predict_interval(X))
    assert np.mean((one.oob_prediction_ - (X[:, 0] > 0)) ** 2) < 0.06
