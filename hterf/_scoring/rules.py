"""The leaves of a shallow tree, as conditions that a person can read and apply by hand."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from hterf._input.column import Column
from hterf._input.schema import Schema
from hterf._scoring.fields import check, count, listed, number

FEW_LEVELS = 3  # so many read better as a list than as what they are not
FIRST_SECOND, LAST_SECOND = -62_135_596_800, 253_402_300_799  # of the years 1 to 9999


@dataclass(frozen=True)
class Condition:
    """x <= threshold, or x among `codes` for a category; or the opposite, if `negated`."""

    column: int
    threshold: float | None  # None: any value that is not missing
    codes: tuple[int, ...] = ()
    takes_missing: bool = False  # before negation
    saw_missing: bool = False
    flag: bool = False  # the column held 0 and 1 alone
    negated: bool = False

    def opposite(self) -> Condition:
        return replace(self, negated=not self.negated)

    def holds(self, X: np.ndarray) -> np.ndarray:
        values = X[:, self.column]
        limit = math.inf if self.threshold is None else self.threshold
        inside = np.isin(values, self.codes) if self.codes else values <= limit
        return np.where(np.isnan(values), self.takes_missing, inside) != self.negated


type Rule = tuple[Condition, ...]


def satisfying(rule: Rule, X: np.ndarray) -> np.ndarray:
    """(rows,) bool."""
    return np.all([np.ones(len(X), bool), *(condition.holds(X) for condition in rule)], axis=0)


def locate(rules: Sequence[Rule], X: np.ndarray) -> np.ndarray:
    """(rows,) the position of the one rule that each row satisfies."""
    return np.argmax([satisfying(rule, X) for rule in rules], axis=0)


def describe(rule: Rule, schema: Schema, *, complete: bool = False) -> str:
    """The rule in words. If `complete`, they also place values that training never saw."""
    if complete:
        rule = tuple(replace(each, saw_missing=True) if not each.codes else each for each in rule)
    parts = [
        _words(condition, schema.columns[condition.column], complete)
        for position, condition in enumerate(rule)
        if not any(_implies(later, condition) for later in rule[position + 1 :])
    ]
    return " and ".join(parts) or "everyone"


def _implies(later: Condition, earlier: Condition) -> bool:
    if later.column != earlier.column:
        return False
    if later.codes:  # it lists only labels that the earlier condition let through
        return not later.negated
    if later.threshold is None or earlier.threshold is None or later.negated != earlier.negated:
        return False
    tighter = (later.threshold > earlier.threshold) == later.negated
    return tighter and (_names_missing(earlier) or not _names_missing(later))


def _names_missing(condition: Condition) -> bool:
    return condition.saw_missing and condition.takes_missing != condition.negated


def _words(condition: Condition, column: Column, complete: bool) -> str:
    negated = condition.negated
    if condition.codes:
        words = _membership(condition, column, complete)
    elif condition.threshold is None:
        return f"{column.name} is {'missing' if negated else 'not missing'}"
    elif condition.flag:
        words = "is true" if negated else "is false"
    else:
        value = str(column.decode(condition.threshold)).removesuffix(" 00:00:00")
        words = f"{'>' if negated else '<='} {value}"
    words = f"{column.name} {words}"
    return f"({words} or missing)" if _names_missing(condition) else words


def _membership(condition: Condition, column: Column, complete: bool) -> str:
    """A new label is in no list, so only a rule that need not place it may list the others."""
    listed, negated = set(condition.codes), condition.negated
    others = set(range(len(column.levels))) - listed
    if (
        negated
        and not complete
        and not column.omitted
        and 0 < len(others) <= max(FEW_LEVELS, len(listed))
    ):
        listed, negated = others, False
    names = [str(column.levels[code]) for code in sorted(listed)]
    if len(names) == 1:
        return f"{'is not' if negated else 'is'} {names[0]}"
    if any("," in name for name in names):
        names = list(map(repr, names))
    return f"{'not in' if negated else 'in'} {{{', '.join(names)}}}"


def write_rule(rule: Rule) -> list[Any]:
    return list(map(astuple, rule))


def read_rule(entry: Any, schema: Schema) -> Rule:
    return tuple(_read_condition(each, schema) for each in listed(entry, "rule"))


def _read_condition(entry: Any, schema: Schema) -> Condition:
    check(len(listed(entry, "condition")) == 7, "condition", entry)
    position, threshold, codes, *flags = entry
    column = schema.columns[count(position, "condition's column", most=len(schema.columns) - 1)]
    codes = [count(code, "level", most=len(column.levels) - 1) for code in listed(codes, "levels")]
    check(all(isinstance(flag, bool) for flag in flags), "condition", entry)
    if threshold is not None:
        threshold = number(threshold, "threshold")
        timely = column.kind != "category" and FIRST_SECOND <= threshold <= LAST_SECOND
        check(column.kind == "number" or timely, "threshold", threshold)
    return Condition(position, threshold, tuple(codes), *flags)
