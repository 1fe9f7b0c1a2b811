"""Recognise the container that holds X, or one value per row, without reading its data yet."""

import sys
from collections.abc import Callable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from hterf._input.frames import from_arrow, from_pandas, from_polars
from hterf._input.values import Unreadable, Values, from_numpy, from_objects


class InputTable(NamedTuple):
    """Rows and columns in any container.

    Attributes
    ----------
    names
        The column labels as text, or None for an array.
    read
        Reads the column at a position.
    plain
        Which columns have a NumPy number dtype and so can be read together by `read_plain`, as
        one (n_rows, k) array. None if the container has no such shortcut.
    """

    n_rows: int
    n_columns: int
    names: list[str] | None
    read: Callable[[int], Values]
    plain: np.ndarray | None = None
    read_plain: Callable[[np.ndarray], np.ndarray] | None = None

    def column(self, position: int) -> Values:
        try:
            return self.read(position)
        except Unreadable as error:
            name = f"x{position}" if self.names is None else self.names[position]
            raise error.about(f"Column {name!r}") from None


def is_from(library: str, value: Any, *classes: str) -> bool:
    """Whether `value` is one of a library's classes. It cannot be, if that was never imported."""
    module = sys.modules.get(library)
    return any(isinstance(value, getattr(module, name, ())) for name in classes)


def read_table(X: Any) -> InputTable:
    """Wrap X, which has one row per unit."""
    if isinstance(X, InputTable):
        return X
    if isinstance(X, np.ndarray):
        return _array_table(X)
    if isinstance(X, (list, tuple)):
        return _array_table(_stack_rows(X))
    if is_from("pandas", X, "DataFrame"):
        return _pandas_table(X)
    if is_from("polars", X, "DataFrame"):
        return InputTable(X.height, X.width, X.columns, lambda j: from_polars(X.to_series(j)))
    if is_from("pyarrow", X, "Table", "RecordBatch"):
        return _arrow_table(X)
    if is_from("scipy.sparse", X, "sparray", "spmatrix"):
        raise TypeError(
            "X is a sparse matrix, and sparse input is not supported. Pass X.toarray(), or "
            "instead of one-hot columns pass the original text or category columns in a data frame."
        )
    if is_from("dask.dataframe", X, "DataFrame"):
        raise TypeError("X is a lazy Dask DataFrame. Use hterf.dask, or load it with .compute().")

    import narwhals

    frame = narwhals.from_native(X, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        raise TypeError(f"X is a lazy {type(X).__name__}. Load it first, as with .collect().")
    if isinstance(frame, narwhals.DataFrame):
        return read_table(frame.to_arrow())
    array = np.asarray(X)
    if array.ndim == 0:
        raise TypeError(
            f"X must be a data frame or a 2-d array, not {type(X).__name__}. "
            "Pass, for example, a pandas.DataFrame."
        )
    return _array_table(array)


def _pandas_table(frame: Any) -> InputTable:
    plain = np.array(
        [isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in frame.dtypes.tolist()],
        dtype=bool,
    )
    labels = frame.columns.tolist()
    unique = frame.columns.is_unique and all(type(label) is str for label in labels)

    def read(position: int) -> Values:
        return from_pandas(frame[labels[position]] if unique else frame.iloc[:, position])

    def read_plain(positions: np.ndarray) -> np.ndarray:
        return frame.take(positions, axis=1).to_numpy(np.float64)

    return InputTable(len(frame), len(labels), list(map(str, labels)), read, plain, read_plain)


def _arrow_table(table: Any) -> InputTable:
    # pyarrow stores the index of a pandas frame as a column, which is no feature.
    names, index = table.schema.names, (table.schema.pandas_metadata or {}).get("index_columns", [])
    kept = [
        j
        for j, name in enumerate(names)
        if not (name in index or name.startswith("__index_level_"))
    ]
    return InputTable(
        len(table), len(kept), [names[j] for j in kept], lambda j: from_arrow(table.column(kept[j]))
    )


def _stack_rows(rows: list[Any] | tuple[Any, ...]) -> np.ndarray:
    if rows and hasattr(rows[0], "keys"):  # as an array, pandas Series would lose their names
        raise TypeError("X is a list of mappings or of Series. Pass pandas.DataFrame(X).")
    try:
        array = np.asarray(rows)
    except ValueError:
        raise ValueError(
            "The rows of X differ in length or hold nested values. "
            "Give every row one value per column, with None where it is missing."
        ) from None
    # NumPy turns numbers into text when they stand beside text.
    return array if array.dtype.kind in "fiubcO" else np.array(rows, dtype=object)


def _array_table(array: np.ndarray) -> InputTable:
    if not isinstance(array, np.ma.MaskedArray):
        array = np.asarray(array)
    fields = array.dtype.names
    if fields is not None and array.ndim == 1:
        for field in fields:
            if array.dtype[field].shape:
                raise TypeError(f"Column {field!r} holds arrays. Give each element its own column.")
        return InputTable(
            len(array), len(fields), list(fields), lambda j: from_numpy(array[fields[j]])
        )
    if array.ndim != 2:
        raise ValueError(
            f"X must have 2 dimensions, rows and columns, but has shape {array.shape}. Reshape "
            "your data with X.reshape(-1, 1) if it is one column or X.reshape(1, -1) if one row."
        )
    n_rows, n_columns = array.shape
    table = InputTable(n_rows, n_columns, None, lambda j: from_numpy(array[:, j]))
    if is_plain(array):
        plain = np.broadcast_to(True, n_columns)
        return table._replace(plain=plain, read_plain=lambda positions: array[:, positions])
    return table


def is_plain(X: Any) -> bool:
    """Whether X is an ordinary 2-d array of numbers."""
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiub"


def read_vector(vector: Any, name: str) -> Values:
    """Read the argument `name`, which has one value per row: a sequence or a single column."""
    try:
        return _read_vector(vector, name)
    except Unreadable as error:
        raise error.about(name) from None


def _read_vector(vector: Any, name: str) -> Values:
    if is_from("pandas", vector, "Series", "Index"):
        return from_pandas(vector)
    if is_from("pandas", vector, "Categorical"):
        return from_pandas(sys.modules["pandas"].Series(vector))
    if is_from("polars", vector, "Series"):
        return from_polars(vector)
    if is_from("pyarrow", vector, "Array", "ChunkedArray"):
        return from_arrow(vector)
    if isinstance(vector, str):
        raise TypeError(
            f"{name} must hold one value per row, but is the text {vector!r}. "
            f"Pass the column itself, as in data[{vector!r}]."
        )
    if isinstance(vector, (list, tuple)):
        if not vector or not isinstance(vector[0], (list, tuple, np.ndarray)):
            return from_objects(vector)
        vector = np.array(vector, dtype=object)
    shape = () if isinstance(vector, (Mapping, Set)) else _shape(vector)
    dense = not is_from("scipy.sparse", vector, "sparray", "spmatrix")
    if dense and len(shape) == 1:
        return from_numpy(np.asanyarray(vector))
    if dense and shape[1:] == (1,):
        return read_table(vector).read(0)
    raise ValueError(
        f"{name} should be a 1d array with one value per row, but has type {type(vector).__name__} "
        f"and shape {shape}. Pass a single dense column."
    )


def _shape(value: Any) -> tuple[int, ...]:
    return tuple(value.shape) if hasattr(value, "shape") else np.asarray(value).shape
