"""Budgets follow the rows, and give way to the user's parameters."""

import pytest

from hterf import CausalForest


def plan(n_rows, **parameters):
    return CausalForest(**parameters)._plan(n_rows, 10)


def test_more_rows_get_fewer_and_smaller_trees():
    few, some, many = map(plan, (2_000, 50_000, 1_000_000))
    assert few.n_trees == 80 > some.n_trees > many.n_trees
    assert few.limits.min_split == 0 < some.limits.min_split < many.limits.min_split
    assert [each.subsampling.by_block for each in (few, some, many)] == [False, True, True]


@pytest.mark.parametrize("n_rows", [2_000, 1_000_000])
def test_what_is_given_acts_at_any_size(n_rows):
    assert plan(n_rows, n_estimators=33).n_trees == 33
    assert plan(n_rows, max_depth=2).limits.max_depth == 2
    limits = plan(n_rows, min_samples_leaf=2).limits
    assert (limits.min_leaf, limits.min_split) == (2, 0)
    for name, field in ("max_samples", "fraction"), ("honest_fraction", "honest_fraction"):
        subsampling = plan(n_rows, **{name: 0.2}).subsampling
        assert (getattr(subsampling, field), subsampling.by_block) == (0.2, False)
