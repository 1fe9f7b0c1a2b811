"""One round of `hterf._learner.sparse_ridge` over its grid of priors.

Group g has the coefficients edges[g]:edges[g + 1]. A reading is the (2, coefficients)
precisions and scores.
"""

cimport cython
from libc.math cimport exp, log, sqrt
from libc.stdint cimport uint8_t

import numpy as np

cdef double LARGE = 1e100  # a product below it can take another factor


cdef inline void fill(double* values, Py_ssize_t count, double value) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        values[k] = value


@cython.final
cdef class Grid:
    """The posterior over ties and shapes, for one regression's groups."""

    cdef const Py_ssize_t[::1] edges
    cdef const double[:, ::1] profile, tie_precision, tie_score, rival
    cdef double[::1] sizes, product
    # (ties, groups, shapes) Bayes factors against coefficients that are all 0, over exp(top).
    cdef double[:, :, ::1] factors
    cdef double[::1] top
    # (groups, shapes + 1), the last for "all 0". The likelihood sums the factors over the ties.
    cdef double[:, ::1] likelihood, posterior

    def __init__(self, edges, profile, tie_precision, tie_score, rival):
        # The prior variances are profile x sizes. A tie adds its reading, and loses its rival.
        self.edges, self.profile = edges, profile
        self.tie_precision, self.tie_score, self.rival = tie_precision, tie_score, rival
        cdef Py_ssize_t n_groups = self.edges.shape[0] - 1, n_shapes = self.profile.shape[1]
        self.factors = np.empty((self.rival.shape[0], n_groups, n_shapes))
        self.likelihood = np.empty((n_groups, n_shapes + 1))
        self.posterior = np.empty((n_groups, n_shapes + 1))
        self.top, self.product = np.empty(n_groups), np.empty(n_shapes)

    def weigh(self, const double[:, ::1] reading, double[::1] sizes, const double[::1] ties):
        """Take in a reading. Returns the log of the sum of the Bayes factors, by these ties."""
        cdef Py_ssize_t tie, group, k, n_shapes = sizes.shape[0]
        cdef double top, highest = 0, total = 0, own
        cdef double* factors
        cdef double* likelihood
        self.sizes = sizes
        with nogil:
            for group in range(self.top.shape[0]):
                top, likelihood = 0, &self.likelihood[group, 0]
                for tie in range(ties.shape[0]):
                    factors = &self.factors[tie, group, 0]
                    fill(factors, n_shapes, log(ties[tie]) - self.rival[tie, group])
                    self.add_log_factors(reading, tie, group, factors)
                    for k in range(n_shapes):
                        top = max(top, factors[k])
                fill(likelihood, n_shapes, 0)
                for tie in range(ties.shape[0]):
                    factors = &self.factors[tie, group, 0]
                    for k in range(n_shapes):
                        factors[k] = exp(factors[k] - top)
                        likelihood[k] += factors[k]
                likelihood[n_shapes], self.top[group] = exp(-top), top
                highest = max(highest, top)
            for group in range(self.top.shape[0]):
                own = 0
                for k in range(n_shapes):
                    own += self.likelihood[group, k]
                total += own * exp(self.top[group] - highest)
        return highest + log(total + 1e-300)

    cdef void add_log_factors(
        self, const double[:, ::1] reading, Py_ssize_t tie, Py_ssize_t group, double* total
    ) noexcept nogil:
        """With prior variance v and s = 1 + precision v, each adds (score^2 v / s - log s) / 2."""
        cdef Py_ssize_t i, k, n_shapes = self.sizes.shape[0], end = self.edges[group + 1]
        cdef double* product = &self.product[0]  # of the s whose logs are still to be taken
        cdef const double* sizes = &self.sizes[0]
        cdef const double* profile
        cdef double precision, square, variance, spread, largest
        fill(product, n_shapes, 1)
        for i in range(self.edges[group], end):
            precision = reading[0, i] + self.tie_precision[tie, i]
            square, profile = (reading[1, i] + self.tie_score[tie, i]) ** 2 / 2, &self.profile[i, 0]
            for k in range(n_shapes):
                variance = profile[k] * sizes[k]
                spread = 1 + precision * variance
                total[k] += square * variance / spread
                product[k] *= spread
            largest = 0
            for k in range(n_shapes):
                largest += product[k]
            for k in range(n_shapes if largest > LARGE or i + 1 == end else 0):
                total[k] -= log(product[k]) / 2
                product[k] = 1

    def learn_chances(
        self, double[:, ::1] prior, const uint8_t[::1] kind, const double[::1] n_groups,
        double imagined_used, double imagined_shape, int n_steps,
    ):
        """Take EM steps on the (groups, shapes + 1) prior, in place.

        Each `kind` of group learns its own chance of "all 0", out of its `n_groups`, and all learn
        the shapes' shares together. Both counts start from imagined groups.
        """
        cdef double[:, ::1] posterior = self.posterior, likelihood = self.likelihood
        cdef double[::1] shapes = np.empty(prior.shape[1])
        cdef double used[2]
        cdef Py_ssize_t _, group, k, n_shapes = prior.shape[1] - 1
        cdef double total, chance
        with nogil:
            for _ in range(n_steps):
                shapes[:], used[0], used[1] = imagined_shape, imagined_used, imagined_used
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

    def responses(self, const double[:, ::1] reading, double[::1] tied):
        """(2, coefficients) r and m, where the posterior mean is r x score + m.

        Each tie's posterior number of groups is added to `tied`.
        """
        result = np.zeros((2, reading.shape[1]))
        cdef double[:, ::1] sums = result
        cdef Py_ssize_t tie, group, i, k, n_shapes = self.sizes.shape[0]
        cdef double[::1] terms = np.empty(n_shapes)
        cdef double* weights = &self.product[0]
        cdef const double* sizes = &self.sizes[0]
        cdef const double* profile
        cdef double precision, variance, total
        with nogil:
            for tie in range(tied.shape[0]):
                for group in range(self.top.shape[0]):
                    for k in range(n_shapes):
                        weights[k] = self.factors[tie, group, k] * (
                            self.posterior[group, k] / (self.likelihood[group, k] + 1e-300)
                        )
                        tied[tie] += weights[k]
                    for i in range(self.edges[group], self.edges[group + 1]):
                        precision = reading[0, i] + self.tie_precision[tie, i]
                        profile, total = &self.profile[i, 0], 0
                        for k in range(n_shapes):  # apart from their sum, these vectorise
                            variance = profile[k] * sizes[k]
                            terms[k] = weights[k] * variance / (1 + precision * variance)
                        for k in range(n_shapes):
                            total += terms[k]
                        sums[0, i] += total
                        sums[1, i] += total * self.tie_score[tie, i]
        return result

    def by_group(self, chances):
        """Each group's log Bayes factor under these chances, and its chance of not being 0."""
        marginal = np.asarray(self.top) + np.log(np.vecdot(np.asarray(self.likelihood), chances))
        return marginal, 1 - np.asarray(self.posterior)[:, self.posterior.shape[1] - 1]


def match_normal(
    const double[:, ::1] responses, const double[:] bare_precision, const double[:] precision,
    const double[:] diagonal, double least, bint damped, double[::1] means, double[::1] variances,
):
    """Set the normal prior that gives those posterior means, over the noise's variance.

    A coefficient leaves if its variance times its `diagonal` is no more than `least`.
    """
    cdef Py_ssize_t i
    cdef double shrinkage, variance
    for i in range(means.shape[0]):
        shrinkage = min(responses[0, i] * precision[i], 1 - 1e-10)
        variance = shrinkage / (1 - shrinkage) / bare_precision[i]
        # The mean belongs to this variance: with any other, the posterior stays between the two.
        means[i] = responses[1, i] / (1 - shrinkage)
        if damped:  # or columns that explain each other would leave and return together
            variance = sqrt(variance * max(variances[i], variance / 16))
        variances[i] = variance if variance * diagonal[i] > least else 0
        if not variances[i]:
            means[i] = 0
