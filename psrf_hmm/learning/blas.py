"""Keeping BLAS on one thread while a fit runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_LIMITING_BLAS = Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The matrices are too small to share between threads.

    The limit is the whole process's. A fit that began under another's would restore it to 1 for good.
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
def _blas() -> ThreadpoolController:
    return ThreadpoolController()
