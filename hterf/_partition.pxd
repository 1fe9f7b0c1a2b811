from libc.stdint cimport uint8_t, uint32_t


cdef void select_rows(
    const uint32_t* order, Py_ssize_t n_rows, const uint32_t* drawn, const uint32_t* id_of_row,
    uint32_t* ids, uint32_t* ranks,
) noexcept nogil

cdef void partition(
    uint32_t* ids, uint32_t* ranks, Py_ssize_t count, const uint8_t* goes_right,
    uint32_t* spare_ids, uint32_t* spare_ranks,
) noexcept nogil
