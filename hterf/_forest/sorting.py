"""Sorts each column of a block of rows once, for all the forests of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hterf._scoring.threads import map_threads

NO_RANK = 2**32 - 1
LARGEST_KEY = 2**63 - 1
CELLS_PER_GROUP = 1 << 16
SUMMARY_ROWS = 2048


@dataclass(frozen=True, eq=False)
class SortedBlock:
    rows: np.ndarray  # (rows,) intp, increasing. The other arrays number the rows within these.
    n_levels: np.ndarray  # (columns,) int32
    # (columns, rows) uint32 row numbers by value, then by row, with NaN last. The top bit marks
    # each change of value; a value's rank is the number of marks up to it.
    order: np.ndarray
    missing_rank: np.ndarray  # (columns,) uint32: the rank of NaN, or NO_RANK
    # (columns,) uint8: what a node keeps of the column. 0 if it has at most two values, NaN
    # included; otherwise its rows in order, and with ties also their ranks.
    n_lists: np.ndarray
    flag: np.ndarray  # (columns,) int32: a two-valued column's bit in `flags`, or -1
    flags: np.ndarray  # (ceil(bits / 8), rows) uint8, little-endian: set at the lower value
    # (columns, at most SUMMARY_ROWS) sorted values, evenly spaced: they stand for the column.
    summary: np.ndarray


def sort_block(
    X: np.ndarray, n_levels: np.ndarray, rows: np.ndarray, n_jobs: int | None
) -> SortedBlock:
    X = X if len(rows) == len(X) else X.take(rows, axis=0)
    n_rows, n_columns = X.shape
    order = np.empty((n_columns, n_rows), np.uint32)
    n_values = np.empty(n_columns, np.intp)
    places = _evenly_spaced(n_rows)
    summary = np.empty((n_columns, len(places)))

    def sort_group(some: slice) -> None:
        ordered, order[some], n_values[some] = _sorted(np.ascontiguousarray(X[:, some].T))
        ordered.take(places, axis=1, out=summary[some], mode="clip")

    # Neighbouring columns share cache lines, so they are copied out together.
    step = max(CELLS_PER_GROUP // n_rows, min(4_000_000 // n_rows, 4, n_columns // 2), 1)
    groups = [slice(begin, begin + step) for begin in range(0, n_columns, step)]
    list(map_threads(sort_group, groups, n_jobs, X.size))

    missing_rank = np.where(np.isnan(summary[:, -1]), n_values - 1, NO_RANK).astype(np.uint32)
    two_valued = n_values <= 2
    tied = (n_values < n_rows) | (missing_rank != NO_RANK) | (n_levels > 0)
    n_lists = np.where(two_valued, 0, 1 + tied).astype(np.uint8)
    flag = np.where(two_valued, np.cumsum(two_valued) - 1, -1).astype(np.int32)
    flags = _pack_flags(X, two_valued, summary[:, 0])
    return SortedBlock(rows, n_levels, order, missing_rank, n_lists, flag, flags, summary)


class Summary(NamedTuple):
    values: np.ndarray  # like a block's summary
    n_levels: np.ndarray
    n_rows: int

    @classmethod
    def of(cls, blocks: Sequence[SortedBlock]) -> Summary:
        values = np.sort(np.hstack([block.summary for block in blocks]))
        values = values.take(_evenly_spaced(values.shape[1]), axis=1)
        return cls(values, blocks[0].n_levels, sum(len(block.rows) for block in blocks))


def _evenly_spaced(length: int) -> np.ndarray:
    return np.linspace(0, length - 1, min(length, SUMMARY_ROWS)).astype(np.intp)


def _pack_flags(X: np.ndarray, two_valued: np.ndarray, lowest: np.ndarray) -> np.ndarray:
    if not two_valued.any():
        return np.empty((0, len(X)), np.uint8)
    is_lowest = (lowest == X).compress(two_valued, axis=1)
    return np.ascontiguousarray(np.packbits(is_lowest, axis=1, bitorder="little").T)


def _sorted(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's sorted values, its marked order, and its number of distinct values."""
    rows = _nearly_sorted(columns)
    ordered = columns.take(rows + np.arange(0, columns.size, columns.shape[1])[:, None])
    for column in np.flatnonzero((ordered[:, 1:] < ordered[:, :-1]).any(axis=1)):
        mended = np.argsort(ordered[column], kind="stable")
        ordered[column], rows[column] = ordered[column, mended], rows[column, mended]
    changes = np.zeros(columns.shape, bool)
    changes[:, 1:] = (ordered[:, 1:] != ordered[:, :-1]) & ~np.isnan(ordered[:, :-1])
    n_values = np.array([*map(np.count_nonzero, changes)]) + 1
    return ordered, rows.astype(np.uint32) | changes.astype(np.uint32) << 31, n_values


def _nearly_sorted(columns: np.ndarray) -> np.ndarray:
    """Rows by all but the last bits of their values, then by number, with NaN last.

    The number takes the place of those bits, since a sort is several times as fast as an argsort.
    """
    row_bits = (1 << columns.shape[1].bit_length()) - 1
    keys = (columns + 0.0).view(np.int64)  # -0.0 becomes 0.0
    keys ^= keys >> 63 & LARGEST_KEY  # now they order as integers
    keys[np.isnan(columns)] = LARGEST_KEY
    keys &= ~row_bits
    keys |= np.arange(columns.shape[1])
    keys.sort()
    keys &= row_bits
    return keys
