"""The weight that an HTERF forest gives each training row: Equations 3.3 and 3.4."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hterf._nodes import nearest_usable
from hterf._scoring.forest import Cells, Forest
from hterf._training.grow import Grown
from hterf._training.sample import Sample
from hterf._training.sampling import Subsampling, Units, draw_roles
from hterf._tree import Role

PAIRS_IN_MEMORY = 1 << 21  # of a row and a tree
MOST_PAIRS_KEPT = 1 << 23  # between calls: some tens of megabytes


class Neighbourhoods(NamedTuple):
    """The estimation rows behind each leaf of a run of trees."""

    trees: range
    of_leaf: np.ndarray  # (nodes from the first root on,) a leaf's row of `shares`
    shares: sparse.csr_array  # (neighbourhoods, training rows), summing to 1 over each arm


def neighbourhoods(
    grown: Grown, subsampling: Subsampling, sample: Sample
) -> Iterator[Neighbourhoods]:
    """Those of all the trees. A leaf that lacks an arm has its nearest ancestor's with both."""
    forest, units = grown.forest, Units.of(sample.treated, sample.cluster)
    training = Cells.of(sample.X, sample.schema.n_levels)
    starts = np.append(forest.roots, len(forest.jump))
    step = max(1, PAIRS_IN_MEMORY // len(sample.X))
    for first in range(0, forest.n_trees, step):
        trees = range(first, min(first + step, forest.n_trees))
        jump = forest.jump[starts[first] : starts[trees.stop]]
        estimates = draw_roles(units, subsampling, grown.seed, trees).T == Role.ESTIMATES
        pairs = np.flatnonzero(estimates)
        row = pairs // len(trees)
        leaf = forest.leaves(training, first, step).take(pairs) - starts[first]
        members = sparse.csr_array((sample.weight[row], (leaf, row)), (len(jump), len(sample.X)))

        under = _leaves_under(jump)
        arm_weight = under @ (members @ np.column_stack([~sample.treated, sample.treated]))
        source = nearest_usable(jump, (arm_weight > 0).all(axis=1).view(np.uint8))
        nodes = np.unique(source[jump == 0])
        shares = under[nodes] @ members
        node = np.repeat(nodes, np.diff(shares.indptr))
        shares.data /= arm_weight.take(2 * node + sample.treated[shares.indices])
        yield Neighbourhoods(trees, np.searchsorted(nodes, source), shares)


def forest_weights(
    forest: Forest, runs: Iterable[Neighbourhoods], cells: Cells
) -> sparse.csr_array:
    """(rows, training rows). Each row sums to 1 over the treated, and to 1 over the controls."""

    def summed(run: Neighbourhoods, rows: slice) -> sparse.csr_array:
        leaves = forest.leaves(cells.rows(rows), run.trees.start, len(run.trees))
        picked = run.of_leaf.take(leaves.ravel() - forest.roots[run.trees.start])
        row_starts = np.arange(len(leaves) + 1) * len(run.trees)
        shape = len(leaves), run.shares.shape[0]
        return sparse.csr_array((np.ones(len(picked)), picked, row_starts), shape) @ run.shares

    def weights(run: Neighbourhoods) -> sparse.csr_array:
        step = max(1, PAIRS_IN_MEMORY // len(run.trees))
        begins = range(0, max(len(cells.X), 1), step)
        return sparse.vstack([summed(run, slice(begin, begin + step)) for begin in begins])

    return sum(map(weights, runs)) / forest.n_trees


def _leaves_under(jump: np.ndarray) -> sparse.csr_array:
    """(nodes, nodes): 1 where the column is a leaf in the row's subtree."""
    parent = np.full(len(jump), -1)
    splits = np.flatnonzero(jump)
    parent[splits + jump[splits]] = parent[splits + jump[splits] + 1] = splits
    leaves = np.flatnonzero(jump == 0)
    pairs = [np.array([leaves, leaves])]
    while pairs[-1].size:
        ancestor, leaf = parent[pairs[-1][0]], pairs[-1][1]
        pairs.append(np.array([ancestor, leaf])[:, ancestor >= 0])
    ancestor, leaf = np.concatenate(pairs, axis=1)
    return sparse.csr_array((np.ones(len(leaf)), (ancestor, leaf)), (len(jump), len(jump)))
