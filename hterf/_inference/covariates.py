"""The training columns as a user names and reads them: lookup, levels and regression terms."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from hterf._forest.targets import check_span
from hterf._inference.estimates import Codes, Floats, Mask
from hterf._input.column import Column, as_label
from hterf._input.column_types import infer_column
from hterf._input.sample import Sample
from hterf._input.schema import Schema
from hterf._input.table import read_table
from hterf._input.values import Values, show, show_all

type Covariate = tuple[Column, Floats]  # with each training row's encoded value

# Numbers are levels if there are few of them, or if each has this many rows on average.
FEW_LEVELS, LEVEL_SIZE = 50, 10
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


def user_rows(sample: Sample) -> Codes:
    """Each row's position in the user's data."""
    return sample.rows.numbers(np.arange(sample.rows.n_rows), "rows").astype(np.intp)


def read_columns(sample: Sample, columns: Any, argument: str) -> list[Covariate]:
    """Columns of X by name or position, and others as vectors, a frame or a mapping of vectors."""
    if isinstance(columns, str | Integral):
        position = find_column(sample.schema, columns, argument)
        return [(sample.schema.columns[position], sample.X[:, position])]
    if isinstance(columns, Mapping):
        named = [(str(name), sample.rows.values(each, str(name))) for name, each in columns.items()]
    elif len(getattr(columns, "shape", ())) == 2:
        table = read_table(columns)
        names = table.names or [f"{argument} {k}" for k in range(table.n_columns)]
        vectors = list(columns.T) if table.names is None else [columns[k] for k in _keys(columns)]
        return read_columns(sample, dict(zip(names, vectors)), argument)
    elif _lists_columns(sample, columns):
        return [column for each in columns for column in read_columns(sample, each, argument)]
    else:
        name = getattr(columns, "name", None) or argument
        named = [(str(name), sample.rows.values(columns, argument))]
    return [_covariate(name, values) for name, values in named]


def _keys(frame: Any) -> Any:
    return getattr(frame, "column_names", frame.columns)  # Arrow's `columns` are the data


def _lists_columns(sample: Sample, columns: Any) -> bool:
    """Whether this is a list of columns, and not one column's values."""
    if not isinstance(columns, Collection) or len(columns) == sample.rows.n_rows:
        return False
    names = sample.schema.names
    return len(columns) <= len(names) or any(
        each in names if isinstance(each, str) else isinstance(each, Collection) for each in columns
    )


def _covariate(name: str, values: Values) -> Covariate:
    column = infer_column(name, values._replace(declared=True))
    if values.declared:  # its own order, such as that of pandas.qcut's bins
        column = replace(column, levels=(*dict.fromkeys(map(as_label, values.present_labels())),))
    return column, column.encode(values).astype(np.float64)


def levels_of(sample: Sample, by: Any, rows: Codes) -> tuple[str, dict[Any, Codes]]:
    """Divide rows by the values of some columns. With several, each label is a tuple."""
    covariates = read_columns(sample, by, "by")
    if not covariates:
        raise ValueError("by lists no column. Name one, or leave it out.")
    codes = np.zeros(len(rows), np.intp)
    for column, encoded in covariates:
        distinct, own = np.unique(encoded[rows], return_inverse=True)
        if column.kind != "category" and len(distinct) > max(FEW_LEVELS, len(rows) / LEVEL_SIZE):
            raise ValueError(
                f"by has {len(distinct):,} distinct values of {column.name!r} in {len(rows):,} "
                "rows, too many to be levels. Pass a binned copy, such as pandas.qcut(values, 4), "
                "or use linear_projection."
            )
        codes = np.unique(codes * len(distinct) + own, return_inverse=True)[1]
    levels = {}
    for members in np.split(rows[codes.argsort(kind="stable")], np.bincount(codes).cumsum()[:-1]):
        label = tuple(column.decode(float(encoded[members[0]])) for column, encoded in covariates)
        levels[label if len(label) > 1 else label[0]] = members
    return ", ".join(column.name for column, _ in covariates), levels


@dataclass(frozen=True, eq=False)
class Vectors:
    """A matrix that is kept as its columns, so that those of X need no copy."""

    n_rows: int
    columns: list[np.ndarray]

    def __getitem__(self, rows: Codes | Mask | slice) -> Floats:
        block = np.empty((len(self.columns), len(np.broadcast_to(0, self.n_rows)[rows])))
        for line, column in zip(block, self.columns):
            line[:] = column[rows]
        return block.T


@dataclass(frozen=True, eq=False)
class Design:
    """The terms of a regression. The levels of one category stay codes, to save a matrix."""

    order: list[str]  # every term, as the columns were listed
    names: list[str]
    matrix: Floats | Vectors  # (rows, names)
    level_names: list[str]
    level: Codes  # (rows,) all 0 if there is no category

    def take(self, rows: Mask) -> Design:
        present, level = np.unique(self.level[rows], return_inverse=True)
        level_names = [self.level_names[code] for code in present]
        return Design(self.order, self.names, self.matrix[rows], level_names, level)


def design_of(sample: Sample, columns: Any, rows: Codes) -> Design:
    """`rows` are in rising order."""
    covariates = read_columns(
        sample, sample.schema.names if columns is None else columns, "columns"
    )
    order, lone = ["(intercept)"], []
    terms: list[tuple[str, np.ndarray]] = []
    level_names, level = [""], np.zeros(len(rows), np.intp)
    largest = max(covariates, key=lambda each: len(each[0].levels), default=None)
    # Columns that are missing in the same rows share one term for that.
    gaps = {np.isnan(largest[1][rows]).tobytes()} if largest and largest[0].levels else set()
    for covariate in covariates:
        column, values = covariate[0], covariate[1][rows]
        if column.kind != "category":
            added = numeric_terms(column, values)
        else:
            names, codes = level_terms(column, values)
            if covariate is largest:
                order, level_names, level = order + names, names, codes
                continue
            added = [(names[code], codes == code) for code in range(1, len(names))]
        if (missing := np.isnan(values)).any() and missing.tobytes() in gaps:
            added = added[:-1]
        gaps.add(missing.tobytes())
        for name, term in added:
            if np.count_nonzero(term != np.median(term[:3].astype(float))) == 1:
                lone.append(name)
            as_given = term is values and len(rows) == len(sample.X)
            terms.append((name, covariate[1] if as_given else term))
            order.append(name)
    if len(order) > len(rows):
        raise ValueError(f"columns gives {len(order):,} terms for {len(rows):,} rows. Name fewer.")
    if repeated := [name for name, times in Counter(order).items() if times > 1]:
        raise ValueError(
            f"In columns, {show(repeated[0])} stands twice. Drop one, or name each in a dict."
        )
    if lone:
        raise ValueError(
            f"In columns, {show(lone[0])} sets a single row apart, which leaves no way to measure "
            "its error. Leave out that column, or that row with subset=."
        )
    matrix = Vectors(len(rows), [values for _, values in terms])
    return Design(order, [name for name, _ in terms], matrix, level_names, level)


def level_terms(column: Column, values: Floats) -> tuple[list[str], Codes]:
    """The name of each level that is present, missing last, and each row's position in those."""
    present, codes = np.unique(values, return_inverse=True)
    labels = [column.decode(value) for value in present.tolist()]
    endings = ["is missing" if label is None else f"= {label}" for label in labels]
    return [f"{column.name} {ending}" for ending in endings], codes


def numeric_terms(column: Column, values: Floats) -> list[tuple[str, np.ndarray]]:
    name, missing = column.name, np.isnan(values)
    indicator = [(f"{name} is missing", missing)] if missing.any() else []
    if np.isinf(values).any():
        raise ValueError(f"Column {name!r} holds infinity. Leave it out of columns.")
    if not missing.all():
        check_span(values[~missing], f"Column {name!r}")
    if column.kind != "number":
        name, values = f"{name} (per day)", values / SECONDS_PER_DAY
    # Filled with the mean, the indicator compares missing values with a typical one.
    if indicator:
        values = np.where(missing, 0 if missing.all() else values[~missing].mean(), values)
    return [(name, values), *indicator]
