from libc.stdint cimport int64_t, uint32_t, uint64_t


cpdef enum Criterion:
    VARIANCE  # CART: reads the treated sums only
    DIFFERENCE  # the paper's Equation 3.1
    PRECISION  # the same difference over its variance

cdef enum:
    BLOCK = 16  # cuts scored together; columns are padded so that a block may overrun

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
    const uint32_t* ranks
    Py_ssize_t n_rows
    Py_ssize_t n_present
    Py_ssize_t index
    bint categorical

ctypedef struct Split:
    double gain
    Py_ssize_t column  # -1 until a cut is found
    Py_ssize_t last_left  # position in the column, or in the order of levels
    bint missing_left
    Py_ssize_t n_levels  # levels in the node; 0 for an ordered column

ctypedef struct Search:
    Criterion criterion
    const Sums* sums  # by row id
    const Tally* tallies  # by row id
    const uint32_t* distinct  # 0, 1, 2, ...: the ranks of a column without ties

    Sums total
    Tally tally
    Tally least  # the smallest legal child
    double chance_gain  # mean gain of one cut through noise; set if there are categories
    Column column
    Split best

    # Per block of rows: the running sums before it, their extremes within it, its largest gain.
    Sums* starts
    Sums* lows
    Sums* highs
    double* bounds

    # Per level in the node.
    Sums* level_sums
    Tally* level_tallies
    uint64_t* level_keys
    uint32_t* level_order
    uint32_t* best_level_order


cdef inline bint holds(Tally tally, Tally least) noexcept nogil:
    """Whether there are enough rows in each arm."""
    return ((tally >> 32) >= (least >> 32)) & (<uint32_t>tally >= <uint32_t>least)


cdef void start_search(Search* search, const Sums* squares) noexcept nogil
cdef void search_column(Search* search) noexcept nogil
