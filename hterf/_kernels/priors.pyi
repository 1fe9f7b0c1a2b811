import numpy as np

def log_factors(
    precision: np.ndarray, score: np.ndarray, grid: np.ndarray, edges: np.ndarray
) -> np.ndarray: ...
def responses(
    precision: np.ndarray, weights: np.ndarray, grid: np.ndarray, edges: np.ndarray
) -> np.ndarray: ...
def learn_chances(
    likelihood: np.ndarray,
    prior: np.ndarray,
    kind: np.ndarray,
    n_groups: np.ndarray,
    imagined_used: float,
    imagined_shape: float,
    n_steps: int,
) -> np.ndarray: ...
