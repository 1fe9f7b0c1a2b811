import numpy as np

def best_children(
    root_bins: np.ndarray,
    root_path: np.ndarray,
    bins: list[np.ndarray],
    paths: list[np.ndarray],
    prices: np.ndarray,
    statistics: np.ndarray,
    fewest: float,
    squared: bool,
) -> np.ndarray: ...
