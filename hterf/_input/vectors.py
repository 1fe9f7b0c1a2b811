"""Read arguments that hold one value per row, and check that they line up with the rows."""

from typing import Any, NamedTuple

import numpy as np

from hterf._input.column import Column, as_label, normal
from hterf._input.table import is_from, read_vector
from hterf._input.values import Values, exceeds_float, kind_of, show

_DROP_OR_FILL = "Drop or fill in those rows."


class Rows(NamedTuple):
    """The rows of the user's data, against which each per-row argument is read.

    Attributes
    ----------
    n_rows
        How many there are.
    labels
        Their pandas index, if they came with one.
    source
        The argument that the index came from.
    kept
        Positions, which may repeat. If given, the readers check and return these rows only.
    """

    n_rows: int
    labels: Any = None
    source: str = "X"
    kept: np.ndarray | None = None

    @classmethod
    def of(cls, n_rows: int, **arguments: Any) -> Rows:
        """Rows labelled by the first of the arguments that is a pandas object."""
        for name, argument in arguments.items():
            if is_from("pandas", argument, "Series", "DataFrame"):
                return cls(n_rows, argument.index, name)
        return cls(n_rows)

    def values(self, vector: Any, name: str) -> Values:
        """Read a vector of any kind."""
        values = read_vector(vector, name)
        if len(values.data) != self.n_rows:
            raise ValueError(
                f"{name} has {len(values.data):,} values, but there are {self.n_rows:,} rows. "
                "Pass one value per row."
            )
        self.check_index(vector, name)
        return values if self.kept is None else values.take(self.kept)

    def numbers(self, vector: Any, name: str, if_missing: str = _DROP_OR_FILL) -> np.ndarray:
        """Read finite numbers, as a new float64 array."""
        values, name = self.values(vector, name), titled(vector, name)
        if values.kind in ("datetime", "duration"):
            raise ValueError(
                f"{name} must hold numbers, but holds {values.kind}s. "
                "Convert it to a number in a unit of your choice, such as days."
            )
        if values.kind == "category":
            self._check_no_text(values, name)
        numbers = np.array(Column(name, "number").encode(values), dtype=np.float64)
        if exceeds_float(values.data) and len(np.unique(numbers)) < len(np.unique(values.data)):
            raise ValueError(
                f"{name} holds integers beyond 2**53, such as {np.abs(values.data).max()}, and "
                "some are equal as floats. Subtract a common offset, or convert it to floats."
            )
        return self.finite(numbers, name, if_missing)

    def finite(self, numbers: np.ndarray, name: str, if_missing: str) -> np.ndarray:
        """The same numbers, of the rows that are kept, unless some are missing."""
        finite = np.isfinite(numbers)
        if not finite.all():
            raise ValueError(
                f"{name} is missing (NaN) or infinite in {self.where(~finite, numbers)}. "
                f"{if_missing} Note that empty rows of a file are read as missing."
            )
        return numbers

    def mask(self, vector: Any, name: str) -> np.ndarray:
        """Read True and False, or 1 and 0, as a new bool array."""
        numbers = self.numbers(vector, name)
        other = (numbers != 0) & (numbers != 1)
        if other.any():
            raise ValueError(
                f"{name} must be True or False in every row, but is neither in "
                f"{self.where(other, numbers)}. Pass a condition, such as data['age'] > 40."
            )
        return numbers == 1

    def codes(self, vector: Any, name: str) -> np.ndarray:
        """Read ids of any type, as intp codes 0, 1, ... in order of first appearance."""
        values, name = self.values(vector, name), titled(vector, name)
        missing = values.missing()
        if missing.any():
            raise ValueError(
                f"{name} is missing in {self.where(missing)}. Drop those rows or give them ids."
            )
        ids = values.data
        if values.kind == "category":
            merged: dict[Any, int] = {}
            lookup = np.zeros(len(values.labels), dtype=np.intp)
            for position in values.used():
                label = normal(as_label(values.labels[position]))
                lookup[position] = merged.setdefault(label, len(merged))
            _check_one_type(merged, name)
            ids = lookup[ids]
        elif ids.dtype.kind == "f" and values.kind == "number":
            rounded = np.abs(ids, dtype=np.float64) >= 2.0 ** (np.finfo(ids.dtype).nmant + 1)
            if rounded.any():
                raise ValueError(
                    f"{name} holds floats too large to tell ids apart in "
                    f"{self.where(rounded, ids)}. Read the ids as integers or as text."
                )
        return renumber(ids)

    def check_index(self, data: Any, name: str) -> None:
        """Refuse a pandas object of the right length whose rows are labelled otherwise."""
        if self.labels is None or not is_from("pandas", data, "Series", "DataFrame"):
            return
        if len(data) != self.n_rows or data.index.equals(self.labels):
            return
        # Equal labels can still compare unequal as indexes, when their dtypes differ.
        for row, (found, wanted) in enumerate(zip(data.index, self.labels, strict=True)):
            if as_label(found) != as_label(wanted):
                raise ValueError(
                    f"The index of {name} differs from that of {self.source}: row {row} is "
                    f"labelled {show(found)}, not {show(wanted)}. Align it with "
                    f".loc[{self.source}.index], or pass .to_numpy() if the rows already "
                    "match by position."
                )

    def where(self, faulty: np.ndarray, shown: np.ndarray | None = None) -> str:
        """Count the faulty rows and point to the first, by its position in the user's data."""
        positions = np.flatnonzero(faulty) if self.kept is None else self.kept[faulty]
        count = len(np.unique(positions))
        value = "" if shown is None else f" ({show(shown[faulty.argmax()])})"
        return f"{count:,} row{'s' * (count > 1)}, first in row {positions[0]}{value}"

    def _check_no_text(self, values: Values, name: str) -> None:
        unusable = [kind_of(label) not in ("number", None) for label in values.labels]
        faulty = np.array([*unusable, False])[values.data]
        if faulty.any():
            labels = [values.labels[position] for position in values.take(faulty).used()]
            first = values.labels[values.data[faulty.argmax()]]
            # One stray word turns a whole column of a file into text: show that word.
            stray = next((label for label in labels if not _parses(label)), first)
            also = "" if stray == first else f" and elsewhere {show(stray)}"
            raise ValueError(
                f"{name} must hold numbers, but holds text or other objects in "
                f"{self.where(faulty)} ({show(first)}){also}. Convert it to numbers (read_csv has "
                "options for the decimal mark and missing values), or two labels to 0 and 1."
            )


def column_name(vector: Any) -> str | None:
    """The name of the column that an argument was taken from."""
    names = list(getattr(vector, "column_names", getattr(vector, "columns", [])))
    name = names[0] if len(names) == 1 else getattr(vector, "name", None)
    return name if isinstance(name, str) and name else None


def titled(vector: Any, name: str) -> str:
    """The argument's name for a message, with that of the column it was taken from."""
    column = column_name(vector)
    return name if column in (None, name) else f"{name} (column {column!r})"


def renumber(ids: np.ndarray) -> np.ndarray:
    """intp codes 0, 1, ... in order of first appearance."""
    _, first, codes = np.unique(ids, return_index=True, return_inverse=True)
    return first.argsort().argsort()[codes]


def _parses(label: Any) -> bool:
    try:
        float(label)
    except TypeError, ValueError:
        return False
    return True


def _check_one_type(ids: dict[Any, int], name: str) -> None:
    """A file read in chunks can hold the same id as a number and as text."""
    for label in ids:
        if not isinstance(label, str) and str(label) in ids:
            raise ValueError(
                f"{name} holds both {label!r} and {str(label)!r}. Convert the ids to one type."
            )
