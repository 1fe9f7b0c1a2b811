"""The sizes of CausalForest's trees, which follow from the number of rows."""

from dataclasses import replace

import numpy as np

from hterf._statistics.importance import depth_weighted_importance
from hterf._training.grow import Grown, Limits, Plan
from hterf._training.sampling import Subsampling

BALANCE = 0.05  # the least share of each arm that a split leaves on either side
CENTERING_TREES = 50
SURE_Z_SQUARED = 16  # a split that noise rarely gives
LEAST_COLUMN_CHANCE = 0.15


def leaf_size(n_rows: int, least: int, rate: float = 0.04) -> int:
    """Grows like sqrt(n), which keeps large models small."""
    return max(least, round(rate * np.sqrt(n_rows)))


def subsample(n_rows: int, most: float) -> float:
    """The share of the rows for each tree. Beyond 100,000 rows, their number grows like n^(2/3)."""
    return most * min(1.0, (n_rows / 100_000) ** (-1 / 3))


def centering_plan(shape: tuple[int, ...], honest: bool) -> Plan:
    n_rows, n_columns = shape
    searched = n_columns if honest else -(-n_columns // 2)
    return Plan(
        CENTERING_TREES,
        Subsampling(subsample(n_rows, 0.5), 0.5 if honest else None),
        Limits(leaf_size(n_rows, 5), searched, min_share=BALANCE * honest),
    )


def focused(plan: Plan, earlier: Grown, n_columns: int) -> Plan:
    """Let each tree use the columns that an earlier forest found useful, and a few others.

    A column is useful if its importance is well above the mean, or if it makes sure splits at any
    depth, as the second column of an interaction does.
    """
    importance = depth_weighted_importance(earlier.split_counts(n_columns)[:4], decay=2)
    sure_splits = earlier.forest.feature[earlier.z_squared > SURE_Z_SQUARED]
    sure_per_tree = np.bincount(sure_splits, minlength=n_columns) / earlier.forest.n_trees
    usefulness = np.maximum(importance * n_columns / 1.5, 6 * sure_per_tree)
    if not usefulness.any():
        return plan
    chance = (usefulness / min(1, usefulness.max())) ** 2
    return replace(plan, column_chance=chance.clip(LEAST_COLUMN_CHANCE, 1))
