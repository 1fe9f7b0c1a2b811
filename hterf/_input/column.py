"""What a model knows of one column, and how that column's values become numbers."""

import datetime
import math
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from hterf._input.values import LARGEST_EXACT_INTEGER, Kind, Values, kind_of, seconds, show

Label = str | int | float | bool

# Up to this many rows, converting each is quicker than building a lookup table.
_FEW_ROWS = 16
_NAIVE_EPOCH = datetime.datetime(1970, 1, 1)
_ZONED_EPOCH = _NAIVE_EPOCH.replace(tzinfo=datetime.UTC)
_ISO_DURATION = (
    r"(-?)P(?=.*\d)(?:(\d+)W)?(?:(\d+)D)?"
    r"(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:\.(\d{1,9}))?S)?)?"
)
_HELD = {"number": "numbers", "category": "labels", "datetime": "dates", "duration": "durations"}
_ADVICE = {
    "number": "Convert it to a number, with None or NaN where it is missing.",
    "category": "Pass the labels with the type that they had in training.",
    "datetime": "Pass a date, a datetime or ISO 8601 text such as '2024-03-01T09:30:00'.",
    "duration": "Pass a timedelta or ISO 8601 text such as 'P2DT3H'.",
}


def as_label(value: Any) -> Label:
    """The JSON-able form under which a value that is not missing is stored and looked up."""
    if isinstance(value, str):
        return str.strip(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    if kind_of(value) != "number":
        return str(value)
    if isinstance(value, (int, np.integer)):
        return int(value)
    if math.isinf(value):
        return str(value)
    return int(value) if value == int(value) else float(value)


def normal(label: Label) -> Label:
    """One form for composed and decomposed accents, and for full-width and plain letters."""
    return unicodedata.normalize("NFKC", label) if isinstance(label, str) else label


def label_order(label: Label) -> tuple[bool, Label]:
    """The sort key of levels: numbers, then text."""
    return isinstance(label, str), label


def label_type(label: Label) -> str:
    return "text" if isinstance(label, str) else "number"


def _loose(label: Label) -> Hashable:
    """What is left of a label once the ways in which programs respell it are taken away."""
    if isinstance(label, float) and abs(label) < LARGEST_EXACT_INTEGER:
        return str(np.float32(label))
    text = str(normal(label))
    if re.match(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:|$)", text):
        with suppress(ValueError):
            return datetime.datetime.fromisoformat(text)
    # A missing value turns a column of integers into floats, and so "7" into "7.0".
    return text[:-2] if re.fullmatch(r"-?\d+\.0", text) else text.casefold()


@dataclass(frozen=True)
class Column:
    """A feature.

    Attributes
    ----------
    kind
        A datetime is encoded as seconds since 1970 (in UTC if `zoned`), a duration as seconds,
        and a category as its position in `levels`. Booleans are numbers.
    levels
        A category's labels, in `label_order`. There are none if training saw no value at all.
    zoned
        Whether a datetime carries a time zone.
    spellings
        Other text that stood for a level in training. ONNX compares text exactly, so needs it.
    omitted
        The types, "number" and "text", of training labels that were too rare to stay levels.
    boolean, declared
        Whether training had it as True and False; with a category dtype.
    """

    name: str
    kind: Kind
    levels: tuple[Label, ...] = ()
    zoned: bool = False
    spellings: tuple[str, ...] = field(default=(), compare=False)
    omitted: tuple[str, ...] = ()
    boolean: bool = field(default=False, compare=False)
    declared: bool = field(default=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Column, tuple(
            getattr(self, each.name) for each in fields(self)
        )  # without the caches

    def with_labels(self, labels: Iterable[Any]) -> Column:
        """This category, with one level for all the labels that Unicode holds equivalent."""
        typed = list(labels)
        # Sorted, so that the normal form itself stands for the others, if it is among them.
        spelled = sorted(set(map(as_label, typed)), key=lambda x: (x == normal(x), label_order(x)))
        levels = set(dict(zip(map(normal, spelled), spelled, strict=True)).values())
        spellings = {str(label) for label in typed if isinstance(label, str)} - levels
        return replace(
            self, levels=tuple(sorted(levels, key=label_order)), spellings=tuple(sorted(spellings))
        )

    def encode(self, values: Values) -> np.ndarray:
        """(n,) numbers of any real dtype, which may be a view of the user's memory."""
        if values.kind == "number" and self.kind == "category":
            values = values.as_labels() if self.levels else values
        if values.kind == "category" and len(values.data) <= _FEW_ROWS:
            labels, convert = [*values.labels, None], self.converter
            return np.array([convert(labels[code]) for code in values.data.tolist()], np.float64)
        if values.kind == "category":
            used, convert = values.used(), self.converter
            # Level positions are exact in float32. The last entry serves the code -1.
            dtype = np.float32 if self.kind == "category" else np.float64
            lookup = np.full(len(values.labels) + 1, np.nan, dtype=dtype)
            lookup[used] = [convert(values.labels[position]) for position in used]
            return lookup[values.data]
        if values.kind == self.kind and values.zoned == self.zoned:
            return values.data
        missing = values.missing()
        if missing.all() or (self.kind == "category" and not self.levels):
            return np.full(len(missing), np.nan)
        if values.kind == self.kind:
            self._refuse_zone()
        if values.kind == "number":
            self._refuse(show(values.data[missing.argmin()]))
        self._refuse(_HELD[values.kind])

    def decode(self, value: float) -> Any:
        """The label, number or time that an encoded value stands for, or None if it is missing."""
        if math.isnan(value):
            return None
        if self.kind == "category":
            return self.levels[int(value)]
        if self.boolean and value in (0, 1):
            return bool(value)
        if self.kind == "number":
            return int(value) if value.is_integer() and abs(value) < 1e16 else value
        elapsed = datetime.timedelta(seconds=value)
        epoch = _ZONED_EPOCH if self.zoned else _NAIVE_EPOCH
        return elapsed if self.kind == "duration" else epoch + elapsed

    @property
    def converter(self) -> Callable[[Any], float]:
        """The function that encodes one value."""
        return getattr(self, f"_encode_{self.kind}")

    def _encode_number(self, value: Any) -> float:
        if type(value) is not int and kind_of(value) != "number":
            return self._encode_missing(value)
        try:
            return float(value)
        except OverflowError:
            return math.inf if value > 0 else -math.inf

    def _encode_category(self, value: Any) -> float:
        if type(value) is str and (position := self._positions.get(value)) is not None:
            return position
        if kind_of(value) is None or not self.levels:
            return math.nan
        if isinstance(value, (list, dict, set, np.ndarray)):
            self._refuse(show(value))
        if isinstance(value, float) and LARGEST_EXACT_INTEGER <= abs(value) < math.inf:
            self._refuse(f"{show(value)}, a float too large to identify a level")
        label = as_label(value)
        if label in self._positions:
            return self._positions[label]
        # Levels are sorted with text last. A label of the other type can never match, and
        # to score it as unseen would hide that 75001 has become "75001".
        is_text = isinstance(label, str)
        foreign = is_text != isinstance(self.levels[-1 if is_text else 0], str)
        if foreign and label_type(label) not in self.omitted:
            self._refuse(show(value))
        return self._loose_positions.get(_loose(label), math.nan)

    def _encode_datetime(self, value: Any) -> float:
        if kind_of(value) == "category":
            try:
                value = datetime.datetime.fromisoformat(str(as_label(value)))
            except ValueError:
                self._refuse(show(value))
        elif kind_of(value) != "datetime":
            return self._encode_missing(value)
        if (getattr(value, "tzinfo", None) is not None) != self.zoned:
            self._refuse_zone(f" ({value})")
        if isinstance(value, np.datetime64):
            return seconds(np.array([value]))[0]
        if not isinstance(value, datetime.datetime):
            value = datetime.datetime(value.year, value.month, value.day)
        return _total_seconds(value - (_ZONED_EPOCH if self.zoned else _NAIVE_EPOCH))

    def _encode_duration(self, value: Any) -> float:
        if isinstance(value, np.timedelta64):
            return seconds(np.array([value]))[0]
        if isinstance(value, datetime.timedelta):
            return _total_seconds(value)
        match = re.fullmatch(_ISO_DURATION, value.strip()) if isinstance(value, str) else None
        if match is None:
            return self._encode_missing(value)
        sign, *parts, fraction = match.groups("0")
        units = (604_800, 86_400, 3_600, 60, 1)
        ticks = sum(int(part) * unit for part, unit in zip(parts, units, strict=True)) * 10**9
        ticks += int(fraction.ljust(9, "0"))
        whole, rest = divmod(-ticks if sign else ticks, 10**9)
        return whole + rest / 10**9

    def _encode_missing(self, value: Any) -> float:
        if kind_of(value) is not None:
            self._refuse(show(value))
        return math.nan

    @cached_property
    def _positions(self) -> dict[Label, float]:
        positions = {level: float(position) for position, level in enumerate(self.levels)}
        if not self.spellings:
            return positions
        by_form = {normal(level): position for level, position in positions.items()}
        spelled = map(as_label, self.spellings)
        return {
            text: by_form[normal(text)] for text in spelled if normal(text) in by_form
        } | positions

    @cached_property
    def _loose_positions(self) -> dict[Hashable, float]:
        """NaN where several levels differ only in their spelling."""
        positions: dict[Hashable, float] = {}
        for position, key in enumerate(map(_loose, self.levels)):
            positions[key] = math.nan if key in positions else float(position)
        return positions

    def _refuse(self, found: str) -> NoReturn:
        example = f" such as {show(self.levels[0])}" if self.levels else ""
        raise ValueError(
            f"Column {self.name!r} held {_HELD[self.kind]}{example} in training, "
            f"but now holds {found}. {_ADVICE[self.kind]}"
        )

    def _refuse_zone(self, example: str = "") -> NoReturn:
        wanted, found = ("with", "without") if self.zoned else ("without", "with")
        raise ValueError(
            f"Column {self.name!r} is expected to hold times {wanted} a time zone, but holds a "
            f"time {found} one{example}. Give all its times a zone, or none, in training and "
            "in scoring alike."
        )


def _total_seconds(delta: datetime.timedelta) -> float:
    """The same bits as `seconds` gives. Only pandas' subclass has nanoseconds."""
    fraction = delta.microseconds * 1000 + getattr(delta, "nanoseconds", 0)
    return (delta.days * 86_400 + delta.seconds) + fraction / 10**9
