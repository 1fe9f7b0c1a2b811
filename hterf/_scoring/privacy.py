"""What is taken out of a fitted model, so that its file shows no training row's label or value."""

from collections.abc import Callable
from dataclasses import replace
from itertools import batched, compress

import numpy as np

from hterf._input.column import Column, label_type, normal
from hterf._input.schema import Schema
from hterf._scoring.forest import SHARED_SETS, Forest
from hterf._scoring.model import Model, transformed
from hterf._scoring.shapes import set_sizes
from hterf._scoring.threads import map_threads
from hterf._scoring.trend import Curve, Trend

FEWEST_ROWS = 5  # behind any label, knot or bound in a file
SETS_AT_A_TIME = 1024  # unpacked to a byte for each level


def level_counts(schema: Schema, X: np.ndarray) -> list[np.ndarray]:
    """For each column, the rows of each level."""
    counts: list[np.ndarray] = [np.zeros(0)] * len(schema.columns)
    for j in np.flatnonzero(schema.n_levels):
        codes = np.nan_to_num(X[:, j] + 1).astype(np.intp)
        counts[j] = np.bincount(codes, minlength=schema.n_levels[j] + 1)[1:]
    return counts


def published_schema(schema: Schema, counts: list[np.ndarray]) -> Schema:
    """The schema without its rare labels, which it then encodes as it does unseen ones."""
    return replace(
        schema, columns=tuple(map(_published_column, schema.columns, counts, strict=True))
    )


def _published_column(column: Column, counts: np.ndarray) -> Column:
    rare = list(compress(column.levels, counts < FEWEST_ROWS))
    if not rare:
        return column
    levels = tuple(compress(column.levels, counts >= FEWEST_ROWS))
    common = replace(column, levels=levels, omitted=tuple(sorted(set(map(label_type, rare)))))
    texts = [text for text in (*column.spellings, *rare) if isinstance(text, str)]
    spellings = sorted(text for text in texts if common.converter(text) >= 0)
    return replace(common, spellings=tuple(spellings))


def recode(X: np.ndarray, source: Schema, target: Schema) -> np.ndarray:
    """Rows that `source` encoded, as `target` would encode them. It may need fewer columns."""
    position = {name: j for j, name in enumerate(source.names)}
    recoded = X if source.names == target.names else X.take([position[n] for n in target.names], 1)
    for j, column in enumerate(target.columns):
        if (levels := source.columns[position[column.name]].levels) != column.levels:
            recoded = X.copy() if recoded is X else recoded
            lookup = np.array([np.nan, *map(column.converter, levels)])
            recoded[:, j] = lookup[np.nan_to_num(recoded[:, j] + 1).astype(np.intp)]
    return recoded


def relabelled(model: Model, source: Schema, target: Schema) -> Model:
    """The model for other levels of the same columns. A level that it never saw is missing."""
    origins = {}  # by column: where each level was, or NaN
    for j, (old, new) in enumerate(zip(source.columns, target.columns, strict=True)):
        if old.levels != new.levels:
            position = {normal(level): k for k, level in enumerate(old.levels)}
            origins[j] = np.array(
                [position.get(normal(level), np.nan) for level in new.levels], float
            )
    if not origins:
        return model

    def on_new_levels(term: tuple[int, Curve]) -> tuple[int, Curve]:
        column, curve = term
        if column not in origins:
            return term
        origin = np.append(origins[column], [np.nan] * (2 - len(origins[column])))
        return column, Curve(np.arange(float(len(origin))), curve.at(origin), curve.missing)

    def on_trend(trend: Trend) -> Trend:
        pairs = [(on_new_levels(f), on_new_levels(g)) for f, g in trend.products()]
        return Trend.of(list(map(on_new_levels, trend.curves())), pairs)

    return transformed(
        model, on_trend, lambda forest: _relabelled_forest(forest, origins, source, target)
    )


def _relabelled_forest(
    forest: Forest, origins: dict[int, np.ndarray], source: Schema, target: Schema
) -> Forest:
    splits = np.flatnonzero(forest.set_start >= len(SHARED_SETS))
    old_sizes, new_sizes = set_sizes(source.n_levels), set_sizes(target.n_levels)
    set_start, sets, n_words = forest.set_start.copy(), [SHARED_SETS], len(SHARED_SETS)
    for j in np.unique(forest.feature[splits]):
        # Each new bit's old one: 1 for a missing value, and 2 + k for level k.
        bits = np.nan_to_num(origins.get(j, np.arange(source.n_levels[j])) + 2, nan=1)
        bits = np.append([0, 1], bits).astype(np.intp)
        for some in map(
            list, batched(splits[forest.feature[splits] == j], SETS_AT_A_TIME, strict=False)
        ):
            words = forest.sets[forest.set_start[some, None] + np.arange(old_sizes[j])]
            right = np.unpackbits(words.astype("<u4").view(np.uint8), axis=1, bitorder="little")
            if not new_sizes[j]:  # with no level left, the column is an ordered one that is missing
                set_start[some] = right[:, 1]
                continue
            right = np.pad(right.take(bits, axis=1), ((0, 0), (0, -len(bits) % 32)))
            sets.append(np.packbits(right.ravel(), bitorder="little").view("<u4"))
            set_start[some] = n_words + new_sizes[j] * np.arange(len(some))
            n_words += len(sets[-1])
    return replace(forest, set_start=set_start, sets=np.concatenate(sets))


def sorted_values(column: np.ndarray) -> np.ndarray:
    """The finite values, increasing."""
    values = np.sort(column)
    return values[values.searchsorted(-np.inf, "right") : values.searchsorted(np.inf)]


def blurred(points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A point that only a few of the sorted `values` equal becomes the mean of those around it."""
    first, end = values.searchsorted(points), values.searchsorted(points, "right")
    rare, width = (first < end) & (end - first < FEWEST_ROWS), min(FEWEST_ROWS, len(values))
    starts = np.clip((first + end - width) // 2, 0, len(values) - width)
    windows = values[starts[:, None] + np.arange(width)]
    return np.where(rare, np.sum(windows / max(width, 1), axis=1), points)


def blurred_range(values: np.ndarray) -> np.ndarray:
    """A range that holds the sorted `values`. Each end moves out as far as it would blur inward.

    It is then rounded, or else it and the blurred end would together give the value away.
    """
    ends = values[[0, -1]]
    with np.errstate(over="ignore"):
        gaps = np.nan_to_num(ends - blurred(ends, values))
        return rounded_outward(np.nan_to_num(ends + np.abs(gaps) * [-1, 1]), np.abs(gaps))


def rounded_outward(ends: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Each end, moved out to a multiple of the largest power of ten within its reach."""
    with np.errstate(all="ignore"):
        unit = 10.0 ** np.floor(np.log10(reach)) * [-1, 1]
        rounded = np.array([float(f"{end:.15g}") for end in np.ceil(ends / unit) * unit]) + 0.0
        return np.where(np.isfinite(rounded) & ((rounded - ends) * unit >= 0), rounded, ends)


def with_blurred_knots(
    model: Model, schema: Schema, column_of: Callable[[int], np.ndarray], n_jobs: int | None
) -> Model:
    """Knots are quantiles, and so are some row's values. They move by a few ranks."""
    trends: list[Trend] = [Trend.of()]

    def note(trend: Trend) -> Trend:
        trends.append(trend)
        return trend

    transformed(model, note)
    knots = np.concatenate([trend.knots for trend in trends])
    columns = np.concatenate([trend.columns.repeat(np.diff(trend.starts)) for trend in trends])

    def blur(column: int) -> None:
        own = columns == column
        knots[own] = blurred(knots[own], sorted_values(column_of(column)))

    ordered = np.setdiff1d(columns, np.flatnonzero(schema.n_levels)).tolist()
    list(map_threads(blur, ordered, n_jobs, len(ordered) * len(column_of(0))))
    moved = dict(zip(trends, np.split(knots, np.cumsum([len(trend.knots) for trend in trends]))))
    return transformed(model, lambda trend: _on_knots(trend, moved[trend]))


def _on_knots(trend: Trend, knots: np.ndarray) -> Trend:
    """The same curves, with each knot slid along its segment as far as these."""
    old, place = trend.knots / 2, np.arange(len(knots))  # halves, so no difference overflows
    first, last = (
        np.repeat(ends, np.diff(trend.starts)) for ends in (trend.starts[:-1], trend.starts[1:] - 1)
    )
    towards = np.clip(place + np.where(knots > trend.knots, 1, -1), first, last)
    gap = old[towards] - old  # 0 at a curve's ends, and between the smallest floats
    share = (knots / 2 - old) / np.where(gap == 0, np.inf, gap)
    share[last - first == 1] = 0  # a ramp keeps its two levels, however steep it is
    heights = trend.heights + share.clip(0, 1) * (trend.heights[towards] - trend.heights)
    moved = replace(trend, knots=knots, heights=heights)
    if ((knots[1:] > knots[:-1]) | (place == first)[1:]).all():
        return moved
    pairs = [(_increasing(*f), _increasing(*g)) for f, g in moved.products()]
    return Trend.of([_increasing(*term) for term in moved.curves()], pairs)


def _increasing(column: int, curve: Curve) -> tuple[int, Curve]:
    """Knots that were only a few rows apart may have met or crossed."""
    knots, kept = np.unique(np.maximum.accumulate(curve.knots), return_index=True)
    if len(knots) == 1:
        below = knots - np.maximum(1e-12 * np.abs(knots), 1e-300)
        knots, kept = np.append(below, knots), np.array([0, -1])
    return column, Curve(knots, curve.heights[kept], curve.missing)
