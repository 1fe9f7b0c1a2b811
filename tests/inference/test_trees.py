"""The exact tree search against brute force, and its rules in words."""

from itertools import combinations

import numpy as np
import pytest

from hterf._inference.binning import binned
from hterf._inference.trees import TreeSearch
from hterf._input.column import Column
from hterf._input.schema import Schema
from hterf._scoring.rules import Condition, describe, locate, satisfying

NUMBER = Column("x", "number")
SCHEMA = Schema((NUMBER, Column("z", "number"), Column("c", "category", tuple("abcd"))), True)


def every_split(X):
    for values in X[:, :2].T:
        for threshold in np.unique(values[~np.isnan(values)]):
            yield values <= threshold
            yield ~(values > threshold)
    for size in range(1, 5):
        for levels in combinations(range(4), size):
            yield np.isin(X[:, 2], levels)


def brute_force(splits, rows, worth, fewest, depth):
    best = worth(rows)
    for left in splits if depth else ():
        sides = rows & left, rows & ~left
        if min(map(np.sum, sides)) >= fewest:
            best = max(best, sum(brute_force(splits, s, worth, fewest, depth - 1) for s in sides))
    return best


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("seed", range(8))
def test_the_tree_equals_brute_force(seed, depth):
    rng, n_rows = np.random.default_rng(seed), 60
    X = rng.integers([6, 9, 4], size=(n_rows, 3)).astype(float)
    X[rng.random(X.shape) < [0.2, 0, 0.1 * (seed % 2)]] = np.nan
    squared, fewest = seed >= 6, [1, 7][seed % 2]
    gains = rng.normal(size=(n_rows, 2 if squared else 1 + seed // 2))
    gains[:, -1] **= 1 + squared

    def worth(rows):
        sums = gains[rows].sum(axis=0)
        return sums[0] ** 2 / sums[1] if squared else sums.max(initial=0)

    search = TreeSearch(SCHEMA, fewest, 1, squared)
    rules = search.leaves(X, np.column_stack([np.ones(n_rows), gains]), depth)
    leaves = np.array([satisfying(rule, X) for rule in rules])
    assert (leaves.sum(axis=0) == 1).all()
    assert leaves.sum(axis=1).min() >= fewest
    assert max(map(len, rules)) <= depth
    best = brute_force(list(every_split(X)), np.ones(n_rows, bool), worth, fewest, depth)
    assert sum(map(worth, leaves)) == pytest.approx(best)


@pytest.mark.parametrize("greedy", [False, True])
def test_a_deep_tree_finds_interactions_that_no_single_split_shows(greedy):
    X = np.array(list(np.ndindex(2, 2, 4, 5)), float)[:, :3]
    gain = np.where(X[:, 0] == X[:, 1], np.where(X[:, 2] == 3, -1, 1), -1) + 0.125
    gain += 0.75 * (X[:, 2] == 3) - 0.1875 if greedy else 0
    search = TreeSearch(SCHEMA, 1, 1, price=1e-9, greedy=greedy)
    leaf = locate(search.leaves(X, np.column_stack([np.ones(len(X)), gain]), 3), X)
    assert ((np.bincount(leaf, gain) > 0)[leaf] == (gain > 0)).all()


def test_many_levels_are_parted_by_their_gain():
    schema = Schema((Column("c", "category", tuple(range(100))),), True)
    X = np.repeat(np.arange(100.0), np.where(np.arange(100) < 60, 9, 5))[:, None]
    gain = np.where((X[:, 0] % 3 == 0) & (X[:, 0] < 60), 1.0, -1.0)
    rules = TreeSearch(schema, 1, 1).leaves(X, np.column_stack([np.ones(len(X)), gain]), 1)
    assert (satisfying(rules[0], X) == (gain > 0)).all()


@pytest.mark.parametrize("zeros", [0, 0.9])
@pytest.mark.parametrize("n_rows", [700, 20_000])
def test_a_column_has_at_least_64_cuts(n_rows, zeros):
    rng = np.random.default_rng(0)
    values = np.where(np.arange(n_rows) < zeros * n_rows, 0, rng.lognormal(size=n_rows))
    assert len(np.unique(binned(0, NUMBER, values, None).bins)) > 64


@pytest.mark.parametrize(
    ("column", "values", "words"),
    [
        (NUMBER, [0.1234, 0.1571], "x <= 0.14"),
        (NUMBER, [1.7e9, 1.7e9 + 10], "x <= 1700000000"),
        (NUMBER, [1.0, np.nextafter(1.0, 2)], "x <= 1"),
        (NUMBER, [5, np.inf], "x <= 5"),
        (NUMBER, [-np.inf, 5], "x <= 0"),
        (NUMBER, [0, 1], "x is false"),
        (NUMBER, [5, np.nan], "x is not missing"),
        (Column("x", "datetime"), [86_400 * 366.5, 86_400 * 367.2], "x <= 1971-01-03"),
        (Column("x", "category", ("a", "b")), [0, 1], "x is a"),
    ],
)
def test_a_rule_parts_two_values_in_few_digits(column, values, words):
    schema, X = Schema((column,), named=True), np.array(values, float)[:, None]
    rules = TreeSearch(schema, 1, 1).leaves(X, np.array([[1.0, 1], [1, -1]]), 1)
    assert describe(rules[0], schema) == words
    assert locate(rules, X).tolist() == [0, 1]


def test_many_levels_are_named_by_those_left_out():
    schema = Schema((Column("x", "category", tuple("abcdef")),), named=True)
    condition = Condition(0, None, (4, 5))
    assert describe((condition,), schema) == "x in {e, f}"
    assert describe((condition.opposite(),), schema) == "x not in {e, f}"


def test_labels_that_hold_commas_are_quoted():
    schema = Schema((Column("x", "category", ("1,000", "2,000", "3", "4", "5")),), named=True)
    assert describe((Condition(0, None, (0, 2)),), schema) == "x in {'1,000', '3'}"


def test_a_tighter_condition_replaces_a_looser_one():
    loose, tight = Condition(0, 1.0), Condition(0, 0.0)
    assert describe((loose, tight), SCHEMA) == "x <= 0"
    assert describe((loose, tight.opposite()), SCHEMA) == "x <= 1 and x > 0"
    gaps = Condition(0, 0.0, takes_missing=True)
    assert describe((loose, gaps), SCHEMA, complete=True) == "x <= 1 and (x <= 0 or missing)"


def test_among_many_columns_the_root_is_one_whose_split_alone_changes_no_arm():
    X = np.random.default_rng(0).integers(2, size=(1_000, 150)).astype(float)
    gain = np.where(X[:, 120] * X[:, 140], 1.0, -2.0)  # below 0 on both sides of any one split
    schema = Schema(tuple(Column(f"x{j}", "number") for j in range(150)), True)
    search = TreeSearch(schema, 1, 1, price=1e-9)
    leaf = locate(search.leaves(X, np.column_stack([np.ones(len(X)), gain]), 2), X)
    assert ((np.bincount(leaf, gain) > 0)[leaf] == (gain > 0)).all()
