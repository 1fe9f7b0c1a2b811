"""The passes over the rows that fitting a trend needs.

Each column has a spline for missing values, one for levels without their own, and one for each
knot. A value lies under one spline or is shared between two neighbours, so its splines sum to 1. A
table with a height for each spline is then a piecewise-linear curve, or a lookup by level.
"""

cimport cython
from libc.float cimport DBL_MIN
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from hterf._kernels.simd cimport (
    Lanes,
    choose_instruction_set,
    lanes_add,
    lanes_load,
    lanes_scale,
    lanes_store,
    prefetch,
)

import numpy as np


cdef extern from * nogil:
    """
    #include "simd.h"
    DISPATCHED(hterf_place)
    DISPATCHED(hterf_tabulate)
    """
    void hterf_tabulate_dispatched(void* tables)
    void hterf_place_dispatched(void* tile)

choose_instruction_set()

cpdef enum Spline:
    MISSING_VALUE
    OTHER_LEVEL
    FIRST_KNOT

cdef enum:
    TILE = 64
    RUN = 8192  # rows in a two-way table: many for each of its cells, and few enough for the cache
    STRIDE = RUN + TILE
    ABREAST = 4  # tables that are filled at once

ctypedef struct Tile:
    # Some values of one column, and where they fall among its splines.
    double values[TILE]
    int splines[TILE]
    double shares[TILE]  # of the spline after that one
    const double* knots
    const double* slopes  # of the ramp from each knot's half to the next one's
    Py_ssize_t n_knots
    bint categorical

ctypedef struct Tables:
    # Two-way tables of one column against some others. A row's shares of the splines after its own
    # are s in the one and t in the other.
    Py_ssize_t n_rows
    const double* weights  # (rows + 1, 4): 0, 0, w, w s
    const int* offsets  # the one column's spline, as the place of its first cell
    Py_ssize_t n_others
    const uint8_t* splines  # (others, STRIDE)
    const double* shares  # (others, STRIDE)
    double* cells  # (splines, splines, ABREAST, 4) sums of w, w s, w t, w s t


cdef inline void add_rows(Tables job, Py_ssize_t n_others) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef Lanes plain, shared
    cdef double* first
    cdef double* cell
    for i in range(job.n_rows):
        plain, shared = lanes_load(job.weights + 4 * i + 2), lanes_load(job.weights + 4 * i)
        first = job.cells + job.offsets[i]
        for k in range(n_others):
            cell = first + 4 * (ABREAST * <Py_ssize_t>job.splines[k * STRIDE + i] + k)
            lanes_store(cell, lanes_add(
                lanes_load(cell), lanes_add(plain, lanes_scale(shared, job.shares[k * STRIDE + i]))
            ))


cdef void tabulate_undispatched "hterf_tabulate"(void* job) noexcept nogil:
    if (<Tables*>job).n_others == ABREAST:  # unrolled
        add_rows((<Tables*>job)[0], ABREAST)
    else:
        add_rows((<Tables*>job)[0], (<Tables*>job).n_others)


cdef inline void add_table(
    const double* table, Py_ssize_t height, Py_ssize_t width, Py_ssize_t table_stride,
    double* gram, Py_ssize_t stride,
) noexcept nogil:
    """Share each cell of a table among its four pairs of splines."""
    cdef Py_ssize_t i, j
    cdef const double* cell
    for i in range(height):
        for j in range(width):
            cell = table + 4 * ABREAST * (i * table_stride + j)
            gram[j] += (cell[0] - cell[1]) - (cell[2] - cell[3])
            gram[j + 1] += cell[2] - cell[3]
            gram[stride + j] += cell[1] - cell[3]
            gram[stride + j + 1] += cell[3]
        gram += stride


cdef void place_undispatched "hterf_place"(void* job) noexcept nogil:
    """A place is a spline's number, plus the share of the way to the next. It vectorises."""
    cdef Tile* tile = <Tile*>job
    cdef double places[TILE]
    cdef double halves[TILE]
    cdef double knot, slope, ramp, spline
    cdef double first = <int>(OTHER_LEVEL if tile.categorical else FIRST_KNOT)
    cdef double last = FIRST_KNOT + tile.n_knots - 1
    cdef Py_ssize_t i, k
    for i in range(TILE):
        halves[i] = tile.values[i] / 2
        places[i] = first if tile.values[i] == tile.values[i] else <int>MISSING_VALUE
    for k in range(tile.n_knots if tile.categorical else 0):
        knot, spline = tile.knots[k], FIRST_KNOT + k
        for i in range(TILE):
            places[i] = spline if tile.values[i] == knot else places[i]
    for k in range(0 if tile.categorical else tile.n_knots - 1):
        knot, slope = tile.knots[k] / 2, tile.slopes[k]  # halves, whose difference cannot overflow
        spline = FIRST_KNOT + k
        for i in range(TILE):
            ramp = spline + (halves[i] - knot) * slope
            places[i] = ramp if halves[i] > knot else places[i]
    for i in range(TILE):
        places[i] = places[i] if places[i] < last else last
        tile.splines[i] = <int>places[i]
        tile.shares[i] = places[i] - tile.splines[i]


cdef inline double height_at(const double* table, const Tile* tile, Py_ssize_t i) noexcept nogil:
    cdef const double* low = table + tile.splines[i]
    return low[0] + tile.shares[i] * (low[1] - low[0])


cdef inline void add_multiple(
    double* total, const double* values, double multiple, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        total[k] += multiple * values[k]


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
        cdef double[::1] slopes = np.empty(len(knots))
        cdef Py_ssize_t k
        for k in range(len(knots) - 1):
            slopes[k] = 1 / max(self.knots[k + 1] / 2 - self.knots[k] / 2, DBL_MIN)
        self.slopes = slopes

    @cython.final
    cdef inline Py_ssize_t size(self, Py_ssize_t grid) noexcept nogil:
        return self.starts[grid + 1] - self.starts[grid]

    cdef void place(self, Py_ssize_t grid, Tile* tile, Py_ssize_t count) noexcept nogil:
        """Find the splines of the tile's first `count` values."""
        cdef Py_ssize_t i, first = self.starts[grid] + FIRST_KNOT
        for i in range(count, TILE):
            tile.values[i] = 0
        tile.knots, tile.slopes = &self.knots[first], &self.slopes[first]
        tile.n_knots, tile.categorical = self.starts[grid + 1] - first, self.categorical[grid]
        hterf_place_dispatched(tile)

    cdef void place_column(
        self, Py_ssize_t grid, Tile* tile, const double[:, ::1] X, const Py_ssize_t* rows,
        Py_ssize_t n_rows,
    ) noexcept nogil:
        """The same for the first tile of these rows, while the next one's are fetched."""
        cdef const double* column = &X[0, self.columns[grid]]
        cdef Py_ssize_t i, stride = X.shape[1]
        for i in range(min(TILE, n_rows)):
            tile.values[i] = column[rows[i] * stride]
        for i in range(TILE, min(2 * TILE, n_rows)):
            prefetch(column + rows[i] * stride)
        self.place(grid, tile, min(TILE, n_rows))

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


@cython.final
cdef class Components(Splines):
    """Curves on those splines. Each grid has a (splines, components) table of their heights."""

    cdef const Py_ssize_t[::1] firsts  # grid g has the components firsts[g]:firsts[g + 1]
    cdef const double[::1] heights  # component by component
    cdef Py_ssize_t n_components

    def __init__(self, grids, tables):
        super().__init__(grids)
        self.firsts = np.cumsum([0] + [table.shape[1] for table in tables], 0, np.intp)
        # The last spline's share of the one after it is 0, but that is read too.
        self.heights = np.concatenate([*(table.T for table in tables), [0]], None)
        self.n_components = self.firsts[len(tables)]

    def features(self, const double[:, ::1] X, const Py_ssize_t[::1] rows, const double[::1] scale):
        """(components, rows) heights, each row's times its scale."""
        result = np.empty((self.n_components, rows.shape[0]))
        cdef double[:, ::1] out = result
        cdef Py_ssize_t begin = 0, count, i, grid, component
        cdef const double* table
        cdef Tile tile
        with nogil:
            while begin < rows.shape[0]:
                count, table = min(TILE, rows.shape[0] - begin), &self.heights[0]
                for grid in range(self.columns.shape[0]):
                    self.place_column(grid, &tile, X, &rows[begin], rows.shape[0] - begin)
                    for component in range(self.firsts[grid], self.firsts[grid + 1]):
                        for i in range(count):
                            out[component, begin + i] = (
                                scale[begin + i] * height_at(table, &tile, i)
                            )
                        table += self.size(grid)
                begin += count
        return result

    def values(
        self, const double[:, ::1] X, const Py_ssize_t[::1] rows,
        const double[:, ::1] coefficients, const uint8_t[::1] version,
    ):
        """(rows,) sums of the components, each times the coefficient of the row's `version`."""
        cdef Py_ssize_t size = self.knots.shape[0], begin = 0, count, i, k, grid, component, start
        result = np.zeros(rows.shape[0])
        cdef double[::1] out = result
        cdef double[:, ::1] curves = np.zeros((coefficients.shape[0], size + 1))
        cdef uint8_t[::1] used = np.zeros(self.columns.shape[0], np.uint8)
        cdef const double* table = &self.heights[0]
        cdef Tile tile
        with nogil:
            for grid in range(self.columns.shape[0]):
                start, count = self.starts[grid], self.size(grid)
                for component in range(self.firsts[grid], self.firsts[grid + 1]):
                    for k in range(coefficients.shape[0]):
                        add_multiple(&curves[k, start], table, coefficients[k, component], count)
                        used[grid] |= coefficients[k, component] != 0
                    table += count
            while begin < rows.shape[0]:
                count = min(TILE, rows.shape[0] - begin)
                for grid in range(self.columns.shape[0]):
                    if used[grid]:
                        self.place_column(grid, &tile, X, &rows[begin], rows.shape[0] - begin)
                        for i in range(count):
                            table = &curves[version[begin + i], self.starts[grid]]
                            out[begin + i] += height_at(table, &tile, i)
                begin += count
        return result

    def gram(
        self, const double[:, ::1] X, const Py_ssize_t[::1] rows, const double[::1] scale,
        const double[:, ::1] others,
    ):
        """F F' and F others, where F is the `features` and `others` is (rows, 2).

        A row lies under two of a column's splines, so a pair of columns takes it one addition,
        however many knots they have.
        """
        cdef Py_ssize_t n_grids = self.columns.shape[0], size = self.knots.shape[0]
        cdef Py_ssize_t n_runs = rows.shape[0] // RUN + 1, run, begin, i, one, group, other, k
        cdef Py_ssize_t width = max([self.size(k) for k in range(n_grids)])
        cdef Py_ssize_t row_of_cells = 4 * ABREAST * width
        cdef uint8_t[:, ::1] splines = np.empty((n_grids, STRIDE), np.uint8)
        cdef double[:, ::1] shares = np.empty((n_grids, STRIDE))
        cdef double[:, ::1] weights = np.zeros((min(RUN, rows.shape[0]) + 1, 4))
        cdef int[::1] offsets = np.empty(RUN, np.intc)
        cdef double[::1] cells = np.empty(row_of_cells * width + 8)
        cdef double[:, ::1] upper = np.zeros((size + 1, size + 1)), sums = np.zeros((size, 4))
        cdef double* own
        cdef double share, root, first, second
        cdef Tables job = Tables(0, &weights[0, 0], &offsets[0], 0, NULL, NULL, &cells[0])
        job.cells += (-<Py_ssize_t>job.cells & 63) // 8  # on a cache line
        with nogil:
            for run in range(n_runs):
                begin = rows.shape[0] * run // n_runs
                job.n_rows = rows.shape[0] * (run + 1) // n_runs - begin
                self.place_rows(X, &rows[0] + begin, job.n_rows, splines, shares)
                for one in range(n_grids):
                    for i in range(job.n_rows):
                        share, k = shares[one, i], splines[one, i]
                        offsets[i] = k * row_of_cells
                        root = scale[begin + i]
                        weights[i, 2], weights[i, 3] = root * root, root * root * share
                        first, second = root * others[begin + i, 0], root * others[begin + i, 1]
                        own = &sums[self.starts[one] + k, 0]
                        own[0], own[1], own[2], own[3] = (
                            own[0] + first, own[1] + second,
                            own[2] + first * share, own[3] + second * share,
                        )
                    for group in range((n_grids - one + ABREAST - 1) // ABREAST):
                        other = one + group * ABREAST
                        job.n_others = min(ABREAST, n_grids - other)
                        job.splines, job.shares = &splines[other, 0], &shares[other, 0]
                        memset(job.cells, 0, self.size(one) * row_of_cells * sizeof(double))
                        hterf_tabulate_dispatched(&job)
                        for k in range(job.n_others):
                            add_table(
                                job.cells + 4 * k, self.size(one), self.size(other + k), width,
                                &upper[self.starts[one], self.starts[other + k]], size + 1,
                            )
        return self.by_component(upper, sums)

    cdef tuple by_component(self, const double[:, ::1] upper, const double[:, ::1] sums):
        """The same two from the splines' own. Those of `upper` before a grid's are not read."""
        cdef Py_ssize_t size = self.knots.shape[0], grid, other, component, later, start, k
        result = np.empty((self.n_components, self.n_components)), np.zeros((self.n_components, 2))
        cdef double[:, ::1] gram = result[0], totals = result[1]
        cdef double[::1] with_splines = np.empty(size)
        cdef const double* table = &self.heights[0]
        cdef const double* second
        cdef const double* own
        cdef double total, rise
        with nogil:
            for grid in range(self.columns.shape[0]):
                start, own = self.starts[grid], table
                for component in range(self.firsts[grid], self.firsts[grid + 1]):
                    memset(&with_splines[start], 0, (size - start) * sizeof(double))
                    for k in range(self.size(grid)):
                        add_multiple(
                            &with_splines[start], &upper[start + k, start], table[k], size - start
                        )
                        rise = table[k + 1] - table[k]
                        add_multiple(&totals[component, 0], &sums[start + k, 0], table[k], 2)
                        add_multiple(&totals[component, 0], &sums[start + k, 2], rise, 2)
                    table, second = table + self.size(grid), own
                    for other in range(grid, self.columns.shape[0]):
                        for later in range(self.firsts[other], self.firsts[other + 1]):
                            total = 0
                            for k in range(self.size(other)):
                                total += second[k] * with_splines[self.starts[other] + k]
                            gram[component, later] = gram[later, component] = total
                            second += self.size(other)
        return result

    cdef void place_rows(
        self, const double[:, ::1] X, const Py_ssize_t* rows, Py_ssize_t n_rows,
        uint8_t[:, ::1] splines, double[:, ::1] shares,
    ) noexcept nogil:
        """Write the rows' splines and shares, grid by grid."""
        cdef Py_ssize_t begin = 0, count, i, grid
        cdef uint8_t* target
        cdef Tile tile
        while begin < n_rows:
            count = min(TILE, n_rows - begin)
            for grid in range(self.columns.shape[0]):
                self.place_column(grid, &tile, X, rows + begin, n_rows - begin)
                target = &splines[grid, begin]
                for i in range(TILE):
                    target[i] = tile.splines[i]
                memcpy(&shares[grid, begin], tile.shares, sizeof(tile.shares))
            begin += count


def ranges(const double[:, ::1] X, const uint8_t[::1] side):
    """(2, sides, columns): each side's least values, and its greatest. NaN is passed over."""
    result = np.multiply.outer([np.inf, -np.inf], np.ones((2, X.shape[1])))
    cdef double[:, ::1] lows = result[0], highs = result[1]
    cdef double* low
    cdef double* high
    cdef Py_ssize_t row, k
    with nogil:
        for row in range(X.shape[0]):
            low, high = &lows[side[row], 0], &highs[side[row], 0]
            for k in range(X.shape[1]):
                low[k] = X[row, k] if X[row, k] < low[k] else low[k]
                high[k] = X[row, k] if X[row, k] > high[k] else high[k]
    return result


def _shared(whole, passed):
    """What each spline keeps of the whole, and gets from the spline before it."""
    kept = whole - passed
    kept[1:] += passed[:len(passed) - 1]
    return kept
