from libc.stdint cimport int64_t, uint32_t, uint64_t


cdef extern from *:
    """
    #define NEGLIGIBLE 1e-22
    """
    # A squared difference this small, in units of the outcome's variance, is rounding.
    const double NEGLIGIBLE

cpdef enum Criterion:
    VARIANCE  # CART: reads the treated sums only
    DIFFERENCE  # the paper's Equation 3.1
    PRECISION  # the same difference over its variance

cdef enum:
    BLOCK = 16  # cuts bounded together; columns are padded so that a block may overrun
    QUEUE = 256  # cuts that wait before they are scored

ctypedef struct Sums:
    # Outcomes are weighted, and centered on the node's mean in their arm.
    double treated_weight
    double control_weight
    double treated_outcome
    double control_outcome

# Treated rows times 2**32, plus control rows.
ctypedef int64_t Tally

ctypedef struct Column:
    # A node's items, which are rows or levels, in order. Cut i puts items 0..i on the left.
    # Equal values have equal ranks; missing ones come last.
    const Sums* sums  # by id
    const Tally* tallies  # by id
    const uint32_t* ids
    const uint32_t* ranks  # NULL if there are no ties
    Py_ssize_t n_rows
    Py_ssize_t n_present
    Py_ssize_t index
    bint categorical

ctypedef struct Split:
    double gain
    Py_ssize_t column  # -1 until a cut is found
    Py_ssize_t last_left  # position in the column, or in the order of levels
    bint missing_left

ctypedef struct Search:
    Criterion criterion
    double evenness  # see `gain_of`
    Sums total
    Tally tally
    Tally least  # the smallest legal child
    double size  # a cut with shares q and 1 - q of each arm gains q (1 - q) difference^2 size
    double chance_gain  # the mean gain of one cut through noise
    Column column
    Split best

    # Cuts that wait to be scored: the sums on their left, and where they are.
    Sums* queued_sums
    uint64_t* queued_places
    double* queued_gains
    Py_ssize_t n_queued
    double handicap  # taken off their gains

    # Per block of rows: the running sums before it, their extremes within it, its largest gain.
    Sums* starts
    Tally* start_tallies
    Sums* lows
    Sums* highs
    double* bounds

    # Per level in the node.
    Sums* level_sums
    Tally* level_tallies
    int64_t* level_keys
    uint32_t* level_order
    uint32_t* best_level_order
    Py_ssize_t n_best_levels


cdef inline uint64_t shortfall(Tally surplus) noexcept nogil:
    """The sign bits of both counts: 0 if neither is negative."""
    return surplus & 0x8000000080000000ULL


cdef inline Py_ssize_t rows_in(Tally tally) noexcept nogil:
    return (tally >> 32) + <uint32_t>tally


cdef inline bint holds(Tally tally, Tally least) noexcept nogil:
    """Whether there are enough rows in each arm."""
    return not shortfall(tally - least)


cdef void start_search(
    Search* search, double treated_squares, double control_squares
) noexcept nogil
cdef void search_column(Search* search) noexcept nogil
cdef void score_queue(Search* search) noexcept nogil


cdef inline uint64_t place_of(
    Py_ssize_t column, bint missing_left, Py_ssize_t last_left
) noexcept nogil:
    return <uint64_t>column << 32 | <uint64_t>missing_left << 31 | <uint32_t>last_left


cdef inline bint queue_cut(Search* search, Sums left, Tally tally, uint64_t place) noexcept nogil:
    """Queue one cut whose sums are known, if it is legal. Returns whether the queue is full."""
    search.queued_sums[search.n_queued], search.queued_places[search.n_queued] = left, place
    search.n_queued += holds(tally, search.least) & holds(search.tally - tally, search.least)
    return search.n_queued >= QUEUE
