from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t


cdef enum:
    # A cell's code is its bit in a split's set: level k of a category has FIRST_LEVEL + k.
    PRESENT = 0
    MISSING = 1
    FIRST_LEVEL = 2
    # The first two words of `sets` serve every split on an ordered column.
    MISSING_LEFT = 0
    MISSING_RIGHT = 1
    TILE = 256  # walks in flight

ctypedef struct Nodes:
    const int32_t* feature
    const double* threshold
    const int32_t* jump
    const uint32_t* set_start
    const uint32_t* sets

ctypedef struct Cells:
    # Row-major. `codes` is NULL when every code would be PRESENT.
    const double* values
    const uint16_t* codes

ctypedef struct Walk:
    int64_t row_start  # the row's first cell
    int32_t node
    int32_t slot  # where its leaf goes


cdef inline Cells cells_of(const double[:, ::1] X, const uint16_t[:, ::1] codes) noexcept nogil:
    cdef Cells cells
    cells.values, cells.codes = &X[0, 0], NULL
    if codes is not None:
        cells.codes = &codes[0, 0]
    return cells


cdef inline Py_ssize_t step(
    const Nodes* nodes, const Cells* cells, int64_t row_start, Py_ssize_t node, bint coded
) noexcept nogil:
    """The child that a row goes to. A leaf leads to itself."""
    cdef int64_t cell = row_start + nodes.feature[node]
    cdef uint32_t code, right = cells.values[cell] > nodes.threshold[node]
    cdef int32_t jump = nodes.jump[node]
    if coded:
        # A leaf's set is one word long, whatever the levels of the column that it names.
        code = cells.codes[cell] & <uint32_t>(-jump >> 31)
        right |= nodes.sets[nodes.set_start[node] + (code >> 5)] >> (code & 31) & 1
    return node + jump + right


cdef void route(
    const Nodes* nodes, const Cells* cells, Walk* walks, Py_ssize_t count, int32_t* leaves
) noexcept nogil
