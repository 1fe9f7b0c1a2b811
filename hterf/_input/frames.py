"""Read a column of pandas, polars or pyarrow, by each library's fastest route to NumPy.

None of the three is imported here: a user who passes one of its objects has already loaded it.
"""

import sys
from typing import Any

import numpy as np

from hterf._input.values import Unreadable, Values, from_masked, from_numpy, from_objects

# Up to this many rows, a Python dict numbers labels sooner than a library call can start.
_FEW_ROWS = 200


def from_pandas(series: Any) -> Values:
    """Read a pandas Series or Index."""
    pd = sys.modules["pandas"]
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        array = np.asarray(series.values)
        long_objects = dtype.kind == "O" and len(array) > _FEW_ROWS
        if long_objects and pd.api.types.infer_dtype(array) == "string":
            codes, labels = pd.factorize(array)
            return Values("category", codes, labels.tolist())
        return from_numpy(array)
    array = series.array
    if isinstance(dtype, pd.CategoricalDtype):
        codes, categories = array.codes, dtype.categories
        if len(categories) > max(len(codes), _FEW_ROWS):
            present = codes >= 0
            labels = categories.take(codes[present]).tolist()
            codes = np.where(present, present.cumsum() - 1, -1)
            return Values("category", codes, labels, declared=True)
        return Values("category", codes, categories.tolist(), declared=True)
    if isinstance(dtype, pd.ArrowDtype):
        return from_arrow(array.__arrow_array__())
    if isinstance(dtype, pd.DatetimeTZDtype):
        return from_numpy(array.tz_convert(None).to_numpy())._replace(zoned=True)
    if isinstance(dtype, pd.SparseDtype):
        return from_numpy(np.asarray(array))
    if dtype.kind in "fiub":
        return from_masked(array.to_numpy(dtype.type, na_value=dtype.type(0)), array.isna())
    if len(array) <= _FEW_ROWS:
        return from_objects(array.tolist())
    codes, labels = array.factorize()
    return Values("category", codes, np.asarray(labels, dtype=object).tolist())


def from_polars(series: Any) -> Values:
    """Read a polars Series."""
    pl = sys.modules["polars"]
    dtype = series.dtype
    if dtype.is_float():
        return Values("number", series.to_numpy())
    if dtype.is_integer() or dtype == pl.Boolean:
        if str(dtype).endswith("128"):  # NumPy has no such integers
            return from_objects(series.to_list())
        if not series.null_count():
            return Values("number", series.to_numpy())
        filled = series.fill_null(strategy="zero")
        return from_masked(filled.to_numpy(), series.is_null().to_numpy())
    if isinstance(dtype, (pl.String, pl.Categorical, pl.Enum)):
        declared = dtype != pl.String
        if len(series) <= _FEW_ROWS:
            return from_objects(series.to_list())._replace(declared=declared)
        distinct = series.unique().drop_nulls()
        if declared:
            codes = series.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
            physical = distinct.to_physical().to_numpy().astype(np.int64)
            position = np.full(physical.max(initial=0) + 2, -1, dtype=np.int32)
            position[physical] = np.arange(len(distinct))
            return Values("category", position[codes], distinct.to_list(), declared=True)
        codes = series.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(-1)
        return Values("category", codes.to_numpy(), distinct.to_list())
    if isinstance(dtype, (pl.Datetime, pl.Date, pl.Duration)):
        zoned = getattr(dtype, "time_zone", None) is not None
        return from_numpy(series.to_numpy())._replace(zoned=zoned)
    if dtype.is_nested():
        raise Unreadable(f"values of type {dtype}")
    return from_objects(series.to_list())


def from_arrow(array: Any) -> Values:
    """Read a pyarrow Array or ChunkedArray."""
    pa = sys.modules["pyarrow"]
    types, dtype = pa.types, array.type
    if types.is_floating(dtype):
        return Values("number", array.to_numpy(zero_copy_only=False))
    if types.is_integer(dtype) or types.is_boolean(dtype):
        if not array.null_count:
            return Values("number", array.to_numpy(zero_copy_only=False))
        filled = array.fill_null(False if types.is_boolean(dtype) else 0)
        missing = array.is_null().to_numpy(zero_copy_only=False)
        return from_masked(filled.to_numpy(zero_copy_only=False), missing)
    if types.is_timestamp(dtype) or types.is_date(dtype) or types.is_duration(dtype):
        zoned = getattr(dtype, "tz", None) is not None
        return from_numpy(array.to_numpy(zero_copy_only=False))._replace(zoned=zoned)
    if types.is_nested(dtype):
        raise Unreadable(f"values of type {dtype}")
    declared = types.is_dictionary(dtype)
    if len(array) <= _FEW_ROWS or not (declared or "string" in str(dtype)):
        return from_objects(array.to_pylist())._replace(declared=declared)
    if declared and getattr(array, "num_chunks", 1) > 1:
        # To unify the chunks' dictionaries may overflow their index type, and fails on nulls.
        array = array.cast(dtype.value_type)
    encoded = array.dictionary_encode()
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    codes = encoded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
    return Values("category", codes, encoded.dictionary.to_pylist(), declared=declared)
