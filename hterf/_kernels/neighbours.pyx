"""Finds the estimation rows behind the leaves of honest trees, which a forest does not store."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t

from hterf._kernels.traverse cimport TILE, Cells, Nodes, Walk, cells_of, route

import numpy as np


cdef class Members:
    """The estimation rows of a run of trees, ordered so that every node's rows are adjacent.

    `estimates` (trees, rows) is 1 for each tree's estimation rows, and otherwise 0. Nodes are
    numbered from the run's first root.
    """

    cdef readonly const int32_t[::1] jump
    cdef const uint8_t[::1] arm
    cdef const double[::1] weight
    cdef int32_t[::1] rows  # a node's are rows[end - size : end]
    cdef readonly int32_t[::1] size
    cdef int64_t[::1] end
    cdef readonly double[:, ::1] arm_weight  # (nodes, 2)

    def __init__(
        self, forest, Py_ssize_t first_tree, const uint8_t[:, ::1] estimates,
        const double[:, ::1] X, const uint16_t[:, ::1] codes,
        const uint8_t[::1] arm, const double[::1] weight,
    ):
        bounds = np.concatenate([forest.roots, [len(forest.jump)]])[first_tree:]
        run = slice(bounds[0], bounds[len(estimates)])
        cdef const int64_t[::1] roots = (bounds - run.start).astype(np.int64)
        cdef const int32_t[::1] feature = forest.feature[run]
        cdef const double[::1] threshold = forest.threshold[run]
        cdef const uint32_t[::1] set_start = forest.set_start[run], sets = forest.sets
        self.jump, self.arm, self.weight = forest.jump[run], arm, weight
        self.rows = np.empty(np.count_nonzero(estimates), np.int32)
        self.size = np.zeros(len(self.jump), np.int32)
        self.end = np.empty(len(self.jump), np.int64)
        self.arm_weight = np.zeros((len(self.jump), 2))

        cdef Nodes nodes = Nodes(&feature[0], &threshold[0], &self.jump[0], &set_start[0], &sets[0])
        cdef int32_t[::1] rows = np.empty(X.shape[0], np.int32), leaves = np.empty_like(rows)
        cdef Py_ssize_t tree, row, count, tile, first, i, n_walks, n_placed = 0
        cdef Walk walks[TILE]
        cdef Cells cells
        with nogil:
            cells = cells_of(X, codes, 0, X.shape[0])
            for tree in range(estimates.shape[0]):
                count = 0
                for row in range(X.shape[0]):
                    rows[count] = row
                    count += estimates[tree, row]
                for tile in range((count + TILE - 1) // TILE):
                    first = tile * TILE
                    n_walks = min(TILE, count - first)
                    for i in range(n_walks):
                        walks[i] = Walk(rows[first + i] * X.shape[1], roots[tree], first + i)
                    route(&nodes, &cells, walks, n_walks, &leaves[0], roots[tree + 1] - roots[tree])
                self.end[roots[tree]] = n_placed
                self.place(roots[tree], roots[tree + 1], &rows[0], &leaves[0], count)
                n_placed += count

    cdef void place(
        self, Py_ssize_t root, Py_ssize_t stop, const int32_t* rows, const int32_t* leaves,
        Py_ssize_t count,
    ) noexcept nogil:
        """A counting sort of one tree's rows. A node's `end` starts where its rows begin."""
        cdef Py_ssize_t i, node, left, arm
        for i in range(count):
            self.size[leaves[i]] += 1
            self.arm_weight[leaves[i], self.arm[rows[i]]] += self.weight[rows[i]]
        for node in range(stop - 1, root - 1, -1):
            left = node + self.jump[node]
            if left > node:
                self.size[node] = self.size[left] + self.size[left + 1]
                for arm in range(2):
                    self.arm_weight[node, arm] = (
                        self.arm_weight[left, arm] + self.arm_weight[left + 1, arm]
                    )
        for node in range(root, stop):
            left = node + self.jump[node]
            if left > node:
                self.end[left] = self.end[node]
                self.end[left + 1] = self.end[node] + self.size[left]
                self.end[node] += self.size[node]
        for i in range(count):
            self.rows[self.end[leaves[i]]] = rows[i]
            self.end[leaves[i]] += 1

    def rows_of(self, const int32_t[::1] nodes):
        """The rows of each of these nodes in turn."""
        cdef int32_t[::1] rows = np.empty(np.take(self.size, nodes).sum(), np.int32)
        cdef Py_ssize_t i, place, count = 0
        with nogil:
            for i in range(nodes.shape[0]):
                for place in range(self.end[nodes[i]] - self.size[nodes[i]], self.end[nodes[i]]):
                    rows[count] = self.rows[place]
                    count += 1
        return np.asarray(rows)


def mean_shares(
    const int32_t[::1] rows, const Py_ssize_t[::1] starts, const double[:, ::1] inverse_weight,
    const Py_ssize_t[:, ::1] used, const uint8_t[::1] arm, const double[::1] weight,
):
    """Each training row's share of its arm, averaged over the nodes that each query uses.

    Node k has rows[starts[k] : starts[k + 1]], and `inverse_weight` (nodes, 2) is 1 over their
    weight in each arm. `used` is (queries, trees). The result is sparse (data, indices, indptr).
    """
    cdef Py_ssize_t query, tree, place, row, node, count = 0, most = 1
    with nogil:
        for query in range(used.shape[0]):
            for tree in range(used.shape[1]):
                most += starts[used[query, tree] + 1] - starts[used[query, tree]]
    cdef double[::1] total = np.zeros(weight.shape[0]), means = np.empty(most)
    cdef int32_t[::1] found = np.empty(most, np.int32)
    cdef int32_t[::1] ends = np.zeros(used.shape[0] + 1, np.int32)
    with nogil:
        for query in range(used.shape[0]):
            for tree in range(used.shape[1]):
                node = used[query, tree]
                for place in range(starts[node], starts[node + 1]):
                    found[count] = row = rows[place]
                    count += total[row] == 0
                    total[row] += inverse_weight[node, arm[row]]
            for place in range(ends[query], count):
                row = found[place]
                means[place], total[row] = weight[row] * total[row] / used.shape[1], 0
            ends[query + 1] = count
    return np.array(means[:count]), np.array(found[:count]), np.asarray(ends)
