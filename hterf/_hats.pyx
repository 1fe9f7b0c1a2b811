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

cdef enum:
    TILE = 64  # values that are placed side by side, so that their searches overlap

ctypedef struct Places:
    double values[TILE]
    Py_ssize_t hats[TILE]  # numbered within the column
    double shares[TILE]  # of the hat after that one


@cython.final
cdef class Hats:
    """The hats of some grids, each of which has a `column`, its `knots` and its `n_levels`."""

    cdef const Py_ssize_t[::1] columns, starts
    cdef const uint8_t[::1] categorical
    cdef const double[::1] knots, slopes  # with a place for every hat, and one more

    def __init__(self, grids):
        no_knots = np.zeros(FIRST_KNOT)
        self.columns = np.array([grid.column for grid in grids], np.intp)
        self.categorical = np.array([grid.n_levels > 0 for grid in grids], np.uint8)
        self.starts = np.cumsum([0] + [FIRST_KNOT + len(grid.knots) for grid in grids], 0, np.intp)
        knots = np.concatenate([part for grid in grids for part in (no_knots, grid.knots)] + [[0]])
        self.knots = knots
        # Of halves, because the difference of two finite knots may overflow.
        self.slopes = 1 / np.maximum(np.diff(knots / 2), np.finfo(float).tiny)

    cdef void place(self, Py_ssize_t grid, Places* places, Py_ssize_t count) noexcept nogil:
        """Find the hats of the first `count` values."""
        cdef const double* knots = &self.knots[self.starts[grid]]
        cdef const double* slopes = &self.slopes[self.starts[grid]]
        cdef Py_ssize_t n_knots = self.starts[grid + 1] - self.starts[grid] - FIRST_KNOT
        cdef bint ordered = not self.categorical[grid]
        cdef Py_ssize_t i, hat, half, n_choices = n_knots - ordered
        cdef double x, share, most = ordered and n_knots > 1
        for i in range(count):
            places.hats[i] = FIRST_KNOT
        while n_choices > 1:
            half = n_choices >> 1
            for i in range(count):
                places.hats[i] += half & -(knots[places.hats[i] + half] <= places.values[i])
            n_choices -= half
        for i in range(count):
            x, hat = places.values[i], places.hats[i]
            share = (x / 2 - knots[hat] / 2) * slopes[hat]
            share = share if share > 0 else 0.0
            places.shares[i] = share if share < most else most
            hat = OTHER_LEVEL + (hat - OTHER_LEVEL) * (ordered | (knots[hat] == x))
            places.hats[i] = hat * (x == x)

    def interpolate(
        self, tables, const double[:, ::1] X, const Py_ssize_t[::1] rows,
        const double[::1] scale, double[:, ::1] out,
    ):
        """Write each row's heights in the (hats, k) tables, times its scale, side by side."""
        cdef const Py_ssize_t[::1] widths = np.array([each.shape[1] for each in tables], np.intp)
        # The last hat's share of the one after it is 0, but that is read too.
        cdef const double[::1] heights = np.concatenate([*tables, tables[len(tables) - 1]], None)
        cdef Py_ssize_t begin = 0, count, i, grid, k, width, offset
        cdef const double* table
        cdef const double* low
        cdef double* target
        cdef double share, factor
        cdef Places places
        with nogil:
            while begin < rows.shape[0]:
                count, table, offset = min(TILE, rows.shape[0] - begin), &heights[0], 0
                for grid in range(self.columns.shape[0]):
                    for i in range(count):
                        places.values[i] = X[rows[begin + i], self.columns[grid]]
                    self.place(grid, &places, count)
                    width = widths[grid]
                    for i in range(count):
                        low, target = table + places.hats[i] * width, &out[begin + i, offset]
                        share, factor = places.shares[i], scale[begin + i]
                        for k in range(width):
                            target[k] = factor * (low[k] + share * (low[width + k] - low[k]))
                    table += (self.starts[grid + 1] - self.starts[grid]) * width
                    offset += width
                begin += count

    def sums(self, const double[:, ::1] X, const double[::1] weight):
        """For each hat, the sum over the rows of its value times the weight."""
        cdef double[:, ::1] sums = np.zeros((self.slopes.shape[0], 2))
        cdef Py_ssize_t begin = 0, count, i, grid
        cdef double* own
        cdef Places places
        with nogil:
            while begin < X.shape[0]:
                count = min(TILE, X.shape[0] - begin)
                for grid in range(self.columns.shape[0]):
                    for i in range(count):
                        places.values[i] = X[begin + i, self.columns[grid]]
                    self.place(grid, &places, count)
                    for i in range(count):
                        own = &sums[self.starts[grid] + places.hats[i], 0]
                        own[0] += weight[begin + i]
                        own[1] += weight[begin + i] * places.shares[i]
                begin += count
        return _shared(*np.asarray(sums).T)

    def moments(self, const double[:, ::1] values):
        """From (grids, m) values, each hat's mean, and the mean of its product with the next."""
        cdef double[:, ::1] sums = np.zeros((self.slopes.shape[0], 3))
        cdef Py_ssize_t begin, count, i, grid
        cdef double* own
        cdef Places places
        with nogil:
            for grid in range(self.columns.shape[0]):
                begin = 0
                while begin < values.shape[1]:
                    count = min(TILE, values.shape[1] - begin)
                    for i in range(count):
                        places.values[i] = values[grid, begin + i]
                    self.place(grid, &places, count)
                    for i in range(count):
                        own = &sums[self.starts[grid] + places.hats[i], 0]
                        own[0] += 1
                        own[1] += places.shares[i]
                        own[2] += places.shares[i] * (1 - places.shares[i])
                    begin += count
        whole, passed, with_next = np.asarray(sums).T / values.shape[1]
        return np.array([_shared(whole, passed), with_next])


def _shared(whole, passed):
    """What each hat keeps of the whole, and gets from the hat before it."""
    return whole - passed + np.roll(passed, 1)
