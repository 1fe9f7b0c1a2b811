"""Grows trees on their splitting rows, and fills them with their estimation rows."""

cimport cython
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy, memset

from hterf._kernels.partition cimport Part, copy_rows, divide
from hterf._kernels.search cimport ESTIMATES, MOST_WAITING, SPLITS, Run, Searcher
from hterf._kernels.simd cimport prefetch
from hterf._splitter cimport Column, Tally, holds, rows_in
from hterf._kernels.traverse cimport (
    FIRST_LEVEL,
    MISSING,
    MISSING_LEFT,
    MISSING_RIGHT,
    NARROW,
    TILE,
    WIDE,
    Cells,
    Nodes,
    Walk,
    cells_of,
    route,
)

import numpy as np

ctypedef struct Pending:
    # A node that is still to be searched.
    Part part
    Py_ssize_t index
    Py_ssize_t depth


@cython.final
cdef class TreeGrower:
    """One thread's workspace, for one batch of trees after another. See `hterf._forest.grow`."""

    cdef Searcher searcher
    cdef const double[:, ::1] X, statistics
    cdef const uint16_t[:, ::1] codes
    cdef Cells cells
    cdef const Py_ssize_t[::1] places  # of the block's rows in X
    cdef Py_ssize_t max_depth, min_split

    cdef int32_t[::1] feature, jump, cover
    cdef uint32_t[::1] set_start
    cdef double[::1] threshold, z_squared
    cdef double[:, ::1] filled
    cdef uint32_t* sets
    cdef Py_ssize_t n_nodes, n_words, word_capacity

    def __init__(self, cells, block, target, limits, cancelled):
        # `cells` has all the rows, and `target` those of the block.
        self.searcher = Searcher(block, target, limits, cancelled)
        self.X, self.codes = cells
        self.cells = cells_of(self.X, self.codes, 0, 0)
        if self.codes is not None:
            self.cells.coding = WIDE if FIRST_LEVEL + np.max(block.n_levels) > 32 else NARROW
        self.places, self.statistics = block.rows, target.statistics
        self.max_depth, self.min_split = limits.max_depth, limits.min_split

    def __dealloc__(self):
        free(self.sets)

    def grow(self, const uint8_t[:, ::1] roles, const uint8_t[:, ::1] usable, seeds):
        """Grow a tree for each row of `roles` (trees, rows) on its `usable` (trees, columns).

        Returns the forest's arrays by name, with `z_squared` and the leaves' `statistics`.
        """
        cdef const uint64_t[::1] seed = seeds
        cdef Py_ssize_t tree, row, count, n_ids = 1, n_trees = roles.shape[0]
        with nogil:
            for tree in range(n_trees):
                count = 0
                for row in range(roles.shape[1]):
                    count += roles[tree, row] & SPLITS
                n_ids = max(n_ids, count)
        self.searcher.reserve(n_ids, np.asarray(usable))

        most = n_trees * (2 * (n_ids // rows_in(self.searcher.least_child(0))) + 1)
        nodes = {name: np.empty(most, np.int32) for name in ("feature", "jump", "cover")}
        nodes |= {name: np.empty(most) for name in ("threshold", "z_squared")}
        nodes["set_start"] = np.empty(most, np.uint32)
        nodes["statistics"] = np.empty((most, self.statistics.shape[0]))
        self.feature, self.jump, self.cover = nodes["feature"], nodes["jump"], nodes["cover"]
        self.threshold, self.z_squared = nodes["threshold"], nodes["z_squared"]
        self.set_start, self.filled = nodes["set_start"], nodes["statistics"]
        cdef int32_t[::1] roots = np.empty(n_trees, np.int32)

        with nogil:
            self.n_nodes = self.n_words = 0
            self.add_set(2, 0)
            self.sets[MISSING_RIGHT] = 1 << MISSING
            for tree in range(n_trees):
                roots[tree] = self.n_nodes
                self.grow_tree(self.searcher.plant(&roles[tree, 0], &usable[tree, 0], seed[tree]))
                self.fill(roots[tree], &roles[tree, 0])
        return {name: array[:self.n_nodes].copy() for name, array in nodes.items()} | {
            "roots": np.asarray(roots),
            "sets": np.frombuffer((<char*>self.sets)[:4 * self.n_words], np.uint32),
        }

    cdef Py_ssize_t add_set(self, Py_ssize_t n_words, bint full) except -1 nogil:
        cdef void* grown
        if self.n_words + n_words > self.word_capacity:
            self.word_capacity = 2 * (self.n_words + n_words)
            grown = realloc(self.sets, self.word_capacity * sizeof(uint32_t))
            if grown == NULL:
                with gil:
                    raise MemoryError("No memory is left for the splits on categories.")
            self.sets = <uint32_t*>grown
        memset(self.sets + self.n_words, 255 * full, n_words * sizeof(uint32_t))
        self.n_words += n_words
        return self.n_words - n_words

    cdef Py_ssize_t add_leaf(self, Py_ssize_t n_rows) noexcept nogil:
        cdef Py_ssize_t node = self.n_nodes
        self.feature[node] = self.jump[node] = 0
        self.threshold[node], self.set_start[node] = INFINITY, MISSING_LEFT
        self.cover[node], self.z_squared[node] = n_rows, 0
        self.n_nodes += 1
        return node

    cdef bint can_split(self, Tally tally, Py_ssize_t depth) noexcept nogil:
        return (
            depth < self.max_depth and rows_in(tally) >= self.min_split
            and holds(tally, 2 * self.searcher.least_child(tally))
        )

    cdef int grow_tree(self, Part root) except -1 nogil:
        """Depth first. A larger child takes its parent's place, with the smaller above it."""
        cdef Pending stack[MOST_WAITING]
        cdef Py_ssize_t top = 0
        stack[0] = Pending(root, self.add_leaf(root.n_rows), 0)
        while top >= 0 and not self.searcher.cancelled[0]:
            if (
                self.can_split(stack[top].part.tally, stack[top].depth)
                and self.searcher.find_split(&stack[top].part)
                and self.split(&stack[top], &stack[top + 1])
            ):
                top += 1
            else:
                top -= 1
        return 0

    cdef int split(self, Pending* node, Pending* smaller) except -1 nogil:
        """Make the best split. If either child can split, the node becomes the larger: return 1."""
        cdef Column column = self.searcher.describe_split(&node.part)
        cdef uint32_t* moved = self.searcher.layout.moved
        cdef Py_ssize_t left, n_right = 0, n_moved = 0
        cdef Run run
        for run in self.searcher.runs[:self.searcher.n_runs]:
            n_right += (run.end - run.begin) * run.right
        cdef bint right_is_larger = 2 * n_right > column.n_rows
        for run in self.searcher.runs[:self.searcher.n_runs]:
            if run.right != right_is_larger:
                memcpy(moved + n_moved, column.ids + run.begin, (run.end - run.begin) * 4)
                n_moved += run.end - run.begin

        self.feature[node.index] = self.searcher.layout.slots[column.index].feature
        self.z_squared[node.index] = (
            self.searcher.search.best.gain / self.searcher.search.chance_gain
        )
        if column.categorical:
            self.record_levels(node, &column, right_is_larger)
        else:
            self.record_threshold(node, &column, right_is_larger)
        left = self.add_leaf(column.n_rows - n_right)
        self.add_leaf(n_right)
        self.jump[node.index] = left - node.index

        node.index, node.depth = left + right_is_larger, node.depth + 1
        smaller.index, smaller.depth = left + 1 - right_is_larger, node.depth
        smaller.part = copy_rows(&node.part, &self.searcher.layout, n_moved)
        if not (
            self.can_split(node.part.tally - smaller.part.tally, node.depth)
            or self.can_split(smaller.part.tally, node.depth)
        ):
            return 0
        divide(&node.part, &smaller.part, &self.searcher.layout)
        return 1

    cdef void record_threshold(
        self, const Pending* node, const Column* column, bint right_is_larger
    ) noexcept nogil:
        cdef Py_ssize_t cut = self.searcher.runs[0].end, feature = self.feature[node.index]
        cdef Run missing = self.searcher.runs[2]
        cdef bint missing_right = missing.right if missing.begin < missing.end else right_is_larger
        cdef double below, above, middle
        self.set_start[node.index] = MISSING_RIGHT if missing_right else MISSING_LEFT
        # Missing against the rest keeps the leaf's infinite threshold.
        if cut < column.n_present:
            below = self.X[self.places[node.part.rows[column.ids[cut - 1]]], feature]
            above = self.X[self.places[node.part.rows[column.ids[cut]]], feature]
            middle = min(below / 2 + above / 2, DBL_MAX)
            self.threshold[node.index] = middle if below <= middle < above else below

    cdef int record_levels(
        self, const Pending* node, const Column* column, bint right_is_larger
    ) except -1 nogil:
        """Levels that the node has not seen go with the larger child."""
        cdef Py_ssize_t feature = self.feature[node.index]
        cdef Py_ssize_t n_words = (FIRST_LEVEL + self.searcher.n_levels[feature] + 31) // 32
        cdef Py_ssize_t start = self.add_set(n_words, right_is_larger)
        cdef uint32_t code
        cdef Run run
        self.set_start[node.index] = start
        for run in self.searcher.runs[:self.searcher.n_runs]:
            if run.begin < run.end and run.right != right_is_larger:
                code = self.codes[self.places[node.part.rows[column.ids[run.begin]]], feature]
                self.sets[start + (code >> 5)] ^= <uint32_t>1 << (code & 31)
        return 0

    cdef void fill(self, Py_ssize_t root, const uint8_t* roles) noexcept nogil:
        """Sum the estimation rows' statistics in every leaf."""
        cdef Walk walks[TILE]
        cdef int32_t leaves[TILE]
        cdef int32_t rows[TILE]
        cdef Py_ssize_t row = 0, count, i, k, place, width = self.filled.shape[1]
        cdef Nodes nodes = Nodes(
            &self.feature[0], &self.threshold[0], &self.jump[0], &self.set_start[0], self.sets
        )
        cdef Py_ssize_t n_rows = self.places.shape[0]
        memset(&self.filled[root, 0], 0, (self.n_nodes - root) * width * sizeof(double))
        while row < n_rows and not self.searcher.cancelled[0]:
            count = 0
            while count < TILE and row < n_rows:
                walks[count] = Walk(self.places[row] * self.X.shape[1], root, count)
                rows[count] = row
                count += roles[row] & ESTIMATES != 0
                row += 1
            for i in range(count):  # the splits are about to read these rows out of order
                place = self.places[rows[i]]
                prefetch(&self.X[place, 0])
                prefetch(&self.X[place, self.X.shape[1] // 2])
                prefetch(&self.X[place, self.X.shape[1] - 1])
            route(&nodes, &self.cells, walks, count, leaves, self.n_nodes - root)
            for i in range(count):
                for k in range(width):
                    self.filled[leaves[i], k] += self.statistics[k, rows[i]]
