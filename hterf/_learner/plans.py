"""The sizes of CausalForest's trees, which follow from the number of rows."""

import math
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from hterf._forest.grow import Limits, Plan
from hterf._forest.sampling import Subsampling, block_count

LEAST_TREES = 8  # in a step; the noise in where fewer trees split is too fine to boost away
MOST_TREES = 80  # by default: in one block, twice as many cut the error by under 1%
BLOCK_SHARE = 0.7  # so that trees on the same block differ
SPLIT_ROWS = 40  # for each block, in the smallest node that is split: about 200 leaves a tree
ON_FEW_ROWS: dict[str, Any] = {
    "n_estimators": 150,
    "max_samples": 0.7,
    "honest_fraction": 0.5,
    "min_samples_leaf": 3,
}
# Noise favours cuts near an end, which make a tree deep and slow. A limit on a child's share would
# keep trees from a rare flag, so such cuts only have to gain more: twice as much at 8% of the rows.
EVENNESS = 0.4
SMALL_FOREST = 50  # trees
OTHER_COLUMNS = 50  # about the most that a tree draws from those that nothing speaks for


def leaf_size(n_rows: int, least: int, rate: float = 0.04) -> int:
    """Grows like sqrt(n), which keeps large models small."""
    return max(least, round(rate * np.sqrt(n_rows)))


def budgeted(n_rows: int, n_trees: int, subsampling: Subsampling, limits: Limits) -> Plan:
    """The plan for these rows, from the one for a single block.

    Few rows need many deep trees, to average away each one's noise. Many rows fill a node with
    little noise, and a few small trees at each step of boosting do as well.
    """
    n_blocks = block_count(n_rows)
    return Plan(
        max(LEAST_TREES, round(n_trees / n_blocks**1.5)),
        subsampling if n_blocks == 1 else Subsampling(BLOCK_SHARE, None, by_block=True),
        replace(
            limits,
            min_leaf=leaf_size(n_rows // n_blocks, limits.min_leaf),
            evenness=EVENNESS,
            min_split=SPLIT_ROWS * max(n_blocks - 2, 0),
        ),
    )


def effect_plan(n_rows: int, given: Plan, unset: Set[str]) -> Plan:
    """The main forest: as `given` by the estimator's parameters, but for those that are `unset`."""
    plan = budgeted(n_rows, given.n_trees, given.subsampling, given.limits)
    if "min_samples_leaf" not in unset:
        plan = replace(plan, limits=replace(given.limits, evenness=EVENNESS))
    if "max_samples" not in unset:  # a share of all the rows, not of a block
        return replace(given, limits=plan.limits)
    if "honest_fraction" not in unset:
        fraction = given.subsampling.fraction / math.sqrt(block_count(n_rows))
        return replace(
            given, subsampling=replace(given.subsampling, fraction=fraction), limits=plan.limits
        )
    if "n_estimators" in unset:
        return replace(plan, n_trees=min(plan.n_trees, MOST_TREES), may_stop=True)
    return replace(plan, n_trees=given.n_trees)


def pilot_plan(shape: tuple[int, ...]) -> Plan:
    """A small honest forest."""
    return budgeted(shape[0], SMALL_FOREST, Subsampling(0.5, 0.5), Limits(5))


def baseline_plan(shape: tuple[int, ...]) -> Plan:
    """A small forest that need not be honest, and searches half of the columns at each split."""
    return budgeted(shape[0], SMALL_FOREST, Subsampling(0.5, None), Limits(5, -(-shape[1] // 2)))


def halved(plan: Plan) -> Plan:
    return replace(plan, n_trees=max(-(-plan.n_trees // 2), min(plan.n_trees, LEAST_TREES)))


def focused_on(plan: Plan, columns: Set[int]) -> Plan:
    """Let most trees search only these columns, and those that the plan had in focus."""
    return replace(plan, focus=plan.focus | columns)


def kept_to(plan: Plan, columns: Sequence[int], n_columns: int) -> Plan:
    """Let every tree use these columns, and no others."""
    chance = np.isin(np.arange(n_columns), columns).astype(float)
    return replace(plan, column_chance=chance, focus=frozenset())


def narrowed(plan: Plan, likely: Set[int], n_columns: int, others: int = OTHER_COLUMNS) -> Plan:
    """On wide data, let each tree use the likely columns and a sample of the others."""
    chance = np.full(n_columns, min(1.0, others / n_columns))
    chance[list(likely)] = 1
    searched = math.ceil(min(plan.limits.max_features, n_columns) * chance.mean())
    return replace(plan, limits=replace(plan.limits, max_features=searched), column_chance=chance)
