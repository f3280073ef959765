"""What the stages of refinement take and give."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted
from psrf_hmm.state.base import StateFunction


class Training(NamedTuple):
    """What every stage learns from: the data, and the bound state function if there is one."""

    data: Weighted
    f: StateFunction | None
    rng: np.random.Generator
    n_threads: int


class Candidate(NamedTuple):
    """Mixtures that differ only in their weights. The first is the best, unless a read-out favours another.

    ``refit(sequences, weights)`` returns all of them fitted to other data, or none if that data cannot
    support them. ``fit_all(i)`` returns mixture i of all the data. Only what is asked for is ever fitted.
    """

    refit: Callable[[Sequences, Floats], list[MixtureModel]]
    fit_all: Callable[[int], MixtureModel]
