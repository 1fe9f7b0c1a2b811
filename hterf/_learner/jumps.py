"""Finds a sharp step in a column, such as a rule's threshold, which a curve can only blur."""

import numpy as np

from hterf._kernels.sparse_ridge import DECAYS
from hterf._learner.basis import Basis, ramp
from hterf._scoring.privacy import blurred

LEAST_SHARE = 0.02  # of the rows, on either side of a step
MARGIN = 2.5  # of a log Bayes factor: a step is taken whole, where a curve is averaged over doubt
SIZES = np.geomspace(4, 1e6, 16)  # of a shape's prior variance, over its estimate's error


def best_jump(
    basis: Basis,
    x: np.ndarray,
    components: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
    least_evidence: float,
) -> Basis | None:
    """A ramp over the likely places of one step, if that is far likelier than a curve.

    The gradient and the hessian are those of a log likelihood, and `components` is (k, rows).
    """
    gradient = gradient - hessian * (gradient.sum() / hessian.sum())
    order = x.argsort()
    x, n_present = x[order], np.count_nonzero(~np.isnan(x))
    order = order[:n_present]
    information = hessian[order].cumsum()
    cuts = np.flatnonzero(x[:-1] < x[1:])
    share = information[cuts] / information[-1]
    legal = np.minimum(share, 1 - share) > LEAST_SHARE
    if not legal.any():
        return None
    cuts, share, sums = cuts[legal], share[legal], gradient[order].cumsum()
    squares = (sums[cuts] - share * sums[-1]) ** 2 / (share * (1 - share) * information[-1])
    factors = _log_factors(squares, max(squares.max(), SIZES[0]))
    evidence = _log_mean(factors)
    if evidence < MARGIN + max(_of_curves(basis, components, gradient, hessian), least_evidence):
        return None

    # A uniform place with the posterior's mean and variance, in ranks.
    chances = np.exp(factors - evidence) / len(cuts)
    center = chances @ cuts
    reach = np.sqrt(3 * chances @ (cuts - center) ** 2)
    ranks = np.rint([center - reach, center + reach + 1]).clip(cuts[0], cuts[-1] + 1)
    # Blurred here, so that the ramp is fitted where the published model will have it.
    low, high = blurred(x[ranks.astype(np.intp)], x[np.isfinite(x)])
    knots = basis.grid.knots
    return ramp(basis, low, high) if knots[0] <= low < high <= knots[-1] else None


def _log_mean(logs: np.ndarray) -> float:
    """SciPy's `logsumexp` would take longer than the search."""
    return float(logs.max() + np.log(np.exp(logs - logs.max()).mean()))


def _log_factors(z_squared: np.ndarray, size: np.ndarray | float) -> np.ndarray:
    return (z_squared * size / (1 + size) - np.log1p(size)) / 2


def _of_curves(
    basis: Basis, components: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
) -> float:
    """The log Bayes factor of a curve, at its best size as for a step."""
    z_squared = (components @ gradient) ** 2 / hessian.sum()
    sizes = SIZES[:, None, None] * basis.roughness ** -DECAYS[:, None]
    by_decay = _log_factors(z_squared, sizes).sum(axis=2).max(axis=0)
    return _log_mean(by_decay)
