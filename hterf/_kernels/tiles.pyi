import numpy as np

INSTRUCTION_SET: int
SPLIT: np.dtype

class Curves:
    def __init__(
        self,
        columns: np.ndarray,
        starts: np.ndarray,
        knots: np.ndarray,
        heights: np.ndarray,
        missing: np.ndarray,
        slots: np.ndarray,
        n_products: int,
    ) -> None: ...
    def add_heights(self, X: np.ndarray, total: np.ndarray, begin: int, end: int) -> None: ...

class SplitTable:
    def __init__(self, *arrays: np.ndarray) -> None: ...
    def add_leaves(
        self,
        X: np.ndarray,
        codes: np.ndarray | None,
        value: np.ndarray,
        total: np.ndarray,
        begin: int,
        end: int,
    ) -> None: ...
    def find_leaves(self, X: np.ndarray, codes: np.ndarray | None) -> np.ndarray: ...
