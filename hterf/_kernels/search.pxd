cimport cython
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from hterf._kernels.flags cimport Octet
from hterf._kernels.partition cimport Layout, Part
from hterf._splitter cimport Column, Search, Tally


cpdef enum Role:  # bits
    SPLITS = 1
    ESTIMATES = 2

cdef enum:
    MOST_WAITING = 32  # parts in memory; each has at most half the rows of the one before

ctypedef struct Run:
    # Neighbours in a column's order that go to the same child.
    uint32_t begin
    uint32_t end
    bint right


@cython.final
cdef class Searcher:
    cdef const uint32_t[:, ::1] order
    cdef const uint8_t[:, ::1] flags
    cdef const uint32_t[::1] missing_rank
    cdef const int32_t[::1] n_levels, flag
    cdef const uint8_t[::1] n_lists, treated, cancelled
    cdef const double[::1] outcome, weight, dose
    cdef Py_ssize_t max_features, min_leaf, most_ids, most_lists
    cdef double min_share
    cdef bint two_arms, gradient

    cdef list buffers
    cdef Search search
    cdef Layout layout
    cdef Part root
    cdef uint32_t* drawn
    cdef uint32_t* id_of_row
    cdef uint32_t* draw  # the slots, in the order of search
    cdef Octet* octets
    cdef uint8_t* summed  # whether each octet is this node's
    cdef Run* runs
    cdef Py_ssize_t n_runs
    cdef uint64_t random_state

    cdef void* allocate(self, Py_ssize_t count, Py_ssize_t size) except NULL
    cdef reserve(self, Py_ssize_t n_ids, usable)
    cdef void number_rows(self, const uint8_t* roles) noexcept nogil
    cdef Part plant(self, const uint8_t* roles, const uint8_t* usable, uint64_t seed) noexcept nogil
    cdef Tally least_child(self, Tally tally) noexcept nogil
    cdef bint find_split(self, const Part* part) noexcept nogil
    cdef Column column_of(self, const Part* part, Py_ssize_t index) noexcept nogil
    cdef bint search_sorted(self, const Part* part, Py_ssize_t index) noexcept nogil
    cdef bint search_flag(self, const Part* part, Py_ssize_t index) noexcept nogil
    cdef Column describe_split(self, const Part* part) noexcept nogil
