"""Runs work that releases the GIL on Python threads. No pool outlives a call, so fork is safe."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from numbers import Integral
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Tree walks in one piece of a batch: long enough to pay for a thread, short enough for Ctrl-C.
LEAST_WORK, MOST_WORK = 1 << 15, 1 << 22


def thread_count(n_jobs: int | None) -> int:
    """None and -1 mean all cores, -2 all but one, and so on."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}.")
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) + 1 + (n_jobs or -1))


def worth_sharing(work: float) -> bool:
    """Whether so many walks down a tree take longer than starting threads."""
    return work >= 2 * LEAST_WORK


def map_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_jobs: int | None,
    work: float = math.inf,
) -> Iterator[Result]:
    """Yield results in order. `work` is their whole cost, in walks down a tree.

    Unless that is small, the calling thread only waits, so that it can be interrupted.
    """
    if not worth_sharing(work):
        yield from map(function, items)
        return
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and one row needs none

    pool = ThreadPoolExecutor(thread_count(n_jobs))
    try:
        # The first thread starts the others. Started from here, while this core is still busy,
        # one of them would often wait some milliseconds on the first one's core.
        yield from pool.submit(lambda: pool.map(function, items)).result()
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def share_rows(
    function: Callable[[int, int], object], n_rows: int, work_per_row: int, n_jobs: int | None
) -> None:
    """Call `function(begin, end)` on ranges that cover the rows."""
    work = n_rows * work_per_row
    if not worth_sharing(work):
        function(0, n_rows)
        return
    n_pieces = max(min(4 * thread_count(n_jobs), work // LEAST_WORK), work // MOST_WORK)
    step = -(-n_rows // n_pieces)
    begins = range(0, n_rows, step)
    list(map_threads(lambda begin: function(begin, min(begin + step, n_rows)), begins, n_jobs))
