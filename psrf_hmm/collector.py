"""Sparing Python's cycle collector from work that makes very many objects, such as importing or compiling."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Search for no cycles meanwhile. What was made counts as old, and waits for a full search."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # What the program itself froze must stay frozen.
            gc.freeze()
            gc.unfreeze()  # This puts everything in the oldest generation, without a search.
        gc.enable()
