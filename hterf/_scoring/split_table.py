"""A forest laid out to test every split on a tile of rows, which beats walking small trees."""

from typing import TYPE_CHECKING

import numpy as np

from hterf._kernels.tiles import INSTRUCTION_SET, SPLIT, SplitTable

if TYPE_CHECKING:
    from hterf._scoring.forest import Forest

# Measured nanoseconds for each row. They choose between two ways to the same bits.
SPLIT_COST = (0.15, 0.06, 0.03)[INSTRUCTION_SET]  # vectors of 128, 256 and 512 bits
SET_COST, LONG_SET_COST, COLUMN_COST, WALK_COST = 4 * SPLIT_COST, 1, 3, 15
LEAST_ROWS = 1024  # to repay building the table


def split_table(forest: Forest) -> SplitTable | None:
    """None if walking is quicker, or if the table's 16-bit numbers would not do."""
    nodes, roots, budget = np.flatnonzero(forest.jump), forest.roots, WALK_COST * forest.n_trees
    if not 0 < SPLIT_COST * len(nodes) < budget:
        return None
    columns, slots = np.unique(forest.feature[nodes], return_inverse=True)
    set_start = forest.set_start[nodes]
    ordered = set_start <= 1
    n_sets = np.count_nonzero(~ordered)
    n_long_sets = min(n_sets, len(forest.sets) - 2 - n_sets)  # at most
    cost = SPLIT_COST * len(nodes) + SET_COST * n_sets + LONG_SET_COST * n_long_sets
    if cost + COLUMN_COST * len(columns) > budget:
        return None

    # Complex numbers sort by their real part, here the column, and then by the imaginary part.
    pairs = np.column_stack([slots, forest.threshold[nodes]])[ordered].view(complex).ravel()
    cuts, ranks = np.unique(pairs, return_inverse=True)
    cut_starts = cuts.real.searchsorted(np.arange(len(columns) + 1)).astype(np.int32)
    if max(np.diff(cut_starts).max(), np.diff(roots, append=len(forest.jump)).max()) >= 2**15:
        return None
    leftmost = np.arange(len(forest.jump), dtype=np.int32)
    for level in reversed(forest.nodes_by_depth()):
        leftmost[level] = leftmost[level + forest.jump[level]]
    root = roots[roots.searchsorted(nodes, "right") - 1]

    table = np.zeros(len(nodes), SPLIT)
    table["keys"], table["set_start"] = 2 * slots + (set_start == 1), set_start * ~ordered
    table["threshold"][ordered] = ranks - cut_starts[slots[ordered]]
    table["place"] = leftmost[nodes] - root
    table["right"] = leftmost[nodes + forest.jump[nodes] + 1] - root
    starts = np.append(nodes.searchsorted(roots), len(nodes)).astype(np.int32)
    thresholds = np.append(cuts.imag, np.inf)  # never empty
    trees = starts, roots, leftmost[roots] - roots
    return SplitTable(columns, cut_starts, thresholds, table, *trees, forest.sets)
