"""The sizes of CausalForest's trees, which follow from the number of rows."""

import math
from collections.abc import Set
from dataclasses import replace

import numpy as np

from hterf._forest.grow import Grown, Limits, Plan
from hterf._forest.importance import depth_weighted_importance
from hterf._forest.sampling import Subsampling

BALANCE = 0.05  # the least share of each arm that a split leaves on either side
SMALL_FOREST = 50  # trees
SURE_Z_SQUARED = 16  # a split that noise rarely gives
USEFUL_IMPORTANCE = 1.5  # times the mean
USEFUL_SURE_SPLITS = 1 / 6  # for each tree
LEAST_COLUMN_CHANCE = 0.15
OTHER_COLUMNS = 50  # about the most that a tree draws from those that nothing speaks for


def leaf_size(n_rows: int, least: int, rate: float = 0.04) -> int:
    """Grows like sqrt(n), which keeps large models small."""
    return max(least, round(rate * np.sqrt(n_rows)))


def subsample(n_rows: int, most: float) -> float:
    """The share of the rows for each tree. Beyond 100,000 rows, their number grows like n^(2/3)."""
    return most * min(1.0, (n_rows / 100_000) ** (-1 / 3))


def pilot_plan(shape: tuple[int, ...]) -> Plan:
    """A small honest forest."""
    subsampling = Subsampling(subsample(shape[0], 0.5), 0.5)
    return Plan(SMALL_FOREST, subsampling, Limits(leaf_size(shape[0], 5), min_share=BALANCE))


def baseline_plan(shape: tuple[int, ...]) -> Plan:
    """A small forest that is not honest, and searches half of the columns at each split."""
    subsampling = Subsampling(subsample(shape[0], 0.5), None)
    limits = Limits(leaf_size(shape[0], 5), -(-shape[1] // 2), min_share=BALANCE)
    return Plan(SMALL_FOREST, subsampling, limits)


def halved(plan: Plan) -> Plan:
    return replace(plan, n_trees=-(-plan.n_trees // 2))


def narrowed(plan: Plan, likely: Set[int], n_columns: int) -> Plan:
    """On wide data, let each tree use the likely columns and a sample of the others."""
    chance = np.full(n_columns, min(1.0, OTHER_COLUMNS / n_columns))
    chance[list(likely)] = 1
    searched = math.ceil(min(plan.limits.max_features, n_columns) * chance.mean())
    return replace(plan, limits=replace(plan.limits, max_features=searched), column_chance=chance)


def focused(plan: Plan, earlier: Grown, n_columns: int) -> Plan:
    """Let each tree use the columns that an earlier forest found useful, and a few others.

    A column is useful if its importance is well above the mean, or if it makes sure splits at any
    depth, as the second column of an interaction does.
    """
    importance = depth_weighted_importance(earlier.split_counts(n_columns)[:4], decay=2)
    sure_splits = earlier.forest.feature[earlier.z_squared > SURE_Z_SQUARED]
    sure_per_tree = np.bincount(sure_splits, minlength=n_columns) / earlier.forest.n_trees
    usefulness = np.maximum(
        importance * n_columns / USEFUL_IMPORTANCE, sure_per_tree / USEFUL_SURE_SPLITS
    )
    if not usefulness.any():
        return plan
    chance = (usefulness / min(1, usefulness.max())) ** 2
    least = min(LEAST_COLUMN_CHANCE, OTHER_COLUMNS / n_columns)
    return replace(plan, column_chance=chance.clip(least, 1))
