"""Grows forests, a batch of trees at a time, on threads or on joblib's active back end."""

import math
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import ThreadingBackend, get_active_backend
from tqdm import tqdm

from hterf._forest.blas import one_blas_thread
from hterf._forest.sampling import (
    N_FOLDS,
    Stream,
    Subsampling,
    Units,
    block_count,
    draw_roles,
    random_keys,
)
from hterf._forest.sorting import SortedBlock, Summary, sort_block
from hterf._input.sample import Sample
from hterf._kernels.nodes import depths, sum_children
from hterf._scoring.forest import Cells, Forest
from hterf._scoring.threads import configured_jobs, map_threads, standing_helpers, worth_sharing
from hterf._splitter import Criterion
from hterf._tree import TreeGrower

NO_LIMIT = 2**31 - 1
SECONDS_BEFORE_PROGRESS = 2
CELLS_PER_WALK = 2  # growing a tree on so many takes about as long as a walk down one
ROWS_PER_RUN, CELLS_PER_RUN = 1 << 15, 1 << 20
ROWS_PER_BATCH = 1 << 18  # trees x rows: enough to hide Python's share, and still cache-sized


@dataclass(frozen=True, eq=False)
class Target:
    """What a forest splits on, and what its nodes hold. Arrays are contiguous, one row each."""

    criterion: Criterion
    outcome: np.ndarray  # float64, on a scale near 1
    weight: np.ndarray  # float64, positive
    summands: Callable[[Target], list[np.ndarray]]  # what is summed over a node's estimation rows
    solve: Callable[[np.ndarray, np.ndarray], np.ndarray]  # (jump, sums) -> (nodes, outputs)
    treated: np.ndarray | None = None  # bool; the leaf size then holds for each arm
    dose: np.ndarray | None = None  # float64; if given, split on GRF's pseudo-outcomes
    variance: np.ndarray | None = None  # of weight x outcome, if that is not weight^2

    @cached_property
    def statistics(self) -> np.ndarray:
        """(k, rows) float64."""
        return np.array(self.summands(self))

    def rows(self, rows: slice | np.ndarray) -> Target:
        arrays = {
            name: vars(self)[name] for name in ("outcome", "weight", "treated", "dose", "variance")
        }
        return replace(self, **{name: a[rows] for name, a in arrays.items() if a is not None})


@dataclass(frozen=True)
class Limits:
    min_leaf: int
    max_features: int = NO_LIMIT
    max_depth: int = NO_LIMIT
    min_share: float = 0.0  # of each arm's rows, for each child
    min_split: int = 0  # the fewest splitting rows in a node that is searched
    evenness: float = 0.0  # from 0 to 1: how far a cut near an end is marked down


@dataclass(frozen=True, eq=False)
class Plan:
    n_trees: int
    subsampling: Subsampling
    limits: Limits
    column_chance: np.ndarray | None = None  # (columns,) chance that a tree may use the column
    # In each turn of the blocks, all but the first tree keep to these columns, if there are any,
    # and to those that the grower has confirmed.
    focus: frozenset[int] = frozenset()
    may_stop: bool = False  # short of `n_trees`, if the first ones show that more are of no use


@dataclass(frozen=True, eq=False)
class Grown:
    """A forest whose values are each tree's own estimates, and what is known of its training."""

    forest: Forest
    z_squared: np.ndarray  # (nodes,) each split's gain, over that of one cut through noise
    in_bag: np.ndarray  # (trees, ceil(rows / 8)) little-endian bits
    seed: int  # with `draw_roles`, gives each tree's rows again

    @classmethod
    def join(cls, parts: Sequence[Grown]) -> Grown:
        return cls(
            Forest.join([part.forest for part in parts]),
            np.concatenate([part.z_squared for part in parts]),
            np.concatenate([part.in_bag for part in parts]),
            parts[0].seed,
        )

    def with_values(self, value: np.ndarray) -> Grown:
        return replace(self, forest=self.forest.with_values(value))

    def averaged(self) -> Forest:
        return self.forest.scaled(1 / self.forest.n_trees)

    def n_out_of_bag(self, n_rows: int) -> np.ndarray:
        """(rows,) how many trees did not see each row."""
        count = np.full(n_rows, len(self.in_bag), np.int32)
        step = int(np.clip(16 * ROWS_PER_BATCH // n_rows, 1, 255))
        for begin in range(0, len(self.in_bag), step):
            bits = np.unpackbits(self.in_bag[begin : begin + step], 1, n_rows, "little")
            count -= bits.sum(axis=0, dtype=np.uint8)
        return count

    def out_of_bag(self, cells: Cells, n_jobs: int | None) -> np.ndarray:
        """(rows, outputs) means over the trees that did not see the row; NaN if all did."""
        total = self.forest.predict(cells, n_jobs, self.in_bag)
        with np.errstate(invalid="ignore"):
            total /= self.n_out_of_bag(len(total))[:, None]
        return total

    def split_counts(self, n_columns: int) -> np.ndarray:
        """(depths, columns) numbers of splits."""
        splits = self.forest.jump > 0
        depth = depths(self.forest.jump)[splits].astype(np.intp)
        n_depths = int(depth.max(initial=-1)) + 1
        cell = depth * n_columns + self.forest.feature[splits]
        return np.bincount(cell, minlength=n_depths * n_columns).reshape(n_depths, n_columns)


class Progress(tqdm):
    monitor_interval = 0  # no thread of its own


class Block(NamedTuple):
    columns: SortedBlock
    units: Units


class Grower:
    """Grows all the forests of one fit. They share sorted columns, folds and a progress bar."""

    def __init__(self, sample: Sample, seed: int, n_jobs: int | None, progress: tqdm) -> None:
        self.sample, self.n_jobs, self.progress = sample, n_jobs, progress
        self.units = Units.of(sample.treated, sample.cluster)
        self.confirmed: set[int] = set()  # columns with a split that estimation rows bore out
        self._seed, self._seeds = seed, np.random.default_rng(seed)

    @cached_property
    def cells(self) -> Cells:
        return Cells.of(self.sample.X, self.sample.schema.n_levels)

    @cached_property
    def fold(self) -> np.ndarray:
        """(rows,) uint8, for all that is cross-fitted."""
        return self.units.partition(N_FOLDS, [self._seed, Stream.FOLDS])

    @cached_property
    def whole(self) -> Block:
        """All the rows as one block."""
        X, n_levels = self.sample.X, self.sample.schema.n_levels
        return Block(sort_block(X, n_levels, np.arange(len(X)), self.n_jobs), self.units)

    @cached_property
    def blocks(self) -> list[Block]:
        """Random blocks of whole units. Each has at least two of every stratum."""
        X, n_levels = self.sample.X, self.sample.schema.n_levels
        n_blocks = min(block_count(len(X)), int(np.diff(self.units.edges).min()) // 2)
        if n_blocks <= 1:
            return [self.whole]
        block_of_row = self.units.partition(n_blocks, [self._seed, Stream.BLOCKS])

        def block(number: int) -> Block:
            rows = np.flatnonzero(block_of_row == number)
            return Block(sort_block(X, n_levels, rows, 1), self.units.among(rows))

        return list(map_threads(block, range(n_blocks), self.n_jobs))

    @cached_property
    def summary(self) -> Summary:
        return Summary.of([block.columns for block in self.blocks])

    def map_rows[Result](self, function: Callable[[slice], Result]) -> Iterator[Result]:
        """On runs of rows that fit the cache. No run depends on the threads, so no sum does."""
        n_rows, n_columns = self.sample.X.shape
        runs = batches(range(n_rows), max(1, min(ROWS_PER_RUN, CELLS_PER_RUN // n_columns)))
        rows = [slice(run.start, run.stop) for run in runs]
        return map_threads(function, rows, self.n_jobs, math.inf if len(runs) > 1 else 0)

    def next_seed(self) -> int:
        return int(self._seeds.integers(2**31))

    def for_sample(self, sample: Sample) -> Grower:
        return Grower(sample, self.next_seed(), self.n_jobs, self.progress)

    def out_of_bag(self, grown: Grown) -> np.ndarray:
        return grown.out_of_bag(self.cells, self.n_jobs)

    def grow(self, target: Target, plan: Plan) -> Grown:
        return self.grow_some(target, plan, self.next_seed(), range(plan.n_trees))

    def grow_some(self, target: Target, plan: Plan, seed: int, trees: range) -> Grown:
        """Those trees of the forest that this seed gives."""
        cancelled = np.zeros(1, np.uint8)
        blocks = self.blocks if plan.subsampling.by_block else [self.whole]
        plan = replace(plan, focus=plan.focus and plan.focus | self.confirmed)
        grow_batch = _Job(self.cells, blocks, target, plan, seed, cancelled).grow
        self.progress.total += len(trees)
        parts = []
        try:
            with closing(self._run(grow_batch, trees, len(blocks))) as results:
                for batch in results:
                    parts.append(batch)
                    self.progress.update(batch.forest.n_trees)
        finally:
            cancelled[0] = 1  # the kernels poll it, so that an interrupted fit stops at once
        return Grown.join(parts)

    def _run(
        self, grow_batch: Callable[[range], Grown], trees: range, n_blocks: int
    ) -> Generator[Grown]:
        """Yield the batches in order. No tree depends on the batch that it falls in."""
        backend, _ = get_active_backend(prefer="threads")
        n_workers = backend.effective_n_jobs(self.n_jobs or -1)  # it heeds a container's quota
        if not isinstance(backend, ThreadingBackend):
            tasks = map(delayed(grow_batch), batches(trees, len(trees), n_workers))
            yield from Parallel(self.n_jobs or -1, prefer="threads")(tasks)
        else:  # joblib would poll for results every 10 ms
            work = self.sample.X.size * len(trees) // CELLS_PER_WALK
            most = max(1, ROWS_PER_BATCH // len(self.sample.X)) if n_blocks == 1 else 1
            parts = batches(trees, most, n_workers if worth_sharing(work) else 1)
            yield from map_threads(grow_batch, parts, n_workers, work)


@contextmanager
def open_grower(
    sample: Sample, seed: int, n_jobs: int | None, verbose: bool | None = False
) -> Iterator[Grower]:
    """A grower with its progress bar, and with BLAS on one thread."""
    quiet: bool | None  # None: tqdm shows the bar only on a terminal
    if verbose is None and "ipykernel" in sys.modules:
        quiet = False  # a notebook is interactive, though it has no terminal
    else:
        quiet = None if verbose is None else not verbose
    delay = SECONDS_BEFORE_PROGRESS if verbose is None else 0
    bar = Progress(total=0, unit="tree", desc="hterf", delay=delay, disable=quiet, leave=False)
    with bar, one_blas_thread(), standing_helpers(n_jobs):
        yield Grower(sample, seed, configured_jobs(n_jobs), bar)


def batches[Items: (range, np.ndarray)](items: Items, most: int, n_workers: int = 1) -> list[Items]:
    """Equal shares of the items, the same number for each worker."""
    n_items = len(items)
    count = min(n_items, -(-n_items // (most * n_workers)) * n_workers)
    return [items[n_items * i // count : n_items * (i + 1) // count] for i in range(count)]


@dataclass(frozen=True, eq=False)
class _Job:
    """All that a worker needs in order to grow some of a forest's trees."""

    cells: Cells
    blocks: list[Block]
    target: Target
    plan: Plan
    seed: int
    cancelled: np.ndarray
    idle: list[TreeGrower] = field(default_factory=list)  # reused, since fresh memory is slow

    def grow(self, trees: range) -> Grown:
        if len(self.blocks) == 1:
            return self._grow_on(0, trees)
        turns = [((self.seed + tree) % len(self.blocks), range(tree, tree + 1)) for tree in trees]
        return Grown.join([self._grow_on(*turn) for turn in turns])

    def _grow_on(self, number: int, trees: range) -> Grown:
        (columns, units), n_rows = self.blocks[number], len(self.cells.X)
        keys = random_keys([self.seed, Stream.COLUMNS], trees, 1 + len(columns.order))
        chance = 1.0 if self.plan.column_chance is None else self.plan.column_chance
        usable = (keys[:, 1:] < chance * 2.0**32).view(np.uint8)
        if self.plan.focus and trees.start % len(self.blocks):
            usable[:] = np.isin(np.arange(usable.shape[1]), list(self.plan.focus))
        roles = draw_roles(units, self.plan.subsampling, self.seed, trees)
        try:
            grower = self.idle.pop()
        except IndexError:
            target = self.target.rows(columns.rows)
            grower = TreeGrower(self.cells, columns, target, self.plan.limits, self.cancelled)
        nodes = grower.grow(roles, usable, keys[:, 0].astype(np.uint64))
        if len(self.blocks) == 1:
            self.idle.append(grower)
        z_squared, sums = nodes.pop("z_squared"), nodes.pop("statistics")
        sum_children(nodes["jump"], sums)
        forest = Forest(**nodes, value=self.target.solve(nodes["jump"], sums))
        if len(columns.rows) < n_rows:
            own, roles = roles, np.zeros((len(trees), n_rows), np.uint8)
            roles[:, columns.rows] = own
        return Grown(forest, z_squared, np.packbits(roles, axis=1, bitorder="little"), self.seed)
