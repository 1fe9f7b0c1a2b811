import numpy as np

def largest_z(
    codes: np.ndarray, grids: np.ndarray, sums: np.ndarray, n_bits: int
) -> np.ndarray: ...
