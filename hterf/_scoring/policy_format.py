"""A policy as a model file holds it."""

from dataclasses import asdict
from typing import Any

import numpy as np

from hterf._input.schema import Schema
from hterf._scoring.container import Arrays, pack
from hterf._scoring.fields import check, count, fields, labels, listed, number, numbers
from hterf._scoring.file_format import Contents, read_contents, write_contents
from hterf._scoring.knapsack import Cutoff
from hterf._scoring.payoff import Payoff
from hterf._scoring.policy import CAPS, Leaves, Policy, Priced
from hterf._scoring.rules import read_rule, write_rule
from hterf._scoring.schema_format import read_schema, write_schema


def to_bytes(policy: Policy) -> bytes:
    rule, arrays = policy._rule, []

    def embedded(contents: Contents) -> dict[str, Any]:
        entry, own = write_contents(contents)
        arrays.extend(own)
        return entry

    entry: dict[str, Any]
    if isinstance(rule, Leaves):
        entry = {"rules": list(map(write_rule, rule.rules)), "arms": rule.arms}
        entry["shares"] = rule.shares
    else:
        entry = {"model": embedded(rule.fitted), "overlap": rule.overlap and embedded(rule.overlap)}
        entry |= asdict(rule.payoff) | rule.cutoff._asdict()
        entry |= {"cap": rule.cap, "seed": rule.seed, "by_id": rule.by_id}
    header = {
        "kind": "policy",
        "schema": write_schema(policy._schema),
        "treatments": policy.treatments,
        "shares": policy._shares,
        "spend": policy.spend,
        "value": policy._value,
        "outcome": policy._outcome,
        "rule": entry,
    }
    return pack(header, arrays)


def read(header: Any, arrays: Arrays) -> Policy:
    names = "kind schema treatments shares spend value outcome rule"
    _, schema, arms, shares, spend, value, outcome, entry = fields(header, names)
    schema, arms = read_schema(schema), labels(arms, "treatments")
    check(len(arms) >= 2, "treatments", arms)
    check(isinstance(outcome, str), "outcome", outcome)
    rule: Leaves | Priced
    if isinstance(entry, dict) and "rules" in entry:
        rule = _read_leaves(entry, schema, len(arms))
    else:
        rule = _read_priced(entry, arrays, schema, arms)
    shares = tuple(numbers(shares, "shares", len(arms)).tolist())
    spend, value = number(spend, "spend"), number(value, "value")
    return Policy(schema, rule, arms, shares, spend, value, outcome)


def _read_leaves(entry: Any, schema: Schema, n_arms: int) -> Leaves:
    rules, arms, shares = fields(entry, "rules arms shares")
    check(0 < len(listed(rules, "rules")) == len(listed(arms, "arms")), "arms", arms)
    return Leaves(
        tuple(read_rule(rule, schema) for rule in rules),
        tuple(count(arm, "arm", most=n_arms - 1) for arm in arms),
        tuple(numbers(shares, "shares", len(arms)).tolist()),
    )


def _read_priced(entry: Any, arrays: Arrays, schema: Schema, arms: tuple[Any, ...]) -> Priced:
    names = "model overlap value amounts columns price draw cap seed by_id"
    fitted, overlap, value, amounts, columns, price, draw, cap, seed, by_id = fields(entry, names)

    def embedded(entry: Any) -> Contents:
        contents = read_contents(entry, arrays)
        check(set(contents.schema.columns) <= set(schema.columns), "columns", contents.schema.names)
        return contents

    fitted = embedded(fitted)
    doses = getattr(getattr(fitted.model, "outcomes", None), "doses", None)
    if doses is None or fitted.treatments:
        check(fitted.treatments == arms, "treatments", arms)
    else:
        within = numbers(list(arms), "doses", len(arms))
        check(np.array_equal(within, within.clip(doses[0], doses[-1])), "doses", arms)
    if overlap is not None:
        overlap = embedded(overlap)
        check(overlap.model.n_effects == len(arms), "overlap", overlap.model.n_effects)
    numeric = [None, *(column.name for column in schema.columns if column.kind == "number")]
    known = all(name in numeric for name in listed(columns, "costs' columns"))
    check(known and len(columns) == len(arms), "costs' columns", columns)
    amounts = tuple(numbers(amounts, "costs", len(arms)).tolist())
    check(cap in CAPS and isinstance(by_id, bool), "cap", (cap, by_id))
    payoff = Payoff(number(value, "value"), amounts, tuple(columns))
    cutoff = Cutoff(number(price, "price", 0), number(draw, "draw", 0))
    return Priced(fitted, overlap, payoff, cap, cutoff, count(seed, "seed"), by_id)
