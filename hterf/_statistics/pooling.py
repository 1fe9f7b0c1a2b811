"""Combine what was fitted on disjoint random shards of one data set, by shares that sum to 1."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, zip_longest

import numpy as np

from hterf._scoring.column import Column, label_order
from hterf._scoring.forest import Forest
from hterf._scoring.model import Ensemble, Spread, SumModel
from hterf._scoring.schema import MAX_LEVELS, Schema
from hterf._statistics.estimates import Estimate, t_estimate


def pooled_schema(schemas: Sequence[Schema]) -> Schema:
    """The same columns, each with the levels of all the shards."""
    columns = map(_pooled_column, zip(*(schema.columns for schema in schemas)))
    return Schema(tuple(columns), schemas[0].named)


def _pooled_column(versions: Sequence[Column]) -> Column:
    # A category without levels is a shard that saw no value, and so says nothing of the kind.
    known = [column for column in versions if column.kind != "category" or column.levels]
    first, *_ = known or versions
    if len(kinds := {"zoned " * column.zoned + column.kind for column in known}) > 1:
        raise ValueError(
            f"Column {first.name!r} is a {' in some shards and a '.join(sorted(kinds))} in others. "
            "Give it one dtype in all partitions."
        )
    levels = {level for column in known for level in column.levels}
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"Column {first.name!r} has {len(levels):,} levels; the limit is {MAX_LEVELS:,}. "
            "Merge its rare levels or drop it."
        )
    return replace(first, levels=tuple(sorted(levels, key=label_order)))


def pooled_model(models: Sequence[SumModel], shares: np.ndarray) -> SumModel:
    spreads = [model.spread for model in models if model.spread is not None]
    return SumModel(
        _average([model.effect for model in models], shares),
        _pooled_spread(spreads, shares) if spreads else None,
        max(model.bound for model in models),
        sum(model.degrees_of_freedom for model in models),
    )


def _pooled_spread(spreads: Sequence[Spread], shares: np.ndarray) -> Spread:
    """Variances add with squared shares. Biases add with their signs, so a common one stays."""
    biases = zip_longest(*(spread.biases for spread in spreads), fillvalue=Ensemble())
    return Spread(
        floor=float(shares**2 @ [spread.floor for spread in spreads]),
        bags=Forest.join([spread.bags.scaled(share) for spread, share in zip(spreads, shares)]),
        bag_size=spreads[0].bag_size,
        biases=tuple(_average(parts, shares) for parts in biases),
        shard_starts=(0, *accumulate(spread.bags.n_trees for spread in spreads[:-1])),
    )


def _average(ensembles: Sequence[Ensemble], shares: np.ndarray) -> Ensemble:
    return Ensemble.sum([ensemble.scaled(share) for ensemble, share in zip(ensembles, shares)])


def pooled_estimate(
    estimates: Sequence[Estimate], shares: np.ndarray, level: float, bound: float
) -> Estimate:
    """The mean of independent estimates, with Welch and Satterthwaite's degrees of freedom."""
    values, errors, degrees, unmatched = np.transpose(
        [(e.estimate, e.std_error, e.degrees_of_freedom, e.unmatched_share) for e in estimates]
    )
    variances = (shares * errors) ** 2
    parts = variances / variances.sum() if variances.any() else shares
    pooled_degrees = float(1 / np.sum(parts**2 / degrees))
    return t_estimate(
        shares @ values, variances.sum(), pooled_degrees, level, shares @ unmatched, bound
    )
