"""Checks a forest's parameters and turns them into a plan of growth."""

import math
from numbers import Integral, Real
from typing import Any

from hterf._training.grow import NO_LIMIT, Limits, Plan
from hterf._training.sampling import Subsampling


def count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be an integer of at least 1, not {value!r}.")
    return min(int(value), NO_LIMIT)


def share(value: Any, name: str, *, up_to_one: bool = True) -> float:
    number = isinstance(value, Real) and not isinstance(value, bool)
    if not (number and 0 < value <= 1 and (up_to_one or value < 1)):
        interval = "(0, 1]" if up_to_one else "(0, 1)"
        raise ValueError(f"{name} must be a share in {interval}, not {value!r}.")
    return float(value)


def column_count(max_features: Any, n_columns: int) -> int:
    """As in scikit-learn: None, "sqrt", "log2", a count or a share."""
    if max_features is None:
        return n_columns
    if isinstance(max_features, str):
        rule = {"sqrt": math.sqrt, "log2": math.log2}.get(max_features)
        if rule is None:
            raise ValueError(f'max_features may be "sqrt" or "log2", but not {max_features!r}.')
        return max(1, int(rule(n_columns)))
    if isinstance(max_features, Integral):
        return min(count(max_features, "max_features"), n_columns)
    return max(1, int(share(max_features, "max_features") * n_columns))


def plan_of(
    forest: Any, n_columns: int, *, honest: bool = True, min_share: float = 0, **defaults: Any
) -> Plan:
    """The plan that a forest's parameters ask for. `defaults` stand in for those that are None."""
    given = vars(forest)
    given = given | {name: value for name, value in defaults.items() if given[name] is None}
    fraction, depth = given["honest_fraction"], given["max_depth"]
    return Plan(
        count(given["n_estimators"], "n_estimators"),
        Subsampling(
            share(given["max_samples"], "max_samples"),
            share(fraction, "honest_fraction", up_to_one=False) if honest else None,
        ),
        Limits(
            min_leaf=count(given["min_samples_leaf"], "min_samples_leaf"),
            max_features=column_count(given["max_features"], n_columns),
            max_depth=NO_LIMIT if depth is None else count(depth, "max_depth"),
            min_share=min_share,
        ),
    )
