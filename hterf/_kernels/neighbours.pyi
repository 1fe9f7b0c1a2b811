from typing import Any

import numpy as np

class Members:
    jump: Any
    size: Any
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
    def rows_of(self, nodes: np.ndarray) -> np.ndarray: ...

def mean_shares(
    rows: np.ndarray,
    starts: np.ndarray,
    inverse_weight: np.ndarray,
    used: np.ndarray,
    arm: np.ndarray,
    weight: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
