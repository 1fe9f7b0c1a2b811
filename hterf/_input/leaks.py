"""Refuse a column of X that gives away the arm."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hterf._input.schema import Schema
from hterf._input.screening import FALSE_ALARM, spread
from hterf._input.treatment import arm_name

type Sides = tuple[np.ndarray, np.ndarray]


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
            if _chance_of_separation(n_kinds, sides, cluster) * X.shape[1] < FALSE_ALARM:
                raise ValueError(
                    f"There is no overlap: column {schema.names[position]!r} decides the {role}, "
                    f"so no row of {arm_name(labels, k)} has a comparable control. If it is an id, "
                    f"records the {role} or follows from it, drop it. {groups_advice(cluster)}"
                    "Otherwise these data cannot show the effect."
                )


def groups_advice(cluster: np.ndarray | None) -> str:
    """A sentence for an error about separated arms, unless the fit already has groups."""
    return "If treatment went by cluster, pass groups=. " if cluster is None else ""


def _separators(
    X: np.ndarray, n_levels: np.ndarray, arms: Sides
) -> Iterator[tuple[int, list[int]]]:
    """The columns on which the arms never meet, with the kinds of row in each arm.

    A kind is a level of a category, or one side of a threshold.
    """
    few = [X[spread(rows)] for rows in arms]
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
        candidates &= _same(X[spread(side)], X[side[0]]).all(axis=0)
    for position in np.flatnonzero(candidates):
        if all(_same(X[side, position], X[side[0], position]).all() for side in sides):
            yield int(position)


def _same(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a == b) | (np.isnan(a) & np.isnan(b))
