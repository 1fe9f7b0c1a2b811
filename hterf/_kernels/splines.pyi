from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

class Spline(IntEnum):
    MISSING_VALUE = 0
    OTHER_LEVEL = 1
    FIRST_KNOT = 2

class Splines:
    def __init__(self, grids: Sequence[Any]) -> None: ...
    def sums(self, X: np.ndarray, weight: np.ndarray) -> np.ndarray: ...
    def moments(self, values: np.ndarray) -> np.ndarray: ...

class Components(Splines):
    def __init__(self, grids: Sequence[Any], tables: Sequence[np.ndarray]) -> None: ...
    def features(self, X: np.ndarray, rows: np.ndarray, scale: np.ndarray) -> np.ndarray: ...
    def values(
        self, X: np.ndarray, rows: np.ndarray, coefficients: np.ndarray, version: np.ndarray
    ) -> np.ndarray: ...
    def gram(
        self, X: np.ndarray, rows: np.ndarray, scale: np.ndarray, others: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]: ...

def ranges(X: np.ndarray, side: np.ndarray) -> np.ndarray: ...
