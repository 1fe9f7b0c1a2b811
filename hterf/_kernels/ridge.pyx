"""One ridge regression from its normal equations, under a given normal prior."""

cimport cython
from scipy.linalg.cython_blas cimport dtrmm
from scipy.linalg.cython_lapack cimport dpotrf, dpotrs, dtrtri

from hterf._splitter cimport NEGLIGIBLE

import numpy as np


cdef inline double dot(const double* one, const double* other, Py_ssize_t count) noexcept nogil:
    cdef double even = 0, odd = 0  # two chains of additions overlap
    cdef Py_ssize_t i
    for i in range(0, count - 1, 2):
        even += one[i] * other[i]
        odd += one[i + 1] * other[i + 1]
    return even + odd + (one[count - 1] * other[count - 1] if count & 1 else 0)


@cython.final
cdef class Ridge:
    """A workspace for one regression after another. An idle coefficient keeps its prior's mean."""

    def __init__(self, Py_ssize_t n_terms):
        self.n_terms, self.order = n_terms, np.empty(n_terms, np.intc)
        self.moments = np.empty((n_terms + 2, n_terms + 2))
        self.root = np.empty((n_terms + 1) * (n_terms + 1))
        self.vectors = np.empty((8, n_terms))
        self.means, self.variances = &self.vectors[0, 0], &self.vectors[1, 0]
        self.precision, self.score = &self.vectors[2, 0], &self.vectors[3, 0]
        self.coefficients, self.left = &self.vectors[4, 0], &self.vectors[5, 0]
        self.penalty, self.departure = &self.vectors[6, 0], &self.vectors[7, 0]

    cdef void center(self, const double[:, ::1] moments, double n_rows) noexcept nogil:
        """Take in the products of the terms, the constant and the outcome, less the constant."""
        cdef Py_ssize_t i, j, size = self.n_terms + 2
        cdef const double* sums = &moments[self.n_terms, 0]
        cdef const double* source
        cdef double* target
        cdef double mean
        self.n_rows, self.information = n_rows, max(sums[self.n_terms], NEGLIGIBLE)
        self.floor = 1e-9 * self.information
        for i in range(size):
            source, target, mean = &moments[i, 0], &self.moments[i, 0], sums[i] / self.information
            for j in range(size):
                target[j] = source[j] - mean * sums[j]
        for i in range(self.n_terms):
            self.floor = max(self.floor, 1e-9 * self.moments[i, i])
        self.squares = max(self.moments[size - 1, size - 1], NEGLIGIBLE * n_rows)

    cdef int solve(self) except -1 nogil:
        """Set the `coefficients` to their posterior means."""
        cdef Py_ssize_t i, j, n_idle = 0, n_terms = self.n_terms
        cdef int size = 0, one = 1, failed = 0
        cdef int* order = &self.order[0]
        cdef double* root = &self.root[0]
        cdef const double* products
        for i in range(n_terms):
            self.coefficients[i], self.left[i] = self.means[i], self.moments[n_terms + 1, i]
            if self.variances[i]:
                order[size] = i
                size += 1
            else:
                n_idle += 1
                order[n_terms - n_idle] = i
        for j in range(n_terms):
            subtract(self.left, &self.moments[j, 0], self.means[j], n_terms if self.means[j] else 0)
        for j in range(size):
            products = &self.moments[order[j], 0]
            for i in range(j, size):
                root[j * size + i] = products[order[i]]
            self.penalty[j] = max(1 / self.variances[order[j]], self.floor)
            root[j * size + j] += self.penalty[j]
            self.departure[j] = self.left[order[j]]
        if size:
            dpotrf("L", &size, root, &size, &failed)
        if failed:
            with gil:
                raise np.linalg.LinAlgError("A trend's equations are not positive definite.")
        if size:
            dpotrs("L", &size, &one, root, &size, self.departure, &size, &failed)
        for j in range(size):
            self.coefficients[order[j]] += self.departure[j]
        self.n_active = size
        return 0

    cdef double leave_out_priors(self) noexcept nogil:
        """Set each `precision` and `score`, once for each `solve`. Returns the noise's variance."""
        cdef Py_ssize_t i, j, term, n_terms = self.n_terms
        cdef int size = self.n_active, n_idle = n_terms - size, failed
        cdef double unit = 1, residual = self.squares, freedom = self.n_rows - 1 - size, uncertainty
        cdef const int* order = &self.order[0]
        cdef double* precision = self.precision
        cdef double* score = self.score
        cdef double* inverse = &self.root[0]
        cdef double* across = inverse + size * size  # (idle, active)
        for term in range(n_terms):
            score[term] = self.left[term]
        for j in range(size):
            subtract(score, &self.moments[order[j], 0], self.departure[j], n_terms)
        for term in range(n_terms):
            residual -= self.coefficients[term] * (self.moments[n_terms + 1, term] + score[term])
        for i in range(n_idle):
            for j in range(size):
                across[i * size + j] = self.moments[order[size + i], order[j]]
        if size:
            dtrtri("L", "N", &size, inverse, &size, &failed)
            dtrmm("L", "L", "N", "N", &size, &n_idle, &unit, inverse, &size, across, &size)
        for i in range(n_idle):
            term = order[size + i]
            precision[term] = self.moments[term, term] - dot(across, across, size)
            across += size
        for j in range(size):
            uncertainty = dot(inverse, inverse, size - j)
            precision[order[j]] = 1 / uncertainty - self.penalty[j]
            score[order[j]] = self.departure[j] / uncertainty
            freedom += self.penalty[j] * uncertainty
            inverse += size + 1
        for term in range(n_terms):
            precision[term] = max(precision[term], self.floor)
            score[term] += precision[term] * self.means[term]
        return max(residual / max(freedom, 1), 1e-10 * self.squares / self.n_rows)


cdef inline void subtract(
    double* total, const double* values, double multiple, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        total[k] -= multiple * values[k]
