"""Combine what was fitted on disjoint random shards of one data set, by shares that sum to 1."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, zip_longest
from typing import NamedTuple

import numpy as np

from hterf._causal.scores import Scores
from hterf._inference.averages import average_effect
from hterf._inference.estimates import Estimate, estimating, t_estimate
from hterf._input.column import Column
from hterf._input.schema import MAX_LEVELS, Schema
from hterf._scoring.forest import Forest
from hterf._scoring.model import Bags, Ensemble, Spread, SumModel, Term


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
    return first.with_labels(levels.union(*(column.spellings for column in known)))


def pooled_model(models: Sequence[SumModel], shares: np.ndarray) -> SumModel:
    return SumModel(
        tuple(_pooled_term(terms, shares) for terms in zip(*(model.terms for model in models))),
        models[0].loadings,
        bound=max(model.bound for model in models),
        degrees_of_freedom=sum(model.degrees_of_freedom for model in models),
    )


def _pooled_term(terms: Sequence[Term], shares: np.ndarray) -> Term:
    spreads = [term.spread for term in terms if term.spread is not None]
    mean = _average([term.mean for term in terms], shares)
    return Term(mean, _pooled_spread(spreads, shares) if spreads else None)


def _pooled_spread(spreads: Sequence[Spread], shares: np.ndarray) -> Spread:
    """Variances add with squared shares. Biases add with their signs, so a common one stays."""
    biases = zip_longest(*(spread.biases for spread in spreads), fillvalue=Ensemble())
    bags = [spread.bags for spread in spreads if spread.bags is not None]
    return Spread(
        floor=float(shares**2 @ [spread.floor for spread in spreads]),
        variance=_average([spread.variance for spread in spreads], shares**2),
        biases=tuple(_average(parts, shares) for parts in biases),
        bags=_pooled_bags(bags, shares) if bags else None,
    )


def _pooled_bags(bags: Sequence[Bags], shares: np.ndarray) -> Bags:
    forest = Forest.join([part.forest.scaled(share) for part, share in zip(bags, shares)])
    return Bags(forest, bags[0].size, (0, *accumulate(part.forest.n_trees for part in bags[:-1])))


def _average(ensembles: Sequence[Ensemble], shares: np.ndarray) -> Ensemble:
    return Ensemble.sum([ensemble.scaled(share) for ensemble, share in zip(ensembles, shares)])


class Average(NamedTuple):
    """A shard's average effect. Its extrapolation to unmatched rows errs alike in every shard."""

    estimate: float
    sampling_error: float
    extrapolation_error: float
    degrees_of_freedom: float
    unmatched_share: float

    @classmethod
    def of(cls, evidence: Scores, target: str) -> Average:
        with estimating("the average effect"):
            whole = average_effect(evidence, target)
        error = whole.std_error
        if whole.unmatched_share:
            none = np.zeros_like(evidence.matched)
            matched = replace(evidence, lacks_treated=none, lacks_control=none)
            error = average_effect(matched, target).std_error
        rest = math.sqrt(max(0.0, whole.std_error**2 - error**2))
        return cls(whole.estimate, error, rest, whole.degrees_of_freedom, whole.unmatched_share)


def pooled_average(
    averages: Sequence[Average], shares: np.ndarray, level: float, bound: float
) -> Estimate:
    """Their mean, with Welch and Satterthwaite's degrees of freedom."""
    values, errors, extrapolation, degrees, unmatched = np.transpose(averages)
    variances = (shares * errors) ** 2
    parts = variances / variances.sum() if variances.any() else shares
    variance = variances.sum() + (shares @ extrapolation) ** 2
    pooled_degrees = float(1 / np.sum(parts**2 / degrees))
    return t_estimate(shares @ values, variance, pooled_degrees, level, shares @ unmatched, bound)
