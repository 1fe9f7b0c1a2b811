from typing import Any

import numpy as np

class Members:
    jump: Any
    arm_weight: Any
    def __init__(
        self,
        forest: Any,
        first_tree: int,
        estimates: np.ndarray,
        X: np.ndarray,
        codes: np.ndarray | None,
        arm: np.ndarray,
        weight: np.ndarray,
    ) -> None: ...
    def shares(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...

def mean_shares(
    shares: np.ndarray, rows: np.ndarray, starts: np.ndarray, used: np.ndarray, n_rows: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
