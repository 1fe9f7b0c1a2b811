"""Keeps each column in sorted order as rows are drawn and split, so that no node sorts.

`ranks` is NULL for a column without ties. Buffers have 16 entries of slack.
"""

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy, memset

from hterf._simd cimport AVX512, choose_instruction_set, instruction_set, separate_avx512

choose_instruction_set()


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
    memset(ids + count, 0, 16 * sizeof(uint32_t))  # a block that overruns must read valid ids


cdef inline Py_ssize_t separate(
    uint32_t* ids, uint32_t* ranks, Py_ssize_t count, const uint8_t* goes_right,
    uint32_t* spare_ids, uint32_t* spare_ranks,
) noexcept nogil:
    """Pack the left rows in place and the right rows into the spares, without branches."""
    cdef Py_ssize_t i, n_right = 0
    cdef uint32_t row_id, rank
    for i in range(count):
        row_id = ids[i]
        ids[i - n_right] = spare_ids[n_right] = row_id
        if ranks:
            rank = ranks[i]
            ranks[i - n_right] = spare_ranks[n_right] = rank
        n_right += goes_right[row_id]
    return count - n_right


cdef void partition(
    uint32_t* ids, uint32_t* ranks, Py_ssize_t count, const uint8_t* goes_right,
    uint32_t* spare_ids, uint32_t* spare_ranks,
) noexcept nogil:
    """Move the left child's rows before the right child's, keeping the order of each."""
    cdef Py_ssize_t n_left
    if instruction_set == AVX512:
        n_left = separate_avx512(ids, ranks, count, goes_right, spare_ids, spare_ranks)
    else:
        n_left = separate(ids, ranks, count, goes_right, spare_ids, spare_ranks)
    memcpy(ids + n_left, spare_ids, (count - n_left) * sizeof(uint32_t))
    if ranks:
        memcpy(ranks + n_left, spare_ranks, (count - n_left) * sizeof(uint32_t))
