"""The weight that an HTERF forest gives each training row: Equations 3.3 and 3.4."""

import numpy as np
from scipy import sparse

from hterf._nodes import nearest_usable
from hterf._scoring.forest import Cells
from hterf._training.grow import Grown
from hterf._training.sample import Sample
from hterf._training.sampling import Subsampling, Units, draw_roles
from hterf._tree import Role

PAIRS_IN_MEMORY = 1 << 21  # of a row and a tree


def forest_weights(
    grown: Grown, subsampling: Subsampling, sample: Sample, cells: Cells
) -> sparse.csr_array:
    """(rows, training rows). Each row sums to 1 over the treated, and to 1 over the controls."""
    forest, units = grown.forest, Units.of(sample.treated, sample.cluster)
    training = Cells.of(sample.X, sample.schema.n_levels)
    starts = np.append(forest.roots, len(forest.jump))
    total = sparse.csr_array((len(cells.X), len(sample.X)))
    step = max(1, PAIRS_IN_MEMORY // max(len(sample.X), len(cells.X)))
    for first in range(0, forest.n_trees, step):
        trees = range(first, min(first + step, forest.n_trees))
        jump = forest.jump[starts[first] : starts[trees.stop]]
        tree, row = np.nonzero(draw_roles(units, subsampling, grown.seed, trees) & Role.ESTIMATES)
        leaf = forest.leaves(training, first, step)[row, tree] - starts[first]
        members = sparse.csr_array((sample.weight[row], (leaf, row)), (len(jump), len(sample.X)))

        under = _leaves_under(jump)
        arm_weight = under @ (members @ np.column_stack([~sample.treated, sample.treated]))
        source = nearest_usable(jump, (arm_weight > 0).all(axis=1).view(np.uint8))
        asked = source[forest.leaves(cells, first, step) - starts[first]]
        nodes, place = np.unique(asked.ravel(), return_inverse=True)
        shares = (under[nodes] @ members).tocoo()
        shares.data /= arm_weight[nodes[shares.row], sample.treated[shares.col].astype(int)]
        row_starts = np.arange(len(asked) + 1) * len(trees)
        picks = sparse.csr_array((np.ones(len(place)), place, row_starts), (len(asked), len(nodes)))
        total += picks @ shares
    return total / forest.n_trees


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
