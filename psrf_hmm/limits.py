"""Refusing what is out of bounds: a size that is too small, or a request for more memory than there is."""

import os
from functools import cache
from numbers import Integral

from psrf_hmm.errors import Argument, InputError, NotWholeError, Part, TooLargeError

_ASSUMED_MEMORY = 16 * 2**30


def memory_limit() -> int:
    """Return the most bytes that one request may take: half of the machine's or container's memory."""
    machine = _ASSUMED_MEMORY
    if hasattr(os, "sysconf"):
        machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(machine, _container_memory() or machine) // 2


@cache
def _container_memory() -> int | None:
    from proclimits import get_memory_budget

    budget = get_memory_budget()
    return None if budget is None else budget.limit


def check_memory(n_bytes: float, what: str, *remedy: Part) -> None:
    """Raise ``TooLargeError``, with the estimate and the remedy, if ``n_bytes`` is past the limit."""
    limit = memory_limit()
    if n_bytes > limit:
        gigabytes = min(n_bytes, 10**300) / 1e9
        raise TooLargeError(
            f"{what} would need about {gigabytes:.3g} GB, and the limit on this machine is "
            f"{limit / 1e9:.3g} GB. ",
            *remedy,
        )


def whole_number(value: object, name: str, least: int = 1, alternative: str = "") -> int:
    """Return ``value`` as an integer of at least ``least``, or raise an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        error: type[InputError] = NotWholeError
    elif int(value) < least:
        error, value = InputError, int(value)
    else:
        return int(value)
    raise error(Argument(name), f" is {value!r}. Give a whole number of at least {least}{alternative}.")


def whole_number_or_auto(value: object, name: str, least: int = 1) -> int | None:
    """Return None for ``"auto"``, and otherwise do as ``whole_number``."""
    if isinstance(value, str) and value == "auto":
        return None
    return whole_number(value, name, least, ", or 'auto'")
