"""The kernel's cut at every node is the best that an exhaustive search finds."""

import os
import subprocess
import sys
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tree_reference import descend, goes_right, grow, trial

import hterf
from hterf._forest.grow import Limits, Plan
from hterf._forest.sampling import Subsampling
from hterf._forest.targets import difference_target, mean_target, slope_target
from hterf._input.sample import regression_sample
from hterf._kernels.search import Role
from hterf._splitter import Criterion

RULES = ["variance", "difference", "precision", "gradient"]
ALL_ROWS = Subsampling(1.0, None)


def target_of(rule, sample):
    y, weight, treated = sample.y, sample.weight, sample.treated
    if rule == "variance":
        return mean_target(y, weight)
    if rule == "gradient":
        dose = treated - np.random.default_rng(0).uniform(0.3, 0.5, len(y))
        return slope_target(y, weight, treated, dose)
    return difference_target(y, weight, treated, Criterion[rule.upper()])


@dataclass
class Node:
    """A node's splitting rows. A cut is a mask of those that go left."""

    criterion: Criterion
    y: np.ndarray
    weights: np.ndarray  # (arms that the criterion compares, rows)
    counted: np.ndarray  # (arms that the leaf size counts, rows)

    @classmethod
    def of(cls, target, rows):
        y, weight = target.outcome[rows], target.weight[rows]
        arms = np.ones((1, len(y)))
        if target.treated is not None:
            arms = np.array([target.treated[rows], ~target.treated[rows]], float)
        if target.dose is not None:  # Equation 2.9
            dose = target.dose[rows]
            line = np.polyfit(dose, y, 1, w=np.sqrt(weight))
            y = (dose - np.average(dose, weights=weight)) * (y - np.polyval(line, dose))
        compared = 1 if target.criterion == Criterion.VARIANCE else arms
        return cls(target.criterion, y, np.atleast_2d(compared * weight), arms)

    def legal(self, cuts, limits):
        least = np.maximum(limits.min_leaf, np.ceil(limits.min_share * self.counted.sum(axis=1)))
        smaller = np.minimum(cuts @ self.counted.T, ~cuts @ self.counted.T)
        return (smaller >= least).all(axis=1)

    def gains(self, cuts, evenness):
        left, right = cuts @ self.weights.T, ~cuts @ self.weights.T
        totals = (self.weights * self.y).T
        difference = (cuts @ totals / left - ~cuts @ totals / right) @ [1, -1][: len(left.T)]
        if self.criterion == Criterion.DIFFERENCE:  # Equation 3.1, times the node's weight
            return difference**2 * left.sum(axis=1) * right.sum(axis=1) / self.weights.sum()
        unevenness = np.mean((left + right) ** 2 / (4 * left * right), axis=1)
        gains = difference**2 / (1 / left + 1 / right).sum(axis=1)
        return gains / (1 - evenness + evenness * unevenness)

    @property
    def influence(self):
        """(arms, rows) each row's part in the error of its arm's mean."""
        shares = self.weights / self.weights.sum(axis=1, keepdims=True)
        return shares * (self.y - (shares @ self.y)[:, None])

    @property
    def chance_gain(self):
        size = self.weights.sum()
        if self.criterion == Criterion.PRECISION:
            size = 1 / np.sum(1 / self.weights.sum(axis=1))
        return size * np.sum(self.influence**2)

    def handicap(self, x):
        extra_levels = max(len(np.unique(x)) - 2, 0)
        return self.chance_gain * (extra_levels + np.sqrt(2 * extra_levels))

    def best_gain(self, x, categorical, limits):
        cuts = level_cuts(x) if categorical else ordered_cuts(x)
        gains = self.gains(cuts[self.legal(cuts, limits)], limits.evenness)
        return gains.max(initial=0) - categorical * self.handicap(x)


def ordered_cuts(x):
    cuts = x <= np.unique(x[~np.isnan(x)])[:, None]
    return np.vstack([cuts, cuts | np.isnan(x)]) if np.isnan(x).any() else cuts


def level_cuts(x):
    levels, level = np.unique(x, return_inverse=True)
    return np.array(list(product([False, True], repeat=len(levels))))[:, level]


def check_every_node(sample, target, plan, exhaustive=None):
    """Each cut is legal, has the gain it claims, and is as good as any in the given columns."""
    grown, roles = grow(sample, target, plan)
    forest, n_levels = grown.forest, sample.schema.n_levels
    exhaustive = range(len(n_levels)) if exhaustive is None else exhaustive
    for root, role in zip(forest.roots, roles):
        for index, _, reached in descend(forest, root, sample.X, n_levels):
            rows = np.flatnonzero(reached & (role & Role.SPLITS > 0))
            assert forest.cover[index] == len(rows)
            if len(rows) == 1:
                assert forest.jump[index] == 0
                continue
            node, X = Node.of(target, rows), sample.X[rows]
            best = max(node.best_gain(X[:, j], n_levels[j] > 0, plan.limits) for j in exhaustive)
            gain = 0
            if forest.jump[index]:
                cut, column = ~goes_right(forest, index, X, n_levels)[None], forest.feature[index]
                assert node.legal(cut, plan.limits)[0]
                gain = node.gains(cut, plan.limits.evenness)[0]
                gain -= bool(n_levels[column]) * node.handicap(X[:, column])
                assert gain > 0
                assert grown.z_squared[index] == pytest.approx(gain / node.chance_gain)
            assert best <= gain * (1 + 1e-7) + 1e-18
    assert forest.jump.any()
    return forest


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("kinds", "limits"),
    [
        (["plain", "plain", "plain"], Limits(3)),
        (["tied", "tied", "infinite"], Limits(2)),
        (["gaps", "tied gaps", "2 levels"], Limits(3)),
        (["plain", "tied", "gaps"], Limits(2, min_share=0.2)),
        (["plain", "tied", "gaps"], Limits(40)),
        (["sign"] * 11 + ["constant", "constant gaps", "2 levels", "1 levels gaps"], Limits(2)),
        (["sign", "plain", "sign gaps", "sign", "tied"], Limits(3, min_share=0.1)),
        (["plain", "tied", "gaps", "sign"], Limits(2, evenness=0.4)),
    ],
    ids=[
        "plain",
        "ties",
        "gaps",
        "min_share",
        "large leaves",
        "two values",
        "some two-valued",
        "even",
    ],
)
def test_cuts_are_the_best(rule, weighted, kinds, limits):
    sample = trial(800, kinds, weighted=weighted)
    check_every_node(sample, target_of(rule, sample), Plan(1, Subsampling(0.9, 0.7), limits))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("n", [191, 192, 193, 207, 208, 209, 256, 257])
def test_cuts_are_the_best_where_blocks_begin_to_be_bounded(rule, n):
    sample = trial(n, ["plain", "tied", "gaps"], weighted=True, seed=n)
    check_every_node(sample, target_of(rule, sample), Plan(1, ALL_ROWS, Limits(8)))


@pytest.mark.parametrize("evenness", [0, 0.4])
@pytest.mark.parametrize("weighted", [False, True])
def test_cart_finds_the_best_subset_of_levels(weighted, evenness):
    sample = trial(300, ["6 levels", "4 levels gaps", "3 levels", "tied"], weighted=weighted)
    plan = Plan(2, Subsampling(0.8, None), Limits(1, evenness=evenness))
    forest = check_every_node(sample, target_of("variance", sample), plan)
    assert set(forest.feature[forest.jump > 0]) == {0, 1, 2, 3}


@pytest.mark.parametrize("rule", RULES)
def test_a_category_wins_only_by_more_than_its_handicap(rule):
    sample = trial(
        1500, ["200 levels", "40 levels gaps", "5 levels", "tied"], weighted=True, seed=1
    )
    plan = Plan(1, ALL_ROWS, Limits(10))
    forest = check_every_node(sample, target_of(rule, sample), plan, exhaustive=[3])
    assert (forest.feature[forest.jump > 0] < 3).any()


@pytest.mark.parametrize(
    ("x", "y", "criterion"),
    [
        ([5, 5, 10, 10, 10], [10, 5, 15, 20, 10], 1.5),
        ([5, 5, 5, 10, 10], [10, 5, 15, 20, 10], 1.5),
        ([5, 5, 10, 10, 10], [5, 0, 10, 10, 0], 6),
        ([5, 5, 5, 10, 10], [5, 0, 10, 10, 0], 1.5),
    ],
)
def test_table_1_of_the_paper(x, y, criterion):
    # Equation 3.1 holds shares and means, so repeating the rows does not change it.
    x, y, treated = (np.tile(v, 4) for v in (x, y, [True, False, True, True, False]))
    sample = regression_sample(x[:, None], y)
    target = difference_target(sample.y, sample.weight, treated, Criterion.DIFFERENCE)
    grown, _ = grow(sample, target, Plan(1, ALL_ROWS, Limits(1)))
    gain = grown.z_squared[0] * Node.of(target, slice(None)).chance_gain
    assert gain / len(y) == pytest.approx(criterion)
    assert grown.forest.threshold[0] == 7.5


@pytest.mark.parametrize("last", [np.negative, np.sign])
def test_equal_columns_win_equally_often(last):
    x = np.random.default_rng(0).normal(size=200)
    sample = regression_sample(np.column_stack([x, 2 * x, last(x)]), np.sign(x))
    plan = Plan(600, Subsampling(0.8, None), Limits(5, max_depth=1))
    grown, _ = grow(sample, mean_target(sample.y, sample.weight), plan)
    assert grown.split_counts(3)[0] == pytest.approx(200, abs=45)


@pytest.mark.parametrize("rule", ["difference", "precision"])
def test_rounding_makes_no_cut(rule):
    sample = trial(400, ["plain", "5 levels"], weighted=True)
    y = 0.1 + 0.7 * sample.treated
    target = difference_target(y, sample.weight, sample.treated, Criterion[rule.upper()])
    grown, _ = grow(sample, target, Plan(5, Subsampling(0.8, None), Limits(1)))
    assert not grown.forest.jump.any()


@pytest.mark.parametrize(("min_leaf", "splits"), [(50, True), (51, False), (2**30 + 1, False)])
def test_a_leaf_may_hold_half_of_the_rows_and_no_more(min_leaf, splits):
    x = np.arange(100.0)
    sample = regression_sample(x[:, None], x**2)
    grown, _ = grow(sample, target_of("variance", sample), Plan(1, ALL_ROWS, Limits(min_leaf)))
    assert grown.forest.jump.any() == splits


def categories(n, n_levels, rng):
    return pd.DataFrame({name: pd.Categorical(rng.integers(n_levels, size=n)) for name in "abcd"})


def test_a_category_that_only_ties_with_its_handicap_makes_no_cut():
    # Four levels have a handicap of 4 chance gains, which a binary outcome often meets exactly.
    rng = np.random.default_rng(0)
    sample = regression_sample(categories(2000, 4, rng), 0.1 + 0.7 * rng.integers(2, size=2000))
    plan = Plan(2000, Subsampling(0.006, None), Limits(1))
    grown, _ = grow(sample, mean_target(sample.y, sample.weight), plan)
    assert grown.z_squared[grown.forest.jump > 0].min() > 1e-10


def test_weights_whose_squares_underflow_make_no_illegal_cut():
    rng = np.random.default_rng(0)
    X = categories(600, 4, rng).assign(constant=1.0, x=rng.random(600))
    sample = regression_sample(X, rng.normal(size=600))
    weight = np.where(np.arange(600) < 2, 1, 1e-200)
    plan = Plan(50, Subsampling(0.5, None), Limits(5))
    grown, _ = grow(sample, mean_target(sample.y, weight), plan)
    assert grown.forest.cover.min() >= 5
    assert np.isfinite(grown.z_squared).all()


DIGEST = """
import hashlib
from test_splitter import *
from hterf._kernels.splines import Splines
from hterf._scoring.forest import Cells
from hterf._learner.basis import bases_of
from hterf._forest.sorting import Summary, sort_block

digest = hashlib.sha256()
sample = trial(2000, ["plain", "tied", "gaps", "9 levels", "sign"], weighted=True)
for rule in RULES:
    grown, _ = grow(sample, target_of(rule, sample), Plan(4, Subsampling(0.8, 0.5), Limits(2)))
    forest, cells = grown.forest, Cells.of(sample.X, sample.schema.n_levels)
    for array in grown.z_squared, forest.threshold, forest.sets, forest.predict(cells, 1):
        digest.update(array.tobytes())
block = sort_block(sample.X, sample.schema.n_levels, np.arange(len(sample.X)), 1)
grids = [basis.grid for basis in bases_of(Summary.of([block]), 7, 1)]
digest.update(Splines(grids).sums(sample.X, sample.y).tobytes())
print(digest.hexdigest())
"""


@pytest.mark.slow
def test_every_instruction_set_gives_the_same_bits():
    path = os.pathsep.join(
        [
            str(Path(__file__).parent),
            str(Path(__file__).parents[1]),
            str(Path(hterf.__file__).parents[1]),
        ]
    )
    inherited = {name: value for name, value in os.environ.items() if name != "HTERF_SIMD"}
    digests = [
        subprocess.check_output(
            [sys.executable, "-c", DIGEST], env=inherited | ceiling | {"PYTHONPATH": path}
        ).strip()
        for ceiling in ({}, {"HTERF_SIMD": "avx2"}, {"HTERF_SIMD": "baseline"})
    ]
    assert len(digests[0]) == 64
    assert digests[0] == digests[1] == digests[2]
