"""Subsamples, honest halves, blocks and folds. All of them draw whole clusters, within arms."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import pairwise

import numpy as np

from hterf._input.sample import Sample
from hterf._kernels.search import Role

# A stratum must survive being halved for a little bag and halved again for honesty.
LEAST_STRATUM = 4
N_FOLDS = 5  # for cross-fitting
LEAST_BLOCK = 5000  # rows
NEVER_DRAWN = np.iinfo(np.uint32).max


class Stream(IntEnum):
    """What random numbers are for."""

    UNITS = 0
    BAGS = 1
    COLUMNS = 2
    FOLDS = 3
    BLOCKS = 4


@dataclass(frozen=True, eq=False)
class Units:
    """What is drawn: clusters, or else rows. Units are numbered stratum by stratum."""

    of_row: np.ndarray  # (rows,) each row's unit
    edges: tuple[int, ...]  # stratum s holds units edges[s]:edges[s + 1]

    @classmethod
    def of(cls, treated: np.ndarray, cluster: np.ndarray | None) -> Units:
        stratum = treated
        if cluster is not None:
            share = np.bincount(cluster, treated) / np.bincount(cluster)
            stratum = np.where((share == 0) | (share == 1), share, 2).astype(int)
        # Numbered by first appearance, so that swapping the arms changes no draw.
        members = [np.flatnonzero(stratum == label) for label in range(3)]
        members = sorted((units for units in members if len(units)), key=lambda units: units[0])
        if min(map(len, members)) < LEAST_STRATUM:
            members = [np.arange(len(stratum))]
        number = np.empty(len(stratum), np.int32)
        number[np.concatenate(members)] = np.arange(len(stratum))
        edges = tuple(np.cumsum([0, *map(len, members)]).tolist())
        return cls(number if cluster is None else number[cluster], edges)

    @property
    def count(self) -> int:
        return self.edges[-1]

    def partition(self, n_parts: int, seed: int | list[int]) -> np.ndarray:
        """(rows,) random part numbers, with each stratum's units shared out evenly."""
        generator = np.random.default_rng(seed)
        parts = (np.arange(self.count) % n_parts).astype(np.min_scalar_type(n_parts))
        for begin, end in pairwise(self.edges):
            generator.shuffle(parts[begin:end])
        return parts[self.of_row]

    def among(self, rows: np.ndarray) -> Units:
        """Those of some rows, numbered afresh."""
        numbers, of_row = np.unique(self.of_row[rows], return_inverse=True)
        return Units(of_row.astype(np.int32), tuple(numbers.searchsorted(self.edges).tolist()))


@dataclass(frozen=True, eq=False)
class Subsampling:
    fraction: float  # of the units, for each tree
    honest_fraction: float | None  # of those, to split on; None: all split and all estimate
    bag_size: int = 1  # above 1, this many trees in a row draw from the same half of the units
    tilt: np.ndarray | None = None  # (units,) relative chances of being drawn
    # The trees take turns among the blocks. Each draws `fraction` of its block to split on, and is
    # filled by every row that it did not draw: see `hterf._forest.out_of_bag`.
    by_block: bool = False

    def sizes(self, n_units: int) -> tuple[int, int]:
        """How many of a stratum's units a tree draws, and how many of them it splits on."""
        most = n_units // 2 if self.bag_size > 1 else n_units - (self.fraction < 1)
        least = 1 if self.honest_fraction is None else 2
        drawn = min(max(least, min(round(self.fraction * n_units), most)), n_units)
        if self.honest_fraction is None:
            return drawn, drawn
        return drawn, max(1, min(round(self.honest_fraction * drawn), drawn - 1))


def block_count(n_rows: int) -> int:
    """Both the blocks and their rows grow like sqrt(n): 6 of 33,000, and 14 of 71,000."""
    return max(1, math.isqrt(n_rows // LEAST_BLOCK))


def by_weight(
    plan: Subsampling, units: Units, weight: np.ndarray
) -> tuple[Subsampling, np.ndarray]:
    """Draw units in proportion to their weight, and return the weights that are left to apply.

    A tree that is not honest sets its heavy rows apart in small leaves, which undoes their
    weight. Drawing by weight cannot be undone. No unit is drawn over nine times in ten.
    """
    if (weight == 1).all() or plan.fraction >= 0.9:
        return plan, weight
    tilt = np.maximum(np.bincount(units.of_row, weight) / np.bincount(units.of_row), 0.01)
    for _ in range(20):
        tilt = np.minimum(tilt, 0.9 / plan.fraction * tilt.mean())
    tilt = (tilt / tilt.mean()).astype(np.float32).astype(float)  # rounding changes no draw
    return replace(plan, tilt=tilt), weight / tilt[units.of_row]


def random_keys(seed: list[int], streams: range, length: int) -> np.ndarray:
    """(streams, length) uint32. Stream i depends on the seed and on i alone."""
    words = (length + 1) // 2
    generator = np.random.PCG64DXSM(seed).advance(streams.start * words)
    return generator.random_raw((len(streams), words)).view(np.uint32)[:, :length]


def draw_roles(units: Units, plan: Subsampling, seed: int, trees: range) -> np.ndarray:
    """(trees, rows) uint8 bits of `Role`. A tree takes the units with its smallest keys."""
    keys = random_keys([seed, Stream.UNITS], trees, units.count)
    if plan.tilt is not None:
        keys = (keys * (plan.tilt.min() / plan.tilt)).astype(np.uint32)
    if plan.bag_size > 1:
        bag_of_tree = np.array(trees) // plan.bag_size
        bags = range(int(bag_of_tree[0]), int(bag_of_tree[-1]) + 1)
        bag_keys = random_keys([seed, Stream.BAGS], bags, units.count)
    roles = np.empty(keys.shape, np.uint8)
    for begin, end in pairwise(units.edges):
        own = keys[:, begin:end]
        if plan.bag_size > 1:
            half = max(1, (end - begin) // 2)
            outside = bag_keys[:, begin:end] > _smallest(bag_keys[:, begin:end], half)[:, -1:]
            own |= outside[bag_of_tree - bags.start] * np.uint32(NEVER_DRAWN)
        n_drawn, n_splitting = plan.sizes(end - begin)
        lowest = _smallest(own, n_drawn)
        drawn = (own <= lowest[:, -1:]).view(np.uint8)
        if plan.by_block:
            roles[:, begin:end] = drawn * np.uint8(Role.SPLITS)
        elif plan.honest_fraction is None:
            roles[:, begin:end] = drawn * np.uint8(Role.SPLITS | Role.ESTIMATES)
        else:  # ESTIMATES - 1 is SPLITS
            splits = (own <= _smallest(lowest, n_splitting)[:, -1:]).view(np.uint8)
            roles[:, begin:end] = drawn * np.uint8(Role.ESTIMATES) - splits
    return roles.take(units.of_row, axis=1, mode="clip")


def _smallest(keys: np.ndarray, count: int) -> np.ndarray:
    """The `count` smallest of each row, with the largest of them last."""
    return np.partition(keys, count - 1, axis=1)[:, :count]


def assign_folds(sample: Sample, n_folds: int, seed: int) -> np.ndarray:
    """(rows,) fold numbers."""
    return Units.of(sample.treated, sample.cluster).partition(n_folds, seed).astype(np.intp)
