"""Refuse a panel whose units adopt the treatment for good, with the unit and the period in X.

Neither column decides the treatment alone, and a fitted propensity learns the pair too slowly to
notice. But no unit is seen in both arms at one time, so there is no overlap.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import gammaln

from hterf._input.schema import Schema
from hterf._input.screening import FALSE_ALARM, Screen

_SCREENED_PAIRS = 64


def check_adoption(
    schema: Schema,
    X: np.ndarray,
    treated: np.ndarray,
    cluster: np.ndarray | None,
    screen: Screen,
    role: str,
) -> None:
    units = np.flatnonzero(screen.may_hold_units)
    if not len(units):
        return
    shares = {
        position: _share_by_level(X[:, position], treated)
        for position in np.flatnonzero(screen.ties & (schema.n_levels > 2))
    }
    for unit in units:
        after, before = _pairs(X[screen.rows, unit], treated[screen.rows], screen.rows)
        for period, time in _times_in_order(X, shares, after, before):
            if _decide(X[:, unit], time, treated, X.shape[1]) and not _trait(X[:, unit], cluster):
                raise ValueError(
                    f"There is no overlap: columns {schema.names[unit]!r} and "
                    f"{schema.names[period]!r} decide the {role}. For each value of the first, "
                    "the second parts the treated rows from the controls, as when units adopt one "
                    "after another. That calls for difference in differences. If the order of "
                    "adoption was random, pass the unit as groups= and leave its id out of X."
                )


def _share_by_level(codes: np.ndarray, treated: np.ndarray) -> np.ndarray:
    """Each row's level's treated share. It orders periods whose names, "Jan" and "Feb", do not."""
    level = np.nan_to_num(codes + 1).astype(np.intp)
    return (np.bincount(level, treated) / np.bincount(level).clip(1))[level]


def _pairs(unit: np.ndarray, treated: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """Some treated rows, and for each a control of the same unit."""
    order = unit.argsort()
    unit, treated, rows = unit[order], treated[order], rows[order]
    first = np.flatnonzero((unit[1:] == unit[:-1]) & (treated[1:] != treated[:-1]))
    first = first[:: len(first) // _SCREENED_PAIRS + 1]
    return rows[first + ~treated[first]], rows[first + treated[first]]


def _times_in_order(
    X: np.ndarray, shares: dict[np.intp, np.ndarray], after: np.ndarray, before: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """The columns, signed or recoded, in which every row `after` exceeds its row `before`."""
    if len(after) < 2:
        return
    later, earlier = X[after], X[before]
    for sign, in_order in (1, later > earlier), (-1, later < earlier):
        for position in np.flatnonzero(in_order.all(axis=0)):
            yield int(position), sign * X[:, position]
    for coded, share in shares.items():
        if (share[after] > share[before]).all():
            # A level that has one arm is in order whatever it means, and so is no evidence.
            yield int(coded), np.where((share > 0) & (share < 1), share, np.nan)


def _decide(unit: np.ndarray, time: np.ndarray, treated: np.ndarray, n_columns: int) -> bool:
    """Whether, beyond chance, each unit's treated rows all come after its controls."""
    order = np.lexsort((~treated, time, unit))
    order = order[~np.isnan(time[order])]
    if len(order) < 2:
        return False
    unit, time, treated = unit[order], time[order], treated[order]
    same_unit = unit[1:] == unit[:-1]
    if (same_unit & treated[:-1] & ~treated[1:]).any():
        return False
    # By lot, k of a unit's m distinct times are its last with chance 1 / (m choose k).
    distinct = np.append(True, ~same_unit | (time[1:] != time[:-1]))
    number = np.append(0, np.cumsum(~same_unit))[distinct]
    m, k = np.bincount(number), np.bincount(number, treated[distinct])
    arrangements = (gammaln(m + 1) - gammaln(k + 1) - gammaln(m - k + 1)).sum()
    # Squared, since a confounder that is merely strong also orders a few rows.
    return arrangements > 2 * math.log(n_columns**2 / FALSE_ALARM)


def _trait(column: np.ndarray, cluster: np.ndarray | None) -> bool:
    """Whether it is a measurement of whole clusters, as in a stepped-wedge trial, and no id."""
    if cluster is None or (column == column.round()).all():
        return False
    return np.array_equal(column, column[np.unique_all(cluster).indices][cluster], equal_nan=True)
