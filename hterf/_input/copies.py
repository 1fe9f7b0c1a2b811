"""Refuse columns of X that give away the outcome or an amount of treatment."""

import numpy as np

from hterf._input.column_types import FEW_LEVELS
from hterf._input.schema import Schema
from hterf._input.screening import spread
from hterf._input.values import show_all

# Last month's outcome, correlated at 0.999, keeps the order of 30 rows once in some hundreds of
# samples. If a column is exactly linear in it, few of the 30 need have an uncommon value.
_ROWS_IN_ORDER, _ROWS_IN_LINE = 30, 3
# Rounding cuts between neighbouring values. Kinds of row that truly differ leave a wider gap.
_WIDE_GAP = 10  # beyond the least gap, in mean gaps between rows
_ROUNDING = 1e-4  # of the outcome's spread: what a file's six digits can leave of a formula


def check_copies(
    schema: Schema, X: np.ndarray, values: np.ndarray, cluster: np.ndarray | None, role: str
) -> None:
    """`role` names `values` in the message: "outcome", "treatment", "instrument"..."""
    few = spread(np.arange(len(values)))
    cut = min(np.median(values[few]), np.nextafter(values.max(), -np.inf))
    low, high = (spread(np.flatnonzero(side)) for side in (values <= cut, values > cut))
    if not len(low):
        return
    for position in np.flatnonzero(_may_be_in_order(X[low], X[high], schema.n_levels)):
        if _is_copy(X[:, position], schema.n_levels[position] > 0, values, cluster):
            raise ValueError(
                f"Column {schema.names[position]!r} of X is the {role}, or is tied to it by a "
                "formula: one of the two gives away the other in every row. Drop it from X, with "
                "anything else measured after the treatment."
            )


def check_sums(schema: Schema, X: np.ndarray, y: np.ndarray) -> None:
    """Refuse an outcome that is exactly linear in X, as a change is in before and after."""
    few = spread(np.arange(len(y)))
    X, y = X[few], y[few]
    with np.errstate(all="ignore"):
        X, y = ((each - each.mean(axis=0)) / each.std(axis=0) for each in (X, y))
    columns = np.flatnonzero(np.isfinite(X).all(axis=0) & (schema.n_levels == 0))
    # With few distinct outcomes for each column, an exact fit proves nothing.
    if len(np.unique(y)) < 2 * len(columns) + _ROWS_IN_ORDER or not np.isfinite(y).all():
        return
    X = X[:, columns]
    slopes = np.linalg.lstsq(X.T @ X, X.T @ y)[0]
    if np.std(y - X @ slopes) < _ROUNDING:
        names = [schema.names[k] for k in columns[np.abs(slopes) > _ROUNDING]]
        raise ValueError(
            f"The outcome is a weighted sum of the columns {show_all(names)} of X in every row, "
            "which leaves the treatment nothing to explain. Drop those that were measured after "
            "the treatment."
        )


def _may_be_in_order(low: np.ndarray, high: np.ndarray, n_levels: np.ndarray) -> np.ndarray:
    """For each column, whether two sets of rows share one value at most, and differ."""
    least, most = np.fmin.reduce, np.fmax.reduce  # NaN only if every value is
    cross = (least(low) < most(high)) & (least(high) < most(low))
    constant = (low == low[0]).all(axis=0) & (high == low[0]).all(axis=0)
    candidates = ~cross & ~constant & (n_levels == 0)
    for position in np.flatnonzero((n_levels > 0) & (n_levels <= FEW_LEVELS)):
        candidates[position] = len(np.intersect1d(low[:, position], high[:, position])) <= 1
    return candidates


def _is_copy(
    column: np.ndarray, is_category: bool, values: np.ndarray, cluster: np.ndarray | None
) -> bool:
    """Whether either is a monotone function of the other, in more rows than chance explains."""
    if is_category or np.fmin.reduce(column) == np.fmax.reduce(column):
        # Labels have no order, nor has a flag that is set or missing: take that of `values`.
        level = np.unique(column, return_inverse=True)[1]
        column = (np.bincount(level, values) / np.bincount(level))[level]
    present = np.flatnonzero(np.isfinite(column))
    for sign in (1, -1):
        order = present[np.lexsort((sign * column[present], values[present]))]
        x, y = sign * column[order], values[order]
        if (x[1:] >= x[:-1]).all():
            break
    else:
        return False

    x_steps, y_steps = x[1:] > x[:-1], y[1:] > y[:-1]
    if not (x_steps.any() and y_steps.any()):
        return False
    if (x_steps >= y_steps).all():
        level = np.append(0, y_steps.cumsum())
    elif (y_steps >= x_steps).all() and not _are_tiers(y, x_steps):
        level = np.append(0, x_steps.cumsum())
    else:
        return False

    unusual = order[level != np.bincount(level).argmax()]
    count = len(unusual if cluster is None else np.unique(cluster[unusual]))
    with np.errstate(all="ignore"):
        if not is_category and len(order) == len(values) and np.array_equal(column, values):
            return True
        in_line = np.allclose((x - x[0]) / np.ptp(x), (y - y[0]) / np.ptp(y), rtol=0, atol=1e-6)
    return count >= _ROWS_IN_ORDER or (
        in_line and count >= _ROWS_IN_LINE and len(x) >= _ROWS_IN_ORDER
    )


def _are_tiers(y: np.ndarray, starts_tier: np.ndarray) -> bool:
    """Whether sorted values vary within tiers that lie well apart, unlike a flag for y > 0."""
    gaps, tier = np.diff(y), np.append(0, starts_tier.cumsum())
    is_constant = np.bincount(tier[1:], gaps * ~starts_tier) == 0
    wide = gaps[starts_tier].min() > gaps[gaps > 0].min() + _WIDE_GAP * gaps.mean()
    return bool(wide and np.count_nonzero(is_constant[tier]) < _ROWS_IN_ORDER)
