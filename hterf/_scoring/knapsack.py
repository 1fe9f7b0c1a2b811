"""Each row's best arm at a price for what is capped: the multiple-choice knapsack.

A row starts at its cheapest arm and climbs the upper convex hull of its (usage, gain) points. It
takes every step whose gain for each unit of usage is over the price, and draws lots for a step
that is exactly at it (Sverdrup, Wu, Athey and Wager, "Qini Curves for Multi-Armed Treatment
Rules").
"""

import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hterf._input.column import as_label
from hterf._input.vectors import Rows

type Lottery = Callable[[np.ndarray], np.ndarray]  # from positions to their draws in [0, 1)


class Cutoff(NamedTuple):
    price: float = 0.0
    draw: float = 0.0  # a step at the price is taken if the row's draw is below this


class Steps(NamedTuple):
    rows: np.ndarray
    arm: np.ndarray  # that the step leads to
    rate: np.ndarray  # gain over usage: positive, and no higher than the row's last
    usage: np.ndarray  # that the step adds


def cheapest(gain: np.ndarray, usage: np.ndarray) -> np.ndarray:
    """(rows,) the best of the arms that use least. Those ruled out gain minus infinity."""
    usage = np.where(gain > -np.inf, usage, np.inf)
    return np.where(usage == usage.min(axis=1, keepdims=True), gain, -np.inf).argmax(axis=1)


def climb(gain: np.ndarray, usage: np.ndarray, arm: np.ndarray, price: float) -> Iterator[Steps]:
    """Every row's first step from `arm`, then every second step, and so on down to the price."""
    rows, rate = np.arange(len(arm)), np.full(len(arm), np.inf)
    while len(rows):
        each = np.arange(len(rows))
        more = usage - usage[each, arm, None]
        rates = (gain - gain[each, arm, None]) / np.where(more > 0, more, np.nan)
        arm = np.fmax(rates, 0).argmax(axis=1)
        rate = np.minimum(rates[each, arm], rate)  # rounding may not reorder a row's steps
        going = np.flatnonzero((rate > 0) & (rate >= price))
        rows, arm, rate = rows[going], arm[going], rate[going]
        yield Steps(rows, arm, rate, more[going, arm])
        gain, usage = gain[going], usage[going]


def allocate(gain: np.ndarray, usage: np.ndarray, cutoff: Cutoff, lottery: Lottery) -> np.ndarray:
    """(rows,) arms, from (rows, arms) gains and usages. No row's depends on another."""
    arm = cheapest(gain, usage)
    for steps in climb(gain, usage, arm, cutoff.price):
        taken = steps.rate > cutoff.price
        if not taken.all():
            taken[~taken] = lottery(steps.rows[~taken]) < cutoff.draw
        arm[steps.rows[taken]] = steps.arm[taken]
    return arm


def draws(keys: np.ndarray, seed: int) -> np.ndarray:
    """(rows,) uniform in [0, 1): a hash of each row of (rows, k) floats."""
    bits = (np.where(np.isnan(keys), np.nan, keys) + 0.0).view(np.uint64)  # one NaN and one zero
    salts = _mixed(np.arange(keys.shape[1], dtype=np.uint64) + np.uint64(seed << 32))
    return (_mixed(_mixed(bits + salts).sum(axis=1)) >> 11) / 2.0**53


def _mixed(bits: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def read_ids(rows: Rows, ids: Any) -> np.ndarray:
    """(rows, 1) keys for `draws`. An id gives the same as a number, as text and in any batch."""
    values = rows.values(ids, "ids").as_labels()
    if (missing := values.missing()).any():
        raise ValueError(f"ids is missing in {rows.where(missing)}. Give every row an id.")
    keys, used = np.zeros(len(values.labels)), values.used()
    keys[used] = [zlib.crc32(ascii(str(as_label(values.labels[k]))).encode()) for k in used]
    return keys[values.data, None]
