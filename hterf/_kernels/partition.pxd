from libc.stdint cimport uint8_t, uint32_t

from hterf._splitter cimport Sums, Tally


cdef enum:
    SLACK = 16  # zeros after each list, so that a block or a vector may overrun it

ctypedef struct Part:
    # A node's splitting rows. A row's id is its place in the three tables.
    Sums* sums
    Tally* tallies
    uint32_t* rows  # in the training data
    uint32_t* lists  # each sorted column's ids, and its ranks if it has ties, `stride` apart
    Py_ssize_t stride
    Py_ssize_t n_rows
    Tally tally

ctypedef struct Slot:
    # One of a tree's columns.
    Py_ssize_t feature
    Py_ssize_t flag  # its bit in `SortedColumns.flags`, or -1 if it is sorted
    Py_ssize_t first_list
    bint tied

ctypedef struct Layout:
    # What all of a tree's parts share.
    Slot* slots
    Py_ssize_t n_slots
    Py_ssize_t n_lists
    uint32_t* moved  # the ids of the smaller child at a split
    uint32_t* new_id  # scratch, by id
    const uint8_t* cancelled


cdef inline Py_ssize_t stride_for(Py_ssize_t n_rows) noexcept nogil:
    return (n_rows + 2 * SLACK - 1) // SLACK * SLACK


cdef inline uint32_t* ids_of(const Part* part, const Slot* slot) noexcept nogil:
    return part.lists + slot.first_list * part.stride


cdef inline uint32_t* ranks_of(const Part* part, const Slot* slot) noexcept nogil:
    return ids_of(part, slot) + part.stride if slot.tied else NULL


cdef inline bint is_constant(const Part* part, const Slot* slot) noexcept nogil:
    """Of a sorted column. It is never dealt again: only its first and last rank are kept."""
    return slot.tied and ranks_of(part, slot)[0] == ranks_of(part, slot)[part.n_rows - 1]


cdef void select_rows(
    const uint32_t* order, Py_ssize_t n_rows, const uint32_t* drawn, const uint32_t* id_of_row,
    uint32_t* ids, uint32_t* ranks,
) noexcept nogil

cdef Part copy_rows(const Part* parent, const Layout* layout, Py_ssize_t n_moved) noexcept nogil

cdef void divide(Part* parent, Part* child, const Layout* layout) noexcept nogil
