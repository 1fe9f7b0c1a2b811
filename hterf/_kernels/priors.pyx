"""The loops of `hterf._learner.sparse_ridge` over its grid of priors.

`precision` and `score` are (ties, coefficients), and `grid` has the (coefficients, shapes) prior
variances. Group g has the coefficients edges[g]:edges[g + 1].
"""

from libc.math cimport log
from libc.stdint cimport uint8_t

import numpy as np

cdef double LARGE = 1e100  # a product below it can take another factor


def log_factors(
    const double[:, ::1] precision, const double[:, ::1] score, const double[:, ::1] grid,
    const Py_ssize_t[::1] edges,
):
    """(ties, groups, shapes) log Bayes factors against coefficients that are all 0.

    With prior variance v and s = 1 + precision v, a coefficient adds (score^2 v / s - log s) / 2.
    """
    cdef Py_ssize_t tie, group, i, k, n_shapes = grid.shape[1]
    cdef double[:, :, ::1] result = np.zeros((len(precision), len(edges) - 1, n_shapes))
    cdef double[::1] product = np.ones(n_shapes)  # of the s whose logs are still to be taken
    cdef double* total
    cdef double spread, own_precision, square, largest
    with nogil:
        for tie in range(result.shape[0]):
            for group in range(result.shape[1]):
                total = &result[tie, group, 0]
                for i in range(edges[group], edges[group + 1]):
                    own_precision, square, largest = precision[tie, i], score[tie, i] ** 2, 0
                    for k in range(n_shapes):
                        spread = 1 + own_precision * grid[i, k]
                        total[k] += square * grid[i, k] / spread / 2
                        product[k] *= spread
                    for k in range(n_shapes):
                        largest += product[k]
                    for k in range(n_shapes if largest > LARGE or i + 1 == edges[group + 1] else 0):
                        total[k] -= log(product[k]) / 2
                        product[k] = 1
    return np.asarray(result)


def responses(
    const double[:, ::1] precision, const double[:, :, ::1] weights, const double[:, ::1] grid,
    const Py_ssize_t[::1] edges,
):
    """(ties, coefficients) posterior variances v / s, summed over the shapes by weight."""
    cdef double[:, ::1] result = np.empty_like(precision)
    cdef Py_ssize_t tie, group, i, k
    cdef double total
    with nogil:
        for tie in range(weights.shape[0]):
            for group in range(weights.shape[1]):
                for i in range(edges[group], edges[group + 1]):
                    total = 0
                    for k in range(grid.shape[1]):
                        total += (
                            weights[tie, group, k] * grid[i, k]
                            / (1 + precision[tie, i] * grid[i, k])
                        )
                    result[tie, i] = total
    return np.asarray(result)


def learn_chances(
    const double[:, ::1] likelihood, double[:, ::1] prior, const uint8_t[::1] kind,
    const double[::1] n_groups, double imagined_used, double imagined_shape, int n_steps,
):
    """Take EM steps on the (groups, shapes + 1) prior, in place, and return the last posterior.

    The last column is for "all 0". Each `kind` of group learns its own chance of that, out of its
    `n_groups`, and all learn the shapes' shares together. Both counts start from imagined groups.
    """
    cdef double[:, ::1] posterior = np.empty_like(prior)
    cdef double[::1] shapes = np.empty(prior.shape[1]), used = np.empty_like(n_groups)
    cdef Py_ssize_t _, group, k, n_shapes = prior.shape[1] - 1
    cdef double total, chance
    with nogil:
        for _ in range(n_steps):
            shapes[:], used[:] = imagined_shape, imagined_used
            for group in range(prior.shape[0]):
                total = 0
                for k in range(n_shapes + 1):
                    total += likelihood[group, k] * prior[group, k]
                for k in range(n_shapes + 1):
                    posterior[group, k] = likelihood[group, k] * prior[group, k] / total
                    shapes[k] += posterior[group, k]
                used[kind[group]] += 1 - posterior[group, n_shapes]
            total = 0
            for k in range(n_shapes):
                total += shapes[k]
            for group in range(prior.shape[0]):
                chance = used[kind[group]] / n_groups[kind[group]]
                for k in range(n_shapes):
                    prior[group, k] = chance / total * shapes[k]
                prior[group, n_shapes] = 1 - chance
    return np.asarray(posterior)
