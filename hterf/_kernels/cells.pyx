"""Screens grids of a few columns for confounding. `hterf._causal.screening` has the statistic."""

from libc.math cimport fabs, sqrt
from libc.stdint cimport uint16_t

import numpy as np


def largest_z(
    const uint16_t[:, ::1] codes, const Py_ssize_t[:, ::1] grids, const double[:, ::1] sums,
    int n_bits,
):
    """For each grid, the largest |z| of any factor, over its cells and every coarser level.

    A row's cell is the union of the bits in three rows of `codes`, which `grids` names. Dropping
    the lowest bit merges neighbours. `sums` has weight x (1, residual, factors) for each row.
    """
    cdef Py_ssize_t grid, row, cell, k, n_cells, width = sums.shape[1]
    cdef double[::1] result = np.zeros(grids.shape[0]), products = np.empty(width)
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
                total[2] += own[2]
                for k in range(3, width):
                    total[k] += own[k]
            while n_cells > 1:
                products[:] = 0
                for cell in range(n_cells):
                    mean = table[cell, 1] / (table[cell, 0] + 1e-300)
                    for k in range(1, width):
                        products[k] += mean * table[cell, k]
                for k in range(2, width):
                    result[grid] = max(result[grid], fabs(products[k]) / sqrt(products[1] + 1e-300))
                n_cells //= 2
                for cell in range(n_cells):
                    for k in range(width):
                        table[cell, k] = table[2 * cell, k] + table[2 * cell + 1, k]
    return np.asarray(result)
