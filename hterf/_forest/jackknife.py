"""The infinitesimal jackknife of Wager and Athey (2018), for a forest of subsamples.

With n units, a share f of them in each of B trees, N_bi = 1 if tree b drew unit i, and t_b the
tree's estimate, the variance is V = (n - 1) / n / (1 - f)^2 x the sum over i of Cov_b(N_bi, t_b)^2.
With r = f / (1 - f) x Var_b(t_b) / B, Monte Carlo error adds n r to it, which is taken off, and
leaves a standard deviation of sqrt(2 n r^2 + 4 r V).
"""

import numpy as np

from hterf._forest.grow import Grown
from hterf._scoring.bags import positive_part
from hterf._scoring.forest import Cells

CELLS_IN_MEMORY = 1 << 22  # of each working array, whatever the number of trees
MOST_NOISE = 0.7  # Monte Carlo standard deviation, as a share of the variance
PROBES = 128


def infinitesimal_jackknife(grown: Grown, unit_rows: np.ndarray, cells: Cells) -> np.ndarray:
    """(rows,) variances. `unit_rows` has one training row of each unit."""
    variance, r = _estimate(grown, unit_rows, cells)
    noise = np.sqrt(2 * len(unit_rows) * r**2 + 4 * r * np.maximum(variance, 0))
    return positive_part(variance, noise)


def trees_needed(grown: Grown, unit_rows: np.ndarray, training: Cells) -> float:
    """How many trees keep the noise under MOST_NOISE, judged on evenly spaced training rows."""
    rows = np.linspace(0, len(training.X) - 1, PROBES).astype(np.intp)
    variance, r = map(np.mean, _estimate(grown, unit_rows, training.rows(rows)))
    if r == 0:
        return 2
    n, n_trees = len(unit_rows), grown.forest.n_trees
    # No estimate is steadier than a mean of all the rows, which one tree has in all its leaves.
    n_leaves = np.sum(grown.forest.jump == 0) / n_trees
    variance = max(variance, r * n_trees / (8 * n_leaves))
    most_r = variance * (np.sqrt(4 + 2 * n * MOST_NOISE**2) - 2) / (2 * n)
    return n_trees * r / most_r


def _estimate(grown: Grown, unit_rows: np.ndarray, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """V with its Monte Carlo bias taken off, and r."""
    forest, n = grown.forest, len(unit_rows)

    def drawn(trees: slice) -> np.ndarray:
        return np.unpackbits(grown.in_bag[trees], axis=1, bitorder="little")[:, unit_rows]

    share = drawn(slice(1)).mean()
    step = int(np.clip(CELLS_IN_MEMORY // n, 1, 1024))
    mean = forest.predict(cells, 1) / forest.n_trees
    squared_covariance, tree_variance = np.zeros((2, len(mean)))
    for start in range(0, len(mean), step):
        rows = slice(start, start + step)
        covariance = np.zeros((len(mean[rows]), n))
        for first in range(0, forest.n_trees, step):
            deviation = forest.value[forest.leaves(cells.rows(rows), first, step), 0] - mean[rows]
            covariance += deviation @ drawn(slice(first, first + step))
            tree_variance[rows] += np.square(deviation).sum(axis=1) / forest.n_trees
        squared_covariance[rows] = np.square(covariance / forest.n_trees).sum(axis=1)
    r = share / (1 - share) * tree_variance / forest.n_trees
    return (n - 1) / n * (squared_covariance / (1 - share) ** 2 - n * r), r
