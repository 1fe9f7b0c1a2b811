import numpy as np

def cell_codes(X: np.ndarray, n_levels: np.ndarray) -> np.ndarray | None: ...

class Router:
    def __init__(
        self,
        roots: np.ndarray,
        feature: np.ndarray,
        threshold: np.ndarray,
        jump: np.ndarray,
        set_start: np.ndarray,
        sets: np.ndarray,
    ) -> None: ...
    def add_leaves(
        self,
        X: np.ndarray,
        codes: np.ndarray | None,
        value: np.ndarray,
        total: np.ndarray,
        begin: int,
        end: int,
        in_bag: np.ndarray | None = None,
    ) -> None: ...
    def find_leaves(
        self, X: np.ndarray, codes: np.ndarray | None, first_tree: int, n_trees: int
    ) -> np.ndarray: ...
