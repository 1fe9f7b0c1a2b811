from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

DECAYS: np.ndarray

class Solution(NamedTuple):
    coefficients: np.ndarray
    constant: float
    # (3, coefficients) what the data say of each without its own prior: the precision, the estimate
    # times that, and the log Bayes factor of its group's learned prior against 0.
    reading: np.ndarray
    used: np.ndarray  # (groups,) the posterior chance of not being 0
    evidence: float  # the log of the mean Bayes factor against 0, over groups and shapes

class SparseRidge:
    def __init__(
        self,
        edges: np.ndarray,  # group g has the coefficients edges[g]:edges[g + 1]
        roughness: np.ndarray,  # (coefficients,) 1 or more
        inflation: np.ndarray,  # (coefficients,) a score's variance, over that of plain rows
        odds: np.ndarray,  # (groups,) of being used, before the data and over the usual ones
        n_dropped: int,  # groups that a screen dropped
        multiples: Sequence[float],  # that a tie may have
    ) -> None: ...
    def evidence_alone(self, z: np.ndarray, n_rows: int) -> float:
        """With each group on its own, from each term's z. It needs no Gram matrix."""

    def learn(self, moments: np.ndarray, n_rows: int, other: np.ndarray | None = None) -> Solution:
        """From the products of the terms, the constant and the outcome, and another's reading."""

    def refit(self, moments: np.ndarray, n_rows: int, other: np.ndarray | None = None) -> Solution:
        """The same in one round, from the prior that was learned last."""
