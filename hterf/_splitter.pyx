"""The exact sorted sweep: the best cut of one column in one node.

With a, b the treated and control weight left of a cut, A, B those of the node, and s, t the
centered outcome sums on the left, the children's effects differ by

    s A / (a (A - a)) - t B / (b (B - b)).

Every criterion is a function of those four running sums. The sweep queues the sums at each legal
cut, and a second loop, which the compiler vectorises, scores the queue. In a large node, blocks
of cuts are first bounded, and those that cannot beat the best so far are never queued.
"""

from libc.math cimport fabs
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memset

from hterf._kernels.simd cimport (
    Lanes,
    bits_of,
    choose_instruction_set,
    lanes_add,
    lanes_load,
    lanes_max,
    lanes_min,
    lanes_store,
)


cdef extern from * nogil:
    """
    #include "simd.h"
    DISPATCHED(hterf_sweep)
    DISPATCHED(hterf_score)
    #define TIE_MARGIN (1 + 1e-9)
    """
    void hterf_sweep_dispatched(void* search)
    void hterf_score_dispatched(void* search)
    # A later cut must win by this factor, so that rounding never settles a tie.
    const double TIE_MARGIN

choose_instruction_set()

cdef enum:
    # In a smaller node most blocks survive their bound, and scoring them all is quicker.
    LEAST_ROWS_TO_BOUND = 192  # at most QUEUE

# Empty tags that select the criterion at compile time.
ctypedef struct Variance:
    char unused
ctypedef struct Difference:
    char unused
ctypedef struct Precision:
    char unused
ctypedef fused Rule:
    Variance
    Difference
    Precision


cdef inline double smaller(double x, double y) noexcept nogil:
    return x if x < y else y


cdef inline double larger(double x, double y) noexcept nogil:
    return x if x > y else y


cdef inline double gain_of(
    Rule* rule, const Sums* total, double evenness, double contrast, double treated_spread,
    double control_spread, double weight_left, double weight_right,
) noexcept nogil:
    """The criterion, given the spreads a (A - a), b (B - b) and contrast = difference x spreads.

    It rises with |contrast| and the children's weights and falls with the spreads, which is
    what lets `bound_blocks` use it too. DIFFERENCE is Equation 3.1 times the node's weight.

    In the other two, a cut with share q divides by q (1 - q). `evenness` moves that toward 1 / 4.
    """
    cdef double spreads = treated_spread * control_spread
    cdef double A = total.treated_weight, B = total.control_weight, kept = 1 - evenness
    if Rule is Variance:
        return contrast * contrast / ((kept * treated_spread + evenness / 4 * A * A) * A)
    elif Rule is Difference:
        return (contrast * contrast) * (weight_left * weight_right) / (
            spreads * spreads * (total.treated_weight + total.control_weight)
        )
    else:
        spreads = kept * spreads + (
            evenness / 8 * A * A * control_spread + evenness / 8 * B * B * treated_spread
        )
        return contrast * contrast / (spreads * (A * control_spread + B * treated_spread))


cdef inline int64_t score_cuts(Rule* rule, Search* search, Py_ssize_t count) noexcept nogil:
    """Fill `queued_gains`, and return the bits of the largest."""
    cdef const Sums* left = search.queued_sums
    cdef double* gains = search.queued_gains
    cdef Sums total = search.total
    cdef double a, b, treated_spread, control_spread = 1, contrast, gain
    cdef double evenness = search.evenness
    cdef int64_t top = 0
    cdef Py_ssize_t i
    for i in range(count):
        a, b = left[i].treated_weight, left[i].control_weight
        treated_spread = a * (total.treated_weight - a)
        contrast = left[i].treated_outcome * total.treated_weight
        if Rule is not Variance:
            control_spread = b * (total.control_weight - b)
            contrast = contrast * control_spread - (
                left[i].control_outcome * total.control_weight * treated_spread
            )
        gain = gain_of(
            rule, &total, evenness, contrast, treated_spread, control_spread,
            a + b, (total.treated_weight + total.control_weight) - (a + b),
        )
        gain = gain if (smaller(treated_spread, control_spread) > 0) & (gain > 0) else 0.0
        gains[i] = gain
        top = max(top, bits_of(gain))
    return top


cdef void score_undispatched "hterf_score"(void* job) noexcept nogil:
    """Empty the queue. The first cut that ties with its best may replace `search.best`."""
    cdef Search* search = <Search*>job
    cdef const double* gains = search.queued_gains
    cdef Py_ssize_t i, first = search.n_queued, count = (search.n_queued + 7) & ~7
    cdef int64_t top
    cdef uint64_t place
    memset(search.queued_sums + search.n_queued, 0, 8 * sizeof(Sums))  # whole vectors of 8
    search.n_queued = 0
    if search.criterion == VARIANCE:
        top = score_cuts(<Variance*>NULL, search, count)
    elif search.criterion == DIFFERENCE:
        top = score_cuts(<Difference*>NULL, search, count)
    else:
        top = score_cuts(<Precision*>NULL, search, count)
    # Tiny weights can make the handicap NaN, whose bits beat any gain's once its sign is off.
    if top > bits_of(fabs((search.best.gain + search.handicap) * TIE_MARGIN)):
        for i in range(count):
            first = min(first, i if bits_of(gains[i] * TIE_MARGIN) >= top else count)
        place = search.queued_places[first]
        search.best = Split(
            gain=gains[first] - search.handicap,
            column=place >> 32,
            last_left=place & 0x7FFFFFFF,
            missing_left=place >> 31 & 1,
        )


cdef inline void queue_cuts(
    Search* search, uint64_t place, Py_ssize_t begin, Py_ssize_t end, Lanes running, Tally left,
    bint counted,
) noexcept nogil:
    """Queue the legal cuts begin..end, given the sums and the rows left of them. No branches.

    `place` is that of cut 0. Unless `counted`, both children are known to be large enough.
    """
    cdef const uint32_t* ids = search.column.ids
    cdef const uint32_t* ranks = search.column.ranks
    cdef const Sums* sums = search.column.sums
    cdef const Tally* tallies = search.column.tallies
    cdef Sums* queued_sums = search.queued_sums
    cdef uint64_t* queued_places = search.queued_places
    cdef Tally surplus = left - search.least, slack = search.tally - 2 * search.least
    cdef Py_ssize_t i, row_id, count = search.n_queued
    cdef bint legal
    for i in range(begin, end):
        row_id = ids[i]
        running = lanes_add(running, lanes_load(&sums[row_id]))
        lanes_store(&queued_sums[count], running)
        queued_places[count] = place + i
        legal = ranks == NULL or ranks[i] != ranks[i + 1]
        if counted:
            surplus += tallies[row_id]
            legal &= shortfall(surplus | (slack - surplus)) == 0
        count += legal
    search.n_queued = count
    if count >= QUEUE:
        hterf_score_dispatched(search)


cdef inline void outline_blocks(Search* search, Py_ssize_t n_blocks) noexcept nogil:
    """Record the running sums before each block, and their range within it."""
    cdef Sums zero = Sums(0, 0, 0, 0)
    cdef Lanes start = lanes_load(&zero), running, low, high
    cdef const Sums* sums = search.column.sums
    cdef const uint32_t* ids = search.column.ids
    cdef Sums* starts = search.starts
    cdef Sums* lows = search.lows
    cdef Sums* highs = search.highs
    cdef Py_ssize_t block, i
    for block in range(n_blocks):
        running = lanes_load(&sums[ids[0]])
        low = high = running
        for i in range(1, BLOCK):
            running = lanes_add(running, lanes_load(&sums[ids[i]]))
            low = lanes_min(low, running)
            high = lanes_max(high, running)
        lanes_store(&starts[block], start)
        lanes_store(&lows[block], lanes_add(start, low))
        lanes_store(&highs[block], lanes_add(start, high))
        start = lanes_add(start, running)
        ids += BLOCK


cdef inline void bound_blocks(
    Rule* rule, Search* search, Py_ssize_t n_blocks, Sums base
) noexcept nogil:
    """Bound each block's gain by interval arithmetic. A spread of 0 gives inf or NaN."""
    cdef Sums total = search.total
    cdef double A = total.treated_weight, B = total.control_weight
    cdef const Sums* lows = search.lows
    cdef const Sums* highs = search.highs
    cdef double* bounds = search.bounds
    cdef double a_low, a_high, b_low, b_high, s_low, s_high, t_low, t_high, contrast
    cdef double treated_low, treated_high, control_low = 1, control_high
    cdef double evenness = search.evenness
    cdef Py_ssize_t block
    for block in range(n_blocks):
        a_low = lows[block].treated_weight + base.treated_weight
        a_high = highs[block].treated_weight + base.treated_weight
        b_low = lows[block].control_weight + base.control_weight
        b_high = highs[block].control_weight + base.control_weight
        s_low = (lows[block].treated_outcome + base.treated_outcome) * A
        s_high = (highs[block].treated_outcome + base.treated_outcome) * A
        t_low = (lows[block].control_outcome + base.control_outcome) * B
        t_high = (highs[block].control_outcome + base.control_outcome) * B
        # A spread is concave in the weight, so it is least at an end.
        treated_low = larger(smaller(a_low * (A - a_low), a_high * (A - a_high)), 0)
        if Rule is Variance:
            contrast = larger(s_high, -s_low)
        else:
            control_low = larger(smaller(b_low * (B - b_low), b_high * (B - b_high)), 0)
            treated_high = a_high * (A - a_low)
            control_high = b_high * (B - b_low)
            contrast = larger(
                larger(s_high * control_low, s_high * control_high)
                - smaller(t_low * treated_low, t_low * treated_high),
                larger(t_high * treated_low, t_high * treated_high)
                - smaller(s_low * control_low, s_low * control_high),
            )
        bounds[block] = gain_of(
            rule, &total, evenness, contrast, treated_low, control_low,
            a_high + b_high, (A + B) - (a_low + b_low),
        )


cdef inline Tally count_block(const Column* column, Py_ssize_t block) noexcept nogil:
    cdef Py_ssize_t i
    cdef Tally tally = 0
    for i in range(block * BLOCK, min((block + 1) * BLOCK, column.n_present)):
        tally += column.tallies[column.ids[i]]
    return tally


cdef inline void queue_blocks(
    Search* search, uint64_t place, Py_ssize_t end, Sums base, Tally left, Tally right
) noexcept nogil:
    """Queue the blocks that may hold a better cut. The children start with these rows."""
    cdef const Column* column = &search.column
    cdef Py_ssize_t block, begin, n_blocks = (end + BLOCK - 1) // BLOCK
    cdef Py_ssize_t first = 0, last = (column.n_present + BLOCK - 1) // BLOCK
    cdef Tally* tallies = search.start_tallies
    cdef Lanes running
    if search.criterion == VARIANCE:
        bound_blocks(<Variance*>NULL, search, (n_blocks + 7) & ~7, base)
    elif search.criterion == DIFFERENCE:
        bound_blocks(<Difference*>NULL, search, (n_blocks + 7) & ~7, base)
    else:
        bound_blocks(<Precision*>NULL, search, (n_blocks + 7) & ~7, base)

    # Rows are counted only near the ends. Every cut of the blocks first..last is legal.
    while first < n_blocks and not holds(left, search.least):
        tallies[first] = left
        left += count_block(column, first)
        first += 1
    while last > first and not holds(right, search.least):
        last -= 1
        right += count_block(column, last)
        tallies[last] = search.tally - right

    for block in range(n_blocks):
        begin = block * BLOCK
        if search.bounds[block] <= search.best.gain + search.handicap or (
            column.ranks != NULL and begin + BLOCK < column.n_rows
            and column.ranks[begin] == column.ranks[begin + BLOCK]
        ):
            continue
        running = lanes_add(lanes_load(&base), lanes_load(&search.starts[block]))
        if first <= block < last and begin + BLOCK <= end:
            queue_cuts(search, place, begin, begin + BLOCK, running, 0, False)
        else:
            left = search.least if first <= block < last else tallies[block]
            queue_cuts(search, place, begin, min(begin + BLOCK, end), running, left, True)


cdef inline Py_ssize_t last_cut(const Search* search, const Column* column) noexcept nogil:
    """No later cut is legal: it would part equal values, or leave too few rows on the right."""
    cdef Py_ssize_t last = column.n_rows - 2, low = 0, count = column.n_rows - 1, half
    if not column.categorical:
        last = column.n_rows - 1 - rows_in(search.least)
    if column.ranks != NULL:
        while count > 1:
            half = count // 2
            low += half * (column.ranks[low + half] != column.ranks[column.n_rows - 1])
            count -= half
        last = min(last, low)
    return min(last, column.n_present - 1)


cdef inline Lanes sum_items(
    const Column* column, Py_ssize_t begin, Py_ssize_t end, Tally* tally
) noexcept nogil:
    cdef Sums zero = Sums(0, 0, 0, 0)
    cdef Lanes even = lanes_load(&zero), odd = even  # two chains of additions overlap
    cdef const uint32_t* ids = column.ids
    cdef Tally count = 0
    cdef Py_ssize_t i
    for i in range(begin, end - 1, 2):
        even = lanes_add(even, lanes_load(&column.sums[ids[i]]))
        odd = lanes_add(odd, lanes_load(&column.sums[ids[i + 1]]))
        count += column.tallies[ids[i]] + column.tallies[ids[i + 1]]
    if (end - begin) & 1:
        even = lanes_add(even, lanes_load(&column.sums[ids[end - 1]]))
        count += column.tallies[ids[end - 1]]
    tally[0] = count
    return lanes_add(even, odd)


cdef void sweep "hterf_sweep"(void* job) noexcept nogil:
    """Try every legal cut with the missing rows on the right, then on the left."""
    cdef Search* search = <Search*>job
    cdef const Column* column = &search.column
    cdef Py_ssize_t side, begin = 0, end = last_cut(search, column) + 1
    if end <= 0:
        return
    if column.ranks != NULL and column.ranks[0] == column.ranks[end - 1]:
        begin = end - 1  # one run of equal values, whose end is the only cut
    cdef bint bounded = end - begin >= LEAST_ROWS_TO_BOUND
    cdef Tally left, missing_tally
    cdef Lanes missing = sum_items(column, column.n_present, column.n_rows, &missing_tally)
    cdef Lanes running = sum_items(column, 0, begin, &left)
    cdef Sums base
    cdef uint64_t place

    if bounded:
        outline_blocks(search, (end + BLOCK - 1) // BLOCK)
    for side in range(2 if missing_tally else 1):
        place = place_of(column.index, side, 0)
        if side:
            running, left = lanes_add(running, missing), left + missing_tally
        if bounded:
            lanes_store(&base, running)
            queue_blocks(search, place, end, base, left, missing_tally - left)
        else:
            queue_cuts(search, place, begin, end, running, left, True)
    if bounded:  # the sooner the best is known, the more blocks are skipped
        hterf_score_dispatched(search)


cdef void start_search(
    Search* search, double treated_squares, double control_squares
) noexcept nogil:
    """Begin a node whose `total` is set. The squares are those of its rows' outcomes."""
    cdef double A = search.total.treated_weight, B = search.total.control_weight
    search.size = A * B / (A + B) if search.criterion == PRECISION else A + B
    search.chance_gain = search.size * (
        treated_squares / (A * A) + (control_squares / (B * B) if B else 0)
    )
    search.best = Split(NEGLIGIBLE * search.size, column=-1, last_left=0, missing_left=False)


cdef void search_column(Search* search) noexcept nogil:
    """Consider the cuts of `search.column`, which is not constant."""
    hterf_sweep_dispatched(search)


cdef void score_queue(Search* search) noexcept nogil:
    """Score the cuts that wait, which brings `search.best` up to date."""
    hterf_score_dispatched(search)
