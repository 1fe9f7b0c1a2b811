"""Read times to an event, whether each was seen, and the horizon."""

import math
from typing import Any

import numpy as np

from hterf._input.column import Column
from hterf._input.treatment import tally
from hterf._input.values import kind_of, show
from hterf._input.vectors import Rows, titled

_SECONDS_PER_DAY = 86_400
_MISSING = "Where no event was seen, pass the length of follow-up, with event=0."


def read_horizon(horizon: Any) -> tuple[float, str | None]:
    """The horizon as a number, and its unit: "days" for a timedelta, else None."""
    kind = kind_of(horizon)
    if kind == "duration":
        number, unit = Column("horizon", kind).converter(horizon) / _SECONDS_PER_DAY, "days"
    else:
        number, unit = float(horizon) if kind == "number" else math.nan, None
    if isinstance(horizon, bool) or not 0 < number < math.inf:
        raise ValueError(
            f"horizon must be a positive number or timedelta, not {show(horizon)}. Pass the time "
            "up to which the arms are compared, in the unit of y."
        )
    return number, unit


def read_times(rows: Rows, y: Any, unit: str | None) -> np.ndarray:
    """(n,) times of zero or more, in the horizon's unit."""
    values, name = rows.values(y, "y"), titled(y, "y")
    objects = values.kind == "category"
    kinds = set(map(kind_of, values.present_labels())) if objects else {values.kind}
    if "datetime" in kinds:
        raise ValueError(f"{name} holds dates. Subtract each row's start date from it.")
    if (kinds == {"duration"}) != bool(unit):
        raise ValueError(
            f"horizon is a timedelta, but {name} does not hold timedeltas. Pass both as "
            "timedeltas, or both as numbers in one unit."
            if unit
            else f"{name} holds timedeltas, so a number as the horizon has no unit. Pass a "
            "timedelta, such as horizon=datetime.timedelta(days=365)."
        )
    if unit:
        times = rows.finite(
            Column(name, "duration").encode(values) / _SECONDS_PER_DAY, name, _MISSING
        )
    else:
        times = rows.numbers(y, "y", _MISSING)
    if times.min() < 0:
        raise ValueError(
            f"{name} is negative in {rows.where(times < 0, times)}. Pass the time from the "
            "treatment to the event or to the end of follow-up."
        )
    return times


def read_event(rows: Rows, event: Any) -> np.ndarray:
    """(n,) bool: True where the event was seen, False where the time is censored."""
    meaning = "1 or True where the event was seen, and 0 or False where the time is censored"
    if event is None:
        raise ValueError(f"event is required: pass event=, with {meaning}.")
    values = rows.values(event, "event").as_labels()
    if values.missing().any() or not set(values.present_labels()) <= {0, 1}:
        raise ValueError(
            f"{titled(event, 'event')} must be {meaning}, but has {tally(values)}. Pass a "
            "condition, such as data['status'] == 2."
        )
    return rows.mask(event, "event")
