"""Refuses a horizon that the follow-up cannot speak for."""

import math

import numpy as np

from hterf._input.sample import Sample
from hterf._input.values import show

LEAST_FOLLOWED = 0.05  # the chance of being followed to the horizon: its inverse is a weight
LEAST_AT_RISK = 5  # rows
LEAST_SURVIVING = 0.03  # of the rows, and of their time: so little may go unfollowed


def check_follow_up(sample: Sample) -> None:
    assert sample.event is not None and sample.horizon is not None
    unit = f" {sample.time_unit}" if sample.time_unit else ""
    limits = [
        _longest_horizon(sample.y[rows], sample.event[rows])
        for rows in sample.arm == np.arange(len(sample.treatments))[:, None]
    ]
    arm, longest = show(sample.treatments[np.argmin(limits)]), min(limits)
    if sample.horizon > longest:
        raise ValueError(
            f"Almost no one in the arm {arm} is followed to horizon={sample.horizon:g}{unit}. "
            f"The longest horizon that works is {_rounded_down(longest):g}{unit}."
        )
    first = sample.y[sample.event].min(initial=math.inf)
    if first > sample.horizon:
        seen = f"The first is at {first:g}{unit}" if first < math.inf else "There is none at all"
        limit = f"{_rounded_down(longest):g}{unit}" if longest < math.inf else "unlimited"
        raise ValueError(
            f"No arm has an event before horizon={sample.horizon:g}{unit}, so there is nothing to "
            f"compare. {seen}, and the longest horizon that the arm {arm} is followed to is "
            f"{limit}. Raise the horizon, or check that event is 1 where the event was seen."
        )


def _longest_horizon(time: np.ndarray, event: np.ndarray) -> float:
    """By the Kaplan-Meier curves of censoring and of the event."""
    order = np.lexsort([~event, time])
    at_risk = np.arange(len(time), 0, -1)
    followed = np.cumprod(1 - ~event[order] / at_risk)
    lost = (followed < LEAST_FOLLOWED) | (at_risk <= LEAST_AT_RISK) & (followed < 1 / 2)
    if not lost.any():
        return math.inf
    time, alive, last = time[order], np.cumprod(1 - event[order] / at_risk), lost.argmax()
    if alive[last] > LEAST_SURVIVING:
        return float(time[last])
    lived = np.cumsum(np.diff(time, prepend=0) * np.append(1, alive[:-1]))  # on average, by then
    most = lived[last] * (1 + LEAST_SURVIVING)
    if most < lived[-1]:
        return float(np.interp(most, lived, time))
    return float(time[-1] + (most - lived[-1]) / alive[-1]) if alive[-1] else math.inf


def _rounded_down(number: float) -> float:
    step = 10.0 ** (math.floor(math.log10(number)) - 3) if number else 1.0
    return math.floor(number / step + 1e-9) * step
