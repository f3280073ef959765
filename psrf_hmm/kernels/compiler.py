"""The one set of options with which every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, which lets them vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


def kernel(function: Function, **options: Any) -> Function:
    """Compile ``function`` on first use, without the GIL, and keep the result on disk."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS, **options)(function))
    except RuntimeError:  # Numba found no folder that it may write to.
        return cast(Function, numba.njit(**_OPTIONS, **options)(function))


def borrowing_kernel(function: Function) -> Function:
    """The same for a kernel that makes no array, and so need not count references in its loops."""
    return kernel(function, _nrt=False)


def inlined(function: Function) -> Function:
    """Compile a small step into each kernel that calls it, which saves counting references per call."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))
