from libc.stdint cimport uint32_t

from hterf._splitter cimport Search, Sums

ctypedef struct Observed:
    # By training row.
    const double* weight
    const double* dose
    const double* outcome


cdef Sums set_pseudo_outcomes(
    Sums* sums, const uint32_t* ids, Py_ssize_t count, const uint32_t* row_of_id, Observed rows
) noexcept nogil

cdef void centre_outcomes(
    Sums* sums, const uint32_t* ids, Py_ssize_t count, Search* search
) noexcept nogil
