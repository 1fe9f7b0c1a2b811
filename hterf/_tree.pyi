from typing import Any

import numpy as np

class TreeGrower:
    def __init__(
        self, cells: Any, block: Any, target: Any, limits: Any, cancelled: np.ndarray
    ) -> None: ...
    def grow(
        self, roles: np.ndarray, usable: np.ndarray, seeds: np.ndarray
    ) -> dict[str, np.ndarray]: ...
