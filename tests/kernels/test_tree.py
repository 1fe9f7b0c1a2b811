"""Trees route rows, and are filled by their estimation rows, as slow references say."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tree_reference import descend, goes_right, grow, leaves, trial

from hterf._forest.grow import Limits, Plan, _Job, open_grower
from hterf._forest.sampling import Subsampling
from hterf._forest.targets import difference_target, mean_target, slope_target
from hterf._input.sample import regression_sample
from hterf._kernels.nodes import depths
from hterf._kernels.search import Role
from hterf._scoring.forest import Cells
from hterf._splitter import Criterion

MIXED = ["40 levels gaps", "plain", "tied gaps", "infinite", "3 levels", "sign", "2 levels"]
HONEST = Plan(3, Subsampling(0.7, 0.6), Limits(2))


def effect_target(sample):
    return difference_target(sample.y, sample.weight, sample.treated, Criterion.DIFFERENCE)


@pytest.mark.parametrize("kind", ["mean", "difference", "slope"])
def test_a_node_is_filled_by_its_estimation_rows_or_its_nearest_ancestors(kind):
    sample = trial(600, MIXED, weighted=True)
    y, weight, treated, dose = sample.y, sample.weight, sample.treated, sample.treated - 0.4

    def mean(rows):
        return np.average(y[rows], weights=weight[rows])

    def size(rows):
        return weight[rows].sum() ** 2 / np.sum(weight[rows] ** 2)

    def outputs(rows):
        if kind == "mean":
            return mean(rows), size(rows)
        if kind == "slope":
            return [np.mean((weight * v)[rows]) for v in (1, dose, y, dose * y, dose**2)]
        one, other = rows & treated, rows & ~treated
        return mean(one) - mean(other), 4 / (1 / size(one) + 1 / size(other))

    target = {
        "mean": mean_target(y, weight),
        "difference": effect_target(sample),
        "slope": slope_target(y, weight, treated, dose),
    }[kind]
    grown, roles = grow(sample, target, HONEST)
    needed = [treated, ~treated] if kind == "difference" else [True]
    n_inherited = 0
    for root, role in zip(grown.forest.roots, roles):
        rows = {}
        for node, ancestors, reached in descend(
            grown.forest, root, sample.X, sample.schema.n_levels
        ):
            rows[node] = reached & (role == Role.ESTIMATES)
            source = next(i for i in (node, *ancestors) if all((rows[i] & a).any() for a in needed))
            n_inherited += source != node
            assert_allclose(grown.forest.value[node], outputs(rows[source]), atol=1e-10)
    assert n_inherited > 0


def test_only_the_splitting_rows_outcomes_shape_a_tree():
    sample, plan = trial(600, MIXED), replace(HONEST, n_trees=1)
    grown, roles = grow(sample, effect_target(sample), plan)
    altered = replace(sample, y=np.where(roles[0] == Role.SPLITS, sample.y, -50 * sample.y))
    other, _ = grow(altered, effect_target(altered), plan)
    for name in ("feature", "threshold", "jump", "sets"):
        assert_array_equal(getattr(other.forest, name), getattr(grown.forest, name))
    assert_allclose(other.forest.value[:, 0], -50 * grown.forest.value[:, 0], atol=1e-9)


@pytest.mark.parametrize("kinds", [["plain", "tied"], MIXED], ids=["numbers", "mixed"])
@pytest.mark.parametrize("n_rows", [1, 7, 256, 257, 600])
def test_routing(kinds, n_rows):
    sample = trial(1000, kinds)
    forest, n_levels = grow(sample, effect_target(sample), HONEST)[0].forest, sample.schema.n_levels
    X = np.random.default_rng(0).permuted(sample.X, axis=0)[:n_rows]
    if kinds is MIXED:
        X[::5, 1] = X[::3, 4] = np.nan  # where training had no gaps
    expected, cells = leaves(forest, X, n_levels), Cells.of(X, n_levels)
    assert_array_equal(forest.leaves(cells, 0, 3), expected)
    assert_array_equal(forest.leaves(cells, 1, 5), expected[:, 1:])
    assert_allclose(forest.predict(cells, 1), forest.value[expected].sum(axis=1))


def test_what_a_node_never_saw_goes_to_its_larger_child():
    sample = trial(600, ["plain", "5 levels"])
    forest = grow(sample, effect_target(sample), HONEST)[0].forest
    splits = np.flatnonzero(forest.jump)
    assert set(forest.feature[splits]) == {0, 1}
    for node, left in zip(splits, splits + forest.jump[splits]):
        right = goes_right(forest, node, np.full((1, 2), np.nan), sample.schema.n_levels)
        assert right[0] == (forest.cover[left + 1] > forest.cover[left])


@pytest.mark.parametrize(
    "pair", [(1.0, np.nextafter(1, 2)), (1e308, 1.7e308), (-np.inf, np.inf), (0.0, 5e-324)]
)
def test_a_threshold_separates_any_two_values(pair):
    y = np.tile([0.0, 1.0], 10)
    sample = regression_sample(np.tile(pair, 10)[:, None], y)
    grown, _ = grow(sample, mean_target(y, sample.weight), Plan(1, Subsampling(1, None), Limits(1)))
    assert_array_equal(grown.forest.predict(Cells(sample.X, None), 1)[:, 0], y)


def test_out_of_bag_averages_the_trees_that_did_not_draw_the_row():
    sample = trial(301, MIXED)
    grown, roles = grow(sample, effect_target(sample), replace(HONEST, n_trees=6))
    values = grown.forest.value[leaves(grown.forest, sample.X, sample.schema.n_levels), 0]
    expected = np.ma.array(values, mask=roles.T > 0).mean(axis=1).filled(np.nan)
    assert 0 < np.isnan(expected).mean() < 0.5
    assert_allclose(grown.out_of_bag(Cells.of(sample.X, sample.schema.n_levels), 1)[:, 0], expected)


def test_limits_on_depth_and_columns():
    sample = trial(600, ["plain"] * 4)
    plan = Plan(200, HONEST.subsampling, Limits(2, 1, max_depth=3), np.array([1, 0, 1, 1]))
    grown, _ = grow(sample, effect_target(sample), plan)
    assert depths(grown.forest.jump).max() == 3
    assert grown.split_counts(4)[:, 1].sum() == 0
    assert grown.split_counts(4)[0, [0, 2, 3]] == pytest.approx(200 / 3, abs=25)


def test_a_node_below_the_least_size_is_not_split():
    sample = trial(600, ["plain"] * 4)
    plan = Plan(20, Subsampling(1, None), Limits(1, min_split=40))
    forest = grow(sample, mean_target(sample.y, sample.weight), plan)[0].forest
    assert_array_equal(forest.jump > 0, forest.cover >= 40)


def test_a_column_that_is_constant_in_a_node_does_not_count_as_searched():
    sample = trial(600, ["constant", "sign", "sign", "sign"])
    plan = Plan(20, Subsampling(1, None), Limits(1, max_features=1))
    forest = grow(sample, mean_target(sample.y, sample.weight), plan)[0].forest
    assert np.sum(forest.jump == 0) == 20 * len(np.unique(sample.X, axis=0))


def test_a_tree_does_not_depend_on_its_batch():
    sample, plan = trial(400, MIXED), replace(HONEST, n_trees=7)
    one, many = (grow(sample, effect_target(sample), plan, jobs)[0].forest for jobs in (1, 7))
    for name in ("roots", "feature", "threshold", "jump", "set_start", "sets", "cover", "value"):
        assert_array_equal(getattr(one, name), getattr(many, name))


@pytest.mark.parametrize("cancelled", [0, 1])
def test_a_cancelled_batch_stops_splitting(cancelled):
    sample, flag = trial(400, MIXED), np.array([cancelled], np.uint8)
    with open_grower(sample, 0, 1) as grower:
        job = _Job(grower.cells, [grower.whole], effect_target(sample), HONEST, 0, flag)
        grown = job.grow(range(3))
    assert grown.forest.jump.any() != cancelled
