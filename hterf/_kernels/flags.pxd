from libc.stdint cimport uint8_t, uint32_t

from hterf._kernels.partition cimport Part
from hterf._splitter cimport Tally

ctypedef struct Octet:
    # For eight two-valued columns, the sums over a node's rows that have the lower value.
    double treated_weight[8]
    double control_weight[8]
    double treated_outcome[8]
    double control_outcome[8]
    Tally tally[8]


cdef void sum_octet(const Part* part, const uint8_t* flags, Octet* octet) noexcept nogil

cdef void list_by_flag(
    const Part* part, const uint8_t* flags, int bit, Py_ssize_t n_lower, uint32_t* ids
) noexcept nogil
