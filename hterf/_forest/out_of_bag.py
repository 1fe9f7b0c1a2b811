"""A forest's estimates, and for each training row those that were made without it.

A tree that was grown on one block is filled here, by all the rows that it did not draw. Their
sums are kept by fold, so that a row's own fold, and with it its cluster, can be left out.
"""

from dataclasses import dataclass

import numpy as np

from hterf._forest.grow import Grower, Grown, Target
from hterf._forest.sampling import N_FOLDS
from hterf._kernels.leaves import add_to_leaves, add_to_rows, place_by_fold
from hterf._kernels.nodes import sum_children


@dataclass(frozen=True, eq=False)
class OutOfBag:
    """Trees that were filled as they grew. A row's estimates are from those that lack it."""

    grower: Grower
    grown: Grown
    estimates: np.ndarray  # (versions x nodes, outputs); the last version is from all the rows

    def tiled(self, of_nodes: np.ndarray) -> np.ndarray:
        """An array of the nodes, once for each version."""
        return np.tile(of_nodes, len(self.estimates) // len(of_nodes))

    def add(self, values: np.ndarray, total: np.ndarray) -> None:
        """Add to each row's total those of the values, laid out like `estimates`, that lack it."""
        grower, forest = self.grower, self.grown.forest.with_values(values)
        forest.predict(grower.cells, grower.n_jobs, self.grown.in_bag, total)


@dataclass(frozen=True, eq=False)
class OutOfFold(OutOfBag):
    """Trees with a version that lacks each fold."""

    places: dict[int, np.ndarray]  # by the first row of each run; see hterf._kernels.leaves

    @classmethod
    def filled(cls, grower: Grower, grown: Grown, target: Target) -> OutOfFold:
        forest, cells, fold, places = grown.forest, grower.cells, grower.fold, {}
        n_nodes, width = len(forest.jump), len(target.rows(slice(1)).statistics)

        def sums_of(rows: slice) -> np.ndarray:
            own = places[rows.start] = forest.leaves(cells.rows(rows), 0, forest.n_trees)
            place_by_fold(own, rows.start, fold, grown.in_bag, n_nodes, N_FOLDS * n_nodes)
            table = np.zeros((N_FOLDS * n_nodes + 1, width + -width % 4))
            add_to_leaves(own, target.rows(rows).statistics, table)
            return table

        by_fold = sum(grower.map_rows(sums_of), np.zeros(1))[:-1, :width].reshape(N_FOLDS, -1)
        # Sums of the other folds, and not differences from the total: an empty node must have 0.
        sums = ((1 - np.eye(N_FOLDS + 1, N_FOLDS)) @ by_fold).reshape(-1, width)
        jump = np.tile(forest.jump, N_FOLDS + 1)
        sum_children(jump, sums)
        return cls(grower, grown, target.solve(jump, sums), places)

    def add(self, values: np.ndarray, total: np.ndarray) -> None:
        table = np.pad(values[: -len(self.grown.z_squared)], ((0, 1), (0, 0)))

        def add(rows: slice) -> None:
            add_to_rows(self.places[rows.start], table, total[rows])

        list(self.grower.map_rows(add))
