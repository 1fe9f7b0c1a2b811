"""Sums over the cells of many grids. See `hterf._learner.grids`."""

from libc.stdint cimport uint16_t

import numpy as np


def cell_products(
    const uint16_t[:, ::1] codes, const Py_ssize_t[:, ::1] grids, const double[:, ::1] sums,
    int n_bits,
):
    """(grids, n_bits, k) sums over each grid's cells, and over those of every coarser level.

    A row's cell is the union of the bits in three rows of `codes`, which `grids` names. Dropping
    the lowest bit merges neighbours. `sums` has weight x (1, residual, others) for each row. Each
    cell adds its sums times its mean residual, but in the first place 1 if it has any weight.
    """
    cdef Py_ssize_t grid, row, cell, k, level, n_cells, width = sums.shape[1]
    cdef double[:, :, ::1] result = np.zeros((grids.shape[0], n_bits, width))
    cdef double[:, ::1] table = np.empty((1 << n_bits, width))
    cdef const uint16_t* first
    cdef const uint16_t* second
    cdef const uint16_t* third
    cdef const double* own
    cdef double* total
    cdef double mean
    with nogil:
        for grid in range(grids.shape[0]):
            first, second = &codes[grids[grid, 0], 0], &codes[grids[grid, 1], 0]
            third, n_cells = &codes[grids[grid, 2], 0], 1 << n_bits
            table[:, :] = 0
            for row in range(codes.shape[1]):
                own, total = &sums[row, 0], &table[first[row] | second[row] | third[row], 0]
                total[0] += own[0]
                total[1] += own[1]
                for k in range(2, width):
                    total[k] += own[k]
            for level in range(n_bits):
                for cell in range(n_cells):
                    mean = table[cell, 1] / (table[cell, 0] + 1e-300)
                    for k in range(1, width):
                        result[grid, level, k] += mean * table[cell, k]
                    result[grid, level, 0] += table[cell, 0] > 0
                n_cells //= 2
                for cell in range(n_cells):
                    for k in range(width):
                        table[cell, k] = table[2 * cell, k] + table[2 * cell + 1, k]
    return np.asarray(result)
