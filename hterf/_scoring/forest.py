"""A fitted forest: flat arrays that know nothing of training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from hterf._kernels.tiles import SplitTable
from hterf._kernels.traverse import Router, cell_codes
from hterf._scoring.split_table import LEAST_ROWS, split_table
from hterf._scoring.threads import share_rows

# Words 0 and 1 of every forest's `sets`: missing values go left, and go right.
SHARED_SETS = np.array([0b00, 0b10], np.uint32)


class Cells(NamedTuple):
    """Encoded rows, ready for the kernels."""

    X: np.ndarray  # (rows, columns) float64, C order
    codes: np.ndarray | None  # like X, uint16: 0 a number, 1 missing, 2 + k level k

    @classmethod
    def of(cls, X: np.ndarray, n_levels: np.ndarray) -> Cells:
        return cls(X, cell_codes(X, n_levels))

    def rows(self, rows: slice | np.ndarray) -> Cells:
        return Cells(self.X[rows], None if self.codes is None else self.codes[rows])


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees whose output is the sum of the values of a row's leaves.

    A tree's nodes are contiguous from its root, and children come after their parent. The
    children of node i are i + jump[i] and the node after it. A row goes right if its cell exceeds
    the threshold, or if bit `code` is set in the words from sets[set_start[i]] on.

    A split on an ordered column has set_start 0 or 1. A split on a category has an infinite
    threshold and ceil((2 + levels) / 32) words of its own. A leaf has jump, feature and
    set_start 0 and an infinite threshold, so it leads to itself.
    """

    roots: np.ndarray  # (trees,) int32
    feature: np.ndarray  # (nodes,) int32
    threshold: np.ndarray  # (nodes,) float64
    jump: np.ndarray  # (nodes,) int32
    set_start: np.ndarray  # (nodes,) uint32
    sets: np.ndarray  # (words,) uint32
    cover: np.ndarray  # (nodes,) int32: the splitting rows that reached the node
    value: np.ndarray  # (nodes, outputs) float64; scoring reads the leaves' only

    @classmethod
    def empty(cls, n_outputs: int = 1) -> Forest:
        none = np.empty(0, np.int32)
        values = np.empty((0, n_outputs))
        return cls(none, none, np.empty(0), none, none.view(np.uint32), SHARED_SETS, none, values)

    @classmethod
    def join(cls, forests: Sequence[Forest]) -> Forest:
        """The forest whose output is the sum of theirs."""
        if len(forests) < 2:
            return forests[0] if forests else cls.empty()
        roots, set_starts, sets = [], [], [SHARED_SETS]
        n_nodes = n_words = 0
        for forest in forests:
            roots.append(forest.roots + n_nodes)
            own_set = forest.set_start >= len(SHARED_SETS)
            set_starts.append(forest.set_start + own_set * np.uint32(n_words))
            sets.append(forest.sets[len(SHARED_SETS) :])
            n_nodes += len(forest.jump)
            n_words += len(sets[-1])
        if n_nodes >= 2**31:
            raise MemoryError("The forest passed 2**31 nodes. Use fewer trees or larger leaves.")
        return cls(
            roots=np.concatenate(roots),
            set_start=np.concatenate(set_starts),
            sets=np.concatenate(sets),
            **{
                name: np.concatenate([getattr(forest, name) for forest in forests])
                for name in ("feature", "threshold", "jump", "cover", "value")
            },
        )

    @property
    def n_trees(self) -> int:
        return len(self.roots)

    @cached_property
    def router(self) -> Router:
        return Router(
            self.roots, self.feature, self.threshold, self.jump, self.set_start, self.sets
        )

    @cached_property
    def split_table(self) -> SplitTable | None:
        return split_table(self)

    def nodes_by_depth(self) -> list[np.ndarray]:
        """The node numbers at each depth, tree by tree and from the left."""
        depths = [self.roots]
        while len(splits := depths[-1][self.jump[depths[-1]] > 0]):
            left = splits + self.jump[splits]
            depths.append(np.column_stack([left, left + 1]).ravel())
        return depths

    def with_values(self, value: np.ndarray) -> Forest:
        return replace(self, value=np.ascontiguousarray(np.atleast_2d(value.T).T))

    def scaled(self, factor: float) -> Forest:
        return self.with_values(self.value * factor)

    def predict(
        self,
        cells: Cells,
        n_jobs: int | None,
        in_bag: np.ndarray | None = None,
        add_to: np.ndarray | None = None,
    ) -> np.ndarray:
        """(rows, outputs) sums, without the trees that `in_bag`'s bits mark for each row."""
        total = np.zeros((len(cells.X), self.value.shape[1])) if add_to is None else add_to
        if len(total) == 1:  # the calls below would take as long as the walks
            self.router.add_leaves(*cells, self.value, total, 0, 1, in_bag)
            return total
        # A walk skips the rows in the bag, and then a table saves less than it costs to build.
        table = in_bag is None and len(total) >= LEAST_ROWS and self.split_table
        add = table.add_leaves if table else partial(self.router.add_leaves, in_bag=in_bag)
        share_rows(partial(add, *cells, self.value, total), len(total), self.n_trees, n_jobs)
        return total

    def leaves(self, cells: Cells, first_tree: int, n_trees: int) -> np.ndarray:
        """(rows, trees) node numbers, for up to `n_trees` trees."""
        whole = first_tree == 0 and n_trees >= self.n_trees
        if whole and len(cells.X) >= LEAST_ROWS and self.split_table:
            return self.split_table.find_leaves(*cells)
        return self.router.find_leaves(*cells, first_tree, min(n_trees, self.n_trees - first_tree))
