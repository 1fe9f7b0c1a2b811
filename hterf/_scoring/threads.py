"""Runs work that releases the GIL on Python threads. No pool outlives a fit, so fork is safe."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import Executor

# A container's CPU time and the period that it is for: in cgroup v2, and in v1.
QUOTA_FILES = (
    ("/sys/fs/cgroup/cpu.max",),
    ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"),
)

# Tree walks in one piece of a batch: long enough to pay for a thread, short enough for Ctrl-C.
LEAST_WORK, MOST_WORK = 1 << 15, 1 << 22

_helpers = ContextVar["Executor | None"]("helpers", default=None)


def thread_count(n_jobs: int | None) -> int:
    """-1 means all the cores that the process may use, -2 all but one, and so on."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}.")
    n_jobs = configured_jobs(n_jobs) or -1
    return n_jobs if n_jobs > 0 else max(1, _core_count() + 1 + n_jobs)


def configured_jobs(n_jobs: int | None) -> int | None:
    """Without `n_jobs`, that of joblib's `parallel_config`, which holds in this thread alone."""
    joblib = sys.modules.get("joblib.parallel")  # slow to import, and needed to set one
    return joblib.get_active_backend()[1] if n_jobs is None and joblib else n_jobs


def _core_count() -> int:
    """As joblib counts them."""
    cores = os.process_cpu_count() or 1
    return min(cores, _quota() or cores, int(os.environ.get("LOKY_MAX_CPU_COUNT", cores)))


@cache
def _quota() -> int | None:
    for paths in QUOTA_FILES:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            time, period = (int(word) for path in paths for word in _read(path).split())
            return math.ceil(time / period) if time > 0 else None
    return None


def _read(path: str) -> str:
    with open(path, encoding="ascii") as file:
        return file.read()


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

    If that is large, the calling thread only waits, so that it can be interrupted.
    """
    if not worth_sharing(work) or (work < MOST_WORK and thread_count(n_jobs) == 1):
        yield from map(function, items)
        return
    if work < MOST_WORK and (helpers := _helpers.get()):
        yield from _beside(helpers, function, items)
        return
    pool = _pool(thread_count(n_jobs))
    try:
        # The first thread starts the others. Started from here, while this core is still busy,
        # one of them would often wait some milliseconds on the first one's core.
        yield from pool.submit(lambda: pool.map(function, items)).result()
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def standing_helpers(n_jobs: int | None) -> Iterator[None]:
    """Keep threads for many brief jobs. Starting new ones would cost a job what they save."""
    with _pool(max(thread_count(n_jobs) - 1, 1)) as pool, _helpers.set(pool):
        yield


def _beside[Item, Result](
    helpers: Executor, function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """The helpers take the items from the first, and the calling thread from the last."""
    waiting = [(item, helpers.submit(function, item)) for item in items]
    own = []
    try:
        while waiting and waiting[-1][1].cancel():
            own.append(function(waiting.pop()[0]))
        return [future.result() for _, future in waiting] + own[::-1]
    finally:
        for _, future in waiting:
            future.cancel()


def _pool(n_threads: int) -> Executor:
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and one row needs none

    return ThreadPoolExecutor(n_threads)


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
