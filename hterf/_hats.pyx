"""The passes over the rows that fitting a trend needs.

Each column has a hat for missing values, one for levels without their own, and one for each knot.
A value lies under one hat or is shared between two neighbours, so its hats sum to 1. A table with a
height for each hat is then a piecewise-linear curve, or a lookup by level.
"""

cimport cython
from libc.stdint cimport uint8_t

import numpy as np


cpdef enum Hat:
    MISSING_VALUE
    OTHER_LEVEL
    FIRST_KNOT

ctypedef struct Place:
    Py_ssize_t low, high  # hats, numbered within the column
    double share  # of the high one


@cython.final
cdef class Hats:
    """The hats of some grids, each of which has a `column`, its `knots` and its `n_levels`."""

    cdef const Py_ssize_t[::1] columns, starts
    cdef const uint8_t[::1] categorical
    cdef const double[::1] knots  # with a place for every hat

    def __init__(self, grids):
        no_knots = np.zeros(FIRST_KNOT)
        self.columns = np.array([grid.column for grid in grids], np.intp)
        self.categorical = np.array([grid.n_levels > 0 for grid in grids], np.uint8)
        self.starts = np.cumsum([0] + [FIRST_KNOT + len(grid.knots) for grid in grids], 0, np.intp)
        self.knots = np.concatenate([part for grid in grids for part in (no_knots, grid.knots)])

    cdef inline Place place(self, Py_ssize_t grid, double x) noexcept nogil:
        cdef const double* knots = &self.knots[self.starts[grid]]
        cdef Py_ssize_t last = self.starts[grid + 1] - self.starts[grid] - 1
        cdef Py_ssize_t low = FIRST_KNOT, count = last - low + self.categorical[grid], half
        cdef double share
        if x != x:
            return Place(MISSING_VALUE, MISSING_VALUE, 0)
        if not count:
            return Place(low, low, 0)
        while count > 1:
            half = count >> 1
            low += half * (knots[low + half] <= x)
            count -= half
        if self.categorical[grid]:
            low = OTHER_LEVEL + (low - OTHER_LEVEL) * (knots[low] == x)
            return Place(low, low, 0)
        # Halves, because the difference of two finite knots may overflow.
        share = (x / 2 - knots[low] / 2) / (knots[low + 1] / 2 - knots[low] / 2)
        return Place(low, low + 1, min(max(share, 0.0), 1.0))

    def interpolate(
        self, tables, const double[:, ::1] X, const Py_ssize_t[::1] rows,
        const double[::1] scale, double[:, ::1] out,
    ):
        """Write each row's heights in the (hats, k) tables, times its scale, side by side."""
        cdef const double[::1] heights = np.concatenate(tables, axis=None)
        cdef const Py_ssize_t[::1] widths = np.array([each.shape[1] for each in tables], np.intp)
        cdef Py_ssize_t i, grid, k, width
        cdef const double* table
        cdef double* target
        cdef double low_weight, high_weight
        cdef Place place
        with nogil:
            for i in range(rows.shape[0]):
                table, target = &heights[0], &out[i, 0]
                for grid in range(self.columns.shape[0]):
                    place, width = self.place(grid, X[rows[i], self.columns[grid]]), widths[grid]
                    low_weight, high_weight = (1 - place.share) * scale[i], place.share * scale[i]
                    for k in range(width):
                        target[k] = (
                            low_weight * table[place.low * width + k]
                            + high_weight * table[place.high * width + k]
                        )
                    table += (self.starts[grid + 1] - self.starts[grid]) * width
                    target += width

    def sums(self, const double[:, ::1] X, const double[::1] weight):
        """For each hat, the sum over the rows of its value times the weight."""
        cdef double[::1] sums = np.zeros(self.knots.shape[0])
        cdef Py_ssize_t row, grid
        cdef Place place
        with nogil:
            for row in range(X.shape[0]):
                for grid in range(self.columns.shape[0]):
                    place = self.place(grid, X[row, self.columns[grid]])
                    sums[self.starts[grid] + place.low] += (1 - place.share) * weight[row]
                    sums[self.starts[grid] + place.high] += place.share * weight[row]
        return np.asarray(sums)

    def moments(self, const double[:, ::1] values):
        """From (grids, m) values, each hat's mean, and the mean of its product with the next."""
        cdef double[:, ::1] sums = np.zeros((2, self.knots.shape[0]))
        cdef Py_ssize_t i, grid
        cdef Place place
        with nogil:
            for grid in range(self.columns.shape[0]):
                for i in range(values.shape[1]):
                    place = self.place(grid, values[grid, i])
                    sums[0, self.starts[grid] + place.low] += 1 - place.share
                    sums[0, self.starts[grid] + place.high] += place.share
                    sums[1, self.starts[grid] + place.low] += place.share * (1 - place.share)
        return np.asarray(sums) / values.shape[1]
