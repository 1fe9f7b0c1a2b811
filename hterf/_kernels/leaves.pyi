import numpy as np

def place_by_fold(
    leaves: np.ndarray,
    first_row: int,
    fold: np.ndarray,
    in_bag: np.ndarray,
    n_nodes: int,
    drawn: int,
) -> None: ...
def add_to_leaves(places: np.ndarray, values: np.ndarray, table: np.ndarray) -> None: ...
def add_to_rows(places: np.ndarray, table: np.ndarray, total: np.ndarray) -> None: ...
