"""The one set of options with which every kernel is compiled."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, which lets them vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
}


@cache
def _source_digest() -> bytes:
    return sha256(
        b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    ).digest()


@cache
def _announce() -> None:
    # While rich shows a progress line, it stands in for the stream and prints above that line.
    stream = getattr(sys.stderr, "rich_proxied_file", sys.stderr)
    if hasattr(stream, "isatty") and not getattr(stream, "closed", False) and stream.isatty():
        print("psrf-hmm is compiling code for its first use, which takes a few seconds.", file=sys.stderr)


class _SourceCache(FunctionCache):
    """A cache that lapses when any kernel's source changes. Numba's own misses helpers in other files."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _source_digest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load only the runtime. Numba would first import its whole compiler, which takes far longer."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            if (compiled := self._load_overload(signature, context)) is not None:
                return compiled
        _announce()
        return None


def kernel(function: Function, **options: Any) -> Function:
    """Compile ``function`` on first use, without the GIL, and keep the result on disk."""
    compiled = numba.njit(**_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # Numba found no folder that it may write to.
        compiled._cache = _SourceCache(function)
    return cast(Function, compiled)


def borrowing_kernel(function: Function) -> Function:
    """The same for a kernel that makes no array. It counts no references, so it compiles and runs faster."""
    return kernel(function, _nrt=False)


def inlined(function: Function) -> Function:
    """Compile a step into each kernel that calls it. Numba translates it once, however many do."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))
