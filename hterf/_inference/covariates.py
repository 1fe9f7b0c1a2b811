"""The training columns as a user names and reads them: lookup, levels and regression terms."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from numbers import Integral
from typing import Any

import numpy as np

from hterf._forest.targets import check_span
from hterf._inference.estimates import Codes, Floats, row_blocks, triangle_of
from hterf._input.column import Column, as_label
from hterf._input.column_types import infer_column
from hterf._input.sample import Sample
from hterf._input.schema import Schema
from hterf._input.values import show, show_all

MAX_NUMERIC_LEVELS = 50
SECONDS_PER_DAY = 86_400


def find_column(schema: Schema, column: Any, argument: str) -> int:
    """The position of a column given by name or by position."""
    names = schema.names
    if isinstance(column, str | Integral):
        if str(column) in names:
            return names.index(str(column))
        if not isinstance(column, str | bool) and 0 <= int(column) < len(names):
            return int(column)
    raise ValueError(
        f"{argument} must give a column of X by name or position, but has {show(column)}. "
        f"The columns are {show_all(names, 10)}."
    )


def decode(column: Column, value: float) -> Any:
    """The label, number or time that an encoded value stands for, or None if it is missing."""
    if np.isnan(value):
        return None
    if column.kind == "category":
        return column.levels[int(value)]
    if column.kind == "number":
        return int(value) if value.is_integer() and abs(value) < 1e16 else value
    elapsed = timedelta(seconds=value)
    epoch = datetime(1970, 1, 1, tzinfo=UTC if column.zoned else None)
    return elapsed if column.kind == "duration" else epoch + elapsed


def levels_of(sample: Sample, by: Any, rows: Codes) -> tuple[str, dict[Any, Codes]]:
    """Divide rows by a column of X, or by a vector with a value for each training row."""
    if isinstance(by, str | Integral):
        position = find_column(sample.schema, by, "by")
        column, encoded = sample.schema.columns[position], sample.X[rows, position]
    else:
        values = sample.rows.values(by, "by")
        column = infer_column("by", values._replace(declared=True))
        if values.declared:  # its own order, such as that of pandas.qcut's bins
            column = replace(
                column, levels=(*dict.fromkeys(map(as_label, values.present_labels())),)
            )
        encoded = column.encode(values)[rows].astype(np.float64)
    distinct, codes, counts = np.unique(encoded, return_inverse=True, return_counts=True)
    if column.kind != "category" and len(distinct) > MAX_NUMERIC_LEVELS:
        raise ValueError(
            f"by has {len(distinct):,} distinct values, where at most {MAX_NUMERIC_LEVELS} can be "
            "levels. Pass a binned copy, such as pandas.qcut(values, 4), or use linear_projection."
        )
    members = np.split(rows[np.argsort(codes, kind="stable")], np.cumsum(counts)[:-1])
    return column.name, {
        decode(column, value): member for value, member in zip(distinct.tolist(), members)
    }


def regression_terms(sample: Sample, columns: Any, rows: Codes) -> tuple[list[str], Floats]:
    """Name and build the (rows, k) design: an intercept, then each column's terms."""
    if columns is None:
        columns = sample.schema.names
    elif isinstance(columns, str | Integral):
        columns = [columns]
    elif getattr(columns, "ndim", 1) != 1:
        raise TypeError("columns must list columns of X by name or position, not hold their data.")
    terms = [("(intercept)", np.ones(len(rows)))]
    for name in columns:
        position = find_column(sample.schema, name, "columns")
        terms += _terms(sample.schema.columns[position], sample.X[rows, position])
    names = [name for name, _ in terms]
    if len(names) >= len(rows):
        raise ValueError(f"columns gives {len(names):,} terms for {len(rows):,} rows. Name fewer.")
    design = np.array([values for _, values in terms], dtype=np.float64).T
    _check_rank(names, design)
    return names, design


def _terms(column: Column, values: Floats) -> list[tuple[str, Any]]:
    name, missing = column.name, np.isnan(values)
    indicator = [(f"{name} is missing", missing)] if missing.any() else []
    if column.kind == "category":
        others = np.unique(values[~missing]).tolist()[1:]
        return [(f"{name} = {decode(column, code)}", values == code) for code in others] + indicator
    if np.isinf(values).any():
        raise ValueError(f"Column {name!r} holds infinity. Leave it out of columns.")
    if not missing.all():
        check_span(values[~missing] if indicator else values, f"Column {name!r}")
    if column.kind != "number":
        name, values = f"{name} (per day)", values / SECONDS_PER_DAY
    # Filled with the mean, the indicator compares missing values with a typical one.
    if indicator:
        values = np.where(missing, 0 if missing.all() else values[~missing].mean(), values)
    return [(name, values), *indicator]


def _check_rank(names: list[str], design: Floats) -> None:
    typical = np.median(design[:3], axis=0)
    typical[0] = 0  # the intercept stays
    for name, term, value in zip(names, design.T, typical):
        if np.count_nonzero(term != value) == 1:
            raise ValueError(
                f"In columns, {show(name)} sets a single row apart, which leaves no way to measure "
                "its error. Leave out that column, or that row with subset=."
            )
    reach = np.maximum(design.max(axis=0) - typical, typical - design.min(axis=0))
    # Each diagonal entry of R is the length of the part that the earlier terms leave unexplained.
    lengths = np.abs(np.diag(triangle_of(design[rows] - typical for rows in row_blocks(design))))
    if redundant := [name for name, short in zip(names, lengths <= 1e-7 * reach) if short]:
        raise ValueError(
            f"In columns, {show(redundant[0])} is constant, or a linear combination of the terms "
            "before it. Leave it out."
        )
