"""Decide what each training column is, and refuse text that only looks like a category."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from hterf._input.column import Column, as_label
from hterf._input.schema import MAX_LEVELS
from hterf._input.values import (
    LARGEST_EXACT_INTEGER,
    Unreadable,
    Values,
    exceeds_float,
    kind_of,
    show,
    show_all,
)

# Text with up to this many levels is a category even if it reads as numbers or dates.
FEW_LEVELS = 20
# Text with more levels than this share of its rows is an id.
ID_SHARE = 0.75
# A word among numbers, in no more than this share of the rows, is a slip and not a level.
STRAY_SHARE = 0.01

_UNIT = r"(?:[^\w\s.,+\-(#]|[A-Z]{1,2}\$|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr\.?|zł)"
_SIGN = "[-+\N{MINUS SIGN}]"
_DIGITS = "(?:\\d(?:[\\d.,'_\N{RIGHT SINGLE QUOTATION MARK}]|\\s(?=\\d{3}))*|[.,]\\d+)"
_NUMBER = re.compile(
    rf"\(?{_SIGN}?\s?(?:{_UNIT}\s?)?{_SIGN}?{_DIGITS}(?:[eE][-+]?\d+)?"
    rf"(?:\s?{_UNIT}|\s[^\W\d]{{1,5}}|[kKM])?[-)]?"
)
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun|[a-z]{3,6}day),?\s+)?"
    r"(?:\d{4}[-/.]\s?\d{1,2}[-/.]\s?\d{1,2}|\d{1,2}[-/.]\s?\d{1,2}[-/.]\s?(?:\d{4}|\d{2})"
    r"|\d{4}[-/](?:\d{1,2}|w\d\d|q[1-4])|\d{1,2}/\d{4}|\d{8}t\d{4,6}z?|\d{4}年\d{1,2}月\S*"
    rf"|{_DAY}[-/\s]?{_MONTH}(?:[-/,\s]*\d{{2,4}})?|{_DAY}[-\s][^\W\d]{{3,10}}\.?[-\s]\d{{4}}"
    rf"|{_MONTH}[-/\s]+(?:{_DAY},?[-/\s]+)?\d{{2,4}}|\d{{4}}[-/\s]{_MONTH}(?:[-/\s]{_DAY})?"
    r"|(?:-?\d+ days?,? \+?)?\d{1,3}:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[ap]m)?|-?\d+ days?)"
    r"(?:[t,\s]+(?:at\s)?\d{1,2}[:.]\d\d.*)?",  # a time of day
    re.IGNORECASE,
)
_DROP_OR_DECLARE = "drop it, or give it a category dtype if its values really are labels."


def check_names(names: Sequence[str]) -> None:
    counts = Counter(map(str.strip, names))
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(
            f"X has more than one column named {show_all(repeated)}. Drop or rename the copies."
        )


def infer_column(name: str, values: Values) -> Column:
    """The column that describes these training values."""
    if values.kind != "category":
        if exceeds_float(values.data):
            _check_distinct_as_floats(name, np.unique(values.data))
        return Column(name, values.kind, zoned=values.zoned, boolean=values.data.dtype == bool)

    labels = values.present_labels()
    if labels and not values.declared:
        examples = {kind_of(label): label for label in reversed(labels)}
        if "other" in examples:
            raise Unreadable(show(examples["other"])).about(f"Column {name!r}")
        if len(examples) > 1:
            raise ValueError(
                f"Column {name!r} mixes values of different types, such as "
                f"{show_all(list(examples.values()))}. Convert it to one type, with None or NaN "
                f"where a value is missing, {_DROP_OR_DECLARE}"
            )
        if "category" not in examples:
            return _infer_from_objects(name, labels)

    distinct = set(map(as_label, labels))
    if labels and not values.declared:
        _check_text(name, values, labels, len(distinct))
    if len(distinct) > MAX_LEVELS:
        raise ValueError(
            f"Column {name!r} has {len(distinct):,} levels, such as {show(labels[0])}; the limit "
            f"is {MAX_LEVELS:,}. Merge its rare levels or drop it."
        )
    return Column(name, "category", declared=values.declared).with_labels(labels)


def _infer_from_objects(name: str, objects: list[Any]) -> Column:
    """The column for Python objects that are all numbers, all dates or all durations."""
    kind = kind_of(objects[0])
    if kind == "datetime":
        return Column(name, kind, zoned=getattr(objects[0], "tzinfo", None) is not None)
    if kind == "duration":
        return Column(name, kind)
    integers = [int(value) for value in objects if isinstance(value, (int, np.integer))]
    if large := [value for value in integers if LARGEST_EXACT_INTEGER <= abs(value) < 2**1023]:
        _check_distinct_as_floats(name, np.array(sorted(large), dtype=object))
    return Column(name, "number", boolean=all(isinstance(x, (bool, np.bool_)) for x in objects))


def _check_distinct_as_floats(name: str, increasing: np.ndarray) -> None:
    merged = np.flatnonzero(np.diff(increasing.astype(np.float64)) == 0)
    if merged.size:
        low, high = increasing[merged[0] : merged[0] + 2]
        raise ValueError(
            f"Column {name!r} holds integers beyond 2**53, such as {low} and {high}, that are "
            f"equal as floats. Subtract a common offset from it, {_DROP_OR_DECLARE}"
        )


def _check_text(name: str, values: Values, labels: list[Any], n_levels: int) -> None:
    """Refuse numbers, dates and ids held as text: as labels they would lose their meaning."""
    # A thousand levels, evenly spread, are enough to judge by.
    judged = labels[:: len(labels) // 1000 + 1]
    n_present = np.count_nonzero(~values.missing())
    few = n_levels <= FEW_LEVELS and 2 * n_levels <= n_present

    dates = [label for label in judged if _DATE.fullmatch(str(as_label(label)))]
    if not few and 2 * len(dates) > len(judged):
        raise ValueError(
            f"Column {name!r} holds dates or times as text, such as {show(dates[0])}. Convert it "
            f"(pandas.to_datetime with its format, or polars' str.to_datetime), {_DROP_OR_DECLARE}"
        )

    numbers = list(filter(_is_number, judged))
    misread = list(filter(_is_misread, numbers))
    if 2 * len(numbers) > len(judged) and (not few or misread or _has_stray_word(values)):
        strays = [label for label in labels[:100_000] if not _is_number(label)]
        beside = f", beside {show_all(strays, 3)}" if strays else ""
        raise ValueError(
            f"Column {name!r} holds numbers as text, such as {show((misread or numbers)[0])}"
            f"{beside}. Convert it (read_csv has options for decimal and thousands marks, spaces "
            f"and missing values), {_DROP_OR_DECLARE}"
        )

    if {str(as_label(label)).lower() for label in judged} <= {"true", "false"}:
        for label in filter(_is_misread, labels):
            raise ValueError(
                f"Column {name!r} holds booleans as text with stray spaces, such as {show(label)}. "
                f"Convert it, {_DROP_OR_DECLARE}"
            )

    if n_levels > max(FEW_LEVELS, ID_SHARE * n_present):
        raise ValueError(
            f"Column {name!r} looks like an id or free text: {n_levels:,} different values, such "
            f"as {show(labels[0])}, in {n_present:,} rows. Convert it to something that rows "
            f"share, {_DROP_OR_DECLARE}"
        )


def _is_number(label: Any) -> bool:
    return _NUMBER.fullmatch(unicodedata.normalize("NFKC", str(as_label(label)))) is not None


def _is_misread(label: Any) -> bool:
    """Whether it is spelled in a way that makes a file reader give up and return text."""
    text = str(label)
    foreign = any(not sign.isascii() and (sign.isdigit() or sign in _SIGN) for sign in text)
    return "," in text or text != text.strip() or foreign


def _has_stray_word(values: Values) -> bool:
    """Whether a rare word such as "n/a", and no band such as "5+" or "<1", is among numbers."""
    words = [
        position
        for position in values.used()
        if kind_of(label := values.labels[position])
        and not _is_number(label)
        and not re.match(r"[\d<>≤≥]", str(as_label(label)))
    ]
    count = np.count_nonzero(np.isin(values.data, words))
    return bool(0 < count <= max(1, STRAY_SHARE * len(values.data)))
