"""The bootstrap of little bags: a forest's sampling variance, from trees that share a half."""

from collections.abc import Callable

import numpy as np

from hterf._scoring.forest import Cells, Forest
from hterf._scoring.threads import share_rows

# Memory is one tile of rows x trees for each thread, however large the forest.
ROWS_PER_TILE, TREES_PER_TILE = 512, 128

# (values (rows, trees, outputs), the rows' slice) -> (rows, trees) estimates
TreeEstimates = Callable[[np.ndarray, slice], np.ndarray]


def bag_moments(
    forest: Forest,
    trees: range,
    bag_size: int,
    cells: Cells,
    n_jobs: int | None,
    estimates: TreeEstimates = lambda values, rows: values[:, :, 0],
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of the trees' estimates for each row, and the sampling variance of that sum.

    The variance between bags is the sampling variance plus the trees' own noise over the bag
    size.
    """
    n_bags = len(trees) // bag_size
    n_trees = n_bags * bag_size
    step = max(1, TREES_PER_TILE // bag_size) * bag_size
    totals, bag_squares, tree_squares = np.zeros((3, len(cells.X)))

    def accumulate(begin: int, end: int) -> None:
        for start in range(begin, end, ROWS_PER_TILE):
            rows = slice(start, min(start + ROWS_PER_TILE, end))
            for first in range(0, n_trees, step):
                leaves = forest.leaves(cells.rows(rows), trees[first], min(step, n_trees - first))
                by_tree = estimates(forest.value.take(leaves, axis=0), rows)
                by_bag = sum(by_tree[:, member::bag_size] for member in range(bag_size))
                totals[rows] += np.sum(by_bag, axis=1)
                bag_squares[rows] += np.square(by_bag).sum(axis=1)
                tree_squares[rows] += np.square(by_tree).sum(axis=1)

    share_rows(accumulate, len(totals), n_trees, n_jobs)
    between = (bag_squares - totals**2 / n_bags) / (bag_size**2 * (n_bags - 1))
    noise = (tree_squares - bag_squares / bag_size) / (n_trees * (bag_size - 1))
    error = np.hypot(between * np.sqrt(2 / (n_bags - 1)), noise * np.sqrt(2 / (n_trees - n_bags)))
    return totals, positive_part(between - noise, error) * n_trees**2


def positive_part(estimate: np.ndarray, error: np.ndarray) -> np.ndarray:
    """A noisy variance, made positive: close to the mean of N(estimate, error^2) above 0."""
    return (estimate + np.hypot(estimate, error * np.sqrt(8 / np.pi))) / 2
