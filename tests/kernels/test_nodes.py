"""The passes over a forest's nodes, on a forest small enough to work by hand."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hterf._kernels.nodes import depths, nearest_usable, prune, shrink

# 0 -> (1, 2), 1 -> (3, 4), 4 -> (5, 6); then a lone root 7; then 8 -> (9, 10).
JUMP = np.array([1, 2, 0, 0, 1, 0, 0, 0, 1, 0, 0], np.int32)
PARENT = {1: 0, 2: 0, 3: 1, 4: 1, 5: 4, 6: 4, 9: 8, 10: 8}
COVER = np.array([10, 6, 4, 2, 4, 1, 3, 10, 10, 5, 5], np.int32)
# Each is the cover-weighted mean of its children. The splits earn 15, 3, 48 and 10.
VALUE = np.array([1.5, 0.5, 3, 1.5, 0, 6, -2, 7, 2, 1, 3])


def test_depths():
    assert_array_equal(depths(JUMP), [0, 1, 1, 2, 2, 3, 3, 0, 0, 1, 1])


def test_nearest_usable_ancestor():
    usable = np.array([1, 1, 0, 1, 0, 0, 1, 0, 0, 0, 1], np.uint8)
    assert_array_equal(nearest_usable(JUMP, usable), [0, 1, 0, 3, 1, 1, 6, 7, 8, 8, 10])


def test_shrink_keeps_a_share_of_each_step_from_the_root():
    raw = np.column_stack([VALUE, COVER])
    sureness = np.array([1, 0, 0.875, 0.2])
    fading = np.array([0, 0, 1], np.uint8)
    whole, none, part = shrink(JUMP, raw, np.array([0, np.inf, 10]), fading, sureness).T
    assert_allclose(whole, VALUE - np.repeat([1.5, 7, 2], [7, 1, 3]))
    assert_array_equal(none, 0)
    assert_allclose(part, [0, -0.5, 0.75, -0.5, -0.5, 1, -1, 0, 0, -0.1, 0.1])


def test_a_child_with_almost_no_information_hardly_leaves_its_parent():
    raw = np.array([[0, 100], [0, 100], [1e6, 1e-12]])
    jump, no_fading = np.array([1, 0, 0], np.int32), np.zeros(1, np.uint8)
    assert_allclose(shrink(jump, raw, np.zeros(1), no_fading, np.ones(1))[:, 0], [0, 0, 1e-6])


@pytest.mark.parametrize("price", [0, 5, 12, 21, 23, 100])
def test_prune_finds_the_most_profitable_subtrees(price):
    def profit(splits):
        children = [child for child, parent in PARENT.items() if parent in splits]
        earned = sum(COVER[i] * (VALUE[i] - VALUE[PARENT[i]]) ** 2 for i in children)
        return earned - price * len(splits)

    subtrees = [one + other for one, other in product([[], [0], [0, 1], [0, 1, 4]], [[], [8]])]
    best = max(subtrees, key=profit)
    stays, splits = prune(JUMP, VALUE, COVER, price)
    assert_array_equal(np.flatnonzero(splits), best)
    assert_array_equal(stays, [node not in PARENT or PARENT[node] in best for node in range(11)])
