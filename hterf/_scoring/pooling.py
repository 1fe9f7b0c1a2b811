"""Average the models that were fitted on disjoint random shards of one data set."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import cast

import numpy as np

from hterf._input.column import Column
from hterf._input.schema import MAX_LEVELS, Schema
from hterf._scoring.drift import FIRST_BIN, OUTSIDE, Histogram, Profile
from hterf._scoring.file_format import Contents
from hterf._scoring.model import Ensemble, Outcomes, Spread, SumModel, Term
from hterf._scoring.privacy import published_schema, relabelled
from hterf._scoring.shapley import Background


def pooled_contents(shards: Sequence[Contents], shares: np.ndarray) -> Contents:
    """Each shard's model still has its rare labels, and the shares sum to 1."""
    profiles = [cast(Profile, shard.profile) for shard in shards]
    schemas = [shard.schema for shard in shards]
    schema = pooled_schema(schemas)
    rows = _pooled_counts(profiles, schemas, schema)
    schema = published_schema(schema, [np.rint(counts[FIRST_BIN:]) for counts in rows])
    models = [cast(SumModel, relabelled(shard.model, shard.schema, schema)) for shard in shards]
    backgrounds = [shard.backgrounds or () for shard in shards]
    model, parts = pooled_model(models, shares)
    pooled = tuple(
        _pooled_background([(backgrounds[k][j], scale) for k, j, scale in part]) for part in parts
    )
    profile = _pooled_profile(profiles, schemas, schema)
    return Contents(model, schema, shards[0].treatments, pooled, profile)


def pooled_schema(schemas: Sequence[Schema]) -> Schema:
    """The same columns, each with the levels of all the shards."""
    columns = map(_pooled_column, zip(*(schema.columns for schema in schemas)))
    return replace(schemas[0], columns=tuple(columns))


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


def _pooled_counts(
    profiles: Sequence[Profile], schemas: Sequence[Schema], schema: Schema
) -> list[np.ndarray]:
    """For each column, the rows that are missing, outside, and of each level."""
    totals = [np.zeros(FIRST_BIN + len(column.levels)) for column in schema.columns]
    for (n_rows, histograms), own in zip(profiles, schemas):
        for total, column, old, (_, shares) in zip(totals, schema.columns, own.columns, histograms):
            levels = FIRST_BIN + np.array([*map(column.converter, old.levels)])
            places = np.append(range(FIRST_BIN), np.nan_to_num(levels, nan=OUTSIDE))
            np.add.at(total, places.astype(np.intp), n_rows * shares[: len(places)].astype(float))
    return totals


def _pooled_profile(
    profiles: Sequence[Profile], schemas: Sequence[Schema], schema: Schema
) -> Profile:
    """An ordered column has the range of all shards, and the bins of the first, a fair sample."""
    n_rows, histograms = sum(profile.n_rows for profile in profiles), []
    for j, counts in enumerate(_pooled_counts(profiles, schemas, schema)):
        edges, shares = np.empty(0), counts / n_rows
        if binned := [each for _, own in profiles if len((each := own[j]).edges)]:
            edges, bins = binned[0].edges.copy(), binned[0].shares[FIRST_BIN:]
            edges[0] = min(each.edges[0] for each in binned)
            edges[-1] = max(each.edges[-1] for each in binned)
            shares = np.append(shares, bins / bins.sum() * (1 - shares.sum()))
        histograms.append(Histogram(edges, shares.clip(0, 1).astype(np.float32)))
    return Profile(n_rows, tuple(histograms))


type Part = list[tuple[int, int, float]]  # a pooled term: shard, term and scale of each summand


def pooled_model(models: Sequence[SumModel], shares: np.ndarray) -> tuple[SumModel, list[Part]]:
    """The terms that make up the effects correspond, although their units may differ.

    A dose's response has other terms in each shard, so those stay apart.
    """
    first = models[0]
    merged = np.flatnonzero(first.loadings.any(axis=1)).tolist()
    units = np.array([abs(model.loadings[merged]).sum(axis=1) for model in models])
    scales = shares[:, None] * units / units[0]
    parts: list[Part] = [
        [(k, j, scale) for k, scale in enumerate(column)] for j, column in zip(merged, scales.T)
    ]
    outcomes = None
    if each := [model.outcomes for model in models if model.outcomes]:
        if each[0].doses is None:
            doses, offsets = None, np.average([own.offsets for own in each], 0, shares)
        else:
            doses = np.unique(np.concatenate([cast(np.ndarray, own.doses) for own in each]))
            apart = [
                (k, int(j))
                for k, o in enumerate(each)
                for j in np.flatnonzero(o.offsets.any(axis=0))
            ]
            parts += [[(k, j, shares[k])] for k, j in apart]
            columns = [_extended(each[k], j, doses) for k, j in apart]
            offsets = np.pad(np.column_stack(columns), ((0, 0), (len(merged), 0)))
        outcomes = Outcomes(
            _pooled_term([(own.baseline, share) for own, share in zip(each, shares)]),
            offsets,
            min(own.low for own in each),
            max(own.high for own in each),
            doses,
            float(shares @ [own.softness for own in each]),
        )
    model = SumModel(
        tuple(_pooled_term([(models[k].terms[j], s) for k, j, s in part]) for part in parts),
        np.pad(first.loadings[merged], ((0, len(parts) - len(merged)), (0, 0))),
        outcomes,
        max(model.bound for model in models),
        sum(model.degrees_of_freedom for model in models),
    )
    return model, parts


def _extended(outcomes: Outcomes, term: int, doses: np.ndarray) -> np.ndarray:
    """A term's offsets at these doses, continued in a line beyond the shard's own."""
    knots, offsets = cast(np.ndarray, outcomes.doses), outcomes.offsets[:, term]
    segment = knots[1:-1].searchsorted(doses)
    slopes = np.diff(offsets) / np.diff(knots)
    return offsets[segment] + slopes[segment] * (doses - knots[segment])


def _pooled_term(scaled: Sequence[tuple[Term, float]]) -> Term:
    """Variances add with squared scales. Biases add with their signs, so a common one stays."""
    terms, scales = [term for term, _ in scaled], np.array([scale for _, scale in scaled])
    mean = _sum([term.mean for term in terms], scales)
    if not (spreads := [term.spread for term in terms if term.spread is not None]):
        return Term(mean)
    biases = zip_longest(*(spread.biases for spread in spreads), fillvalue=Ensemble())
    spread = Spread(
        floor=float(scales**2 @ [spread.floor for spread in spreads]),
        variance=_sum([spread.variance for spread in spreads], scales**2),
        biases=tuple(_sum(parts, scales) for parts in biases),
    )
    return Term(mean, spread)


def _sum(ensembles: Sequence[Ensemble], scales: np.ndarray) -> Ensemble:
    return Ensemble.sum([ensemble.scaled(scale) for ensemble, scale in zip(ensembles, scales)])


def _pooled_background(scaled: Sequence[tuple[Background, float]]) -> Background:
    """Laid out as `Ensemble.sum` lays out the trees and products. A scale is on a first factor."""
    return Background(
        np.concatenate([each.cover for each, _ in scaled]),
        np.sum([each.columns * scale for each, scale in scaled], axis=0),
        np.vstack([each.factors * [scale, 1] for each, scale in scaled]),
    )
