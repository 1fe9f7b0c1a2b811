"""One ridge regression from its normal equations. See `hterf._learner.sparse_ridge`."""

cimport cython
from scipy.linalg.cython_blas cimport dtrmm
from scipy.linalg.cython_lapack cimport dpotrf, dpotrs, dtrtri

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
    """The posterior under a normal prior. A coefficient with variance 0 is idle: it keeps its mean.

    `moments` has the products of the terms, and in its last column those with the outcome.
    """

    cdef const double[:, ::1] moments
    cdef const double[::1] means
    cdef Py_ssize_t[::1] order  # the active coefficients, and then the idle ones
    cdef int n_active
    cdef double floor
    cdef double[::1] left  # of each term's product with the outcome, by the means
    cdef double[::1] penalty, departure  # of the active; the latter from their means
    cdef double[::1] root  # the lower Cholesky factor, by columns
    cdef readonly object coefficients

    def __init__(
        self, const double[:, ::1] moments, double information, const double[::1] means,
        const double[::1] variances,
    ):
        cdef Py_ssize_t i, j, n_idle = 0, n_terms = means.shape[0]
        cdef int size = 0, one = 1, failed = 0
        cdef Py_ssize_t[::1] order = np.empty(n_terms, np.intp)
        for i in range(n_terms):
            information = max(information, moments[i, i])
            if variances[i]:
                order[size] = i
                size += 1
            else:
                n_idle += 1
                order[n_terms - n_idle] = i
        cdef double[:, ::1] vectors = np.empty((3, n_terms))
        self.coefficients = np.array(means)
        cdef double[::1] coefficients = self.coefficients, root = np.empty(size * size + 1)
        self.moments, self.means, self.order, self.root = moments, means, order, root
        self.left, self.penalty, self.departure = vectors[0], vectors[1], vectors[2]
        self.n_active, self.floor = size, 1e-9 * information

        with nogil:
            for i in range(n_terms):
                self.left[i] = moments[i, moments.shape[1] - 1] - dot(
                    &moments[i, 0], &means[0], n_terms
                )
            for j in range(size):
                for i in range(j, size):
                    root[j * size + i] = moments[order[j], order[i]]
                self.penalty[j] = max(1 / variances[order[j]], self.floor)
                root[j * size + j] += self.penalty[j]
                self.departure[j] = self.left[order[j]]
            if size:
                dpotrf("L", &size, &root[0], &size, &failed)
            if size and not failed:
                dpotrs("L", &size, &one, &root[0], &size, &self.departure[0], &size, &failed)
            for j in range(size):
                coefficients[order[j]] += self.departure[j]
        if failed:
            raise np.linalg.LinAlgError("A trend's equations are not positive definite.")

    def without_own_priors(self, double squares, Py_ssize_t n_rows):
        """Each coefficient's precision and score without its own prior; the noise's variance.

        It overwrites the factor with its inverse, and so can be called only once.
        """
        cdef Py_ssize_t i, j, term, n_terms = self.means.shape[0]
        cdef int size = self.n_active, n_idle = n_terms - size, failed
        cdef const double[:, ::1] moments = self.moments
        cdef const double[::1] coefficients = self.coefficients
        result = np.empty((2, n_terms))
        cdef double[:, ::1] reading = result, across = np.empty((n_idle + 1, size + 1))
        cdef int stride = size + 1
        cdef double unit = 1, residual = squares, freedom = n_rows - 1 - size, uncertainty
        cdef double* precision = &reading[0, 0]
        cdef double* score = &reading[1, 0]
        cdef double* inverse = &self.root[0]
        with nogil:
            for term in range(n_terms):
                score[term] = self.left[term]
            for j in range(size):
                for term in range(n_terms):
                    score[term] -= self.departure[j] * moments[self.order[j], term]
            for term in range(n_terms):
                residual -= coefficients[term] * (moments[term, moments.shape[1] - 1] + score[term])
            for i in range(n_idle):
                for j in range(size):
                    across[i, j] = moments[self.order[size + i], self.order[j]]
            if size:
                dtrtri("L", "N", &size, inverse, &size, &failed)
                dtrmm(
                    "L", "L", "N", "N", &size, &n_idle, &unit, inverse, &size, &across[0, 0],
                    &stride,
                )
            for i in range(n_idle):
                term = self.order[size + i]
                precision[term] = moments[term, term] - dot(&across[i, 0], &across[i, 0], size)
            for j in range(size):
                uncertainty = dot(inverse + j * stride, inverse + j * stride, size - j)
                precision[self.order[j]] = 1 / uncertainty - self.penalty[j]
                score[self.order[j]] = self.departure[j] / uncertainty
                freedom += self.penalty[j] * uncertainty
            for term in range(n_terms):
                precision[term] = max(precision[term], self.floor)
                score[term] += precision[term] * self.means[term]
        return result, max(residual / max(freedom, 1), 1e-10 * squares / n_rows)
