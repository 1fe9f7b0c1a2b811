"""Exact path-dependent TreeSHAP, by quadrature, for a tile of rows at a time.

Take a leaf of value v. For each column j on its path, let z_j be the share of the training rows
that follow the path at j's splits, and o_j be 1 if the row follows it at all of them, else 0.
Shapley's weights are Beta integrals, so the leaf gives column i

    v (o_i - z_i) x the integral over 0 < t < 1 of the product over j != i of f_j(t),

with f_j(t) = z_j + (o_j - z_j) t. That is a polynomial, so Gauss-Legendre points integrate it
exactly. Going down, `product` gathers every f_j at those points. Coming up, `total` sums
v x product over the leaves below, and an edge on column i credits i with the integral of
total x the edge's change in (o_i - z_i) / f_i. Along a path those changes telescope to the
formula. Every factor lies in (0, 1], so nothing overflows or cancels however deep the tree.
"""

from libc.stdint cimport int32_t, uint16_t, uint32_t
from libc.string cimport memcpy

from hterf._kernels.traverse cimport PLAIN, WIDE, Cells, Nodes, step

import numpy as np


cdef extern from * nogil:
    """
    #include "simd.h"
    DISPATCHED(hterf_explain)
    """
    void hterf_explain_dispatched(void* job)
    void choose_instruction_set()

choose_instruction_set()

cdef enum:
    TILE = 64  # rows

ROWS_PER_TILE = TILE

ctypedef struct Edge:
    # The edge into a node of the current path. The root's stands for "no split yet".
    int32_t node
    int32_t column
    int32_t earlier  # the depth of the previous edge on this column, or 0
    double share  # of the parent's rows
    double z

ctypedef struct Change:
    # Across an edge, at one point: for a row that still follows the path, and one that leaves it.
    double inverse  # 1 / f, where o = 1
    double factor_stays, factor_leaves  # the ratio of f
    double credit_stays, credit_leaves  # the point's weight x the difference in (o - z) / f

ctypedef struct Job:
    Nodes nodes
    const int32_t* cover
    const double* value
    const int32_t* roots
    Py_ssize_t n_trees
    const double* points
    const double* weights  # Gauss-Legendre's, over 1 - t
    Py_ssize_t n_points
    Edge* path  # (depths,)
    Change* changes  # (depths, points)
    int32_t* latest  # (columns,) the depth of the path's last edge on each column, or 0
    Py_ssize_t width
    # The last axis of all that follows is the tile's rows.
    Cells cells  # (columns,)
    double* credit  # (columns,)
    int32_t* children  # (depths,) where each row goes from the node
    double* follows  # (depths,) o
    double* product  # (depths, points)
    double* total  # (depths, points)


cdef inline void route_rows(Job* job, int32_t depth, Py_ssize_t width) noexcept nogil:
    cdef int32_t children[TILE]
    cdef int32_t node = job.path[depth].node
    # The tile is stored by column, and `step` adds the column to the row's start.
    cdef Py_ssize_t row, start = job.nodes.feature[node] * (width - 1)
    if job.cells.codes:
        for row in range(width):
            children[row] = step(&job.nodes, &job.cells, start + row, node, WIDE)
    else:
        for row in range(width):
            children[row] = step(&job.nodes, &job.cells, start + row, node, PLAIN)
    memcpy(job.children + depth * width, children, width * sizeof(int32_t))


cdef inline void enter(Job* job, int32_t depth, int32_t node, Py_ssize_t width) noexcept nogil:
    """Put a child of the node at `depth - 1` on the path."""
    cdef int32_t parent = job.path[depth - 1].node, column = job.nodes.feature[parent]
    cdef int32_t earlier = job.latest[column]
    cdef double share = job.cover[node] / <double>job.cover[parent]
    cdef double z_before = job.path[earlier].z, z = z_before * share, t, f, inverse, before, scale
    cdef Py_ssize_t point, row
    job.path[depth], job.latest[column] = Edge(node, column, earlier, share, z), depth
    for point in range(job.n_points):
        t, before = job.points[point], job.changes[earlier * job.n_points + point].inverse
        f = z + (1 - z) * t
        inverse, scale = 1 / f, job.weights[point] * before
        # The differences in (o - z) / f are simplified, so that they lose no digits.
        job.changes[depth * job.n_points + point] = Change(
            inverse, f * before, z * (1 - t) * before,
            scale * (1 - t) * (z_before - z) * inverse, -scale,
        )
    cdef const int32_t* child = job.children + (depth - 1) * width
    cdef const double* was = job.follows + earlier * width
    cdef double* now = job.follows + depth * width
    for row in range(width):
        now[row] = pick(child[row] == node, was[row], 0)


cdef inline double pick(bint condition, double one, double other) noexcept nogil:
    """Both are loaded first, so this compiles to a blend."""
    return one if condition else other


cdef inline double factor(Change change, double share, double was, double now) noexcept nogil:
    return pick(now != 0, change.factor_stays, pick(was != 0, change.factor_leaves, share))


cdef inline void descend(Job* job, int32_t depth, Py_ssize_t width) noexcept nogil:
    """Carry `product` across the edge into a node that splits."""
    cdef Edge edge = job.path[depth]
    cdef const double* was = job.follows + edge.earlier * width
    cdef const double* now = job.follows + depth * width
    cdef double* product = job.product
    cdef double* total = job.total
    cdef Py_ssize_t point, row, here, level = job.n_points * width
    cdef Change change
    for point in range(job.n_points):
        change, here = job.changes[depth * job.n_points + point], depth * level + point * width
        for row in range(width):
            product[here + row] = product[here - level + row] * factor(
                change, edge.share, was[row], now[row]
            )
            total[here + row] = 0


cdef inline void ascend(Job* job, int32_t depth, Py_ssize_t width, bint leaf) noexcept nogil:
    """Credit the edge's column, add the node's `total` to its parent's, and leave the path."""
    cdef Edge edge = job.path[depth]
    cdef const double* was = job.follows + edge.earlier * width
    cdef const double* now = job.follows + depth * width
    cdef const double* product = job.product
    cdef double* total = job.total
    cdef double* credit = job.credit + edge.column * width
    cdef double below, value = job.value[edge.node]
    cdef Py_ssize_t point, row, here, level = job.n_points * width
    cdef Change change
    for point in range(job.n_points):
        change, here = job.changes[depth * job.n_points + point], depth * level + point * width
        for row in range(width):
            if leaf:
                below = product[here - level + row] * value
                below *= factor(change, edge.share, was[row], now[row])
            else:
                below = total[here + row]
            total[here - level + row] += below
            credit[row] += below * pick(
                now[row] != 0, change.credit_stays, pick(was[row] != 0, change.credit_leaves, 0)
            )
    job.latest[edge.column] = edge.earlier


cdef inline void explain_tile(Job job, Py_ssize_t width) noexcept nogil:
    """Visit every edge depth first. The path is the stack, so depth costs no C stack."""
    cdef Py_ssize_t tree
    cdef int32_t depth, node, parent
    for tree in range(job.n_trees):
        node, depth = job.roots[tree], 0
        job.path[0] = Edge(node, 0, 0, 1, 1)
        if not job.nodes.jump[node]:
            continue
        route_rows(&job, 0, width)
        node += job.nodes.jump[node]
        while depth >= 0:
            depth += 1
            enter(&job, depth, node, width)
            if job.nodes.jump[node]:
                descend(&job, depth, width)
                route_rows(&job, depth, width)
                node += job.nodes.jump[node]
                continue
            ascend(&job, depth, width, True)
            depth -= 1
            while depth >= 0:
                parent = job.path[depth].node
                if node == parent + job.nodes.jump[parent]:
                    node += 1
                    break
                if depth:
                    ascend(&job, depth, width, False)
                node, depth = parent, depth - 1


cdef void explain_undispatched "hterf_explain"(void* address) noexcept nogil:
    cdef Job* job = <Job*>address
    if job.width == TILE:  # a constant width unrolls the loops
        explain_tile(job[0], TILE)
    else:
        explain_tile(job[0], job.width)


cdef class Explainer:
    """A forest of one output, and the bounds on its paths."""

    cdef const int32_t[::1] roots, feature, jump, cover
    cdef const uint32_t[::1] set_start, sets
    cdef const double[::1] threshold, value
    cdef readonly Py_ssize_t most_splits, most_columns

    def __init__(self, forest, Py_ssize_t n_columns):
        self.roots, self.feature, self.jump = forest.roots, forest.feature, forest.jump
        self.set_start, self.sets, self.cover = forest.set_start, forest.sets, forest.cover
        self.threshold, self.value = forest.threshold, forest.value.reshape(len(forest.jump))
        self.measure(n_columns)

    cdef measure(self, Py_ssize_t n_columns):
        """Find the most splits, and the most distinct columns, on any path."""
        cdef int32_t[::1] uses = np.zeros(n_columns, np.int32)
        cdef int32_t[::1] pending = np.empty(self.jump.shape[0] + 1, np.int32)
        cdef Py_ssize_t tree, count, n_splits = 0, n_distinct = 0
        cdef int32_t node
        with nogil:
            for tree in range(self.roots.shape[0]):
                pending[0], count = self.roots[tree], 1
                while count:
                    count -= 1
                    node = pending[count]
                    if node < 0:  # ~node has been explored
                        uses[self.feature[~node]] -= 1
                        n_splits -= 1
                        n_distinct -= uses[self.feature[~node]] == 0
                    elif self.jump[node]:
                        n_splits += 1
                        n_distinct += uses[self.feature[node]] == 0
                        uses[self.feature[node]] += 1
                        self.most_splits = max(self.most_splits, n_splits)
                        self.most_columns = max(self.most_columns, n_distinct)
                        pending[count], pending[count + 1] = ~node, node + self.jump[node]
                        pending[count + 2] = pending[count + 1] + 1
                        count += 3

    def add_values(
        self, const double[:, ::1] X, const uint16_t[:, ::1] codes,
        const double[::1] points, const double[::1] weights, double[:, ::1] values,
    ):
        """Add the forest's SHAP values to `values`, given a quadrature rule on (0, 1)."""
        cdef Py_ssize_t n_rows = X.shape[0], n_columns = X.shape[1], n_points = points.shape[0]
        cdef Py_ssize_t n_depths = self.most_splits + 1, begin = 0, width, row, column, cell
        cdef Py_ssize_t widest = min(TILE, n_rows)
        cdef bint coded = codes is not None
        cdef double[::1] tile_X = aligned_zeros(n_columns * widest)
        cdef double[::1] credit = aligned_zeros(n_columns * widest)
        cdef uint16_t[::1] tile_codes = np.zeros(n_columns * widest, np.uint16)
        cdef int32_t[::1] children = np.zeros(n_depths * widest, np.int32)
        cdef double[::1] follows = aligned_zeros(n_depths * widest)
        cdef double[::1] product = aligned_zeros(n_depths * n_points * widest)
        cdef double[::1] total = aligned_zeros(n_depths * n_points * widest)
        cdef double[::1] path = np.empty(n_depths * sizeof(Edge) // sizeof(double))
        cdef double[::1] changes = np.ones(n_depths * n_points * sizeof(Change) // sizeof(double))
        cdef double[::1] tilted = np.divide(weights, np.subtract(1, points))
        cdef int32_t[::1] latest = np.zeros(n_columns, np.int32)
        cdef Job job = Job(
            Nodes(
                &self.feature[0], &self.threshold[0], &self.jump[0],
                &self.set_start[0], &self.sets[0],
            ),
            &self.cover[0], &self.value[0], &self.roots[0], self.roots.shape[0],
            &points[0], &tilted[0], n_points,
            <Edge*>&path[0], <Change*>&changes[0], &latest[0], widest,
            Cells(&tile_X[0], &tile_codes[0], WIDE),
            &credit[0], &children[0], &follows[0], &product[0], &total[0],
        )
        if not coded:
            job.cells.codes = NULL
        with nogil:
            while begin < n_rows:
                width = job.width = min(TILE, n_rows - begin)
                follows[:width] = 1
                product[:n_points * width] = 1
                credit[:] = 0
                for row in range(width):
                    for column in range(n_columns):
                        cell = column * width + row
                        tile_X[cell] = X[begin + row, column]
                        tile_codes[cell] = codes[begin + row, column] if coded else 0
                hterf_explain_dispatched(&job)
                for row in range(width):
                    for column in range(n_columns):
                        values[begin + row, column] += credit[column * width + row]
                begin += width


cdef aligned_zeros(Py_ssize_t size):
    """Zeros that start on a cache line, so that no vector straddles two."""
    padded = np.zeros(size + 7)
    return padded[-padded.ctypes.data % 64 // 8:]
