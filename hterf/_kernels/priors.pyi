import numpy as np

class Grid:
    def __init__(
        self,
        edges: np.ndarray,
        profile: np.ndarray,
        tie_precision: np.ndarray,
        tie_score: np.ndarray,
        rival: np.ndarray,
    ) -> None: ...
    def weigh(self, reading: np.ndarray, sizes: np.ndarray, ties: np.ndarray) -> float: ...
    def learn_chances(
        self,
        prior: np.ndarray,
        kind: np.ndarray,
        n_groups: np.ndarray,
        imagined_used: float,
        imagined_shape: float,
        n_steps: int,
    ) -> None: ...
    def responses(self, reading: np.ndarray, tied: np.ndarray) -> np.ndarray: ...
    def by_group(self, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

def match_normal(
    responses: np.ndarray,
    bare_precision: np.ndarray,
    precision: np.ndarray,
    diagonal: np.ndarray,
    least: float,
    damped: bool,
    means: np.ndarray,
    variances: np.ndarray,
) -> None: ...
