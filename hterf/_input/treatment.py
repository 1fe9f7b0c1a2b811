"""Read the treatment's two labels, and decide which is the control without guessing."""

from collections import Counter
from typing import Any

import numpy as np

from hterf._input.column import Label, as_label, label_order
from hterf._input.values import Values, kind_of, show
from hterf._input.vectors import Rows, titled

_LABELS_SHOWN = 8


def read_treatment(
    rows: Rows, treatment: Any, control: Any, known: tuple[Label, ...] | None
) -> tuple[np.ndarray, tuple[Label, ...]]:
    """Return (n,) bool, True where treated, and the labels (control, treated).

    `known` holds a fitted model's labels, which then take the place of `control`.
    """
    if treatment is None:
        raise ValueError("treatment is required: pass treatment=, with one label per row.")
    values, name = rows.values(treatment, "treatment"), titled(treatment, "treatment")
    if values.kind in ("datetime", "duration"):
        raise ValueError(
            f"{name} holds {values.kind}s. Pass two labels, such as whether the date is present."
        )
    values = values.as_labels()

    missing = values.missing()
    if missing.any():
        raise ValueError(
            f"{name} is missing in {rows.where(missing)}; its labels are {_tally(values)}. "
            "Drop or fill in those rows; empty rows of a file are read as missing."
        )
    labels = sorted(map(as_label, set(values.present_labels())), key=label_order)
    spellings = {label.casefold() if isinstance(label, str) else label for label in labels}
    if len(spellings) < len(labels):
        raise ValueError(
            f"{name} has labels that differ only in case or spaces: {_tally(values)}. "
            "Spell each of the two arms in one way."
        )
    if len(labels) != 2:
        advice = "Both arms are needed." if len(labels) < 2 else "Keep the rows of two arms."
        counted = "" if rows.kept is None else " where sample_weight is positive"
        raise ValueError(
            f"{name} must have exactly two labels, but has {len(labels):,}{counted}: "
            f"{_tally(values)}. {advice}"
        )

    if known is None:
        known = _order_arms(labels, control, values, name)
    elif set(labels) != set(known):
        raise ValueError(
            f"{name} has the labels {_tally(values)}, but the model was trained on "
            f"{show(known[0])} and {show(known[1])}. Use the same labels."
        )
    is_treated = np.zeros(len(values.labels), dtype=bool)
    for position in values.used():
        is_treated[position] = as_label(values.labels[position]) == known[1]
    return is_treated[values.data], known


def _order_arms(labels: list[Label], control: Any, values: Values, name: str) -> tuple[Label, ...]:
    if control is None:
        if labels != [0, 1]:
            raise ValueError(
                f"{name} has the labels {_tally(values)}. Say which is the control, with "
                f"control={show(labels[0])} or control={show(labels[1])}."
            )
        return tuple(labels)
    if kind_of(control) is None or as_label(control) not in labels:
        raise ValueError(
            f"control={show(control)} is not a label of {name}, which has {_tally(values)}. "
            "Pass one of those."
        )
    return tuple(labels if labels[0] == as_label(control) else reversed(labels))


def _tally(values: Values) -> str:
    """The commonest labels, as typed, with their counts."""
    counts = np.bincount(values.data.astype(np.intp) + 1, minlength=len(values.labels) + 1)
    tally: Counter[str] = Counter()
    for position in np.argsort(-counts, kind="stable")[:_LABELS_SHOWN]:
        label = values.labels[position - 1] if position else None
        tally["missing" if kind_of(label) is None else show(label)] += int(counts[position])
    listed = ", ".join(f"{label} ({n:,} row{'s' * (n > 1)})" for label, n in (+tally).items())
    return listed + (" and others" if np.count_nonzero(counts) > _LABELS_SHOWN else "")
