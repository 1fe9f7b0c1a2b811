"""Passes over a grown forest's nodes. A child always comes after its parent."""

from libc.stdint cimport int32_t, uint8_t

import numpy as np


def depths(const int32_t[::1] jump):
    """The number of splits above each node."""
    cdef Py_ssize_t node, left
    cdef int32_t[::1] depth = np.zeros(jump.shape[0], np.int32)
    with nogil:
        for node in range(jump.shape[0]):
            left = node + jump[node]
            if left > node:
                depth[left] = depth[left + 1] = depth[node] + 1
    return np.asarray(depth)


def nearest_usable(const int32_t[::1] jump, const uint8_t[::1] usable):
    """Each node if it is usable, or else its nearest usable ancestor, or else its root."""
    cdef Py_ssize_t node, child
    cdef int32_t[::1] source = np.arange(jump.shape[0], dtype=np.int32)
    with nogil:
        for node in range(jump.shape[0]):
            for child in range(node + jump[node], node + jump[node] + 2 * (jump[node] > 0)):
                if not usable[child]:
                    source[child] = source[node]
    return np.asarray(source)


def sum_children(const int32_t[::1] jump, double[:, ::1] sums):
    """Set each split's sums to those of its two children."""
    cdef Py_ssize_t node, left, k
    with nogil:
        for node in range(jump.shape[0] - 1, -1, -1):
            left = node + jump[node]
            for k in range(sums.shape[1] if left > node else 0):
                sums[node, k] = sums[left, k] + sums[left + 1, k]


def shrink(
    const int32_t[::1] jump, const double[:, ::1] raw, const double[::1] penalties,
    const uint8_t[::1] fading, const double[::1] sureness,
):
    """Values (nodes, rules): a child's is its parent's plus a share of their raw difference.

    `raw` has each node's estimate and its size n. The share is n / (n + penalty), times the
    split's sureness if the rule is fading. Roots are 0: a forest models departures from a constant.
    A child's size scales its share if it is under 1, since its raw estimate then has no bound.
    """
    cdef Py_ssize_t node, left, k, split = 0
    cdef double[:, ::1] value = np.zeros((jump.shape[0], penalties.shape[0]))
    cdef double size, kept, to_left, to_right
    with nogil:
        for node in range(jump.shape[0]):
            left = node + jump[node]
            if left == node:
                continue
            size = raw[node, 1]
            to_left = (raw[left, 0] - raw[node, 0]) * min(raw[left, 1], 1.0)
            to_right = (raw[left + 1, 0] - raw[node, 0]) * min(raw[left + 1, 1], 1.0)
            for k in range(penalties.shape[0]):
                kept = size / (size + penalties[k]) * (sureness[split] if fading[k] else 1)
                value[left, k] = value[node, k] + to_left * kept
                value[left + 1, k] = value[node, k] + to_right * kept
            split += 1
    return np.asarray(value)


def prune(
    const int32_t[::1] jump, const double[:] value, const int32_t[::1] cover, double price
):
    """Which nodes stay, and which of them still split, when each split must earn `price`.

    A subtree earns the cover-weighted squared distance of its leaves' values from its root's:
    the weakest-link pruning of CART.
    """
    cdef Py_ssize_t node, left, n_nodes = jump.shape[0]
    cdef double[::1] profit = np.zeros(n_nodes)
    cdef uint8_t[::1] stays = np.ones(n_nodes, np.uint8), splits = np.zeros(n_nodes, np.uint8)
    with nogil:
        for node in range(n_nodes - 1, -1, -1):
            left = node + jump[node]
            if left > node:
                profit[node] = max(0.0, (
                    cover[left] * (value[left] - value[node]) ** 2 + profit[left]
                    + cover[left + 1] * (value[left + 1] - value[node]) ** 2 + profit[left + 1]
                    - price
                ))
        for node in range(n_nodes):
            left = node + jump[node]
            if left > node:
                splits[node] = stays[node] and profit[node] > 0
                stays[left] = stays[left + 1] = splits[node]
    return np.asarray(stays).view(bool), np.asarray(splits).view(bool)
