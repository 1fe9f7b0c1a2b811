cimport cython


@cython.final
cdef class Ridge:
    cdef int n_terms, n_active
    cdef double n_rows
    cdef double squares  # the loss of the best constant
    cdef double information  # about a constant, and so about any term of variance 1
    cdef double floor  # of any precision
    cdef double[:, ::1] moments  # centered: of the terms, the constant and the outcome
    cdef double* means  # of the prior
    cdef double* variances  # right after them; over the noise's, and 0 for an idle coefficient
    cdef double* coefficients
    cdef double* precision  # of each coefficient without its own prior, times the noise's variance
    cdef double* score  # its estimate times that

    cdef double[:, ::1] vectors
    cdef int[::1] order  # the active coefficients, and then the idle ones
    cdef double* left  # of each term's product with the outcome, by the means
    cdef double* penalty  # of the active
    cdef double* departure  # of the active, from their means
    cdef double[::1] root  # the lower Cholesky factor by columns, and room for the idle terms

    cdef void center(self, const double[:, ::1] moments, double n_rows) noexcept nogil
    cdef int solve(self) except -1 nogil
    cdef double leave_out_priors(self) noexcept nogil
