"""Trees as they are stored: node by node, breadth first, with no links.

In tree t, the children of the forest's j-th split are nodes 2j + t + 1 and 2j + t + 2, because
each earlier split made two nodes and each tree one more. A file therefore holds no index that
could point backwards, into another tree or out of bounds.
"""

from typing import NamedTuple

import numpy as np

from hterf._scoring.container import Arrays, require
from hterf._scoring.forest import SHARED_SETS, Forest


class Shapes(NamedTuple):
    """A forest without its values."""

    nodes: np.ndarray  # 0 for a leaf, else 1 + 2 column + (missing numbers go right)
    thresholds: np.ndarray  # float64, for each split on an ordered column
    sets: np.ndarray  # uint32, the words of each split on a category


def shapes_of(forest: Forest, n_levels: np.ndarray) -> tuple[Shapes, np.ndarray]:
    """The forest's shapes, and its leaves' node numbers in the stored order."""
    order = _breadth_first(forest)
    is_split = forest.jump[order] > 0
    splits = order[is_split]
    feature, set_start = forest.feature[splits], forest.set_start[splits]
    n_words = set_sizes(n_levels)[feature]
    nodes = np.zeros(len(order), _node_type(n_levels))
    nodes[is_split] = 1 + 2 * feature + (set_start == 1)
    words = np.repeat(set_start - _starts(n_words), n_words) + np.arange(n_words.sum())
    shapes = Shapes(nodes, forest.threshold[splits[n_words == 0]], forest.sets[words])
    return shapes, order[~is_split]


def read_shapes(arrays: Arrays, n_nodes: int, n_levels: np.ndarray) -> Forest:
    """The next trees in the file, with no outputs yet."""
    nodes = arrays.take("nodes", _node_type(n_levels), n_nodes)
    require(nodes.max(initial=0) <= 2 * len(n_levels), "a split is on a column that it lacks.")
    splits = np.flatnonzero(nodes != 0)

    # A tree has one leaf more than it has splits, so it ends where the leaves' lead sets a record.
    lead = np.zeros(n_nodes + 1, np.int32)
    np.cumsum(1 - 2 * (nodes != 0).view(np.int8), out=lead[1:])
    trees_before = np.maximum.accumulate(lead)
    bounds = np.searchsorted(trees_before, np.arange(trees_before[-1] + 1, dtype=np.int32))
    require(bounds[-1] == n_nodes, "its last tree is incomplete.")

    code = nodes[splits].astype(np.int32) - 1
    column, missing_right = code >> 1, code & 1
    n_words = set_sizes(n_levels)[column]
    ordered = n_words == 0
    require(not missing_right[~ordered].any(), "a split on a category has a number's flag.")
    require(n_words.sum() < 2**31, "its trees have too many category sets.")
    thresholds = arrays.take("thresholds", np.float64, int(ordered.sum()))
    require(not np.isnan(thresholds).any(), "a threshold is not a number.")
    sets = arrays.take("category sets", np.uint32, int(n_words.sum()))

    feature, jump, set_start, cover = np.zeros((4, n_nodes), np.int32)
    threshold = np.full(n_nodes, np.inf)
    feature[splits] = column
    threshold[splits[ordered]] = thresholds
    jump[splits] = 2 * np.arange(len(splits)) + trees_before[splits] + 1 - splits
    set_start[splits] = np.where(ordered, missing_right, len(SHARED_SETS) + _starts(n_words))
    return Forest(
        roots=bounds[:-1].astype(np.int32),
        feature=feature,
        threshold=threshold,
        jump=jump,
        set_start=set_start.view(np.uint32),
        sets=np.concatenate([SHARED_SETS, sets]),
        cover=cover,  # scoring does not read it
        value=np.empty((n_nodes, 0)),
    )


def set_sizes(n_levels: np.ndarray) -> np.ndarray:
    """(columns,) the words in the set of a split on each column; 0 for an ordered one."""
    return np.where(n_levels > 0, (n_levels.astype(np.int64) + 2 + 31) // 32, 0)


def _node_type(n_levels: np.ndarray) -> np.dtype:
    return np.min_scalar_type(2 * len(n_levels))


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes


def leaves_of(forest: Forest) -> np.ndarray:
    """The leaves' node numbers in the stored order."""
    order = _breadth_first(forest)
    return order[forest.jump[order] == 0]


def _breadth_first(forest: Forest) -> np.ndarray:
    """The node numbers tree by tree, each tree level by level and from the left."""
    nodes = np.concatenate(forest.nodes_by_depth())
    return nodes[np.argsort(np.searchsorted(forest.roots, nodes, "right"), kind="stable")]
