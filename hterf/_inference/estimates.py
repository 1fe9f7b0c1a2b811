"""Estimates with errors: the leave-one-cluster-out jackknife in closed form, and t intervals.

Without clusters, each row is a cluster of its own. Everything takes time linear in the rows.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from hterf._input import arguments

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Codes = NDArray[np.intp]

# A cluster with more leverage than this decides an estimate alone, and leaves no error to measure.
MAX_LEVERAGE = 1 - 1e-6
CELLS_PER_BLOCK = 1 << 14


class NotEstimable(ValueError):
    """The rows at hand cannot support an estimate. The message is a clause for `estimating`."""


@contextmanager
def estimating(what: str, advice: str = "") -> Iterator[None]:
    """Turn NotEstimable into an error that names what was asked for."""
    try:
        yield
    except NotEstimable as reason:
        raise ValueError(f"Cannot estimate {what}: {reason}. {advice}".strip()) from None


@dataclass(frozen=True, repr=False)
class Estimate:
    """A number with its uncertainty. `float(estimate)` gives the number.

    Attributes
    ----------
    estimate, std_error : float
    lower, upper : float
        The ends of the t interval at `level`.
    p_value : float
        Two-sided, against zero.
    degrees_of_freedom : float
        Small where few clusters, or few rows of an arm, carry the estimate.
    level : float
    unmatched_share : float
        The share of the population that has no comparable row in the other arm. Its effect is
        extrapolated, and `std_error` allows for that.
    """

    estimate: float
    std_error: float
    lower: float
    upper: float
    p_value: float
    degrees_of_freedom: float
    level: float
    unmatched_share: float = 0.0

    def __float__(self) -> float:
        return self.estimate

    def __repr__(self) -> str:
        value, error, lower, upper = self._rounded()
        unmatched = f"; {self.unmatched_share:.1%} unmatched" if self.unmatched_share else ""
        return (
            f"{value} (std. error {error}, {100 * self.level:g}% interval [{lower}, {upper}], "
            f"p = {self.p_value:.2g}{unmatched})"
        )

    def _rounded(self) -> list[str]:
        """The estimate, error and ends, down to the error's second significant digit."""
        values = (self.estimate, self.std_error, self.lower, self.upper)
        if not 1e-7 < self.std_error < 1e9:
            return [f"{value:.4g}" for value in values]
        decimals = max(0, 1 - math.floor(math.log10(self.std_error)))
        return [f"{value:z.{decimals}f}" for value in values]


def t_estimate(
    value: float,
    variance: float,
    degrees: float,
    level: float,
    unmatched_share: float = 0.0,
    bound: float = math.inf,
) -> Estimate:
    """Build the t interval and test, for a quantity known to lie within +-bound."""
    arguments.share(level, "level", up_to_one=False)
    error = math.sqrt(variance)
    reach = stdtrit(degrees, (1 + level) / 2) * error
    p_value = 2 * stdtr(degrees, -abs(value) / error) if error else value == 0
    value, lower, upper = np.clip([value, value - reach, value + reach], -bound, bound).tolist()
    return Estimate(
        value, error, lower, upper, float(p_value), degrees, level, float(unmatched_share)
    )


def cluster_totals(values: Floats, cluster: Codes | None) -> Floats:
    """Sum (n,) values within clusters, whose codes are 0..G-1."""
    return values if cluster is None else np.bincount(cluster, values).astype(float, copy=False)


def jackknife_variance(shifts: Floats) -> float:
    """The variance, from how far the estimate moves as each of the (G,) clusters is left out."""
    return float(shifts @ shifts) * (len(shifts) - 1) / len(shifts)


def degrees_of_freedom(pull: Floats, cluster: Codes | None) -> float:
    """Satterthwaite's count for an estimate whose noise is the sum of pull * (a row's noise).

    With v the variance that a cluster adds, it is (sum v)^2 / sum v^2 - 1: G - 1 for equal
    clusters, and about the number of treated rows where those are rare.
    """
    totals = cluster_totals(np.abs(pull), cluster)
    if not totals.any():
        return max(len(totals) - 1.0, 1.0)
    variances = (totals / totals.max()) ** 2
    return max(float(variances.sum() ** 2 / (variances @ variances)) - 1, 1.0)


def weighted_mean(values: Floats, weight: Floats, cluster: Codes | None) -> tuple[float, Floats]:
    """Return the mean, and the (G,) shifts in it as each cluster is left out."""
    share = weight / weight.sum()
    leverage = cluster_totals(share, cluster)
    if leverage.max() > MAX_LEVERAGE:
        raise NotEstimable(_rests_on_one(cluster))
    mean = float(share @ values)
    return mean, cluster_totals(share * (values - mean), cluster) / (1 - leverage)


def row_blocks(matrix: Floats) -> list[slice]:
    """Blocks that stay in the cache. Copies of a whole tall matrix would cost more than its QR."""
    step = max(CELLS_PER_BLOCK // matrix.shape[1], 8 * matrix.shape[1])
    return [slice(begin, begin + step) for begin in range(0, len(matrix), step)]


def triangle_of(blocks: Iterable[Floats]) -> Floats:
    """R of the QR factorization of the matrix that has these blocks of rows."""
    triangles = [np.asarray(np.linalg.qr(block, mode="r")) for block in blocks]
    if len(triangles) == 1:
        return triangles[0]
    stacked = np.vstack(triangles)
    return triangle_of(stacked[rows] for rows in row_blocks(stacked))


def least_squares(
    design: Floats, values: Floats, weight: Floats, cluster: Codes | None
) -> tuple[Floats, Iterator[Floats], Floats]:
    """Regress values on an (n, k) design of full rank.

    Returns the (k,) coefficients, in turn each one's (G,) shifts as each cluster is left out, and
    the (k, n) pull of each row: coefficients = pull @ values.
    """
    root, blocks = np.sqrt(weight), row_blocks(design)
    inverse = np.linalg.inv(triangle_of(design[rows] * root[rows, None] for rows in blocks))

    def basis_of(rows: slice | Codes) -> Floats:
        return design[rows] @ inverse * root[rows][..., None]

    pull, leverage = np.empty(design.T.shape), np.empty(len(design))
    for block in blocks:
        basis = basis_of(block)
        pull[:, block] = inverse @ basis.T * root[block]
        leverage[block] = np.einsum("ij,ij->i", basis, basis)
    coefficients = pull @ values
    residual = values - design @ coefficients
    # With Q the orthonormal basis, cluster g shifts the fit by (I - Qg'Qg)^-1 Qg' residual_g.
    if cluster is None:
        if leverage.max() > MAX_LEVERAGE:
            raise NotEstimable(_rests_on_one(cluster))
        residual /= 1 - leverage
        return coefficients, (each * residual for each in pull), pull

    order, sizes = np.argsort(cluster, kind="stable"), np.bincount(cluster)
    starts = np.cumsum(sizes) - sizes
    shifts = np.empty((len(sizes), design.shape[1]))
    for size in np.unique(sizes):  # Clusters of one size are solved together.
        alike = np.flatnonzero(sizes == size)
        rows = order[starts[alike, None] + np.arange(size)]
        shifts[alike] = _cluster_shifts(basis_of(rows), (residual[rows] * root[rows])[..., None])
    return coefficients, iter(inverse @ shifts.T), pull


def _cluster_shifts(basis: Floats, residual: Floats) -> np.ndarray:
    """(I - Q'Q)^-1 Q' r = Q' (I - QQ')^-1 r for a stack of clusters, by the smaller system."""
    transposed = basis.transpose(0, 2, 1)
    tall = basis.shape[1] > basis.shape[2]
    hat = transposed @ basis if tall else basis @ transposed
    suspects = hat[np.einsum("gii->g", hat) > MAX_LEVERAGE]  # The trace bounds the eigenvalues.
    if (np.linalg.eigvalsh(suspects) > MAX_LEVERAGE).any():
        raise NotEstimable("it rests on a single cluster")
    system = np.eye(hat.shape[1]) - hat
    if tall:
        return np.linalg.solve(system, transposed @ residual)[..., 0]
    return (transposed @ np.linalg.solve(system, residual))[..., 0]


def _rests_on_one(cluster: Codes | None) -> str:
    return f"it rests on a single {'row' if cluster is None else 'cluster'}"
