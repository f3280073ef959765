"""Scoring in plain floats where states die out, as they do in periodic and left-to-right chains.

With e added to every move, no state grows faint. The likelihood is then a polynomial in e with no negative
coefficient, and its constant term is the true one. So if it hardly changes from a small e to one that is
1e30 times as large, then at the small e it is within about one part in 1e30 of the truth.
"""

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices, frozen
from psrf_hmm.kernels.hmm import forward, seams
from psrf_hmm.kernels.simd.rows import padded

_SMALL, _LARGE = 1e-70, 1e-40


def log_weights(chain: forward.Tables, codes: Codes, offsets: Indices) -> Floats:
    """Return each sequence's log-weight, or NaN where it is empty or only the general filter can tell."""
    begins, ends = offsets[:-1], offsets[1:]
    logs = seams.run([chain], codes, begins, ends)
    if np.count_nonzero(rest := np.isnan(logs)) and np.count_nonzero(rest := rest & (begins < ends)):
        moves = chain.moves[:, : len(chain.moves)]
        spans = frozen(begins[rest], np.int64), frozen(ends[rest], np.int64)
        near, far = (
            seams.run([chain._replace(moves=padded(moves + added))], codes, *spans)
            for added in (_SMALL, _LARGE)
        )
        logs[rest] = np.where(far - near < 1, near, np.nan)
    return logs
