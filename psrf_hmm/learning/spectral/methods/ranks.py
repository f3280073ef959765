"""The ranks of exact statistics, from which Theorems 3 and 4 give the size of a model."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.hankel.statistics import HankelStatistics
from psrf_hmm.learning.subspaces import ROUNDING, dense, unit_rows


class Ranks(NamedTuple):
    """Ranks of ``P_T,H`` and ``P_f,H``."""

    model: int  # rank(M)
    joint: int  # rank(M) + rank(f) - rank(f; M)
    relevant: int  # rank(f; M)
    relevant_beside_constant: int


def find_ranks(statistics: HankelStatistics) -> Ranks:
    """Return the ranks of statistics that have no noise."""
    tests, f = dense(statistics.hankel), dense(statistics.feature_hankel)
    one = statistics.weights @ statistics.histories
    model, joint = _rank(tests), _rank(tests, f)
    if not model:
        raise InputError("None of the tests can follow any of the histories. Give others, or leave them out.")
    shared_with_constant = _rank(f, one) + _rank(tests, one) - _rank(tests, f, one)
    return Ranks(model, joint, model + _rank(f) - joint, shared_with_constant - 1)


def check_supported(rank: int, supported: int) -> None:
    """Refuse a rank above the one that the statistics support."""
    if rank > supported:
        raise InputError(
            Argument("rank"),
            f" is {rank}, but these statistics support at most {supported}. Lower it, leave it as 'auto', "
            "or use more data or longer tests and histories.",
        )


def _rank(*blocks: Floats) -> int:
    rows = unit_rows(np.vstack(blocks))
    return int(np.linalg.matrix_rank(rows, tol=ROUNDING * np.linalg.norm(rows))) if len(rows) else 0
