import numpy as np

def cell_products(
    codes: np.ndarray, grids: np.ndarray, sums: np.ndarray, n_bits: int
) -> np.ndarray: ...
