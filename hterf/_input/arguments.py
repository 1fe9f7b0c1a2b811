"""Checks of the arguments that are one number."""

from numbers import Integral, Real
from typing import Any

LARGEST_COUNT = 2**31 - 1


def count(value: Any, name: str, least: int = 1) -> int:
    """The integer, capped so that it fits a kernel's int."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return min(int(value), LARGEST_COUNT)


def share(value: Any, name: str, *, up_to_one: bool = True) -> float:
    number = isinstance(value, Real) and not isinstance(value, bool)
    if not (number and 0 < value <= 1 and (up_to_one or value < 1)):
        interval = "(0, 1]" if up_to_one else "(0, 1)"
        raise ValueError(f"{name} must be a share in {interval}, not {value!r}.")
    return float(value)
