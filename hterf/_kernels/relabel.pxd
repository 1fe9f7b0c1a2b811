from hterf._kernels.partition cimport Part
from hterf._splitter cimport Search

ctypedef struct Observed:
    # By training row.
    const double* weight
    const double* dose
    const double* outcome


cdef void set_pseudo_outcomes(const Part* part, Observed rows) noexcept nogil
cdef void center_outcomes(const Part* part, Search* search) noexcept nogil
