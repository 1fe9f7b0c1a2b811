"""Puts a category's levels in order within a node, so that the sweep can treat them as rows."""

from libc.math cimport sqrt
from libc.stdint cimport INT64_MAX, int64_t, uint32_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy

from hterf._kernels.simd cimport (
    Lanes,
    choose_instruction_set,
    lanes_add,
    lanes_load,
    lanes_store,
    lanes_subtract,
)
from hterf._splitter cimport NEGLIGIBLE, Column, Sums, Tally, score_queue, search_column


cdef extern from * nogil:
    """
    #include "simd.h"
    DISPATCHED(hterf_order_levels)
    """
    void hterf_order_levels_dispatched(void* search)

choose_instruction_set()

cdef enum:
    MOST_LEVELS_TO_COUNT = 512  # up to here, counting smaller keys is quicker than sorting


cdef inline Py_ssize_t sum_levels(Search* search) noexcept nogil:
    """Sum each run of equal ranks, the missing rows' too, and return the number of runs."""
    cdef Column column = search.column
    cdef Sums zero = Sums(0, 0, 0, 0)
    cdef Sums* level_sums = search.level_sums
    cdef Tally* level_tallies = search.level_tallies
    cdef Lanes running = lanes_load(&zero)
    cdef Tally tally = 0
    cdef Py_ssize_t i, last = 0
    cdef uint32_t rank = column.ranks[0]
    for i in range(column.n_rows):
        last += column.ranks[i] != rank
        rank = column.ranks[i]
        running = lanes_add(running, lanes_load(&column.sums[column.ids[i]]))
        tally += column.tallies[column.ids[i]]
        lanes_store(&level_sums[last], running)
        level_tallies[last] = tally
    for i in range(last, 0, -1):
        running = lanes_subtract(lanes_load(&level_sums[i]), lanes_load(&level_sums[i - 1]))
        lanes_store(&level_sums[i], running)
        level_tallies[i] -= level_tallies[i - 1]
    return last + 1


cdef int compare_keys(const void* x, const void* y) noexcept nogil:
    cdef int64_t a = (<const int64_t*>x)[0], b = (<const int64_t*>y)[0]
    return (a > b) - (a < b)


cdef inline void sort_levels(int64_t* keys, Py_ssize_t count, uint32_t* order) noexcept nogil:
    """The levels in order of their keys, which are distinct and end in the level's number."""
    cdef Py_ssize_t i, j, place
    if count > MOST_LEVELS_TO_COUNT:
        qsort(keys, count, sizeof(int64_t), compare_keys)
        for i in range(count):
            order[i] = <uint32_t>keys[i]
        return
    for i in range(count, count + 8):  # whole vectors of 8
        keys[i] = INT64_MAX
    for i in range(count):
        place = 0
        for j in range((count + 7) & ~7):
            place += keys[j] < keys[i]
        order[place] = i


cdef inline bint order_levels(Search* search) noexcept nogil:
    """Replace the column by its levels, in order of effect, unless they cannot win.

    L levels of noise differ by a chi-squared with L - 1 degrees of freedom, and choosing their
    order harvests most of it. The handicap is the mean plus one standard deviation of the
    L - 2 degrees that a two-level column does not have.
    """
    cdef Py_ssize_t level, n_levels = sum_levels(search)
    cdef double A = search.total.treated_weight, B = search.total.control_weight
    cdef double per_treated = 1 / A, per_control = 1 / B if B else 0
    cdef double excess, effect, between = 0, orientation = 0
    cdef const Sums* sums
    cdef float key
    cdef uint32_t bits
    for level in range(n_levels):
        sums = &search.level_sums[level]
        excess = sums.treated_outcome * per_treated - sums.control_outcome * per_control
        effect = excess * (A + B) / max(sums.treated_weight + sums.control_weight, NEGLIGIBLE)
        between += excess * effect
        # Swapping the arms must not reverse the order, nor rounding reorder equal levels.
        if effect * effect < NEGLIGIBLE:
            effect = 0
        elif not orientation:
            orientation = 1 if effect < 0 else -1
        key = <float>(effect * orientation + 0.0)
        memcpy(&bits, &key, sizeof(float))
        bits ^= (bits >> 31) * <uint32_t>0x7FFFFFFF  # now they order as signed integers
        search.level_keys[level] = <int64_t>(<uint64_t>bits << 32 | level)

    search.handicap = search.chance_gain * (n_levels - 2 + sqrt(2.0 * (n_levels - 2)))
    if n_levels > 2 and between * search.size - search.handicap <= search.best.gain:
        return False
    sort_levels(search.level_keys, n_levels, search.level_order)
    search.column = Column(
        search.level_sums, search.level_tallies, search.level_order, NULL, n_levels, n_levels,
        search.column.index, categorical=True,
    )
    return True


cdef void order_undispatched "hterf_order_levels"(void* job) noexcept nogil:
    if order_levels(<Search*>job):
        search_column(<Search*>job)


cdef void search_levels(Search* search) noexcept nogil:
    """Consider `search.column`, a category. It is scored alone, since its handicap is its own."""
    score_queue(search)
    hterf_order_levels_dispatched(search)
    score_queue(search)
    search.handicap = 0
    if search.best.column == search.column.index:
        search.level_order, search.best_level_order = search.best_level_order, search.level_order
        search.n_best_levels = search.column.n_rows
