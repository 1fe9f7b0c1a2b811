"""Divide a frame's partitions into shards by what the rows hold, never by where they stand.

So the shards are the same however the rows were partitioned, shuffled or recomputed. Rows first go
by their cluster, or else by their features, which brings together any that repeat a unit. Those
that are alike by chance are then spread out again, so that each shard is a fair sample.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat

from hterf._input.column import as_label
from hterf._input.repeats import in_units


class Piece(NamedTuple):
    """Rows, and two hashes of each."""

    frame: pd.DataFrame
    by_unit: np.ndarray  # of its cluster, or else of its features
    by_row: np.ndarray

    def take(self, rows: np.ndarray) -> Piece:
        return Piece(self.frame.take(rows), self.by_unit[rows], self.by_row[rows])

    def split(self, keys: np.ndarray, n_shards: int) -> list[Piece]:
        shard = (keys % np.uint64(n_shards)).astype(np.intp)
        ends = np.bincount(shard, minlength=n_shards).cumsum()[:-1]
        return list(map(self.take, np.split(shard.argsort(kind="stable"), ends)))


def split_partition(
    partition: pd.DataFrame,
    features: list[Hashable],
    groups: Hashable | None,
    n_shards: int,
    seed: int,
) -> list[Piece]:
    """A partition's rows for each shard."""
    by_unit = by_features = _hashes(partition[features], seed)
    by_row = _hashes(partition.drop(columns=features), by_features)
    if groups is not None:
        codes, ids = pd.factorize(partition[groups], use_na_sentinel=False)
        # One partition may hold as 7.0 or " a" what another holds as 7 or "a".
        spelled = pd.Series(["" if pd.isna(id) else str(as_label(id)) for id in ids], dtype=object)
        by_unit = _hashes(spelled, seed)[codes]
    return Piece(partition, by_unit, by_row).split(by_unit, n_shards)


def spread_alike_rows(pieces: Sequence[Piece], assigned: Hashable, n_shards: int) -> list[Piece]:
    """Without clusters, one shard's rows for each shard. Most stay where they are."""
    piece = joined(pieces)
    _, cell, cell_size = np.unique(piece.by_unit, return_inverse=True, return_counts=True)
    _, first, kind, copies = np.unique(
        piece.by_row, return_index=True, return_inverse=True, return_counts=True
    )
    # Identical rows stay together if they are few among those alike; many are dealt in turn.
    common = copies[kind] ** 2 > cell_size[cell]
    turn = (np.arange(len(kind)) - first[kind]) * common
    stay = (cell_size[cell] == 1) | in_units(cell, pd.factorize(piece.frame[assigned])[0])
    keys = np.where(stay, piece.by_unit, piece.by_row + turn.astype(np.uint64))
    return piece.split(keys, n_shards)


def joined(pieces: Sequence[Piece]) -> Piece:
    """In an order that follows from the rows alone."""
    frames, by_unit, by_row = zip(*pieces)
    # Dask's concat keeps a category dtype whose levels differ among partitions.
    whole = Piece(concat(list(frames)), np.concatenate(by_unit), np.concatenate(by_row))
    return whole.take(whole.by_row.argsort())


def _hashes(columns: pd.DataFrame | pd.Series, salt: int | np.ndarray) -> np.ndarray:
    """(rows,) uint64"""
    return pd.util.hash_array(pd.util.hash_pandas_object(columns, index=False).to_numpy() + salt)
