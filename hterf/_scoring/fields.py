"""Checks of the values in a file's header. Each returns its value, or raises ModelFileError."""

import math
from typing import Any

import numpy as np

from hterf._input.arguments import LARGEST_COUNT
from hterf._input.column import Label
from hterf._input.values import show
from hterf._scoring.container import ModelFileError


def check(valid: object, name: str, found: Any) -> None:
    if not valid:
        raise ModelFileError(f"{show(found)} is not valid for its {name}.")


def fields(entry: Any, names: str) -> list[Any]:
    """The values of an object that has exactly these names, which spaces separate."""
    keys = names.split()
    if not (isinstance(entry, dict) and entry.keys() == set(keys)):
        expected = ", ".join(keys)
        raise ModelFileError(f"its header has {show(entry)} where the fields {expected} should be.")
    return [entry[key] for key in keys]


def listed(value: Any, name: str, longest: int = LARGEST_COUNT) -> list[Any]:
    check(isinstance(value, list) and len(value) <= longest, name, value)
    return value


def count(value: Any, name: str, least: int = 0, most: int = LARGEST_COUNT) -> int:
    check(type(value) is int and least <= value <= most, name, value)
    return value


def number(value: Any, name: str, least: float = -1e308, below: float = 1e308) -> float:
    # Python compares an int of any size with a float, but converts only those that fit.
    check(type(value) in (int, float) and least <= value < min(below, 1e308), name, value)
    return float(value)


def numbers(value: Any, name: str, length: int) -> np.ndarray:
    check(len(listed(value, name)) == length, name, value)
    return np.array([number(entry, name) for entry in value])


def labels(value: Any, name: str, longest: int = LARGEST_COUNT) -> tuple[Label, ...]:
    """Distinct labels."""
    valid = all(map(_is_label, listed(value, name, longest)))
    check(valid and len(set(value)) == len(value), name, value)
    return tuple(value)


def _is_label(label: Any) -> bool:
    return math.isfinite(label) if isinstance(label, float) else isinstance(label, Label)
