"""Read the treatment's labels, and decide which is the control without guessing."""

from collections import Counter
from typing import Any

import numpy as np

from hterf._input.column import Label, as_label, label_order, normal
from hterf._input.values import Values, kind_of, show, show_all
from hterf._input.vectors import Rows, titled

MAX_ARMS = 64

_LABELS_SHOWN = 8
_DOSE_ADVICE = "If it is an amount, such as a price or a dose, use hterf.DoseForest."


def read_arms(
    rows: Rows,
    treatment: Any,
    control: Any,
    known: tuple[Label, ...] | None,
    most_arms: int,
    role: str = "treatment",
) -> tuple[np.ndarray, tuple[Label, ...]]:
    """Return each row's arm, (n,) intp, and the arms' labels: the control, then the others sorted.

    `known` holds a fitted model's labels, which then take the place of `control` and `most_arms`.
    """
    check_one_column(
        treatment,
        role,
        "Make one label for each row: pandas.from_dummies(columns) for indicators of arms, or "
        "first + 2 * second for two 0/1 treatments that can be combined.",
    )
    values, name = rows.values(treatment, role), titled(treatment, role)
    if values.kind in ("datetime", "duration"):
        raise ValueError(
            f"{name} holds {values.kind}s. Pass labels, such as whether the date is present."
        )
    is_number = values.kind == "number"
    values = values.as_labels()
    labels = _distinct_labels(rows, values, name)
    if known is None:
        _check_count(rows, values, name, len(labels), most_arms, is_number)
        known = _control_first(labels, control, values, name, is_number)
    elif set(labels) != set(known):
        raise ValueError(
            f"{name} has the labels {tally(values)}, but the model was trained on "
            f"{show_all(known[:-1], MAX_ARMS)} and {show(known[-1])}. Use the same labels."
        )
    arm_of = np.zeros(len(values.labels), dtype=np.intp)
    for position in values.used():
        arm_of[position] = known.index(as_label(values.labels[position]))
    return arm_of[values.data], known


def read_amounts(rows: Rows, amounts: Any, name: str) -> np.ndarray:
    """(n,) numbers that vary: a dose, an instrument, or how much of a treatment was taken."""
    check_one_column(amounts, name, f"Pass one {name}, or combine the columns into one number.")
    numbers = rows.numbers(amounts, name)
    if numbers.min() == numbers.max():
        raise ValueError(
            f"{titled(amounts, name)} is {numbers[0]:g} in every row{_counted(rows)}, so these "
            "data cannot show its effect. Include rows with other values."
        )
    return numbers


def check_one_column(vector: Any, name: str, advice: str) -> None:
    if vector is None:
        raise ValueError(f"{name} is required: pass {name}=, with one value per row.")
    shape: tuple[int, ...] = getattr(vector, "shape", ())
    if isinstance(vector, (list, tuple)) and vector:
        shape = (len(vector), *np.shape(vector[0]))
    if len(shape) == 2 and shape[1] > 1:
        raise ValueError(f"{name} must be one column, but has shape {tuple(shape)}. {advice}")


def arm_name(labels: tuple[Label, ...], arm: int) -> str:
    """An arm as it appears in a message."""
    if arm and len(labels) > 2:
        return f"arm {show(labels[arm])}"
    return f"the {'treated' if arm else 'control'} arm ({show(labels[arm])})"


def _distinct_labels(rows: Rows, values: Values, name: str) -> list[Label]:
    missing = values.missing()
    if missing.any():
        raise ValueError(
            f"{name} is missing in {rows.where(missing)}; its labels are {tally(values)}. "
            "Drop or fill in those rows; empty rows of a file are read as missing."
        )
    typed = set(values.present_labels())
    labels = sorted(map(as_label, typed), key=label_order)
    spellings = {text.casefold() if isinstance(text, str) else text for text in map(normal, labels)}
    if len(spellings) < len(labels):
        raise ValueError(
            f"{name} has labels that differ only in case or spaces, or in Unicode form: "
            f"{tally(values)}. Spell each arm in one way."
        )
    return labels


def _check_count(
    rows: Rows, values: Values, name: str, count: int, most_arms: int, is_number: bool
) -> None:
    if 2 <= count <= most_arms:
        return
    if count < 2:
        advice = "Both arms are needed."
    elif most_arms == 2 and count <= MAX_ARMS:
        advice = "Use hterf.CausalForest, which takes several arms, or keep the rows of two."
    else:
        advice = "" if is_number else "Merge arms that are alike."
    if is_number and count > 2:
        advice = f"{advice} {_DOSE_ADVICE}".strip()
    wanted = "exactly two" if most_arms == 2 else f"from 2 to {most_arms}"
    raise ValueError(
        f"{name} must have {wanted} labels, but has {count:,}{_counted(rows)}: "
        f"{tally(values)}. {advice}"
    )


def _control_first(
    labels: list[Label], control: Any, values: Values, name: str, is_number: bool
) -> tuple[Label, ...]:
    if control is None:
        if labels != [0, 1]:
            also = f" {_DOSE_ADVICE}" if is_number and len(labels) > 2 else ""
            raise ValueError(
                f"{name} has the labels {tally(values)}. Say which is the control, as in "
                f"control={show(labels[0])} or control={show(labels[1])}.{also}"
            )
        return tuple(labels)
    if kind_of(control) is None or as_label(control) not in labels:
        raise ValueError(
            f"control={show(control)} is not a label of {name}, which has {tally(values)}. "
            "Pass one of those."
        )
    return tuple(sorted(labels, key=lambda label: label != as_label(control)))


def _counted(rows: Rows) -> str:
    everyone = rows.kept is None or len(np.unique(rows.kept)) == rows.n_rows
    return "" if everyone else " where sample_weight is positive and frequency is not 0"


def tally(values: Values) -> str:
    """The commonest labels, as typed, with their counts."""
    counts = np.bincount(values.data.astype(np.intp) + 1, minlength=len(values.labels) + 1)
    tally: Counter[str] = Counter()
    for position in np.argsort(-counts, kind="stable")[:_LABELS_SHOWN]:
        label = values.labels[position - 1] if position else None
        tally["missing" if kind_of(label) is None else show(label)] += int(counts[position])
    listed = ", ".join(f"{label} ({n:,} row{'s' * (n > 1)})" for label, n in (+tally).items())
    return listed + (" and others" if np.count_nonzero(counts) > _LABELS_SHOWN else "")
