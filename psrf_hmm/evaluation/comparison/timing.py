"""Timing a model's own work, without the imports and compilation that a first call brings."""

import contextlib
import time
import warnings
from collections.abc import Iterator
from typing import Self

import numpy as np
from numba.core import event

from psrf_hmm.sequences.ragged import Sequences

_WARM_UP_SEQUENCES = 40
WARM_UP_STEPS = 400


class Stopwatch:
    """A context that sets ``seconds``: wall time, less what Numba spent compiling or loading kernels."""

    seconds: float

    def __enter__(self) -> Self:
        self._compiling = event.TimingListener()
        event.register("numba:compiler_lock", self._compiling)
        self._began = time.perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        self.seconds = time.perf_counter() - self._began
        event.unregister("numba:compiler_lock", self._compiling)
        if self._compiling.done:
            self.seconds -= self._compiling.duration


@contextlib.contextmanager
def warming_up() -> Iterator[None]:
    """Ignore the warnings and errors of a small run whose only purpose is to load modules and workers."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        yield


def warm_up_sample(sequences: Sequences) -> Sequences:
    """Return the beginnings of the first few sequences."""
    few = sequences[:_WARM_UP_SEQUENCES]
    return few._pieces(few.offsets[:-1], np.minimum(few.lengths, WARM_UP_STEPS // len(few)), slice(None))
