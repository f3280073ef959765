"""Refusing a request before it takes more memory than there is."""

import os

from psrf_hmm.errors import Part, TooLargeError

_ASSUMED_MEMORY = 16 * 2**30


def memory_limit() -> int:
    """Return the most bytes that one request may take: half of the machine's memory."""
    if not hasattr(os, "sysconf"):
        return _ASSUMED_MEMORY // 2
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2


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
