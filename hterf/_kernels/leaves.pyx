"""Passes between training rows and their leaves, given as (rows, trees) int32.

A table has the forest's nodes once for each fold, and then a place for the rows that a tree drew.
Its width is a multiple of 4.
"""

from libc.stdint cimport int32_t, uint8_t

from hterf._kernels.simd cimport Lanes, lanes_add, lanes_load, lanes_store


def place_by_fold(
    int32_t[:, ::1] leaves, Py_ssize_t first_row, const uint8_t[::1] fold,
    const uint8_t[:, ::1] in_bag, int32_t n_nodes, int32_t drawn,
):
    """Turn node numbers into places in a table."""
    cdef Py_ssize_t i, row, tree
    cdef int32_t offset, mask
    with nogil:
        for i in range(leaves.shape[0]):
            row = first_row + i
            offset = fold[row] * n_nodes
            for tree in range(leaves.shape[1]):
                mask = -(in_bag[tree, row >> 3] >> (row & 7) & 1)
                leaves[i, tree] = (leaves[i, tree] + offset) & ~mask | drawn & mask


def add_to_leaves(const int32_t[:, ::1] places, const double[:, ::1] values, double[:, ::1] table):
    """Add each row's `values` (k, rows) to its places."""
    cdef Py_ssize_t row, tree, k, first = 0, last = values.shape[0] - 1
    cdef double own[4]
    cdef double* target
    cdef Lanes lanes
    with nogil:
        while first <= last:
            for row in range(places.shape[0]):
                for k in range(4):
                    own[k] = values[min(first + k, last), row]
                lanes = lanes_load(own)
                for tree in range(places.shape[1]):
                    target = &table[places[row, tree], first]
                    lanes_store(target, lanes_add(lanes_load(target), lanes))
            first += 4


def add_to_rows(const int32_t[:, ::1] places, const double[:, ::1] table, double[:, ::1] total):
    """Add to each row's total the values at its places, in the trees' order."""
    cdef Py_ssize_t row, tree, k
    cdef Lanes lanes
    with nogil:
        for row in range(places.shape[0]):
            for k in range(table.shape[1] // 4):
                lanes = lanes_load(&total[row, 4 * k])
                for tree in range(places.shape[1]):
                    lanes = lanes_add(lanes, lanes_load(&table[places[row, tree], 4 * k]))
                lanes_store(&total[row, 4 * k], lanes)
