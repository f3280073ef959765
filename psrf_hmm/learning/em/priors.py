"""The M-step: from expected counts to probabilities, under a prior that is given or learned."""

import numpy as np
from scipy.special import gammaln

from psrf_hmm.arrays import Floats
from psrf_hmm.learning.em.expectation import Tables

_CONCENTRATIONS = np.geomspace(0.1, 300, 15)
_LEFT_OUT_PRIOR = 2.0


def unit_rows(rows: Floats) -> Floats:
    return rows / rows.sum(axis=-1, keepdims=True)


def maximise(counts: Tables, pseudocounts: Tables) -> Tables:
    """Return the probabilities that are proportional to the counts and pseudocounts together."""
    return Tables(
        unit_rows(counts.moves + pseudocounts.moves), unit_rows(counts.emissions + pseudocounts.emissions)
    )


def flat_prior(pseudocount: float, like: Tables, terminates: bool) -> Tables:
    """Return the same pseudocount for every event that can happen."""
    n_states, n_symbols = like.emissions.shape
    moves = np.full(n_states + 1, pseudocount)
    moves[-1] *= terminates
    return Tables(moves, np.full(n_symbols, pseudocount))


def shared_prior(counts: Tables, terminates: bool, total: float) -> Tables:
    """Return pseudocounts of this total for each row, shared out as the events are overall."""
    arrivals = counts.moves.sum(axis=0) + 0.5
    arrivals[-1] *= terminates
    return Tables(total * unit_rows(arrivals), total * unit_rows(counts.emissions.sum(axis=0) + 0.5))


def weak_prior(counts: Tables, terminates: bool) -> Tables:
    """Return pseudocounts to iterate under: enough to steady little data, yet letting rows become sparse."""
    n_events = max(float(counts.moves.sum()), 1.0)
    return shared_prior(counts, terminates, min(max(50 / n_events**0.5, 0.3), 2.0))


def learned_prior(counts: Tables, terminates: bool) -> Tables:
    """Return the shared prior under which the counts are likeliest. Sparse rows make it weak."""
    shares = shared_prior(counts, terminates, 1.0)
    return Tables(*(row * _concentration(table, row) for table, row in zip(counts, shares, strict=True)))


def _concentration(counts: Floats, shares: Floats) -> float:
    """Maximise the Dirichlet-multinomial likelihood. A fraction of a count is read as the chance of one."""
    tried, totals = _CONCENTRATIONS[:, None], counts.sum(axis=1)

    def rising(bases: Floats, n: Floats) -> Floats:
        """Sum over ``n``, whose columns have these bases, for each concentration."""
        rows, columns = np.nonzero(n > 1)
        repeats = gammaln(bases[:, columns] + n[rows, columns]) - gammaln(bases + 1)[:, columns]
        return np.log(bases) @ np.minimum(n, 1).sum(axis=0) + repeats.sum(axis=1)

    seen = np.where(counts > 0.01, counts, 0.0)[:, shares > 0]
    scores = rising(tried * shares[shares > 0], seen) - rising(tried, totals[:, None])
    return float(_CONCENTRATIONS[np.argmax(scores)])


def optimism(counts: Tables, terminates: bool) -> float:
    """Return how far the log-likelihood would fall if each event were left out of its own prediction."""

    def fall(n: Floats, pseudocounts: Floats | float) -> float:
        return float((n * np.log1p(np.minimum(n, 1) / (np.maximum(n - 1, 0) + pseudocounts + 1e-300))).sum())

    prior = shared_prior(counts, terminates, _LEFT_OUT_PRIOR)
    return sum(
        fall(table, row) - fall(table.sum(axis=1), _LEFT_OUT_PRIOR)
        for table, row in zip(counts, prior, strict=True)
    )
