"""Turns encoded rows into what a user's scikit-learn estimator can read."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from hterf._input.column import Column
from hterf._input.sample import Sample
from hterf._input.schema import Schema

MOST_INDICATORS = 500  # a category's rarer levels share the row of zeros


@dataclass(frozen=True, eq=False)
class Design:
    """Every column keeps its position, so that an estimator may select by it."""

    schema: Schema
    low: np.ndarray  # each column's finite range, which stands in for infinities
    high: np.ndarray
    fill: np.ndarray  # each number's median; NaN if the estimator takes that
    gaps: np.ndarray  # the columns that get an indicator of NaN
    levels: dict[int, np.ndarray]  # each category's codes, commonest first

    @classmethod
    def of(cls, sample: Sample, allow_nan: bool) -> Design:
        summaries, levels = np.zeros((sample.X.shape[1], 3)), {}
        for position, values in enumerate(sample.X.T):
            if len(finite := values[np.isfinite(values)]):
                summaries[position] = finite.min(), finite.max(), np.median(finite)
            if sample.schema.n_levels[position]:
                codes, counts = np.unique_counts(finite)
                levels[position] = codes[np.lexsort((codes, -counts))[:MOST_INDICATORS]]
        low, high, median = summaries.T
        fill = np.where(allow_nan | (sample.schema.n_levels > 0), np.nan, median)
        gaps = np.flatnonzero(np.isnan(sample.X).any(axis=0))
        return cls(sample.schema, low, high, fill, gaps, levels)

    def numbers(self, X: np.ndarray) -> np.ndarray:
        """A category's place holds its commonest level's indicator; the others come last."""
        numbers, added = self._finite(X), [np.isnan(X[:, self.gaps])]
        for position, codes in self.levels.items():
            indicators = X[:, [position]] == codes
            numbers[:, position] = indicators[:, :1].any(axis=1)
            added.append(indicators[:, 1:])
        return np.hstack([numbers, *added])

    def table(self, X: np.ndarray) -> Any:
        """The user's own columns, with their names and labels."""
        columns = list(map(_decoded, self.schema.columns, self._finite(X).T))
        if not self.schema.named:
            return np.column_stack(columns)
        library = import_module("pandas" if find_spec("pandas") else "polars")
        frame = library.DataFrame(dict(zip(self.schema.names, columns, strict=True)))
        declared = {column.name: "category" for column in self.schema.columns if column.declared}
        return frame.astype(declared) if library.__name__ == "pandas" else frame

    def _finite(self, X: np.ndarray) -> np.ndarray:
        X = np.where(np.isinf(X), np.clip(X, self.low, self.high), X)
        return np.where(np.isnan(X), self.fill, X)


def _decoded(column: Column, values: np.ndarray) -> np.ndarray:
    if column.levels:
        labels = np.array([*column.levels, None], dtype=object)
        return labels[np.nan_to_num(values, nan=-1).astype(np.intp)]
    if column.kind in ("datetime", "duration"):
        return (values * 1e6).round().astype("M8[us]" if column.kind == "datetime" else "m8[us]")
    return values == 1 if column.boolean and not np.isnan(values).any() else values
