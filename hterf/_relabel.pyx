"""Rewrites the sums of a node's rows, listed by `ids`, into what its sweep reads."""

from libc.stdint cimport uint32_t

from hterf._splitter cimport Search, Sums, start_search


cdef Sums set_pseudo_outcomes(
    Sums* sums, const uint32_t* ids, Py_ssize_t count, const uint32_t* row_of_id, Observed rows
) noexcept nogil:
    """The paper's Equation 2.9, without the factor common to the node. Returns the new total."""
    cdef double weight, dose, outcome, slope
    cdef double total = 0, mean_dose = 0, mean_outcome = 0, variance = 0, covariance = 0
    cdef Py_ssize_t i, row
    for i in range(count):
        row = row_of_id[ids[i]]
        weight, dose, outcome = rows.weight[row], rows.dose[row], rows.outcome[row]
        total += weight
        mean_dose += weight * dose
        mean_outcome += weight * outcome
        variance += weight * dose * dose
        covariance += weight * dose * outcome
    mean_dose, mean_outcome = mean_dose / total, mean_outcome / total
    variance -= total * mean_dose * mean_dose
    slope = (covariance - total * mean_dose * mean_outcome) / variance if variance > 0 else 0
    for i in range(count):
        row = row_of_id[ids[i]]
        weight, dose = rows.weight[row], rows.dose[row] - mean_dose
        outcome = dose * (rows.outcome[row] - mean_outcome - dose * slope)
        sums[ids[i]] = Sums(weight, 0, weight * outcome, 0)
    return Sums(total, 0, 0, 0)


cdef void centre_outcomes(
    Sums* sums, const uint32_t* ids, Py_ssize_t count, Search* search
) noexcept nogil:
    """Take each arm's mean off its outcomes, and start the search, whose `total` is set."""
    cdef Sums total = search.total
    cdef double treated_mean = total.treated_outcome / total.treated_weight
    cdef double control_mean = (
        total.control_outcome / total.control_weight if total.control_weight else 0
    )
    cdef double treated, control, treated_squares = 0, control_squares = 0
    cdef Sums* row
    cdef Py_ssize_t i
    for i in range(count):
        row = &sums[ids[i]]
        treated = row.treated_outcome - row.treated_weight * treated_mean
        control = row.control_outcome - row.control_weight * control_mean
        row.treated_outcome, row.control_outcome = treated, control
        treated_squares += treated * treated
        control_squares += control * control
    start_search(search, treated_squares, control_squares)
