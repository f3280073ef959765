"""What one run of another library's EM is given, and what it gives back.

These are plain arrays, so that a worker process imports little besides that library.
"""

from typing import NamedTuple

from psrf_hmm.adapters.parameters import Parameters
from psrf_hmm.arrays import Codes, Floats, Indices


class Problem(NamedTuple):
    """Training sequences, in which a negative code is a gap, and the settings that all restarts share."""

    codes: Codes
    offsets: Indices
    weights: Floats
    pseudocount: float
    max_iter: int
    tol: float


class Outcome(NamedTuple):
    """Where a run stopped, after how many updates, and whether the last gain was below ``tol``."""

    parameters: Parameters
    n_iter: int
    converged: bool
