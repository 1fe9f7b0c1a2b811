"""The passes over the rows that fitting a trend needs.

Each column has a spline for missing values, one for levels without their own, and one for each knot.
A value lies under one spline or is shared between two neighbours, so its splines sum to 1. A table with a
height for each spline is then a piecewise-linear curve, or a lookup by level.
"""

cimport cython
from libc.stdint cimport uint8_t

from hterf._kernels.simd cimport choose_instruction_set

import numpy as np


cdef extern from * nogil:
    """
    #include "simd.h"
    DISPATCHED(hterf_place)
    """
    void hterf_place_dispatched(void* tile)

choose_instruction_set()

cpdef enum Spline:
    MISSING_VALUE
    OTHER_LEVEL
    FIRST_KNOT

cdef enum:
    TILE = 64

ctypedef struct Tile:
    # Some values of one column, and where they fall among its splines.
    double values[TILE]
    int splines[TILE]
    double shares[TILE]  # of the spline after that one
    const double* knots
    const double* slopes  # of the ramp from each knot's half to the next one's
    Py_ssize_t n_knots
    bint categorical


cdef void place_undispatched "hterf_place"(void* job) noexcept nogil:
    """A value's place is the sum of the ramps below it, or its level's number. It vectorises."""
    cdef Tile* tile = <Tile*>job
    cdef double places[TILE]
    cdef double knot, slope, ramp, spline
    cdef double first = <int>(OTHER_LEVEL if tile.categorical else FIRST_KNOT)
    cdef Py_ssize_t i, k
    for i in range(TILE):
        places[i] = first if tile.values[i] == tile.values[i] else <int>MISSING_VALUE
    for k in range(tile.n_knots if tile.categorical else 0):
        knot, spline = tile.knots[k], FIRST_KNOT + k
        for i in range(TILE):
            places[i] = spline if tile.values[i] == knot else places[i]
    for k in range(0 if tile.categorical else tile.n_knots - 1):
        knot, slope = tile.knots[k] / 2, tile.slopes[k]  # halves, whose difference cannot overflow
        for i in range(TILE):
            ramp = (tile.values[i] / 2 - knot) * slope
            ramp = ramp if ramp > 0 else 0.0
            places[i] += ramp if ramp < 1 else 1.0
    for i in range(TILE):
        tile.splines[i] = <int>places[i]
        tile.shares[i] = places[i] - tile.splines[i]


@cython.final
cdef class Splines:
    """The splines of some grids, each with a `column`, its `n_levels`, and one or more `knots`."""

    cdef const Py_ssize_t[::1] columns, starts
    cdef const uint8_t[::1] categorical
    cdef const double[::1] knots, slopes  # with a place for every spline

    def __init__(self, grids):
        no_knots = np.zeros(FIRST_KNOT)
        self.columns = np.array([grid.column for grid in grids], np.intp)
        self.categorical = np.array([grid.n_levels > 0 for grid in grids], np.uint8)
        self.starts = np.cumsum([0] + [FIRST_KNOT + len(grid.knots) for grid in grids], 0, np.intp)
        knots = np.concatenate([part for grid in grids for part in (no_knots, grid.knots)])
        self.knots = knots
        self.slopes = 1 / np.maximum(np.diff(knots / 2, append=0), np.finfo(float).tiny)

    cdef void place(self, Py_ssize_t grid, Tile* tile, Py_ssize_t count) noexcept nogil:
        """Find the splines of the tile's first `count` values."""
        cdef Py_ssize_t i, first = self.starts[grid] + FIRST_KNOT
        for i in range(count, TILE):
            tile.values[i] = 0
        tile.knots, tile.slopes = &self.knots[first], &self.slopes[first]
        tile.n_knots, tile.categorical = self.starts[grid + 1] - first, self.categorical[grid]
        hterf_place_dispatched(tile)

    def interpolate(
        self, tables, const double[:, ::1] X, const Py_ssize_t[::1] rows,
        const double[::1] scale, double[:, ::1] out,
    ):
        """Write each row's heights in the (splines, k) tables, times its scale, side by side."""
        cdef const Py_ssize_t[::1] widths = np.array([each.shape[1] for each in tables], np.intp)
        # The last spline's share of the one after it is 0, but that is read too.
        cdef const double[::1] heights = np.concatenate([*tables, np.zeros(max(widths))], None)
        cdef Py_ssize_t begin = 0, count, i, grid, k, width, offset
        cdef const double* table
        cdef const double* low
        cdef double* target
        cdef double share, factor
        cdef Tile tile
        with nogil:
            while begin < rows.shape[0]:
                count, table, offset = min(TILE, rows.shape[0] - begin), &heights[0], 0
                for grid in range(self.columns.shape[0]):
                    for i in range(count):
                        tile.values[i] = X[rows[begin + i], self.columns[grid]]
                    self.place(grid, &tile, count)
                    width = widths[grid]
                    for i in range(count):
                        low, target = table + tile.splines[i] * width, &out[begin + i, offset]
                        share, factor = tile.shares[i], scale[begin + i]
                        for k in range(width):
                            target[k] = factor * (low[k] + share * (low[width + k] - low[k]))
                    table += (self.starts[grid + 1] - self.starts[grid]) * width
                    offset += width
                begin += count

    def sums(self, const double[:, ::1] X, const double[::1] weight):
        """For each spline, the sum over the rows of its value times the weight."""
        cdef double[:, ::1] sums = np.zeros((self.knots.shape[0], 2))
        cdef Py_ssize_t begin = 0, count, i, grid
        cdef double* own
        cdef Tile tile
        with nogil:
            while begin < X.shape[0]:
                count = min(TILE, X.shape[0] - begin)
                for grid in range(self.columns.shape[0]):
                    for i in range(count):
                        tile.values[i] = X[begin + i, self.columns[grid]]
                    self.place(grid, &tile, count)
                    for i in range(count):
                        own = &sums[self.starts[grid] + tile.splines[i], 0]
                        own[0] += weight[begin + i]
                        own[1] += weight[begin + i] * tile.shares[i]
                begin += count
        return _shared(*np.asarray(sums).T)

    def moments(self, const double[:, ::1] values):
        """From (grids, m) values, each spline's mean, and the mean of its product with the next."""
        cdef double[:, ::1] sums = np.zeros((self.knots.shape[0], 3))
        cdef Py_ssize_t n_tiles = (values.shape[1] + TILE - 1) // TILE, first, count, i, grid
        cdef double* own
        cdef Tile tile
        with nogil:
            for grid in range(self.columns.shape[0]):
                # A tile takes values from all over, so that few sums in a row wait for each other.
                for first in range(n_tiles):
                    count = (values.shape[1] - first + n_tiles - 1) // n_tiles
                    for i in range(count):
                        tile.values[i] = values[grid, first + i * n_tiles]
                    self.place(grid, &tile, count)
                    for i in range(count):
                        own = &sums[self.starts[grid] + tile.splines[i], 0]
                        own[0] += 1
                        own[1] += tile.shares[i]
                        own[2] += tile.shares[i] * (1 - tile.shares[i])
        whole, passed, with_next = np.asarray(sums).T / values.shape[1]
        return np.array([_shared(whole, passed), with_next])


def _shared(whole, passed):
    """What each spline keeps of the whole, and gets from the spline before it."""
    kept = whole - passed
    kept[1:] += passed[:len(passed) - 1]
    return kept
