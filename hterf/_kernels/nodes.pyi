import numpy as np

def depths(jump: np.ndarray) -> np.ndarray: ...
def nearest_usable(jump: np.ndarray, usable: np.ndarray) -> np.ndarray: ...
def shrink(
    jump: np.ndarray,
    raw: np.ndarray,
    penalties: np.ndarray,
    fading: np.ndarray,
    sureness: np.ndarray,
) -> np.ndarray: ...
def prune(
    jump: np.ndarray, value: np.ndarray, cover: np.ndarray, price: float
) -> tuple[np.ndarray, np.ndarray]: ...
