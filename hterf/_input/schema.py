"""The columns that a model was trained on, and the encoding of new rows to match them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from hterf._input.column import Column
from hterf._input.table import InputTable, is_plain, read_table
from hterf._input.values import Values, show, show_all

MAX_LEVELS = 65_000
MAX_COLUMNS = 100_000
MAX_ROWS = 500_000_000

# Columns are written into the row-major result in tiles of this shape, which stay in cache.
_TILE_ROWS, _TILE_COLUMNS = 2000, 64


@dataclass(frozen=True)
class Schema:
    """The features of a model, in order. Those of an array are x0, x1, ... and not `named`.

    A model may need only some of the training columns. `needed` then has a flag for each of those,
    so that an array with all of them can still be scored.
    """

    columns: tuple[Column, ...]
    named: bool
    needed: tuple[bool, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.columns, self.named, self.needed)  # without the caches

    def select(self, positions: Collection[int]) -> Schema:
        """The schema of some of the columns, in their order here."""
        needed = tuple(position in positions for position in range(len(self.columns)))
        if all(needed):
            return self
        return Schema(tuple(compress(self.columns, needed)), self.named, needed)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def n_levels(self) -> np.ndarray:
        """(p,) int32: the number of levels of each column, 0 for an ordered one."""
        return np.array([len(column.levels) for column in self.columns], dtype=np.int32)

    def encode(self, X: Any) -> np.ndarray:
        """Encode a frame or an array as (n, p) C-order float64, which may be X itself.

        NaN stands for a missing value or an unseen level.
        """
        if is_plain(X) and self._all_numbers and X.shape[1] == len(self.columns):
            return np.require(X, np.float64, ("C", "A"))
        table = read_table(X)
        positions = self.locate(table)
        encoded = np.empty((table.n_rows, len(self.columns)))
        pending = np.arange(len(self.columns))
        if table.plain is not None and table.read_plain and table.n_rows <= _TILE_ROWS:
            # With few rows, the cost is per call and not per value.
            together = table.plain[positions] & self._is_number
            encoded[:, together] = table.read_plain(positions[together])
            pending = pending[~together]
        self.fill(encoded, pending.tolist(), map(table.column, positions[pending].tolist()))
        return encoded

    def fill(self, encoded: np.ndarray, targets: Sequence[int], columns: Iterator[Values]) -> None:
        """Encode `columns` as the features `targets` (increasing), holding a few at a time."""
        for first in range(0, len(targets), _TILE_COLUMNS):
            batch = targets[first : first + _TILE_COLUMNS]
            numbers = [self.columns[target].encode(next(columns)) for target in batch]
            adjacent = batch[-1] - batch[0] == len(batch) - 1
            where = slice(batch[0], batch[-1] + 1) if adjacent else batch
            for start in range(0, len(encoded), _TILE_ROWS):
                rows = slice(start, start + _TILE_ROWS)
                encoded[rows, where] = np.array([x[rows] for x in numbers], dtype=np.float64).T

    def encode_one(self, mapping: Mapping[Any, Any]) -> np.ndarray:
        """Encode one row, given by field name, as (1, p). Other fields are ignored."""
        if type(mapping) is not dict:
            mapping = _as_dict(mapping)
        try:
            row = [
                value if type(value := mapping[name]) is ready else convert(value)
                for name, ready, convert in self._fields
            ]
        except KeyError:
            values = list(mapping.values())
            positions = self._find(list(map(str, mapping)), "The row", "field")
            row = [
                column.converter(values[position])
                for column, position in zip(self.columns, positions, strict=True)
            ]
        return np.array(row, dtype=np.float64, ndmin=2)

    def locate(self, table: InputTable) -> np.ndarray:
        """(p,): where each feature stands in the table. By name if both sides have names."""
        width, names = len(self.columns), table.names
        if names is not None and self.named:
            if names == self.names:
                return np.arange(width)
            return np.array(self._find(names, "X", "column"))
        if names is not None:
            # A frame may still say which of an array's columns it holds.
            for prefix in ("x", ""):
                numbered = [prefix + name.removeprefix("x") for name in self.names]
                if set(names) >= set(numbered) and len(names) in (width, len(self.needed)):
                    position_of = {name: position for position, name in enumerate(names)}
                    return np.array([position_of[name] for name in numbered])
        if self.needed and table.n_columns == len(self.needed):
            return np.flatnonzero(self.needed)
        if table.n_columns != width:
            expected = f": {show_all(self.names)}" if self.named else ""
            raise ValueError(
                f"X has {table.n_columns} features, but hterf is expecting {width} features as "
                f"input{expected}. Pass the columns used in training, in the same order."
            )
        return np.arange(width)

    def _find(self, names: Sequence[str], owner: str, noun: str) -> list[int]:
        """The position of each feature among `names`, ignoring spaces around a name."""
        keys = list(map(str.strip, names))
        position_of = dict(zip(keys, range(len(keys)), strict=True))
        if len(position_of) < len(keys):
            counts = Counter(keys)
            if repeated := [name for name in self.names if counts[name.strip()] > 1]:
                raise ValueError(
                    f"{owner} has more than one {noun} named {show_all(repeated)}. Keep one."
                )
        if absent := [name for name in self.names if name.strip() not in position_of]:
            known = set(map(str.strip, self.names))
            unused = [name for name in names if name.strip() not in known]
            instead = f" It has {show_all(unused)}, which the model does not use." if unused else ""
            raise ValueError(
                f"{owner} lacks the {noun}{'s' * (len(absent) > 1)} {show_all(absent)}, which the "
                f"model was trained on.{instead} "
                f"Pass every {noun}, with None where its value is missing."
            )
        return [position_of[name.strip()] for name in self.names]

    @cached_property
    def _is_number(self) -> np.ndarray:
        return np.array([column.kind == "number" for column in self.columns])

    @cached_property
    def _all_numbers(self) -> bool:
        return bool(self._is_number.all())

    @cached_property
    def _fields(self) -> list[tuple[str, type | None, Callable[[Any], float]]]:
        """Per column: its name, the type that needs no conversion, and the conversion."""
        return [
            (column.name, float if column.kind == "number" else None, column.converter)
            for column in self.columns
        ]


def _as_dict(row: Any) -> dict[Any, Any]:
    """A plain dict, so that a defaultdict or a Counter cannot invent an absent field."""
    if not hasattr(row, "keys"):
        raise TypeError(
            f"The row must map column names to values, as a dict does, not be {show(row)}."
        )
    return dict(row)
