"""Variable importance from the depths at which a forest splits on each column."""

import numpy as np


def depth_weighted_importance(counts: np.ndarray, decay: float) -> np.ndarray:
    """Equation 3.5 on (depths, columns) counts, over the depths that have splits."""
    totals = counts.sum(axis=1)
    weight = (totals > 0) * np.arange(1.0, len(counts) + 1) ** -decay
    if not weight.any():
        return np.zeros(counts.shape[1])
    return weight @ (counts / np.maximum(totals, 1)[:, None]) / weight.sum()
