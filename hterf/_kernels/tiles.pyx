"""Scores a tile of rows at a time, column by column, in loops that compilers vectorise.

Each row's sum takes the same steps in the same order whatever tile it is in, so its bits do not
depend on the batch, the threads or the instruction set.
"""

from libc.stdint cimport INT16_MAX, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

import numpy as np


cdef extern from * nogil:
    """
    #include "simd.h"
    DISPATCHED(hterf_add_curves)
    DISPATCHED(hterf_add_trees)
    """
    void hterf_add_curves_dispatched(void* job)
    void hterf_add_trees_dispatched(void* job)
    void choose_instruction_set()
    int instruction_set

choose_instruction_set()
INSTRUCTION_SET = instruction_set

cdef enum:
    TILE = 256  # rows
    PIVOTS = 32  # comparing a vector with this many points costs about one step of bisection

ctypedef struct Batch:
    const double* X  # row-major
    const uint16_t* codes  # like X
    Py_ssize_t n_columns
    double* total  # row-major
    Py_ssize_t n_outputs
    Py_ssize_t begin, end


cdef inline void load_column(
    const Batch* batch, Py_ssize_t first, Py_ssize_t width, Py_ssize_t column, double* x
) noexcept nogil:
    cdef const double* cell = batch.X + first * batch.n_columns + column
    cdef Py_ssize_t row
    for row in range(width):
        x[row] = cell[row * batch.n_columns]


cdef inline void count_below(
    const double* points, int64_t n_points, const double* x, Py_ssize_t width, int64_t* counts,
    bint or_equal,
) noexcept nogil:
    """How many of the increasing points lie below each x: 0 for NaN."""
    cdef int64_t stride = 1, last, ahead
    cdef Py_ssize_t row
    cdef double point
    while stride * min(PIVOTS, width) < n_points:
        stride *= 2
    for row in range(width):
        counts[row] = 0
    last = stride - 1
    while last < n_points:
        point = points[last]
        for row in range(width):
            counts[row] += stride * (point <= x[row] if or_equal else point < x[row])
        last += stride
    while stride > 1:
        stride //= 2
        for row in range(width):
            ahead = min(counts[row] + stride, n_points)
            point = points[ahead - 1]
            counts[row] = pick(point <= x[row] if or_equal else point < x[row], ahead, counts[row])


ctypedef fused Lane:
    int16_t
    int64_t
    double


cdef inline Lane pick(bint condition, Lane one, Lane other) noexcept nogil:
    """Both are loaded first, so this compiles to a blend."""
    return one if condition else other


ctypedef struct CurveJob:
    Batch batch
    const int32_t* columns
    const int32_t* starts
    const double* knots
    const double* heights
    const double* missing
    # Curves with the same column and knots share a slot, which the first of them fills. Slot 0
    # serves every curve that shares with none.
    const int32_t* slots  # (curves,) negated for a curve that finds its slot filled
    Py_ssize_t n_additive, n_curves, n_slots, slot_size
    int64_t* segments  # (slots, slot_size)
    double* shares  # of the segment that lie below the cell; -1 if it is missing


cdef inline void find_segments(
    const CurveJob* job, Py_ssize_t curve, Py_ssize_t first, Py_ssize_t width, Py_ssize_t start
) noexcept nogil:
    cdef double x[TILE]
    cdef int64_t* segments = job.segments + start
    cdef const double* knots = job.knots + job.starts[curve]
    cdef double low, share
    cdef Py_ssize_t row, k
    load_column(&job.batch, first, width, job.columns[curve], x)
    count_below(knots + 1, job.starts[curve + 1] - job.starts[curve] - 2, x, width, segments, True)
    for row in range(width):
        k = segments[row]
        low = knots[k] / 2  # halves, because the difference of two finite knots may overflow
        share = min(max((x[row] / 2 - low) / (knots[k + 1] / 2 - low), 0.0), 1.0)
        x[row] = pick(x[row] != x[row], -1.0, share)
    memcpy(job.shares + start, x, width * sizeof(double))


cdef inline void find_heights(
    const CurveJob* job, Py_ssize_t curve, Py_ssize_t first, Py_ssize_t width, double* result
) noexcept nogil:
    cdef Py_ssize_t row, k, start = max(job.slots[curve], -job.slots[curve]) * job.slot_size
    cdef const double* heights = job.heights + job.starts[curve]
    cdef double share, missing = job.missing[curve]
    if job.slots[curve] >= 0:
        find_segments(job, curve, first, width, start)
    for row in range(width):
        k, share = job.segments[start + row], job.shares[start + row]
        result[row] = pick(share < 0, missing, heights[k] + share * (heights[k + 1] - heights[k]))


cdef inline void add_to_column(
    const Batch* batch, Py_ssize_t first, Py_ssize_t width, Py_ssize_t column, const double* terms
) noexcept nogil:
    cdef double* total = batch.total + first * batch.n_outputs
    cdef Py_ssize_t row
    if batch.n_outputs == 1:
        for row in range(width):
            total[row] += terms[row]
    else:
        for row in range(width):
            total[row * batch.n_outputs + column] += terms[row]


cdef inline void add_curves(const CurveJob* job, Py_ssize_t first, Py_ssize_t width) noexcept nogil:
    cdef double terms[TILE]
    cdef double factors[TILE]
    cdef Py_ssize_t curve, row
    for curve in range(job.n_additive):
        find_heights(job, curve, first, width, terms)
        add_to_column(&job.batch, first, width, job.columns[curve], terms)
    for curve in range(job.n_additive, job.n_curves, 2):
        find_heights(job, curve, first, width, terms)
        find_heights(job, curve + 1, first, width, factors)
        for row in range(width):
            terms[row] = terms[row] / 2 * factors[row]
        add_to_column(&job.batch, first, width, job.columns[curve], terms)
        add_to_column(&job.batch, first, width, job.columns[curve + 1], terms)


cdef void add_all_curves "hterf_add_curves"(void* pointer) noexcept nogil:
    cdef CurveJob job = (<CurveJob*>pointer)[0]
    cdef Py_ssize_t first = job.batch.begin
    while first + 1 < job.batch.end:
        add_curves(&job, first, min(TILE, job.batch.end - first))
        first += TILE
    if first < job.batch.end:  # compiled without its loops over rows
        add_curves(&job, first, 1)


cdef class Curves:
    """A trend's piecewise-linear curves. `hterf._scoring.trend` has the layout."""

    cdef CurveJob job
    cdef tuple arrays

    def __init__(self, columns, starts, knots, heights, missing, slots, n_products):
        self.arrays = columns, starts, knots, heights, missing, slots, n_products
        if len(columns):
            self.point_to(columns, starts, knots, heights, missing, slots)
            self.job.n_curves, self.job.n_additive = len(columns), len(columns) - 2 * n_products
            self.job.n_slots = slots.max() + 1

    cdef point_to(
        self, const int32_t[::1] columns, const int32_t[::1] starts, const double[::1] knots,
        const double[::1] heights, const double[::1] missing, const int32_t[::1] slots,
    ):
        self.job.columns, self.job.starts, self.job.knots = &columns[0], &starts[0], &knots[0]
        self.job.heights, self.job.missing, self.job.slots = &heights[0], &missing[0], &slots[0]

    def __reduce__(self):
        return Curves, self.arrays

    def add_heights(
        self, const double[:, ::1] X, double[:, ::1] total, Py_ssize_t begin, Py_ssize_t end
    ):
        """Add each term to `total[begin:end]`: to its only column, or to the term's own."""
        cdef CurveJob job = self.job
        if begin >= end or not job.n_curves:
            return
        job.batch = Batch(&X[0, 0], NULL, X.shape[1], &total[0, 0], total.shape[1], begin, end)
        job.slot_size = min(TILE, end - begin)
        job.shares = <double*>malloc(2 * job.n_slots * job.slot_size * sizeof(double))
        if not job.shares:
            raise MemoryError
        job.segments = <int64_t*>(job.shares + job.n_slots * job.slot_size)
        with nogil:
            hterf_add_curves_dispatched(&job)
        free(job.shares)


# A cell's key is the number of its column's thresholds that lie below it, or a category's code.
# A column has two rows of keys: a missing value is the smallest in the first and the largest in
# the second. A row's place in a tree is the leftmost leaf that it can still reach.
ctypedef struct Split:
    int32_t keys  # 2 x its column's slot, + 1 if missing values go right
    uint32_t set_start  # 0 on an ordered column
    int16_t threshold  # a greater key goes right
    int16_t place, right  # of the rows that reach it, and of those that go right

SPLIT = np.dtype(
    [("keys", "i4"), ("set_start", "u4"), ("threshold", "i2"), ("place", "i2"), ("right", "i2")],
    align=True,
)

ctypedef struct TreeJob:
    Batch batch
    const int32_t* columns  # (slots,)
    const int32_t* threshold_starts  # (slots + 1,); a category has no thresholds
    const double* thresholds
    Py_ssize_t n_slots
    const Split* splits  # tree by tree, parents first
    const int32_t* split_starts  # (trees + 1,)
    const int32_t* roots
    const int32_t* first_places  # (trees,); places count from the root
    Py_ssize_t n_trees
    const uint32_t* sets
    const double* value  # (nodes, outputs)
    int16_t* keys  # (slots, 2, TILE). A category's second row starts with its codes' bitwise or
    int32_t* leaves  # (rows, trees) to write in place of the totals, or NULL


cdef inline void find_keys(const TreeJob* job, Py_ssize_t first, Py_ssize_t width) noexcept nogil:
    cdef double x[TILE]
    cdef int64_t counts[TILE]
    cdef Py_ssize_t slot, row, start, n_thresholds, n_columns = job.batch.n_columns
    cdef int16_t* keys
    for row in range(TILE):
        x[row] = 0
    for slot in range(job.n_slots):
        keys, start = job.keys + 2 * slot * TILE, job.threshold_starts[slot]
        n_thresholds = job.threshold_starts[slot + 1] - start
        if n_thresholds:
            load_column(&job.batch, first, width, job.columns[slot], x)
            count_below(job.thresholds + start, n_thresholds, x, TILE, counts, False)
            for row in range(TILE):
                keys[row] = counts[row]
                keys[TILE + row] = pick[int64_t](x[row] != x[row], INT16_MAX, counts[row])
        else:
            for row in range(width):
                keys[row] = job.batch.codes[(first + row) * n_columns + job.columns[slot]]
            keys[TILE] = 0
            for row in range(TILE):
                keys[TILE] |= keys[row]


cdef inline void find_leaves(const TreeJob* job, Py_ssize_t tree, int16_t* places) noexcept nogil:
    """Every split tests every row, and moves those that have reached it."""
    cdef Split split
    cdef const int16_t* keys
    cdef const uint32_t* words
    cdef int16_t right[TILE]
    cdef uint32_t word, code
    cdef Py_ssize_t row, k
    cdef int16_t start = job.first_places[tree]
    for row in range(TILE):
        places[row] = start
    for k in range(job.split_starts[tree], job.split_starts[tree + 1]):
        split = job.splits[k]
        keys = job.keys + split.keys * TILE
        if split.set_start:
            words = job.sets + split.set_start
            if <uint16_t>keys[TILE] < 32:
                word = words[0]
                for row in range(TILE):
                    right[row] = word >> <uint32_t>keys[row] & 1
            else:
                for row in range(TILE):
                    code = <uint16_t>keys[row]
                    right[row] = words[code >> 5] >> (code & 31) & 1
            keys = right
        for row in range(TILE):
            places[row] = pick(
                (places[row] == split.place) & (keys[row] > split.threshold),
                split.right, places[row],
            )


cdef inline void add_trees(const TreeJob* job, Py_ssize_t first, Py_ssize_t width) noexcept nogil:
    cdef int16_t nodes[TILE]
    cdef Py_ssize_t tree, row, k, n_outputs = job.batch.n_outputs
    cdef double* total = job.batch.total + first * n_outputs
    cdef const double* value
    find_keys(job, first, width)
    for tree in range(job.n_trees):
        find_leaves(job, tree, nodes)
        if job.leaves:
            for row in range(width):
                job.leaves[(first + row) * job.n_trees + tree] = job.roots[tree] + nodes[row]
            continue
        value = job.value + job.roots[tree] * n_outputs
        if n_outputs == 1:
            for row in range(width):
                total[row] += value[nodes[row]]
            continue
        for k in range(n_outputs):
            for row in range(width):
                total[row * n_outputs + k] += value[nodes[row] * n_outputs + k]


cdef void add_all_trees "hterf_add_trees"(void* pointer) noexcept nogil:
    cdef TreeJob job = (<TreeJob*>pointer)[0]
    cdef Py_ssize_t first = job.batch.begin
    while first < job.batch.end:
        add_trees(&job, first, min(TILE, job.batch.end - first))
        first += TILE


cdef class SplitTable:
    """A forest of small trees, for large batches. `hterf._scoring.split_table` gives its arrays."""

    cdef const int32_t[::1] columns, threshold_starts, split_starts, roots, first_places
    cdef const double[::1] thresholds
    cdef const uint8_t[::1] splits
    cdef const uint32_t[::1] sets
    cdef tuple arrays

    def __init__(self, *arrays):
        self.arrays = arrays
        self.columns, self.threshold_starts, self.thresholds, splits = arrays[:4]
        self.split_starts, self.roots, self.first_places, self.sets = arrays[4:]
        self.splits = splits.view(np.uint8)

    def __reduce__(self):
        return SplitTable, self.arrays

    def add_leaves(
        self, const double[:, ::1] X, const uint16_t[:, ::1] codes, const double[:, ::1] value,
        double[:, ::1] total, Py_ssize_t begin, Py_ssize_t end,
    ):
        """As `Router.add_leaves`, and with the same result."""
        cdef TreeJob job
        if begin < end:
            job.batch = Batch(&X[0, 0], NULL, X.shape[1], &total[0, 0], total.shape[1], begin, end)
            job.value, job.leaves = &value[0, 0], NULL
            self.run(&job, codes)

    def find_leaves(self, const double[:, ::1] X, const uint16_t[:, ::1] codes):
        """The leaf of each of one or more rows in each tree, as int32 (rows, trees)."""
        cdef int32_t[:, ::1] leaves = np.empty((X.shape[0], self.roots.shape[0]), np.int32)
        cdef TreeJob job
        job.batch = Batch(&X[0, 0], NULL, X.shape[1], NULL, 0, 0, X.shape[0])
        job.leaves = &leaves[0, 0]
        self.run(&job, codes)
        return np.asarray(leaves)

    cdef run(self, TreeJob* job, const uint16_t[:, ::1] codes):
        """Complete a job that has its rows and its results, and do it."""
        padded = np.zeros((2 * self.columns.shape[0] + 1) * TILE, np.int16)
        cdef int16_t[::1] keys = padded[-padded.ctypes.data % 64 // 2:]  # on a cache line
        job.columns, job.n_slots, job.keys = &self.columns[0], self.columns.shape[0], &keys[0]
        job.threshold_starts, job.thresholds = &self.threshold_starts[0], &self.thresholds[0]
        job.splits, job.split_starts = <const Split*>&self.splits[0], &self.split_starts[0]
        job.roots, job.n_trees = &self.roots[0], self.roots.shape[0]
        job.first_places, job.sets = &self.first_places[0], &self.sets[0]
        if codes is not None:
            job.batch.codes = &codes[0, 0]
        with nogil:
            hterf_add_trees_dispatched(job)
