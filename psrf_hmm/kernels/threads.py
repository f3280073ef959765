"""Running kernels on plain threads, which are safe under fork and joblib where Numba's pools are not."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from threading import Lock
from typing import Any, TypeVar

from psrf_hmm.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_LIMITING_BLAS = Lock()
_LENT_JOBS: ContextVar[int | None] = ContextVar("n_jobs", default=None)


def count_threads(n_jobs: int | None) -> int:
    """Read ``n_jobs`` as scikit-learn does: ``None`` is 1 outside a joblib context, and -1 is every core."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs is {n_jobs!r}. Give a number of threads, -1 for every core, or None.")
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    from joblib import effective_n_jobs

    return int(effective_n_jobs(n_jobs))


def with_jobs(n_jobs: int | None, work: Callable[..., Result], /, *args: Any, **options: Any) -> Result:
    """Call ``work`` with ``n_jobs`` as the default. So a learner lends its own to its model."""
    if n_jobs is None:
        return work(*args, **options)
    token = _LENT_JOBS.set(n_jobs)
    try:
        return work(*args, **options)
    finally:
        _LENT_JOBS.reset(token)


def default_threads() -> int:
    """Return the threads that a model may use: those of the learner that called it, or else joblib's."""
    n_jobs = _LENT_JOBS.get()
    return 1 if n_jobs is None and "joblib" not in sys.modules else count_threads(n_jobs)


def count_cores() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_threads(work: Callable[[Item], Result], items: Iterable[Item], n_threads: int) -> list[Result]:
    """Apply ``work`` to each item and return the results in order. An interrupt drops what has not begun."""
    items = list(items)
    if n_threads <= 1 or len(items) <= 1:
        return list(map(work, items))
    pool = ThreadPoolExecutor(min(n_threads, len(items)) - 1)
    try:
        futures = {number: pool.submit(work, items[number]) for number in range(1, len(items))}
        # The caller is one of the threads: it takes whatever the others have not begun.
        own = {0: work(items[0])}
        own |= {number: work(items[number]) for number, future in futures.items() if future.cancel()}
        return [own[number] if number in own else futures[number].result() for number in range(len(items))]
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS on one thread, for work on matrices that are too small to share between threads.

    The limit applies to the whole process. Only the first of several overlapping fits sets it, because a
    later one would take 1 for the original value and restore that.
    """
    if not _LIMITING_BLAS.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1, user_api="blas"):
            yield
    finally:
        _LIMITING_BLAS.release()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
