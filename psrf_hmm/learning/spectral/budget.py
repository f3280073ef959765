"""Counting large data within a budget of memory, wherever the data is."""

from dataclasses import replace

import numpy as np

from psrf_hmm.errors import TooLargeError, warn
from psrf_hmm.hankel.counted.running import OverBudget, RunningCounts
from psrf_hmm.hankel.counted.totals import Scheme
from psrf_hmm.hankel.counted.windows import WindowShape
from psrf_hmm.learning.sources.base import Source
from psrf_hmm.learning.spectral.methods.base import Method
from psrf_hmm.learning.spectral.methods.whitened_solver import operator_bytes
from psrf_hmm.learning.spectral.options import Options, Settings
from psrf_hmm.learning.spectral.search import Sample
from psrf_hmm.state.base import StateFunction

BUDGET = 2e9  # bytes, for the counts of windows whose lengths are automatic
_TOLERANCE = 0.005  # the share of the held-out loss that shorter windows may cost


def count_within_budget(
    data: Source, method: Method, settings: Settings, sample: Sample, f: StateFunction | None, budget: float
) -> tuple[RunningCounts, Settings]:
    """Count in parts. Past the budget, shorten the windows if that costs little, or else skip positions."""
    least_loss, thinning = settings.loss, 1
    while True:
        # The operators share the budget, and their rank may yet grow by half.
        room = max(budget - operator_bytes(len(data.alphabet), 1.5 * settings.rank), budget / 2)
        empty = RunningCounts(Scheme(data.alphabet, settings.windows, f, thinning), room)
        try:
            counts = data.count(empty, method.options.n_threads)
            break
        except OverBudget:
            shorter = _shorter(method.options, settings.windows) if thinning == 1 else None
        other = None if shorter is None else method.with_windows(shorter).select(sample, f)
        if other is not None and other.loss <= least_loss * (1 + _TOLERANCE):
            settings = other
        elif (thinning := 2 * thinning) > data.n_positions:
            raise TooLargeError(f"The sums of f take more than {budget / 1e9:.3g} GB. Make f shorter.")
    if thinning > 1:
        warn(
            f"One position in {thinning:,} was counted, evenly through the data, to keep the counts within "
            f"{budget / 1e9:.3g} GB. A learner that is given history_length and test_length counts them all."
        )
    return replace(counts, budget=np.inf), settings


def _shorter(options: Options, windows: WindowShape) -> WindowShape | None:
    """Return the next shorter window, if the options leave a length open."""
    history = options.history_length is None and windows.history > 1
    test = options.test_length is None and windows.test > 1
    if history and (windows.history > windows.test or not test):
        return windows._replace(history=windows.history - 1)
    return windows._replace(test=windows.test - 1) if test else None
