"""One column of user data, in a form that no longer depends on the container it came in."""

import datetime
from collections.abc import Sequence
from numbers import Number
from typing import Any, Literal, NamedTuple

import numpy as np

Kind = Literal["number", "category", "datetime", "duration"]

LARGEST_EXACT_INTEGER = 2**53

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# Known by name, so that pandas need not be imported.
_MISSING_TYPES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})


class Values(NamedTuple):
    """A column as it was given.

    Attributes
    ----------
    kind
        Text and arbitrary Python objects are a "category" here, whatever they turn out to mean.
    data
        (n,), perhaps a view of the user's memory. Numbers keep their dtype, times are float64
        seconds, and both are NaN where missing. A category is an index into `labels`, or -1.
    labels
        The distinct objects, unchanged. Some may be unused, or stand for a missing value.
    declared
        Whether the user gave the column a category dtype.
    zoned
        Whether datetimes carry a time zone.
    """

    kind: Kind
    data: np.ndarray
    labels: Sequence[Any] = ()
    declared: bool = False
    zoned: bool = False

    def take(self, rows: np.ndarray | slice) -> Values:
        return self._replace(data=self.data[rows])

    def missing(self) -> np.ndarray:
        if self.kind != "category":
            return np.isnan(self.data)
        return np.array([kind_of(label) is None for label in self.labels] + [True])[self.data]

    def used(self) -> list[int]:
        """The positions in `labels` that some row refers to."""
        seen = np.zeros(len(self.labels) + 1, dtype=bool)
        seen[self.data] = True
        return seen[:-1].nonzero()[0].tolist()

    def present_labels(self) -> list[Any]:
        """The labels that some row has and that do not stand for a missing value."""
        labels = map(self.labels.__getitem__, self.used())
        return [label for label in labels if kind_of(label) is not None]

    def as_labels(self) -> Values:
        """The same column as a category. Integers stay exact."""
        if self.kind == "category":
            return self
        distinct = np.unique(self.data)
        return Values("category", distinct.searchsorted(self.data), distinct.tolist())


def kind_of(value: Any) -> Kind | Literal["other"] | None:
    """What a single value is: "category" for text, None if it is missing or blank."""
    if isinstance(value, (str, bytes)):
        return "category" if value.strip() else None
    if type(value) is int:
        return "number"
    if type(value).__name__ in _MISSING_TYPES:
        return None
    kind: Kind
    if isinstance(value, (datetime.date, np.datetime64)):
        kind = "datetime"
    elif isinstance(value, (datetime.timedelta, np.timedelta64)):
        kind = "duration"
    elif isinstance(value, (float, Number, np.bool_)) and not _is_complex(value):
        kind = "number"
    else:
        return "other"
    return kind if value == value else None  # NaN and NaT differ from themselves


def _is_complex(value: Any) -> bool:
    return isinstance(value, (complex, np.complexfloating))


def show(value: Any) -> str:
    """A value as it appears in a message."""
    if isinstance(value, (np.number, np.bool_, np.str_)) and not isinstance(value, np.timedelta64):
        value = value.item()
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def show_all(values: Sequence[Any], limit: int = 5) -> str:
    rest = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return ", ".join(map(show, values[:limit])) + rest


class Unreadable(Exception):
    """A column holds something that is no number, label or time. The caller knows its name."""

    def __init__(self, found: str, is_complex: bool = False) -> None:
        self.found, self.is_complex = found, is_complex

    def about(self, subject: str) -> Exception:
        """The error for the user, in the words and types that scikit-learn has for it."""
        if self.is_complex:
            return ValueError(
                f"{subject} holds {self.found}. Complex data not supported: pass the real and "
                "imaginary parts separately."
            )
        return TypeError(
            f"{subject} holds {self.found}, but each value of the argument must be a string, a "
            "number, a date, a duration or missing. Convert it or drop it."
        )


def from_numpy(array: np.ndarray) -> Values:
    """Read a 1-d array, masked or not."""
    if type(array) is not np.ndarray:
        return from_masked(np.asarray(array), np.ma.getmaskarray(array))
    kind = array.dtype.kind
    if kind in "fiub":
        return Values("number", array)
    if kind in "Mm":
        return Values("datetime" if kind == "M" else "duration", seconds(array))
    if kind in "cV":
        raise Unreadable(f"values of dtype {array.dtype}", is_complex=kind == "c")
    return from_objects(array.tolist())


def from_masked(array: np.ndarray, missing: np.ndarray) -> Values:
    if not missing.any():
        return from_numpy(array)
    if array.dtype.kind in "fiub" and not exceeds_float(array):
        return Values("number", np.where(missing, np.nan, array))
    values = from_numpy(array.astype(object) if array.dtype.kind in "iu" else array)
    blank = -1 if values.kind == "category" else np.nan
    return values._replace(data=np.where(missing, blank, values.data))


def from_objects(objects: Sequence[Any]) -> Values:
    """Read Python objects. Every loop over the rows runs in C."""
    types = set(map(type, objects))
    if types <= {float, np.float64, type(None)}:
        if types != {type(None)}:
            return Values("number", np.array(objects, dtype=np.float64))
    elif types <= {int, float, bool}:
        array = np.array(objects)
        if array.dtype.kind != "O" and not (np.abs(array) >= LARGEST_EXACT_INTEGER).any():
            return Values("number", array)
    try:
        labels = list(dict.fromkeys(objects))
    except TypeError:
        nested = next(value for value in objects if kind_of(value) == "other")
        raise Unreadable(show(nested)) from None
    position = dict(zip(labels, range(len(labels)), strict=True))
    codes = np.fromiter(map(position.__getitem__, objects), np.int32, len(objects))
    return Values("category", codes, labels)


def exceeds_float(array: np.ndarray) -> bool:
    """Whether these are integers, some too large for float64 to tell from their neighbours."""
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 8 or not array.size:
        return False
    return max(int(array.max()), -int(array.min())) > LARGEST_EXACT_INTEGER


def seconds(times: np.ndarray) -> np.ndarray:
    """Convert datetime64 (since 1970) or timedelta64 to float64 seconds, NaT to NaN.

    Whole seconds and the fraction are converted apart, so an instant gives the same bits in
    every unit.
    """
    unit, step = np.datetime_data(times.dtype)
    if unit not in _TICKS_PER_SECOND or step != 1 or not times.dtype.isnative:
        unit = "ns" if unit in ("ms", "us", "ns", "ps", "fs", "as") else "s"
        times = times.astype(f"{times.dtype.kind}8[{unit}]")
    ticks, per_second = times.view(np.int64), _TICKS_PER_SECOND[unit]
    whole = ticks // per_second
    result = (ticks - whole * per_second) / per_second
    result += whole
    result[np.isnat(times)] = np.nan
    return result
