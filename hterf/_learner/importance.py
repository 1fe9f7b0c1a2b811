"""Each column's share in the variance of a model's effects."""

import numpy as np

from hterf._scoring.forest import Cells
from hterf._scoring.model import SumModel
from hterf._scoring.shapley import Background, shapley_values

DRAWS = 2048  # rows to explain, which give each share to about 0.01


def variance_shares(
    model: SumModel, cells: Cells, weight: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """(columns,) Cov(a column's SHAP value, the effect) / Var(the effect), over all the effects.

    Rows are drawn in proportion to their effect's distance from the mean, so that a rare flag
    which matters is among them.
    """
    effects = model.estimate(cells, n_jobs).reshape(len(weight), -1)
    if not np.ptp(effects, axis=0).any():
        return np.zeros(cells.X.shape[1])
    effects = effects - np.average(effects, axis=0, weights=weight)
    distance, order = np.linalg.norm(effects, axis=1), np.lexsort(effects.T)
    total = np.cumsum((weight * distance)[order])
    drawn = order[total.searchsorted((np.arange(DRAWS) + 0.5) / DRAWS * total[-1])]
    rows, counts = np.unique(drawn, return_counts=True)

    values = model.effects_of(
        lambda term: shapley_values(
            term.mean, Background.of(term.mean, cells.X, n_jobs), cells.rows(rows), n_jobs
        )
    ).reshape(len(rows), cells.X.shape[1], -1)
    directions = effects[rows] * (counts / distance[rows])[:, None]
    shares = np.maximum(np.einsum("ijk,ik->j", values, directions), 0)
    return shares / shares.sum()
