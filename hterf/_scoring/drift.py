"""How new rows differ from the training rows, judged by a histogram of each training column."""

from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from hterf._input.column import Column
from hterf._input.schema import Schema
from hterf._input.table import read_table
from hterf._scoring.privacy import FEWEST_ROWS, blurred, blurred_range, sorted_values

N_BINS = 10
MISSING, OUTSIDE, FIRST_BIN = 0, 1, 2  # outside is a label that is no level, or beyond the range
# A change is reported if chance cannot explain it, and it is also large enough to matter.
LEAST_Z = 4  # one false alarm in 30,000 tests, so that hundreds of columns can be watched
LEAST_SHIFT = 0.1  # the customary limit for the population stability index
LEAST_ODDS_RATIO = 1.5


class Histogram(NamedTuple):
    edges: np.ndarray  # an ordered column's range, with its bins' edges in between; else empty
    shares: np.ndarray  # float32: missing, outside, and then each bin or level

    @staticmethod
    def size(column: Column, edges: np.ndarray) -> int:
        return FIRST_BIN + len(column.levels) + len(edges[1:])


class Profile(NamedTuple):
    n_rows: int
    histograms: tuple[Histogram, ...]

    @classmethod
    def of(cls, schema: Schema, X: np.ndarray, missing: np.ndarray) -> Profile:
        """Of encoded rows. A NaN that is not `missing` is a label too rare to be a level."""
        histograms = []
        for j, column in enumerate(schema.columns):
            x = np.ascontiguousarray(X[:, j])
            edges = np.empty(0) if column.levels else _edges(sorted_values(x))
            bins = _bins(column, edges, x, missing[:, j])
            shares = np.bincount(bins, minlength=Histogram.size(column, edges)) / len(X)
            histograms.append(Histogram(edges, shares.astype(np.float32)))
        return cls(len(X), tuple(histograms))


def _edges(values: np.ndarray) -> np.ndarray:
    if len(values) < FEWEST_ROWS:
        return np.empty(0)
    low, high = blurred_range(values)
    deciles = blurred(values[np.arange(1, N_BINS) * len(values) // N_BINS], values)
    # A bin includes its lower edge. The largest value gets one if it is common, as a flag's is.
    # So does a value that holds a tenth of the rows, or those just above it would hide there.
    common = deciles[deciles == np.append(low, deciles[:-1])]
    above = common + np.maximum(np.abs(np.spacing(common)), np.finfo(float).tiny)
    cuts = np.unique([*deciles, *above, *[high] * int(high == values[-1])])
    return np.concatenate([[low], cuts[(low < cuts) & (cuts <= high)], [high]])


def _bins(column: Column, edges: np.ndarray, x: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Each encoded value's place among a histogram's shares."""
    if column.levels:
        bins = np.nan_to_num(FIRST_BIN + x, nan=OUTSIDE).astype(np.intp)
    else:
        inside = (edges[0] <= x) & (x <= edges[-1]) if len(edges) else False
        passed = (edges[1:-1, None] <= x).sum(axis=0, dtype=np.int16)  # no branch to mispredict
        bins = np.where(inside, FIRST_BIN + passed, OUTSIDE)
    return np.where(missing, MISSING, bins)


def _binned(profile: Profile, schema: Schema, X: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each column's encoded values, and their bins."""
    table = read_table(X)
    positions = schema.locate(table).tolist()
    for column, position, (edges, _) in zip(schema.columns, positions, profile.histograms):
        values = table.column(position)
        x = column.encode(values).astype(np.float64)
        yield x, _bins(column, edges, x, values.missing())


def unfamiliar(profile: Profile, schema: Schema, X: Any) -> np.ndarray:
    flags = np.False_
    for (x, bins), (_, shares) in zip(_binned(profile, schema, X), profile.histograms):
        known = np.isinf(x) & (shares[OUTSIDE] > 0)  # training's only numbers beyond its range
        flags = flags | (bins == OUTSIDE) & ~known | (bins == MISSING) & (shares[MISSING] == 0)
    return np.asarray(flags)


class ColumnDrift(NamedTuple):
    new: float
    out_of_range: float
    missing: float
    missing_in_training: float
    shift: float
    changes: tuple[str, ...]


class Drift(Mapping[str, ColumnDrift]):
    """How new rows differ from the training rows: a mapping by column, which prints as a table.

    Each column's entry is a named tuple with these fields.

    Attributes
    ----------
    new
        The share with a label that the model does not know.
    out_of_range
        The share with a number or a date beyond the training range.
    missing, missing_in_training
        The shares without a value.
    shift
        The population stability index over about ten bins: 0.1 is a shift, 0.25 a large one.
    changes
        Those of "new", "out of range", "missing" and "shifted" that are beyond chance and large
        enough to matter.
    """

    def __init__(self, columns: dict[str, ColumnDrift]) -> None:
        self._columns = columns

    @property
    def drifted(self) -> list[str]:
        """The names of the columns that have changed."""
        return [name for name, column in self.items() if column.changes]

    def __getitem__(self, name: str) -> ColumnDrift:
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        width = max(map(len, ["column", *self]))
        lines = [f"{'column':{width}}  unknown label  beyond range  no value  in training    PSI"]
        lines += [
            f"{name:{width}}  {new:13.1%}  {beyond:12.1%}  {missing:8.1%}  {before:11.1%}  "
            f"{shift:5.2f}  {', '.join(changes)}".rstrip()
            for name, (new, beyond, missing, before, shift, changes) in self.items()
        ]
        return "\n".join(lines)


def drift(profile: Profile, schema: Schema, X: Any) -> Drift:
    columns = {}
    for column, (_, bins), (_, shares) in zip(
        schema.columns, _binned(profile, schema, X), profile.histograms
    ):
        if not len(bins):
            raise ValueError("X has no rows, so nothing can be said of their drift.")
        counts = np.stack(
            [shares.astype(float) * profile.n_rows, np.bincount(bins, minlength=len(shares))]
        )
        columns[column.name] = _compare(column, counts, np.array([profile.n_rows, len(bins)]))
    return Drift(columns)


def _compare(column: Column, counts: np.ndarray, n_rows: np.ndarray) -> ColumnDrift:
    """`counts` is (2, bins), of the training rows and of the new ones."""
    (missing_before, outside_before), (missing, outside) = (
        counts[:, :FIRST_BIN].T / n_rows
    ).T.tolist()
    known = _merged(counts[:, FIRST_BIN:]) if column.levels else counts[:, FIRST_BIN:]
    shift = _stability_index(known)
    is_label = column.kind == "category"
    changed = {
        "new" if is_label else "out of range": outside > outside_before
        and _share_changed(counts[:, OUTSIDE], n_rows),
        "missing": _share_changed(counts[:, MISSING], n_rows),
        "shifted": shift >= LEAST_SHIFT and _beyond_chance(known),
    }
    changes = tuple(compress(changed, changed.values()))
    return ColumnDrift(
        outside * is_label, outside * (not is_label), missing, missing_before, shift, changes
    )


def _merged(counts: np.ndarray) -> np.ndarray:
    """Levels in bins of about a tenth of the training rows. The ten commonest have their own."""
    counts = counts[:, np.argsort(-counts[0], kind="stable")]
    own, rest = counts[:, :N_BINS], counts[:, N_BINS:]
    tenth = (N_BINS * rest[0].cumsum() / (counts[0].sum() + 1)).astype(np.intp)
    return np.hstack([own, [np.bincount(tenth, row) for row in rest]])


def _stability_index(counts: np.ndarray) -> float:
    """Each side gains a row that is spread as both are together, so that no bin is empty."""
    if not counts.sum(axis=1).all():
        return 0.0
    counts = counts[:, counts.any(axis=0)]
    counts = counts + counts.sum(axis=0) / counts.sum()
    before, after = counts / counts.sum(axis=1, keepdims=True)
    return float((after - before) @ np.log(after / before))


def _share_changed(hits: np.ndarray, n_rows: np.ndarray) -> bool:
    table = np.column_stack([hits, n_rows - hits])
    low, high = np.sort(table[0] * table[1, ::-1])
    return high >= LEAST_ODDS_RATIO * low and _beyond_chance(table)


def _beyond_chance(table: np.ndarray) -> bool:
    """The G-test that its two rows have one distribution, with Wilson and Hilferty's cube root."""
    degrees, filled = int(table.any(axis=0).sum()) - 1, table > 0
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    statistic = 2 * table[filled] @ np.log(table[filled] / expected[filled])
    variance = 2 / (9 * max(degrees, 1))
    return bool(degrees and statistic > degrees * (1 - variance + LEAST_Z * variance**0.5) ** 3)
