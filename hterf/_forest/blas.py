"""Keeps BLAS on one thread during a fit.

Its idle threads would spin against the trees', and its rounding depends on their number.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import OpenBLASController, ThreadpoolController


class _SharedLimit:
    """A limit on the whole process: the first fit to start sets it, the last to end lifts it."""

    def __init__(self, libraries: list[OpenBLASController]) -> None:
        self.libraries, self.lock = libraries, Lock()
        self.n_fits, self.original = 0, [1] * len(libraries)

    def __enter__(self) -> None:
        with self.lock:
            if not self.n_fits:
                self.original = [library.num_threads for library in self.libraries]
            self._set([1] * len(self.libraries))
            self.n_fits += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.n_fits -= 1
            if not self.n_fits:
                self._set(self.original)

    def _set(self, counts: list[int]) -> None:
        # threadpoolctl ignores every thread but the one that set a limit first.
        OpenBLASController.clear_controlling_thread(force=True)
        for library, count in zip(self.libraries, counts, strict=True):
            library.set_num_threads(count)
        OpenBLASController.clear_controlling_thread()


_first_use = Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _first_use:
        shared, by_thread = _limits()
    with shared, by_thread.limit(limits=1):
        yield


@cache
def _limits() -> tuple[_SharedLimit, ThreadpoolController]:
    """Libraries with a pool of their own share one limit. With OpenMP, each thread has its own."""
    blas = ThreadpoolController().select(user_api="blas")
    shared = blas.select(threading_layer="pthreads").lib_controllers
    others = [library.filepath for library in blas.lib_controllers if library not in shared]
    return _SharedLimit(shared), blas.select(filepath=others)
