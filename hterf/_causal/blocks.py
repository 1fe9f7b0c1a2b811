"""Blocks of regressors that residuals can be projected off: indicators of cells, and lines."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import pinvh


@dataclass(frozen=True, eq=False)
class FixedEffects:
    """An indicator for each cell of a partition of the rows."""

    cell: np.ndarray  # (n,) codes, all in use
    weight: np.ndarray
    is_grid: bool = False  # its cells are ranges of values, which cut a smooth mean into pieces

    @classmethod
    def of(cls, labels: np.ndarray, weight: np.ndarray) -> Self:
        return cls(np.unique(labels, return_inverse=True)[1], weight)

    @cached_property
    def totals(self) -> np.ndarray:
        return np.bincount(self.cell, self.weight)

    @property
    def rank(self) -> int:
        return len(self.totals)

    def fitted(self, values: np.ndarray) -> np.ndarray:
        return (np.bincount(self.cell, self.weight * values) / (self.totals + 1e-300))[self.cell]

    @property
    def leverage(self) -> np.ndarray:
        """Each row's share in its own fitted value."""
        return self.weight / self.totals[self.cell]

    def residual(self, values: np.ndarray) -> np.ndarray:
        return values - self.fitted(values)

    def held_out(self, values: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
        """The mean of the cell's rows outside the row's own cluster, and of one imagined at 0."""
        sums = [self.weight * values, self.weight]
        own = sums
        if cluster is not None:
            part = np.unique(cluster * self.rank + self.cell, return_inverse=True)[1]
            own = [np.bincount(part, each)[part] for each in sums]
        total, weight = (np.bincount(self.cell, a)[self.cell] - b for a, b in zip(sums, own))
        return total / (weight + 1)


@dataclass(frozen=True, eq=False)
class Lines:
    """A slope for each column of a design whose columns have mean 0 and variance 1 or 0."""

    design: np.ndarray  # (n, k)
    weight: np.ndarray  # with mean 1
    is_grid = False

    @property
    def rank(self) -> int:
        return self.design.shape[1]

    def fitted(self, values: np.ndarray) -> np.ndarray:
        return self.design @ (self._inverse @ ((self.weight * values) @ self.design))

    @property
    def leverage(self) -> np.ndarray:
        return self.weight * self.rank / len(self.weight)  # for a typical row

    def separately_fitted(self, values: np.ndarray) -> np.ndarray:
        """As if the columns were uncorrelated, which needs no Gram matrix."""
        return self.design @ ((self.weight * values) @ self.design) / len(values)

    @cached_property
    def _inverse(self) -> np.ndarray:
        return pinvh((self.design.T * self.weight) @ self.design, rtol=1e-10)


type Block = FixedEffects | Lines
