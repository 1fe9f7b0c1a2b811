import numpy as np

class Ridge:
    coefficients: np.ndarray
    def __init__(
        self, moments: np.ndarray, information: float, means: np.ndarray, variances: np.ndarray
    ) -> None: ...
    def without_own_priors(self, squares: float, n_rows: int) -> tuple[np.ndarray, float]: ...
