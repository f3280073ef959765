"""The one set of options with which every kernel is compiled."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, which lets them vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


@cache
def _source_digest() -> bytes:
    return sha256(
        b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    ).digest()


class _SourceCache(FunctionCache):
    """A cache that lapses when any kernel's source changes. Numba's own misses helpers in other files."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _source_digest()


def kernel(function: Function, **options: Any) -> Function:
    """Compile ``function`` on first use, without the GIL, and keep the result on disk."""
    compiled = numba.njit(**_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # Numba found no folder that it may write to.
        compiled._cache = _SourceCache(function)
    return cast(Function, compiled)


def borrowing_kernel(function: Function) -> Function:
    """The same for a kernel that makes no array, and so need not count references in its loops."""
    return kernel(function, _nrt=False)


def inlined(function: Function) -> Function:
    """Compile a small step into each kernel that calls it, which saves counting references per call."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))
