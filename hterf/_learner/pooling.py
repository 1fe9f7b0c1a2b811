"""Shrinks several noisy means toward each other, as far as they look alike."""

import numpy as np
from scipy.special import softmax

N_VARIANCES, EM_STEPS = 12, 20


def pooled(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Posterior means. Each departs from a center by a normal whose variance is one of a grid.

    The grid's weights are learned, from one imagined mean. So one that stands out from many that
    are alike keeps its value, which a single normal would not allow.
    """
    unit = max(np.sqrt(variances.min()), 1e-9 * np.ptp(means))
    if not unit:
        return means
    scaled, noise = means / unit, np.maximum(variances / unit**2, 1)[:, None]
    grid = np.geomspace(0.1, max(4 * np.ptp(scaled) ** 2, 10), N_VARIANCES)
    center, counts, total = np.median(scaled), np.ones(N_VARIANCES), grid + noise
    for _ in range(EM_STEPS):
        squares = (scaled - center)[:, None] ** 2 / total
        posterior = softmax(np.log(counts) - (squares + np.log(total)) / 2, axis=1)
        counts = posterior.sum(axis=0) + 1 / N_VARIANCES
        precision = (posterior / total).sum(axis=1)
        center = np.average(scaled, weights=precision)
    return means - unit * (scaled - center) * precision * noise[:, 0]
