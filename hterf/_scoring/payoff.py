"""What a policy maximises: the value of the outcome, less the cost of the arm."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from hterf._input.column import Label, as_label
from hterf._input.schema import Schema
from hterf._input.values import show, show_all
from hterf._input.vectors import Rows


@dataclass(frozen=True)
class Payoff:
    """An arm costs its amount, times a column of X if it names one."""

    value: float
    amounts: tuple[float, ...]
    columns: tuple[str | None, ...]

    @classmethod
    def of(
        cls, value: Any, cost: Any, labels: tuple[Label, ...], schema: Schema, doses: bool
    ) -> Self:
        """From a user's arguments. A lone cost is for each arm but the control, or a unit dose."""
        if not (_is_finite(value) and value != 0):
            raise ValueError(
                "value must be a finite number other than 0: what a unit of y is worth, negative "
                f"if less is better. It is {show(value)}."
            )
        units: Any = labels if doses else [0] + [1] * (len(labels) - 1)
        if hasattr(cost, "items"):  # a pandas Series too
            by_label = {as_label(label): each for label, each in cost.items()}
            if unknown := [label for label in by_label if label not in labels]:
                raise ValueError(
                    f"cost names {show_all(unknown)}, but the {'doses' if doses else 'arms'} are "
                    f"{show_all(labels, 10)}. Use those labels; any that is not listed is free."
                )
            entries = [_entry(by_label.get(k, 0), f"The cost of {k!r}", schema) for k in labels]
            units = [1] * len(labels)
        else:
            entries = [_entry(0 if cost is None else cost, "cost", schema)] * len(labels)
        amounts = tuple(float(unit * amount) for unit, (amount, _) in zip(units, entries))
        return cls(float(value), amounts, tuple(column for _, column in entries))

    def costs(self, X: np.ndarray, schema: Schema, rows: Rows | None = None) -> np.ndarray:
        """(rows, arms), for rows that `schema` encoded."""
        costs = np.tile(self.amounts, (len(X), 1))
        for arm, name in enumerate(self.columns):
            if name is not None:
                values = X[:, schema.names.index(name)]
                if (faulty := ~(np.isfinite(values) & (values >= 0))).any():
                    raise ValueError(
                        f"Column {name!r} gives a cost, but is missing, negative or infinite in "
                        f"{(rows or Rows(len(X))).where(faulty, values)}. Give every row a cost "
                        "of 0 or more."
                    )
                costs[:, arm] *= values
        return costs


def _entry(cost: Any, subject: str, schema: Schema) -> tuple[float, str | None]:
    if isinstance(cost, str):
        numeric = [column.name for column in schema.columns if column.kind == "number"]
        if cost not in numeric:
            raise ValueError(
                f"{subject} is {cost!r}, which is not a numeric column of X. Those are "
                f"{show_all(numeric, 10) or 'lacking'}."
            )
        return 1.0, cost
    if not (_is_finite(cost) and cost >= 0):
        raise ValueError(
            f"{subject} must be a finite number of 0 or more, or the name of a column of X, not "
            f"{show(cost)}. To set each arm's cost, pass a dict of those by label."
        )
    return float(cost), None


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
