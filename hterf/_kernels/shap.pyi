from typing import Any

import numpy as np

ROWS_PER_TILE: int

class Explainer:
    most_splits: int
    most_columns: int
    def __init__(self, forest: Any, n_columns: int) -> None: ...
    def add_values(
        self,
        X: np.ndarray,
        codes: np.ndarray | None,
        points: np.ndarray,
        weights: np.ndarray,
        values: np.ndarray,
    ) -> None: ...
