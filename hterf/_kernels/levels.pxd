from hterf._splitter cimport Search


cdef void search_levels(Search* search) noexcept nogil
