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

cdef enum Coding:  # how much of a split's set the rows can need
    PLAIN  # none: every code is PRESENT
    NARROW  # its first word
    WIDE

ctypedef struct Cells:
    const double* values  # row-major
    const uint16_t* codes
    Coding coding

ctypedef struct Walk:
    int64_t row_start  # the row's first cell
    int32_t node
    int32_t slot  # where its leaf goes


cdef inline Cells cells_of(
    const double[:, ::1] X, const uint16_t[:, ::1] codes, Py_ssize_t begin, Py_ssize_t end
) noexcept nogil:
    """For walks of the rows begin..end."""
    cdef Cells cells
    cdef uint16_t bits = 0
    cdef Py_ssize_t cell
    cells.values, cells.codes = &X[0, 0], NULL
    if codes is not None:
        cells.codes = &codes[0, 0]
        for cell in range(begin * X.shape[1], end * X.shape[1]):
            bits |= cells.codes[cell]
    cells.coding = WIDE if bits >= 32 else NARROW if bits else PLAIN
    return cells


cdef inline Py_ssize_t step(
    const Nodes* nodes, const Cells* cells, int64_t row_start, Py_ssize_t node, Coding coding
) noexcept nogil:
    """The child that a row goes to. A leaf leads to itself."""
    cdef int64_t cell = row_start + nodes.feature[node]
    cdef uint32_t code, right = cells.values[cell] > nodes.threshold[node]
    cdef int32_t jump = nodes.jump[node]
    if coding == NARROW:
        right |= nodes.sets[nodes.set_start[node]] >> cells.codes[cell] & 1
    elif coding == WIDE:
        # A leaf's set is one word long, whatever the levels of the column that it names.
        code = cells.codes[cell] & <uint32_t>(-jump >> 31)
        right |= nodes.sets[nodes.set_start[node] + (code >> 5)] >> (code & 31) & 1
    return node + jump + right


cdef void route(
    const Nodes* nodes, const Cells* cells, Walk* walks, Py_ssize_t count, int32_t* leaves,
    Py_ssize_t tree_size,
) noexcept nogil
