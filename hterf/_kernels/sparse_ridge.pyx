"""Ridge regression whose penalties are learned, so that useless groups of terms drop out.

A group's coefficients are either all 0, or independent normals with variance
size x roughness^-decay, for one of a grid of shapes: sizes and decays. Each round takes what the
data say of every coefficient when its own prior is left out, averages its posterior mean over that
grid, and sets the normal prior that gives the same mean. The grid's weights are learned across
groups.

In any group, another regression on the same terms may have a given multiple of the coefficients.
Under such a tie, its reading is a second measurement of them.
"""

cimport cython
from libc.math cimport exp, log, pow, sqrt
from libc.string cimport memcpy

from hterf._kernels.ridge cimport Ridge

from collections import namedtuple

import numpy as np

DECAYS = np.array([2.0, 4.0, 12.0])  # as for a step, a smooth curve and a straight line
cdef const double[::1] decays = DECAYS

cdef enum:
    N_DECAYS = 3
    N_SIZES = 10
    N_SHAPES = N_DECAYS * N_SIZES
    ROUNDS = 5
    EM_STEPS = 3  # on the grid's weights, in each round

cdef double LEAST_SHRINKAGE = 0.01  # a coefficient that keeps less of its estimate becomes idle
cdef double PRIOR_USED = 1.0, PRIOR_UNUSED = 1.5  # imagined groups, for the chance of being used
cdef double PRIOR_SHAPES = 3.0  # imagined groups, spread evenly over the grid
cdef double LARGE = 1e100  # a product below it can take another factor

Solution = namedtuple("Solution", "coefficients constant reading used evidence")


cdef inline void fill(double* values, Py_ssize_t count, double value) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        values[k] = value


cdef inline double sum_of(const double* by_shape) noexcept nogil:
    cdef double even = 0, odd = 0  # two chains of additions overlap
    cdef Py_ssize_t k
    for k in range(0, N_SHAPES, 2):
        even, odd = even + by_shape[k], odd + by_shape[k + 1]
    return even + odd


@cython.final
cdef class SparseRidge:
    """Solves one set of equations after another, for the same groups."""

    cdef Ridge ridge
    cdef const Py_ssize_t[::1] edges
    cdef const double[::1] inflation, odds
    cdef Py_ssize_t n_groups, n_all, n_ties
    cdef double[:, ::1] profile  # (coefficients, shapes) prior variances, over the shape's size
    cdef double sizes[N_SHAPES]
    cdef double[:, ::1] reading
    cdef const double[:, ::1] other, no_reading  # the other regression's, if there is one
    cdef double[:, ::1] by_tie  # its multiple, which is 0 for the first; its chance; its groups

    cdef double chances[N_SHAPES + 1]  # of each shape, and last of "all 0"
    cdef double weights[N_SHAPES + 1]  # the chances before their last step
    # (ties, groups, shapes) Bayes factors against coefficients that are all 0, over exp(top).
    cdef double[:, :, ::1] factors
    cdef double[:, ::1] likelihood  # (groups, shapes + 1) their sums over the ties
    cdef double[::1] top, marginal  # (groups,); the latter is the likelihood under the weights

    cdef double learned_chances[N_SHAPES + 1]
    cdef double[::1] learned  # the prior's means and variances, and the ties' chances

    def __init__(self, edges, const double[::1] roughness, inflation, odds, n_dropped, multiples):
        cdef Py_ssize_t i, k, n_terms = roughness.shape[0]
        self.edges, self.inflation, self.odds = edges, inflation, odds
        self.n_groups, self.n_ties = self.odds.shape[0], 1 + len(multiples)
        self.n_all, self.ridge = self.n_groups + n_dropped, Ridge(n_terms)
        self.profile, self.no_reading = np.empty((n_terms, N_SHAPES)), np.zeros((3, n_terms))
        self.by_tie = np.array([[0.0, *multiples]] * 3)
        self.factors = np.empty((self.n_ties, self.n_groups, N_SHAPES))
        self.likelihood = np.empty((self.n_groups, N_SHAPES + 1))
        self.top, self.marginal = np.empty(self.n_groups), np.empty(self.n_groups)
        self.learned = np.empty(2 * n_terms + self.n_ties)
        for i in range(n_terms):
            for k in range(N_DECAYS):
                self.profile[i, k] = pow(roughness[i], -decays[k])
            for k in range(N_DECAYS, N_SHAPES):
                self.profile[i, k] = self.profile[i, k - N_DECAYS]

    def evidence_alone(self, z, double n_rows):
        self.reading, self.other = np.array([np.ones(len(z)), z]), self.no_reading
        self.set_sizes(n_rows, 1)
        self.by_tie[1, :] = 1.0 / self.n_ties
        return self.weigh()

    def learn(self, const double[:, ::1] moments, double n_rows, other=None):
        cdef Ridge ridge = self.ridge
        cdef Py_ssize_t i, n_terms = ridge.n_terms
        ridge.center(moments, n_rows)
        for i in range(n_terms):
            ridge.means[i], ridge.variances[i] = 0, 30 * self.profile[i, 0] / ridge.information
        for i in range(self.n_ties):
            self.by_tie[1, i] = self.imagined(i) / min(self.n_ties, 2)
        fill(self.chances, N_SHAPES, 1)
        self.chances[N_SHAPES] = N_SHAPES
        solution = self.solve(moments, other, ROUNDS)
        memcpy(&self.learned[0], ridge.means, 2 * n_terms * sizeof(double))
        memcpy(&self.learned[2 * n_terms], &self.by_tie[1, 0], self.n_ties * sizeof(double))
        self.learned_chances = self.chances
        return solution

    def refit(self, const double[:, ::1] moments, double n_rows, other=None):
        cdef Py_ssize_t n_terms = self.ridge.n_terms
        self.ridge.center(moments, n_rows)
        memcpy(self.ridge.means, &self.learned[0], 2 * n_terms * sizeof(double))
        memcpy(&self.by_tie[1, 0], &self.learned[2 * n_terms], self.n_ties * sizeof(double))
        self.chances = self.learned_chances
        return self.solve(moments, other, 1)

    cdef solve(self, const double[:, ::1] moments, other, int n_rounds):
        cdef Ridge ridge = self.ridge
        cdef Py_ssize_t i, group, n_terms = ridge.n_terms
        arrays = np.empty(n_terms), np.empty((3, n_terms)), np.empty(self.n_groups)
        cdef double[::1] coefficients = arrays[0], used = arrays[2]
        cdef double noise = 0, evidence = 0, constant = moments[n_terms, n_terms + 1], own
        self.reading = arrays[1]
        self.other = self.no_reading
        if other is not None:
            self.other = other
        with nogil:
            for i in range(n_rounds):
                noise = self.read()
                evidence = self.weigh()
                self.learn_chances()
                self.match_normal(i > 0)
                if i and evidence < 0:  # further rounds would only shrink what is not used
                    break
            ridge.solve()
            for i in range(n_terms):
                # A term that explains so small a share of one row's noise only slows the model.
                own = ridge.coefficients[i]
                coefficients[i] = own * (own * own * ridge.moments[i, i] > LEAST_SHRINKAGE * noise)
                constant -= moments[n_terms, i] * coefficients[i]
            for group in range(self.n_groups):
                own = self.likelihood[group, N_SHAPES] * self.weights[N_SHAPES]
                used[group] = 1 - own / self.marginal[group]
                own = self.top[group] + log(self.mean_likelihood(group))
                for i in range(self.edges[group], self.edges[group + 1]):
                    self.reading[2, i] = own
        return Solution(arrays[0], constant / ridge.information, arrays[1], arrays[2], evidence)

    cdef double read(self) except -1 nogil:
        """Take a reading under the present prior. Returns the noise's variance."""
        cdef Py_ssize_t i
        self.ridge.solve()
        cdef double noise = self.ridge.leave_out_priors()
        for i in range(self.ridge.n_terms):
            self.reading[0, i] = self.ridge.precision[i] / (noise * self.inflation[i])
            self.reading[1, i] = self.ridge.score[i] / (noise * self.inflation[i])
        self.set_sizes(self.ridge.squares / noise, noise / self.ridge.information)
        return noise

    cdef void set_sizes(self, double total, double unit) noexcept nogil:
        """From just detectable up to the `total` of squares, over the noise's variance."""
        cdef Py_ssize_t k
        cdef double ratio = pow(max(total / 2, 10), 1.0 / (N_SIZES - 1))
        for k in range(N_SHAPES):
            self.sizes[k] = 2 * unit if k < N_DECAYS else ratio * self.sizes[k - N_DECAYS]

    cdef double imagined(self, Py_ssize_t tie) noexcept nogil:
        """Groups with this tie. No tie starts as likely as all the multiples together."""
        return 1.0 / (self.n_ties - 1) if tie else 1.0

    cdef double weigh(self) noexcept nogil:
        """Fill the factors. Returns the log of their mean over shapes and all the groups."""
        cdef Py_ssize_t tie, group, k
        cdef double top, highest = 0, total = 0, rival
        cdef double* factors
        cdef double* likelihood
        for group in range(self.n_groups):
            top, likelihood = 0, &self.likelihood[group, 0]
            for tie in range(self.n_ties):
                factors = &self.factors[tie, group, 0]
                rival = self.other[2, self.edges[group]] if tie else 0  # a tie replaces its prior
                fill(factors, N_SHAPES, log(self.by_tie[1, tie] * self.odds[group]) - rival)
                self.add_log_factors(self.by_tie[0, tie], group, factors)
                for k in range(N_SHAPES):
                    top = max(top, factors[k])
            fill(likelihood, N_SHAPES, 0)
            for tie in range(self.n_ties):
                factors = &self.factors[tie, group, 0]
                for k in range(N_SHAPES):
                    factors[k] = exp(factors[k] - top)
                    likelihood[k] += factors[k]
            likelihood[N_SHAPES], self.top[group] = exp(-top), top
            highest = max(highest, top)
        for group in range(self.n_groups):
            total += sum_of(&self.likelihood[group, 0]) * exp(self.top[group] - highest)
        return highest + log(total / (N_SHAPES * self.n_all) + 1e-300)

    cdef void add_log_factors(
        self, double multiple, Py_ssize_t group, double* total
    ) noexcept nogil:
        """With prior variance v and s = 1 + precision v, each adds (score^2 v / s - log s) / 2."""
        cdef Py_ssize_t i, k, end = self.edges[group + 1]
        cdef double product[N_SHAPES]  # of the s whose logs are still to be taken
        cdef const double* profile
        cdef double precision, square, variance, spread
        fill(product, N_SHAPES, 1)
        for i in range(self.edges[group], end):
            precision = self.reading[0, i] + multiple * multiple * self.other[0, i]
            square = (self.reading[1, i] + multiple * self.other[1, i]) ** 2 / 2
            profile = &self.profile[i, 0]
            for k in range(N_SHAPES):
                variance = profile[k] * self.sizes[k]
                spread = 1 + precision * variance
                total[k] += square * variance / spread
                product[k] *= spread
            if i + 1 == end or product[N_SHAPES - N_DECAYS] > LARGE:  # that shape is the widest
                for k in range(N_SHAPES):
                    total[k] -= log(product[k]) / 2
                    product[k] = 1

    cdef double mean_likelihood(self, Py_ssize_t group) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t k
        for k in range(N_SHAPES + 1):
            total += self.likelihood[group, k] * self.chances[k]
        return total

    cdef void learn_chances(self) noexcept nogil:
        """EM steps. Dropped groups count as unused, or the luckiest would seem the rule."""
        cdef double counts[N_SHAPES]
        cdef Py_ssize_t _, group, k
        cdef double used, scale
        for _ in range(EM_STEPS):
            memcpy(self.weights, self.chances, sizeof(self.weights))
            fill(counts, N_SHAPES, 0)
            for group in range(self.n_groups):
                self.marginal[group] = self.mean_likelihood(group)
                scale = 1 / self.marginal[group]
                for k in range(N_SHAPES):
                    counts[k] += self.likelihood[group, k] * self.weights[k] * scale
            used = (sum_of(counts) + PRIOR_USED) / (self.n_all + PRIOR_USED + PRIOR_UNUSED)
            scale = used / (sum_of(counts) + PRIOR_SHAPES)
            for k in range(N_SHAPES):
                self.chances[k] = scale * (counts[k] + PRIOR_SHAPES / <int>N_SHAPES)
            self.chances[N_SHAPES] = 1 - used

    cdef void match_normal(self, bint damped) noexcept nogil:
        """Set the normal prior that gives each posterior mean, and learn the ties' chances."""
        cdef Py_ssize_t tie, group, i, k
        cdef double* posterior
        cdef double scale, total = 0
        for tie in range(self.n_ties):
            self.by_tie[2, tie] = self.imagined(tie)
        for group in range(self.n_groups):
            scale = 1 / self.marginal[group]
            for tie in range(self.n_ties):
                posterior = &self.factors[tie, group, 0]
                for k in range(N_SHAPES):
                    posterior[k] *= self.weights[k] * scale
                self.by_tie[2, tie] += sum_of(posterior)
            for i in range(self.edges[group], self.edges[group + 1]):
                self.match_coefficient(group, i, damped)
        for tie in range(self.n_ties):
            total += self.by_tie[2, tie]
        for tie in range(self.n_ties):
            self.by_tie[1, tie] = self.by_tie[2, tie] / total

    cdef void match_coefficient(self, Py_ssize_t group, Py_ssize_t i, bint damped) noexcept nogil:
        """Its posterior mean is response x score + offset."""
        cdef Py_ssize_t tie, k
        cdef double terms[N_SHAPES]
        cdef const double* profile = &self.profile[i, 0]
        cdef const double* posterior
        cdef double multiple, precision, variance, response = 0, offset = 0
        for tie in range(self.n_ties):
            multiple, posterior = self.by_tie[0, tie], &self.factors[tie, group, 0]
            precision = self.reading[0, i] + multiple * multiple * self.other[0, i]
            for k in range(N_SHAPES):  # apart from their sum, these vectorise
                variance = profile[k] * self.sizes[k]
                terms[k] = posterior[k] * variance / (1 + precision * variance)
            variance = sum_of(terms)
            response, offset = response + variance, offset + variance * multiple * self.other[1, i]
        cdef double shrinkage = min(response * self.reading[0, i], 1 - 1e-10)
        variance = shrinkage / (1 - shrinkage) / self.ridge.precision[i]
        if damped:  # or columns that explain each other would leave and return together
            variance = sqrt(variance * max(self.ridge.variances[i], variance / 16))
        cdef bint active = variance * self.ridge.moments[i, i] > LEAST_SHRINKAGE
        self.ridge.variances[i] = variance if active else 0
        # The mean belongs to the undamped variance: with any other, the posterior stays between.
        self.ridge.means[i] = offset / (1 - shrinkage) if active else 0
