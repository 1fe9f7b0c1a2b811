"""Keeps each column in sorted order as rows are drawn and split, so that no node sorts.

At a split, the smaller child moves to the memory after its parent's, and the larger stays. Both
number their rows from 0 again. So a node's tables are dense, and stay in cache if it is small.
Each part is at most half as large as the one before, so all of them fit in twice the root's room.
"""

from libc.stdint cimport uint32_t
from libc.string cimport memset

from hterf._kernels.simd cimport AVX2, AVX512, choose_instruction_set, instruction_set


cdef extern from "partition.h" nogil:
    const uint32_t MOVED  # the top bit of a new id
    void prepare_to_partition()
    void partition_avx2(uint32_t*, uint32_t*, Py_ssize_t, const uint32_t*, uint32_t*, uint32_t*)
    void partition_avx512(uint32_t*, uint32_t*, Py_ssize_t, const uint32_t*, uint32_t*, uint32_t*)

choose_instruction_set()
prepare_to_partition()


cdef inline Py_ssize_t filter_order(
    const uint32_t* order, Py_ssize_t n_rows, const uint32_t* drawn, uint32_t* rows,
    uint32_t* ranks,
) noexcept nogil:
    cdef Py_ssize_t i, count = 0
    cdef uint32_t row, rank = 0
    for i in range(n_rows):
        row = order[i] & <uint32_t>0x7FFFFFFF
        rows[count] = row
        if ranks:
            rank += order[i] >> 31
            ranks[count] = rank
        count += drawn[row >> 5] >> (row & 31) & 1
    return count


cdef void select_rows(
    const uint32_t* order, Py_ssize_t n_rows, const uint32_t* drawn, const uint32_t* id_of_row,
    uint32_t* ids, uint32_t* ranks,
) noexcept nogil:
    """Filter a column's order down to one tree's rows. The top bit marks each new value.

    `drawn` has a bit for each row, so it stays in cache when `id_of_row` does not.
    """
    cdef Py_ssize_t i, count = filter_order(order, n_rows, drawn, ids, ranks)
    for i in range(count):
        ids[i] = id_of_row[ids[i]]
    memset(ids + count, 0, SLACK * sizeof(uint32_t))


cdef inline void copy_row(
    const Part* source, Py_ssize_t row_id, Part* target, Py_ssize_t place
) noexcept nogil:
    target.sums[place] = source.sums[row_id]
    target.tallies[place] = source.tallies[row_id]
    target.rows[place] = source.rows[row_id]


cdef Part copy_rows(const Part* parent, const Layout* layout, Py_ssize_t n_moved) noexcept nogil:
    """The smaller child, with its tables. `divide` gives it its lists."""
    cdef Part source = parent[0]
    cdef Part child = Part(
        source.sums + source.stride, source.tallies + source.stride, source.rows + source.stride,
        source.lists + layout.n_lists * source.stride, stride_for(n_moved), n_moved, 0,
    )
    cdef Py_ssize_t i
    for i in range(n_moved):
        copy_row(&source, layout.moved[i], &child, i)
        child.tally += child.tallies[i]
    return child


cdef inline void renumber(
    Part parent, uint32_t* moved, Py_ssize_t n_moved, uint32_t* new_id
) noexcept nogil:
    """Fill `new_id`. The last rows that stay take the places of the rows that moved."""
    cdef Py_ssize_t i, n_gaps = 0, n_staying = parent.n_rows - n_moved
    cdef uint32_t row_id
    cdef uint32_t* last_rows = moved + n_moved
    for i in range(parent.n_rows):
        new_id[i] = i
    for i in range(n_moved):
        row_id = moved[n_gaps] = moved[i]
        new_id[row_id] = MOVED | i
        n_gaps += row_id < n_staying
    n_gaps = 0
    for i in range(n_staying, parent.n_rows):
        last_rows[n_gaps] = i
        n_gaps += new_id[i] < MOVED
    for i in range(n_gaps):
        copy_row(&parent, last_rows[i], &parent, moved[i])
        new_id[last_rows[i]] = moved[i]


cdef inline void partition(
    uint32_t* ids, uint32_t* ranks, Py_ssize_t count, const uint32_t* new_id,
    uint32_t* moved_ids, uint32_t* moved_ranks,
) noexcept nogil:
    """Renumber a list, pack the rows that stay in place, and move the rest. No branches."""
    cdef Py_ssize_t i, n_moved = 0
    cdef uint32_t row_id, rank
    for i in range(count):
        row_id = new_id[ids[i]]
        ids[i - n_moved], moved_ids[n_moved] = row_id, row_id - MOVED
        if ranks:
            rank = ranks[i]
            ranks[i - n_moved] = moved_ranks[n_moved] = rank
        n_moved += row_id >> 31


cdef void divide(Part* parent, Part* child, const Layout* layout) noexcept nogil:
    """Partition the lists, which turns the parent into the larger child."""
    cdef Py_ssize_t i, count = parent.n_rows, n_staying = parent.n_rows - child.n_rows
    cdef const Slot* slot
    cdef uint32_t* ids
    cdef uint32_t* ranks
    cdef uint32_t* moved_ids
    cdef uint32_t* moved_ranks
    renumber(parent[0], layout.moved, child.n_rows, layout.new_id)
    for i in range(layout.n_slots):
        slot = &layout.slots[i]
        if slot.flag >= 0 or layout.cancelled[0]:
            continue
        ids, ranks = ids_of(parent, slot), ranks_of(parent, slot)
        moved_ids, moved_ranks = ids_of(child, slot), ranks_of(child, slot)
        if is_constant(parent, slot):
            ranks[n_staying - 1] = moved_ranks[0] = moved_ranks[child.n_rows - 1] = ranks[0]
            continue
        if instruction_set == AVX512:
            partition_avx512(ids, ranks, count, layout.new_id, moved_ids, moved_ranks)
        elif instruction_set == AVX2:
            partition_avx2(ids, ranks, count, layout.new_id, moved_ids, moved_ranks)
        else:
            partition(ids, ranks, count, layout.new_id, moved_ids, moved_ranks)
        memset(ids + n_staying, 0, SLACK * sizeof(uint32_t))
        memset(moved_ids + child.n_rows, 0, SLACK * sizeof(uint32_t))
    parent.n_rows, parent.tally = n_staying, parent.tally - child.tally
