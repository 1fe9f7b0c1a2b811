"""Checks a forest's parameters and turns them into a plan of growth."""

import math
from numbers import Integral
from typing import Any

from hterf._forest.grow import NO_LIMIT, Limits, Plan
from hterf._forest.sampling import Subsampling
from hterf._input.arguments import count, share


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
    """The plan that a forest's six parameters of growth ask for. `defaults` stand in for None."""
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
