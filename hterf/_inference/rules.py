"""Conditions on one column that a person can read: rounded, and put in words."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hterf._inference.covariates import SECONDS_PER_DAY, decode
from hterf._inference.estimates import Floats, Mask
from hterf._input.column import Column
from hterf._input.schema import Schema

SLACK = 0.005  # the share of the rows that a threshold may pass over to reach a rounder number
FEW_LEVELS = 3


@dataclass(frozen=True)
class Rule:
    """x <= threshold, or x among `codes` for a category; or the opposite, if `negated`."""

    column: int
    threshold: float
    codes: tuple[float, ...] | None
    takes_missing: bool  # before negation
    saw_missing: bool
    negated: bool = False

    def opposite(self) -> Rule:
        return replace(self, negated=not self.negated)

    def holds(self, X: Floats) -> Mask:
        values = X[:, self.column]
        inside = values <= self.threshold if self.codes is None else np.isin(values, self.codes)
        return np.where(np.isnan(values), self.takes_missing, inside) != self.negated


def rule_between(schema: Schema, position: int, left: Floats, right: Floats) -> Rule:
    """The rule that holds for the values of a column that a split sent left."""
    column, n_rows = schema.columns[position], len(left) + len(right)
    below, above = (np.sort(side[~np.isnan(side)]) for side in (left, right))
    if not (len(below) and len(above)):
        return Rule(position, math.inf, None, False, True, negated=not len(below))
    saw_missing = len(below) + len(above) < n_rows
    takes_missing = len(below) < len(left) if saw_missing else len(left) > len(right)
    if column.kind == "category":
        codes = tuple(np.unique(below).tolist())
        return Rule(position, math.inf, codes, takes_missing, saw_missing)
    slack = min(int(SLACK * n_rows), len(below) // 2, len(above) // 2)
    threshold = _roundest(float(below[-1 - slack]), float(above[slack]), column)
    return Rule(position, threshold, None, takes_missing, saw_missing)


def _roundest(low: float, high: float, column: Column) -> float:
    """The value in [low, high) that takes fewest digits to write, so a printed rule is exact."""
    unit = 1 if column.kind == "number" else SECONDS_PER_DAY
    middle = low / 2 + high / 2
    candidates = (
        float(f"{value / unit:.{digits}g}") * unit
        for digits in range(1, 17)
        for value in (low, middle)
    )
    return 0.0 if low <= 0 < high else next((c for c in candidates if low <= c < high), low)


def describe(rules: tuple[Rule, ...], schema: Schema) -> str:
    """The rules in words, less those that a later one on the same column implies."""
    needed = [
        rule
        for position, rule in enumerate(rules)
        if not any(_implies(later, rule) for later in rules[position + 1 :])
    ]
    parts = [_words(rule, schema.columns[rule.column]) for rule in needed]
    return " and ".join(parts) or "everyone"


def _implies(later: Rule, rule: Rule) -> bool:
    if later.column != rule.column or rule.saw_missing:
        return False
    return later.negated == rule.negated if later.codes is None else not later.negated


def _words(rule: Rule, column: Column) -> str:
    if rule.codes is not None:
        words = f"{column.name} {_membership(rule.codes, rule.negated, column)}"
    elif rule.threshold == math.inf:
        return f"{column.name} is {'missing' if rule.negated else 'not missing'}"
    else:
        value = str(decode(column, rule.threshold)).removesuffix(" 00:00:00")
        words = f"{column.name} {'>' if rule.negated else '<='} {value}"
    takes_missing = rule.saw_missing and rule.takes_missing != rule.negated
    return f"({words} or missing)" if takes_missing else words


def _membership(codes: tuple[float, ...], negated: bool, column: Column) -> str:
    """List the levels inside, unless they are many and those outside are fewer."""
    inside = np.isin(np.arange(len(column.levels)), codes) != negated
    listed = inside.sum() <= max(FEW_LEVELS, (~inside).sum())
    names = [str(level) for level, member in zip(column.levels, inside) if member == listed]
    if len(names) == 1:
        return f"{'is' if listed else 'is not'} {names[0]}"
    return f"{'in' if listed else 'not in'} {{{', '.join(names)}}}"
