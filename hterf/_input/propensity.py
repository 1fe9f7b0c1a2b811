"""Read the known chances of the arms."""

from typing import Any

import numpy as np

from hterf._input.column import Label, as_label
from hterf._input.table import read_table
from hterf._input.treatment import arm_name
from hterf._input.values import kind_of, show, show_all
from hterf._input.vectors import Rows

_ROUNDING = 0.005  # of each chance, so that thirds may be typed as 0.33


def read_propensity(
    rows: Rows, propensity: Any, arm: np.ndarray, labels: tuple[Label, ...]
) -> np.ndarray:
    """(n, arms) chances that sum to 1, from a mapping or a frame by label, or the second arm's."""
    by_label = _by_label(propensity, labels, rows.n_rows)
    if by_label is None:
        if len(labels) > 2:
            raise ValueError(
                f"propensity must give the chance of each of the {len(labels)} arms by its label: "
                f"pass a mapping or a data frame with the keys {show_all(labels)}."
            )
        chance = _read_chance(rows, propensity, "propensity", allow_zero=False)
        return np.column_stack([1 - chance, chance])

    chances = np.column_stack(
        [
            _read_chance(rows, given, f"propensity[{show(label)}]", k > 0 and len(labels) > 2)
            for k, (label, given) in enumerate(zip(labels, _in_order(by_label, labels)))
        ]
    )
    total = chances.sum(axis=1)
    if (wrong := np.abs(total - 1) > _ROUNDING * min(len(labels), 4)).any():
        raise ValueError(
            f"propensity must sum to 1 over the arms, but does not in {rows.where(wrong, total)}. "
            "Give each arm's chance, the control's included."
        )
    if (impossible := chances[np.arange(len(arm)), arm] == 0).any():
        raise ValueError(
            f"propensity is 0 for the arm that the row got in {rows.where(impossible)}, which is "
            f"in {arm_name(labels, arm[impossible.argmax()])}. Correct the chance or the arm."
        )
    return chances / total[:, None]


def _by_label(
    propensity: Any, labels: tuple[Label, ...], n_rows: int
) -> list[tuple[Any, Any]] | None:
    """The keys and values of a mapping, of a frame of several columns, or of a Series of shares."""
    shape: tuple[int, ...] = getattr(propensity, "shape", ())
    if len(shape) == 2 and shape[1] > 1 and not isinstance(propensity, np.ndarray):
        return [(name, propensity[name]) for name in _column_names(propensity)]
    if hasattr(propensity, "items") and shape in ((), (len(labels),)) and shape != (n_rows,):
        return list(propensity.items())
    return None


def _column_names(frame: Any) -> list[Any]:
    return list(frame.keys()) if hasattr(frame, "keys") else read_table(frame).names or []


def _in_order(by_label: list[tuple[Any, Any]], labels: tuple[Label, ...]) -> list[Any]:
    """The value for each label. A frame's names may be text where the labels are numbers."""
    arm_of = {str(label): k for k, label in enumerate(labels)} | dict(
        zip(labels, range(len(labels)))
    )
    arms = [arm_of.get(as_label(key), -1) for key, _ in by_label]
    if sorted(arms) != list(range(len(labels))):
        raise ValueError(
            f"propensity has the keys {show_all([key for key, _ in by_label], 8)}, but the arms "
            f"are {show_all(labels, 8)}. Give one chance for each arm, under its label."
        )
    return [by_label[position][1] for position in np.argsort(arms)]


def _read_chance(rows: Rows, chance: Any, name: str, allow_zero: bool) -> np.ndarray:
    """(n,) from one number or one per row."""
    wanted = "be at least 0 and below 1" if allow_zero else "lie strictly between 0 and 1"
    advice = "Pass a probability; drop rows that could only be in one arm."
    if isinstance(chance, np.ndarray) and chance.ndim == 0:
        chance = chance.item()
    if kind_of(chance) in ("number", None):
        if kind_of(chance) is None or not 0 < chance < 1:
            raise ValueError(
                f"{name} must lie strictly between 0 and 1, but is {show(chance)}. {advice}"
            )
        chance = np.full(rows.n_rows, float(chance))
    chances = rows.numbers(chance, name)
    if (outside := (chances < 0) | (chances >= 1) | ((chances == 0) & (not allow_zero))).any():
        raise ValueError(
            f"{name} must {wanted}, but does not in {rows.where(outside, chances)}. {advice}"
        )
    return chances
