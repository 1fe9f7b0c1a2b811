"""The exact search for a tree of depth 2, over two-way tables of sums.

A column's rows lie in at most 256 bins. Its candidate splits are a path: step b moves bin b to the
left side, and step ~b moves it back. Each row's statistics are its count and then either

- its gain from each arm but the first, so that a leaf is worth its best arm's sum; or,
- if `squared`, a gradient and a hessian, so that a leaf is worth gradient^2 / hessian.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int16_t, uint8_t
from libc.string cimport memset

import numpy as np


cdef struct Criterion:
    Py_ssize_t width  # statistics for each row
    double fewest  # rows in a leaf
    bint squared


cdef struct Best:
    double worth
    Py_ssize_t column
    Py_ssize_t step


BEST = np.dtype([("worth", np.float64), ("column", np.intp), ("step", np.intp)], align=True)


def best_children(
    const uint8_t[::1] root_bins, const int16_t[::1] root_path, list bins, list paths,
    const double[::1] prices, const double[:, ::1] statistics, double fewest, bint squared,
):
    """(root steps, 2) records: the best that each side of each root split can be made.

    A split costs its column's price. Column -1 is a leaf, and a side that is too small is worth
    minus infinity.
    """
    cdef Criterion rule = Criterion(statistics.shape[1], fewest, squared)
    cdef Py_ssize_t column, n_bins, n_root_bins = np.max(root_bins) + 1, width = rule.width
    cdef const uint8_t[::1] child_bins
    cdef const int16_t[::1] path
    cdef double[::1] table = np.empty((n_root_bins + 2) * 256 * width + 2 * width)
    result = np.full((root_path.shape[0], 2), np.array((-np.inf, -1, -1), BEST))
    cdef Best[:, ::1] best = result
    for column in range(len(bins)):
        child_bins, path = bins[column], paths[column]
        n_bins = np.max(bins[column]) + 1
        with nogil:
            memset(&table[0], 0, (n_root_bins + 2) * n_bins * width * sizeof(double))
            # With a constant width, the compiler unrolls the loop over the statistics.
            if width == 2:
                tabulate(root_bins, child_bins, n_bins, &statistics[0, 0], 2, &table[0])
            elif width == 3:
                tabulate(root_bins, child_bins, n_bins, &statistics[0, 0], 3, &table[0])
            else:
                tabulate(root_bins, child_bins, n_bins, &statistics[0, 0], width, &table[0])
            sweep_root(
                &table[0], n_root_bins, n_bins, root_path, path, column, prices[column], rule, best
            )
    return result


cdef inline void tabulate(
    const uint8_t[::1] root_bins, const uint8_t[::1] child_bins, Py_ssize_t n_bins,
    const double* statistics, Py_ssize_t width, double* table,
) noexcept nogil:
    cdef Py_ssize_t row, cell
    for row in range(root_bins.shape[0]):
        cell = root_bins[row] * n_bins + child_bins[row]
        add(table + cell * width, statistics + row * width, 1, width)


cdef void sweep_root(
    double* table, Py_ssize_t n_root_bins, Py_ssize_t n_bins, const int16_t[::1] root_path,
    const int16_t[::1] path, Py_ssize_t column, double price, Criterion rule, Best[:, ::1] best,
) noexcept nogil:
    """The two sides' histograms follow the table, and then room for two nodes' sums."""
    cdef Py_ssize_t step, side, move, size = n_bins * rule.width
    cdef double* sides = table + n_root_bins * size
    cdef double sign
    for move in range(n_root_bins):
        add(sides + size, table + move * size, 1, size)
    for step in range(root_path.shape[0]):
        move, sign = max(root_path[step], ~root_path[step]), 1 if root_path[step] >= 0 else -1
        for side in range(2):
            add(sides + side * size, table + move * size, -sign if side else sign, size)
            sweep_child(
                sides + side * size, n_bins, path, column, price, rule, sides + 2 * size,
                &best[step, side],
            )


cdef inline void sweep_child(
    const double* histogram, Py_ssize_t n_bins, const int16_t[::1] path, Py_ssize_t column,
    double price, Criterion rule, double* left, Best* best,
) noexcept nogil:
    cdef Py_ssize_t step, move, width = rule.width
    cdef double* right = left + width
    cdef double sign, worth
    memset(left, 0, 2 * width * sizeof(double))
    for move in range(n_bins):
        add(right, histogram + move * width, 1, width)
    if right[0] < rule.fewest:
        return
    if best.worth == -INFINITY:
        best.worth = leaf_worth(right, rule)
    for step in range(path.shape[0]):
        move, sign = max(path[step], ~path[step]), 1 if path[step] >= 0 else -1
        add(left, histogram + move * width, sign, width)
        add(right, histogram + move * width, -sign, width)
        if left[0] >= rule.fewest and right[0] >= rule.fewest:
            worth = leaf_worth(left, rule) + leaf_worth(right, rule) - price
            if worth > best.worth:
                best[0] = Best(worth, column, step)


cdef inline double leaf_worth(const double* sums, Criterion rule) noexcept nogil:
    cdef Py_ssize_t arm
    cdef double worth = 0
    if rule.squared:
        return sums[1] * sums[1] / sums[2]
    for arm in range(1, rule.width):
        worth = max(worth, sums[arm])
    return worth


cdef inline void add(double* to, const double* values, double sign, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n):
        to[k] += sign * values[k]
