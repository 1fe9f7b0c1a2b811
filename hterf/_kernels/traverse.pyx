"""Routes rows through trees and sums their leaves. `hterf._scoring.forest` has the layout."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t

import numpy as np


cdef extern from * nogil:
    """
    #include "simd.h"
    DISPATCHED(hterf_route)
    """
    void hterf_route_dispatched(void* job)
    void choose_instruction_set()

choose_instruction_set()

cdef enum:
    STRIDE = 5  # steps between checks for a leaf, after the first
    ABREAST = 8  # a power of 2 that divides TILE
    MOST_ROWS_AT_A_TIME = 4096

ctypedef struct Routing:
    Nodes nodes
    Cells cells
    Walk* walks
    Py_ssize_t count
    int32_t* leaves
    Py_ssize_t first_stride


cdef inline void step_half(
    const Routing* job, const Walk* walks, Py_ssize_t* nodes, Coding coding
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(ABREAST // 2):
        nodes[k] = step(&job.nodes, &job.cells, walks[k].row_start, nodes[k], coding)


cdef inline void walk_down(Routing job, Coding coding) noexcept nogil:
    # Nothing branches on the data, and the walks abreast are independent, so their loads overlap.
    cdef Py_ssize_t i, k, _, first, moving, stride = job.first_stride
    cdef Py_ssize_t nodes[ABREAST]
    cdef Walk* walks = job.walks
    while job.count:
        for i in range(job.count, job.count + (-job.count & (ABREAST - 1))):
            walks[i] = walks[i - 1]
        moving = first = 0
        while first < job.count:
            for k in range(ABREAST):
                nodes[k] = walks[first + k].node
            for _ in range(stride):  # in halves, which are short enough for compilers to unroll
                step_half(&job, walks + first, nodes, coding)
                step_half(&job, walks + first + ABREAST // 2, &nodes[ABREAST // 2], coding)
            for k in range(ABREAST):
                job.leaves[walks[first + k].slot] = nodes[k]
                walks[moving] = walks[first + k]
                walks[moving].node = nodes[k]
                moving += (job.nodes.jump[nodes[k]] != 0) & (first + k < job.count)
            first += ABREAST
        job.count, stride = moving, STRIDE


cdef void route_undispatched "hterf_route"(void* job) noexcept nogil:
    cdef Routing* routing = <Routing*>job
    if routing.cells.coding == PLAIN:
        walk_down(routing[0], PLAIN)
    elif routing.cells.coding == NARROW:
        walk_down(routing[0], NARROW)
    else:
        walk_down(routing[0], WIDE)


cdef void route(
    const Nodes* nodes, const Cells* cells, Walk* walks, Py_ssize_t count, int32_t* leaves,
    Py_ssize_t tree_size,
) noexcept nogil:
    """Write the leaf of each walk to its slot. `walks` is used up. `tree_size` is a hint."""
    cdef Routing job = Routing(nodes[0], cells[0], walks, count, leaves, 1)
    while tree_size:  # few walks end much before the depth of a balanced tree
        job.first_stride += 1
        tree_size >>= 1
    hterf_route_dispatched(&job)


cdef inline void add_values(
    const double[:, ::1] value, const int32_t* leaves, double[:, ::1] total, const int32_t* rows,
    Py_ssize_t count,
) noexcept nogil:
    cdef Py_ssize_t i, k
    if value.shape[1] == 1:
        for i in range(count):
            total[rows[i], 0] += value[leaves[i], 0]
    else:
        for i in range(count):
            for k in range(value.shape[1]):
                total[rows[i], k] += value[leaves[i], k]


def cell_codes(const double[:, ::1] X, const int32_t[::1] n_levels):
    """Each cell's bit in a split's set, as uint16 like X; None if X is all plain numbers."""
    cdef Py_ssize_t row, column, n_rows = X.shape[0], n_columns = X.shape[1]
    cdef bint needed = False
    cdef double x
    if n_levels.shape[0] != n_columns:
        raise ValueError(f"X has {n_columns} columns, but {n_levels.shape[0]} were expected.")
    with nogil:
        for column in range(n_columns):
            needed |= n_levels[column] > 0
        for row in range(n_rows):
            if needed:
                break
            for column in range(n_columns):
                needed |= X[row, column] != X[row, column]
    if not needed:
        return None
    result = np.empty((n_rows, n_columns), np.uint16)
    cdef uint16_t[:, ::1] codes = result
    with nogil:
        for row in range(n_rows):
            for column in range(n_columns):
                x = X[row, column]
                if not n_levels[column]:
                    codes[row, column] = MISSING if x != x else PRESENT
                elif 0 <= x < n_levels[column]:
                    codes[row, column] = FIRST_LEVEL + <int32_t>x
                else:
                    codes[row, column] = MISSING
    return result


cdef class Router:
    """A forest's arrays, held ready so that one row costs no more than its walks."""

    cdef const int32_t[::1] roots, feature, jump
    cdef const uint32_t[::1] set_start, sets
    cdef const double[::1] threshold
    cdef Nodes nodes
    cdef Py_ssize_t tree_size  # in nodes, on average
    cdef tuple arrays

    def __init__(self, roots, feature, threshold, jump, set_start, sets):
        self.arrays = roots, feature, threshold, jump, set_start, sets
        self.roots, self.feature, self.threshold = roots, feature, threshold
        self.jump, self.set_start, self.sets = jump, set_start, sets
        if self.roots.shape[0]:
            self.tree_size = self.jump.shape[0] // self.roots.shape[0]
            self.nodes = Nodes(
                &self.feature[0], &self.threshold[0], &self.jump[0],
                &self.set_start[0], &self.sets[0],
            )

    def __reduce__(self):
        return Router, self.arrays

    def add_leaves(
        self, const double[:, ::1] X, const uint16_t[:, ::1] codes, const double[:, ::1] value,
        double[:, ::1] total, Py_ssize_t begin, Py_ssize_t end, const uint8_t[:, ::1] in_bag=None,
    ):
        """Add each tree's `value[leaf]` to `total[begin:end]`, in the trees' order.

        `in_bag` (trees, bytes) has a little-endian bit for each row that a tree must skip.
        """
        cdef Walk walks[TILE]
        cdef int32_t leaves[TILE]
        cdef int32_t rows[TILE]
        cdef Py_ssize_t n_trees = self.roots.shape[0], stop, tree, row, last, count = 0
        cdef bint skipping = in_bag is not None
        if begin >= end or not n_trees:
            return
        cdef Cells cells = cells_of(X, codes, begin, end)
        # A tree takes enough rows at a time to repay bringing its nodes into the cache.
        cdef Py_ssize_t block = min(max(self.tree_size // 2, TILE), MOST_ROWS_AT_A_TIME)
        with nogil:
            while begin < end:
                stop = min(begin + block, end)
                for tree in range(n_trees):
                    row = begin
                    while row < stop:
                        last = min(stop, row + TILE - count)
                        while row < last:
                            walks[count] = Walk(row * X.shape[1], self.roots[tree], count)
                            rows[count] = row
                            count += not (skipping and in_bag[tree, row >> 3] >> (row & 7) & 1)
                            row += 1
                        if count > TILE * 3 // 4 or (tree == n_trees - 1 and row == end):
                            route(&self.nodes, &cells, walks, count, leaves, self.tree_size)
                            add_values(value, leaves, total, rows, count)
                            count = 0
                begin = stop

    def find_leaves(
        self, const double[:, ::1] X, const uint16_t[:, ::1] codes,
        Py_ssize_t first_tree, Py_ssize_t n_trees,
    ):
        """The leaf of each row in some of the trees, as int32 (rows, n_trees)."""
        cdef Walk walks[TILE]
        cdef int32_t found[TILE]
        cdef int64_t places[TILE]
        cdef Py_ssize_t n_rows = X.shape[0], tile, row, tree, count = 0, i
        result = np.empty((n_rows, n_trees), np.int32)
        if not result.size:
            return result
        cdef int32_t[::1] leaves = result.reshape(-1)
        cdef Cells cells = cells_of(X, codes, 0, n_rows)
        with nogil:
            for tile in range((n_rows + TILE - 1) // TILE):
                for tree in range(n_trees):
                    for row in range(tile * TILE, min((tile + 1) * TILE, n_rows)):
                        walks[count] = Walk(row * X.shape[1], self.roots[first_tree + tree], count)
                        places[count] = row * n_trees + tree
                        count += 1
                        if count == TILE or places[count - 1] == leaves.shape[0] - 1:
                            route(&self.nodes, &cells, walks, count, found, self.tree_size)
                            for i in range(count):
                                leaves[places[i]] = found[i]
                            count = 0
        return result
