"""A schema as a file's header holds it."""

from itertools import compress, pairwise
from typing import Any, get_args

from hterf._input.column import Column, label_order
from hterf._input.schema import MAX_COLUMNS, MAX_LEVELS, Schema
from hterf._input.values import Kind
from hterf._scoring.fields import check, fields, labels, listed

COLUMN_FIELDS = "name kind levels zoned"
OPTIONAL_FIELDS = "spellings omitted"  # of a column; `needed` is a schema's


def write_schema(schema: Schema) -> dict[str, Any]:
    entry = {"named": schema.named, "columns": list(map(_write_column, schema.columns))}
    return entry | {"needed": schema.needed} if schema.needed else entry


def _write_column(column: Column) -> dict[str, Any]:
    present = [name for name in OPTIONAL_FIELDS.split() if getattr(column, name)]
    return {name: getattr(column, name) for name in COLUMN_FIELDS.split() + present}


def read_schema(entry: Any) -> Schema:
    named, entries, needed = _with_optional(entry, "named columns", "needed")
    check(isinstance(named, bool) and listed(entries, "columns", MAX_COLUMNS), "schema", entry)
    flags = all(isinstance(flag, bool) for flag in listed(needed, "needed columns", MAX_COLUMNS))
    check(flags and (not needed or sum(needed) == len(entries)), "needed columns", needed)
    schema = Schema(tuple(map(_read_column, entries)), named, tuple(needed))
    names = schema.names
    positions = compress(range(MAX_COLUMNS), needed or [True] * len(names))
    check(len(set(map(str.strip, names))) == len(names), "column names", names)
    check(named or names == [f"x{j}" for j in positions], "column names", names)
    return schema


def _read_column(entry: Any) -> Column:
    name, kind, levels, zoned, *texts = _with_optional(entry, COLUMN_FIELDS, OPTIONAL_FIELDS)
    check(isinstance(name, str), "column name", name)
    check(kind in get_args(Kind), f"kind of column {name!r}", kind)
    check(zoned is False or (zoned is True and kind == "datetime"), f"zone of {name!r}", zoned)
    part = f"levels of column {name!r}"
    levels = labels(levels, part, MAX_LEVELS if kind == "category" else 0)
    check(all(low < high for low, high in pairwise(map(label_order, levels))), part, levels)
    for text in texts:
        check(all(isinstance(item, str) for item in listed(text, part)), part, text)
    spellings, omitted = map(tuple, texts)
    return Column(name, kind, levels, zoned, spellings, omitted)


def _with_optional(entry: Any, names: str, optional: str) -> list[Any]:
    """Like `fields`. An optional field is a list, and is left out when it is empty."""
    defaults: dict[str, Any] = {name: [] for name in optional.split()}
    return fields(defaults | entry if isinstance(entry, dict) else entry, f"{names} {optional}")
