"""Counting the windows of a Dask bag, within a budget of memory."""

from dataclasses import replace

import numpy as np

from psrf_hmm.hankel.counted.running import OverBudget, RunningCounts
from psrf_hmm.learning.partitions.bags import Bag
from psrf_hmm.learning.partitions.base import Partition

_BATCH_GROWTH = 8


class InBag:
    """``Data`` in a bag. Under a budget, ``first_batch`` positions are tried first."""

    everything = None

    def __init__(self, bag: Bag, first_batch: int = 2**26) -> None:
        self.alphabet, self.n_sequences, self.n_positions = bag.alphabet, bag.n_sequences, bag.n_positions
        self.take, self._bag, self._first_batch = bag.take, bag, first_batch

    def count(self, empty: RunningCounts, n_threads: int) -> RunningCounts:
        # Under a budget, batches grow, so that an attempt that fails has not read the whole bag.
        counts, done, reach = empty, 0, self._first_batch if np.isfinite(empty.budget) else self.n_positions
        while done < self._bag.n_partitions:
            stop = max(self._bag.n_partitions_for(reach), done + 1)
            if (more := self._bag.reduce(_count, _add, empty, among=slice(done, stop))) is None:
                raise OverBudget
            counts, done, reach = counts.then(more), stop, reach * _BATCH_GROWTH
        return counts


def _count(part: Partition, empty: RunningCounts) -> RunningCounts | None:
    """Return None for counts past the budget. Dask would log an exception as a failure."""
    try:
        return replace(empty, position=part.position).add(part.sequences, part.weights).compacted()
    except OverBudget:
        return None


def _add(parts: list[RunningCounts | None]) -> RunningCounts | None:
    within = [part for part in parts if part is not None]
    try:
        return within[0].then(*within[1:]).compacted() if len(within) == len(parts) else None
    except OverBudget:
        return None
