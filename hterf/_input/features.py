"""Describe and encode the columns of training data."""

from typing import Any

import numpy as np

from hterf._input.column_types import check_names, infer_column
from hterf._input.schema import Schema
from hterf._input.table import InputTable, is_plain


def read_features(
    X: Any, table: InputTable, kept: np.ndarray | None, schema: Schema | None
) -> tuple[Schema, np.ndarray, np.ndarray]:
    """The schema, which the rows at `kept` alone decide; their features; and the other rows'."""
    if schema is None:
        names = table.names or [f"x{position}" for position in range(table.n_columns)]
        check_names(names)
        columns = list(map(table.column, range(table.n_columns)))
        described = (
            # Only labels and integers are judged by their values.
            infer_column(
                name, values if kept is None or values.data.dtype.kind == "f" else values.take(kept)
            )
            for name, values in zip(names, columns, strict=True)
        )
        schema = Schema(tuple(described), named=table.names is not None)
        if is_plain(X):
            encoded = schema.encode(X)
        else:
            encoded = np.empty((table.n_rows, table.n_columns))
            schema.fill(encoded, range(table.n_columns), iter(columns))
    else:
        encoded = schema.encode(X)
    if kept is None:
        features = encoded.copy() if encoded is X or not encoded.flags.owndata else encoded
        others = np.empty((0, len(schema.columns)))
    else:
        features, others = encoded[kept], np.delete(encoded, kept, axis=0)
    # R's NA is a signalling NaN, on which arithmetic warns.
    np.copyto(features, np.nan, where=np.isnan(features))
    return schema, features, others
