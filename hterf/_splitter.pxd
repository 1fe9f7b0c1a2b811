from libc.stdint cimport int64_t, uint32_t, uint64_t


cpdef enum Criterion:
    VARIANCE  # CART: reads the treated sums only
    DIFFERENCE  # the paper's Equation 3.1
    PRECISION  # the same difference over its variance

cdef enum:
    BLOCK = 16  # cuts bounded together; columns are padded so that a block may overrun
    QUEUE = 256  # cuts that wait before they are scored

ctypedef struct Sums:
    # Outcomes are weighted, and centred on the node's mean in their arm.
    double treated_weight
    double control_weight
    double treated_outcome
    double control_outcome

# Treated rows times 2**32, plus control rows.
ctypedef int64_t Tally

ctypedef struct Column:
    # One node's rows in order of value. Equal values have equal ranks; missing ones come last.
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
    const Sums* sums  # by row id
    const Tally* tallies  # by row id

    Sums total
    Tally tally
    Tally least  # the smallest legal child
    double chance_gain  # mean gain of one cut through noise; set if there are categories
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


cdef inline bint holds(Tally tally, Tally least) noexcept nogil:
    """Whether there are enough rows in each arm."""
    return not shortfall(tally - least)


cdef void start_search(
    Search* search, double treated_squares, double control_squares
) noexcept nogil
cdef void search_column(Search* search) noexcept nogil
cdef void finish_search(Search* search) noexcept nogil
