"""Sorts each column once, for all the forests of a fit."""

from dataclasses import dataclass

import numpy as np

from hterf._scoring.forest import Cells
from hterf._scoring.threads import map_threads

NO_RANK = 2**32 - 1
ROW_BITS = 2**31 - 1


@dataclass(frozen=True, eq=False)
class SortedColumns:
    X: np.ndarray  # (rows, columns) float64, C order
    codes: np.ndarray | None  # see Cells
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

    @property
    def cells(self) -> Cells:
        return Cells(self.X, self.codes)


def sort_columns(X: np.ndarray, n_levels: np.ndarray, n_jobs: int | None) -> SortedColumns:
    n_rows, n_columns = X.shape
    order = np.empty((n_columns, n_rows), np.uint32)
    missing_rank = np.full(n_columns, NO_RANK, np.uint32)
    n_values = np.empty(n_columns, np.intp)

    def sort_group(columns: range) -> None:
        # Neighbouring columns share cache lines, so they are copied out together.
        group = np.ascontiguousarray(X[:, columns.start : columns.stop].T)
        for column, values in zip(columns, group, strict=True):
            order[column], n_values[column], any_missing = _sort_column(values)
            if any_missing:
                missing_rank[column] = n_values[column] - 1

    step = int(np.clip(4_000_000 // n_rows, 1, min(8, -(-n_columns // 2))))
    groups = [range(n_columns)[begin : begin + step] for begin in range(0, n_columns, step)]
    list(map_threads(sort_group, groups, n_jobs))

    two_valued = n_values <= 2
    tied = (n_values < n_rows) | (missing_rank != NO_RANK) | (n_levels > 0)
    n_lists = np.where(two_valued, 0, 1 + tied).astype(np.uint8)
    flag = np.where(two_valued, np.cumsum(two_valued) - 1, -1).astype(np.int32)
    lowest = X[order[:, 0] & ROW_BITS, np.arange(n_columns)]
    flags = _pack_flags(X, two_valued, lowest)
    codes = Cells.of(X, n_levels).codes
    return SortedColumns(X, codes, n_levels, order, missing_rank, n_lists, flag, flags)


def _pack_flags(X: np.ndarray, two_valued: np.ndarray, lowest: np.ndarray) -> np.ndarray:
    if not two_valued.any():
        return np.empty((0, len(X)), np.uint8)
    is_lowest = (lowest == X).compress(two_valued, axis=1)
    return np.ascontiguousarray(np.packbits(is_lowest, axis=1, bitorder="little").T)


def _sort_column(values: np.ndarray) -> tuple[np.ndarray, int, bool]:
    """The marked order, the number of distinct values, and whether NaN is one of them."""
    missing = np.isnan(values)
    any_missing = bool(missing.any())
    if any_missing:  # NumPy's vector sort gives way to a slow one if it meets NaN
        present = np.flatnonzero(~missing)
        rows = np.concatenate([present[np.argsort(values[present])], np.flatnonzero(missing)])
    else:
        rows = np.argsort(values)
    ordered = values[rows]
    changes = np.zeros(len(rows), bool)
    changes[1:] = (ordered[1:] != ordered[:-1]) & ~np.isnan(ordered[:-1])
    n_values = int(changes.sum()) + 1
    if n_values < len(rows):  # that sort orders ties differently on each processor
        rows = np.sort(np.cumsum(changes) << 32 | rows)
    return rows.astype(np.uint32) | changes.astype(np.uint32) << 31, n_values, any_missing
