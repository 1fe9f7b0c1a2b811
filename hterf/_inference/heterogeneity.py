"""A test of a constant effect that needs no split of the rows: one look along each column."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.special import ndtr

from hterf._causal.scores import Scores
from hterf._inference.binning import Binned, binned
from hterf._inference.estimates import Floats, cluster_totals
from hterf._inference.ranking import less_constant_effect
from hterf._input.schema import Schema


def combined(p_values: Iterable[float]) -> float:
    """Simes's p-value against the hypothesis that all the nulls hold."""
    ordered = np.sort(list(p_values))
    return float(np.min(ordered * len(ordered) / np.arange(1, len(ordered) + 1), initial=1))


def columns_p_value(scores: Scores, X: Floats, schema: Schema) -> float:
    """Score tests of the R-loss at the best constant, combined within columns and then across."""
    lever = scores.weight * scores.factor
    gradient, hessian = lever * less_constant_effect(scores, slice(None)), lever * scores.factor
    pooled = lever**2 * (gradient @ gradient) / (lever @ lever)

    def p_value(direction: Floats) -> float:
        direction = direction - np.average(direction, weights=hessian)
        totals = cluster_totals(direction * gradient, scores.cluster)
        # With rare events or heavy tails each variance is too small in one tail, but never both.
        variance = scores.inflation * max(totals @ totals, direction**2 @ pooled)
        return 2 * ndtr(-abs(totals.sum()) / variance**0.5) if variance else 1.0

    counts = np.column_stack([np.ones(len(X)), gradient])
    columns = (binned(j, column, X[:, j].copy(), counts) for j, column in enumerate(schema.columns))
    return combined(
        combined(p_value(by_bin[column.bins]) for by_bin in _directions(column))
        for column in columns
        if len(column.path)
    )


def _directions(column: Binned) -> Iterator[Floats]:
    """By bin: each label against the rest; or a slope in the ranks, a bend, and being missing."""
    counts, missing = np.bincount(column.bins), np.isnan(column.ends)
    if not column.ordered or len(counts) == 2:
        yield from np.eye(len(counts))[: len(counts) - (len(counts) == 2)]
        return
    counts = counts * ~missing
    rank = (np.cumsum(counts) - counts / 2) / counts.sum() - 0.5
    for power in range(1, min(3, np.count_nonzero(counts))):
        yield np.where(missing, np.average(rank**power, weights=counts), rank**power)
    if missing.any():
        yield missing * 1.0
