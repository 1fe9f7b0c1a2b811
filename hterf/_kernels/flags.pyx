"""Columns with two values. They have one cut, so they need no order, and are summed 8 at a time.

`flags` has a byte for each training row, with a bit set where a column has its lower value.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memset

from hterf._kernels.simd cimport add_masked_double, add_masked_integer, choose_instruction_set


cdef extern from * nogil:
    """
    #include "simd.h"
    DISPATCHED(hterf_sum_octet)
    """
    void hterf_sum_octet_dispatched(void* job)

choose_instruction_set()

ctypedef struct Summing:
    const Part* part
    const uint8_t* flags
    Octet* octet

cdef int64_t[256][8] MASKS = [[-(byte >> bit & 1) for bit in range(8)] for byte in range(256)]


cdef void sum_undispatched "hterf_sum_octet"(void* job) noexcept nogil:
    cdef Part part = (<Summing*>job).part[0]
    cdef const uint8_t* flags = (<Summing*>job).flags
    cdef const int64_t* masks
    cdef Octet octet
    cdef Py_ssize_t i
    memset(&octet, 0, sizeof(Octet))
    for i in range(part.n_rows):
        masks = MASKS[flags[part.rows[i]]]
        add_masked_double(octet.treated_weight, part.sums[i].treated_weight, masks)
        add_masked_double(octet.control_weight, part.sums[i].control_weight, masks)
        add_masked_double(octet.treated_outcome, part.sums[i].treated_outcome, masks)
        add_masked_double(octet.control_outcome, part.sums[i].control_outcome, masks)
        add_masked_integer(octet.tally, part.tallies[i], masks)
    (<Summing*>job).octet[0] = octet


cdef void sum_octet(const Part* part, const uint8_t* flags, Octet* octet) noexcept nogil:
    cdef Summing job = Summing(part, flags, octet)
    hterf_sum_octet_dispatched(&job)


cdef void list_by_flag(
    const Part* part, const uint8_t* flags, int bit, Py_ssize_t n_lower, uint32_t* ids
) noexcept nogil:
    """A node's ids in the order of one column, as if it had been sorted."""
    cdef Py_ssize_t i, lower, n_seen = 0
    for i in range(part.n_rows):
        lower = flags[part.rows[i]] >> bit & 1
        ids[n_seen + (lower - 1 & n_lower + i - 2 * n_seen)] = i
        n_seen += lower
