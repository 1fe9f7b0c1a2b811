"""Conditions on one column that a person can read: finding the best, and putting it in words."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hterf._analysis.covariates import SECONDS_PER_DAY, decode
from hterf._scoring.schema import Column, Schema
from hterf._statistics.estimates import Floats, Mask

MAX_CUTS = 100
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

    def opposite(self) -> "Rule":
        return replace(self, negated=not self.negated)

    def holds(self, X: Floats) -> Mask:
        values = X[:, self.column]
        inside = values <= self.threshold if self.codes is None else np.isin(values, self.codes)
        return np.where(np.isnan(values), self.takes_missing, inside) != self.negated


def best_rule(
    schema: Schema, X: Floats, target: Floats, weight: Floats, min_weight: float, min_gain: float
) -> Rule | None:
    """The split that most reduces the weighted sum of squares, if by more than `min_gain`."""
    total = weight.sum()
    weighted = weight * (target - np.average(target, weights=weight))
    best = None
    for position, column in enumerate(schema.columns):
        values = X[:, position]
        missing = np.isnan(values)
        present = values[~missing]
        if not len(present):
            continue
        # Bin k holds the values up to cuts[k]. Every level of a category has a bin.
        ordered = np.sort(present)
        stride = 1 if column.kind == "category" else max(1, len(present) // MAX_CUTS)
        cuts = np.unique(ordered[::-stride])
        bins = np.searchsorted(cuts, present)
        weights, sums = np.bincount(bins, weight[~missing]), np.bincount(bins, weighted[~missing])
        if column.kind == "category":
            order = np.argsort(sums / weights, kind="stable")
            cuts, weights, sums = cuts[order], weights[order], sums[order]

        # Row 0 sends missing values right and row 1 left.
        weight_left = np.cumsum(weights) + np.array([[0], [weight[missing].sum()]])
        sum_left = np.cumsum(sums) + np.array([[0], [weighted[missing].sum()]])
        legal = np.minimum(weight_left, total - weight_left) >= min_weight
        gains = np.zeros(legal.shape)
        np.divide(sum_left**2 * total, weight_left * (total - weight_left), gains, where=legal)
        side, cut = np.unravel_index(gains.argmax(), gains.shape)
        if gains[side, cut] <= min_gain:
            continue
        min_gain, saw_missing = gains[side, cut], bool(missing.any())
        takes_missing = bool(side if saw_missing else weight_left[0, cut] > total / 2)
        threshold, codes = math.inf, None
        if cut < len(cuts) - 1 and column.kind == "category":
            codes = tuple(sorted(cuts[: cut + 1].tolist()))
        elif cut < len(cuts) - 1:
            threshold = _roundest(float(cuts[cut]), float(cuts[cut + 1]), column)
        best = Rule(position, threshold, codes, takes_missing, saw_missing)
    return best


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
