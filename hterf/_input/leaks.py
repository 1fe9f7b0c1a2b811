"""Refuse a column of X that gives away the treatment or the outcome."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import rel_entr

from hterf._input.schema import Schema
from hterf._input.treatment import arm_name

type Sides = tuple[np.ndarray, np.ndarray]

_SCREENED_ROWS = 32
_FALSE_ALARM = 1e-4  # the chance, over all columns, of refusing a coincidence
_NEAR = 0.1  # a near copy's squared error in the treatment, as a share of the propensity's


def check_separation(
    schema: Schema,
    X: np.ndarray,
    arm: np.ndarray,
    cluster: np.ndarray | None,
    labels: tuple[Any, ...],
    role: str,
) -> None:
    """Refuse a column on which some arm never meets the control."""
    control = np.flatnonzero(arm == 0)
    for k in range(1, len(labels)):
        sides = np.flatnonzero(arm == k), control
        for position in _relabellings(X, sides):
            raise ValueError(
                f"Column {schema.names[position]!r} of X is the {role}: it has one value in "
                f"{arm_name(labels, k)} and another in the control, so they have no overlap. "
                "Drop it from X."
            )
        for position, n_kinds in _separators(X, schema.n_levels, sides):
            if _chance_of_separation(n_kinds, sides, cluster) * X.shape[1] < _FALSE_ALARM:
                raise ValueError(
                    f"There is no overlap: column {schema.names[position]!r} decides the {role}, "
                    f"so no row of {arm_name(labels, k)} has a comparable control. If it is an id, "
                    f"records the {role} or follows from it, drop it. {groups_advice(cluster)}"
                    "Otherwise these data cannot show the effect."
                )


def check_near_copies(
    schema: Schema,
    X: np.ndarray,
    treated: np.ndarray,
    weight: np.ndarray,
    cluster: np.ndarray | None,
    propensity: np.ndarray,
) -> None:
    """Refuse a column that tells the arms apart far better than the given propensity allows.

    No propensity is then fitted, so nothing later would notice it.
    """
    totals = weight if cluster is None else np.bincount(cluster, weight)
    n_units = totals.sum() ** 2 / (totals @ totals)
    unexplained = np.average((treated - propensity) ** 2, weights=weight)
    for position, guess in _guesses(X, treated):
        wrong = np.average(guess != treated, weights=weight)
        expected = np.average(np.where(guess, 1 - propensity, propensity), weights=weight)
        # Chernoff's bound on the chance of so few wrong guesses, were the propensity right.
        divergence = rel_entr(wrong, expected) + rel_entr(1 - wrong, 1 - expected)
        chance = math.exp(-n_units * divergence) * X.shape[1]
        if wrong < _NEAR * unexplained and chance < _FALSE_ALARM:
            raise ValueError(
                f"Column {schema.names[position]!r} of X is nearly the treatment: it gives away "
                f"the arm of {1 - wrong:.1%} of the rows, where propensity allows "
                f"{1 - expected:.1%}. If it records the treatment or follows from it, drop it. "
                f"{groups_advice(cluster)}Otherwise propensity is wrong."
            )


def groups_advice(cluster: np.ndarray | None) -> str:
    """A sentence for an error about separated arms, unless the fit already has groups."""
    return "If treatment went by cluster, pass groups=. " if cluster is None else ""


def _guesses(X: np.ndarray, treated: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The columns with a value that is usual in one arm only, and the rows they call treated."""
    for arm in (True, False):
        own, other = (X[_spread(np.flatnonzero(treated == side))] for side in (arm, not arm))
        usual = np.sort(own, axis=0)[len(own) // 2]  # a value that most rows have is their median
        gap = _same(own, usual).mean(axis=0) - _same(other, usual).mean(axis=0)
        for position in np.flatnonzero(gap > 0.5):
            yield int(position), _same(X[:, position], usual[position]) == arm


def _separators(
    X: np.ndarray, n_levels: np.ndarray, arms: Sides
) -> Iterator[tuple[int, list[int]]]:
    """The columns on which the arms never meet, with the kinds of row in each arm.

    A kind is a level of a category, or one side of a threshold.
    """
    few = [X[_spread(rows)] for rows in arms]
    for position in np.flatnonzero(_apart(*few) & (n_levels == 0)):
        if _apart(*(X[rows, position] for rows in arms)):
            yield int(position), [1, 1]
    for position in np.flatnonzero(n_levels):
        if not np.isin(few[0][:, position], few[1][:, position]).any():
            one, other = (np.unique(np.nan_to_num(X[rows, position], nan=-1)) for rows in arms)
            if not np.isin(one, other).any():
                yield int(position), [len(one), len(other)]


def _apart(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each column, whether the two ranges are disjoint and at most one has missing values."""
    low, high = np.fmin.reduce, np.fmax.reduce  # NaN only if every value is
    meet = (low(one) <= high(other)) & (low(other) <= high(one))
    return ~meet & ~(np.isnan(one).any(axis=0) & np.isnan(other).any(axis=0))


def _chance_of_separation(n_kinds: list[int], sides: Sides, cluster: np.ndarray | None) -> float:
    """That, by lot, every row or cluster after the first of its kind has the same `flag`."""
    sizes = [len(side if cluster is None else np.unique(cluster[side])) for side in sides]
    return math.prod(
        (size / sum(sizes)) ** max(size - kinds, 0) for size, kinds in zip(sizes, n_kinds)
    )


def _relabellings(X: np.ndarray, sides: Sides) -> Iterator[int]:
    """The columns that have one value where `flag` is set and another where it is not."""
    candidates = ~_same(X[sides[0][0]], X[sides[1][0]])
    for side in sides:
        candidates &= _same(X[_spread(side)], X[side[0]]).all(axis=0)
    for position in np.flatnonzero(candidates):
        if all(_same(X[side, position], X[side[0], position]).all() for side in sides):
            yield int(position)


def _same(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a == b) | (np.isnan(a) & np.isnan(b))


def _spread(rows: np.ndarray) -> np.ndarray:
    """A few of the rows, which rule out nearly every column before it is read in full."""
    return rows[:: len(rows) // _SCREENED_ROWS + 1]
