"""Rewrites the sums of a node's rows into what its sweep reads."""

from hterf._kernels.simd cimport Lanes, choose_instruction_set, lanes_add, lanes_load, lanes_store
from hterf._splitter cimport Sums, start_search


cdef extern from * nogil:
    """
    #include "simd.h"
    DISPATCHED(hterf_center)
    """
    void hterf_center_dispatched(void* job)

choose_instruction_set()

ctypedef struct Centering:
    const Part* part
    Search* search


cdef void set_pseudo_outcomes(const Part* part, Observed rows) noexcept nogil:
    """The paper's Equation 2.9, without the factor common to the node."""
    cdef double weight, dose, outcome, slope
    cdef double total = 0, mean_dose = 0, mean_outcome = 0, variance = 0, covariance = 0
    cdef Py_ssize_t i, row
    for i in range(part.n_rows):
        row = part.rows[i]
        weight, dose, outcome = rows.weight[row], rows.dose[row], rows.outcome[row]
        total += weight
        mean_dose += weight * dose
        mean_outcome += weight * outcome
        variance += weight * dose * dose
        covariance += weight * dose * outcome
    mean_dose, mean_outcome = mean_dose / total, mean_outcome / total
    variance -= total * mean_dose * mean_dose
    slope = (covariance - total * mean_dose * mean_outcome) / variance if variance > 0 else 0
    for i in range(part.n_rows):
        row = part.rows[i]
        weight, dose = rows.weight[row], rows.dose[row] - mean_dose
        outcome = dose * (rows.outcome[row] - mean_outcome - dose * slope)
        part.sums[i] = Sums(weight, 0, weight * outcome, 0)


cdef inline Sums total_of(const Sums* sums, Py_ssize_t count) noexcept nogil:
    cdef Sums total = Sums(0, 0, 0, 0)
    cdef Lanes even = lanes_load(&total), odd = even  # two chains of additions overlap
    cdef Py_ssize_t i
    for i in range(0, count - 1, 2):
        even = lanes_add(even, lanes_load(&sums[i]))
        odd = lanes_add(odd, lanes_load(&sums[i + 1]))
    if count & 1:
        even = lanes_add(even, lanes_load(&sums[count - 1]))
    lanes_store(&total, lanes_add(even, odd))
    return total


cdef inline void center_row(Sums* row, const double* means, double* squares) noexcept nogil:
    row.treated_outcome -= row.treated_weight * means[0]
    row.control_outcome -= row.control_weight * means[1]
    squares[0] += row.treated_outcome * row.treated_outcome
    squares[1] += row.control_outcome * row.control_outcome


cdef void center_undispatched "hterf_center"(void* job) noexcept nogil:
    cdef Part part = (<Centering*>job).part[0]
    cdef Search* search = (<Centering*>job).search
    cdef Sums total = total_of(part.sums, part.n_rows)
    cdef double[2] means = [
        total.treated_outcome / total.treated_weight,
        total.control_outcome / total.control_weight if total.control_weight else 0,
    ]
    cdef double[2] even = [0, 0], odd = [0, 0]
    cdef Py_ssize_t i
    for i in range(0, part.n_rows - 1, 2):
        center_row(&part.sums[i], means, even)
        center_row(&part.sums[i + 1], means, odd)
    if part.n_rows & 1:
        center_row(&part.sums[part.n_rows - 1], means, even)
    search.total, search.tally = total, part.tally
    start_search(search, even[0] + odd[0], even[1] + odd[1])


cdef void center_outcomes(const Part* part, Search* search) noexcept nogil:
    """Take each arm's mean off its outcomes, and start the search."""
    cdef Centering job = Centering(part, search)
    hterf_center_dispatched(&job)
