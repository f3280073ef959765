"""pomegranate's EM as a learner: its ``summarize`` and ``from_summaries``, in a loop of our own.

Its ``fit`` is not used, because it has no prior on the edges, always learns ends, and crashes on one symbol.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from psrf_hmm.adapters import require_pomegranate
from psrf_hmm.adapters.restarts import Problem, RestartedEM, Run
from psrf_hmm.adapters.to_pomegranate import build_dense
from psrf_hmm.models.hidden.hmm import HMM

# summarize holds several arrays of (sequences, length, states, states). Larger batches only miss the cache.
_BATCH_CELLS = 2**20


class PomegranateEM(RestartedEM):
    """Fit an HMM with pomegranate's own EM, restarted and smoothed.

    Each run updates a float64 ``DenseHMM`` on batches of equal length, so it is quick on many short
    sequences and slow on a few long ones. Endless processes, empty sequences, gaps and sample weights are
    all handled exactly. ``fit`` needs ``pip install pomegranate``.

    Its parameters and attributes are those of ``HmmlearnEM``, without ``implementation``.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> learner = ph.PomegranateEM(3).fit(["abcabcabcabc"] * 5)
    >>> learner.predict_next("ab").round(1), learner.converged_
    (array([0., 0., 1.]), True)
    """

    def _prepare(self) -> tuple[Run, int]:
        require_pomegranate()
        return run_pomegranate, int(self.n_states) * (4 * int(self.n_states) + 8)


def run_pomegranate(problem: Problem, guess: HMM) -> tuple[HMM, int, bool]:
    """Fit from ``guess``, which has ends if the process terminates."""
    n_states, terminates = guess.n_states, guess.terminates_
    model = build_dense(guess, problem.pseudocount, check_data=False)
    batches = list(_batches(problem, n_states))

    # pomegranate has no empty sequence. Its probability has a closed form, and is no part of the loop.
    empty_weight = problem.weights[problem.sequences.lengths == 0].sum()
    total_weight = problem.weights.sum() + (n_states + 1) * problem.pseudocount
    empty = float((empty_weight + problem.pseudocount) / total_weight) if terminates else 0.0

    n_iter, converged, previous = 0, False, -np.inf
    while n_iter < problem.max_iter and not converged:
        log_prob = _summarize(model, batches)
        _update(model, problem.pseudocount, terminates)
        n_iter, converged, previous = n_iter + 1, bool(log_prob - previous < problem.tol), log_prob

    start, edges, ends = (logs.exp().numpy() for logs in (model.starts, model.edges, model.ends))
    emissions = [state.probs[0].numpy() for state in model.distributions]
    fitted = HMM(start * (1 - empty), edges, emissions, guess.alphabet_, ends if terminates else None, empty)
    return fitted, n_iter, converged


def _batches(problem: Problem, n_states: int) -> Iterator[tuple[Any, Any]]:
    """Yield the distinct sequences of one length, as (sequences, length, 1), with their summed weights."""
    import torch

    lengths = problem.sequences.lengths
    for length in np.unique(lengths[lengths > 0]):
        chosen = lengths == length
        rows = problem.sequences.codes[problem.sequences.offsets[:-1][chosen, None] + np.arange(length)]
        rows, copy_of = np.unique(rows, axis=0, return_inverse=True)
        weights = np.bincount(copy_of.ravel(), problem.weights[chosen])
        size = max(_BATCH_CELLS // (length * n_states**2), 1)
        for first in range(0, len(rows), size):
            batch = slice(first, first + size)
            yield torch.tensor(rows[batch, :, None], dtype=torch.int64), torch.tensor(weights[batch])


def _summarize(model: Any, batches: list[tuple[Any, Any]]) -> float:
    """Add the expected counts to the model's sums, and return the weighted log-likelihood."""
    import torch

    # Looking emissions up is quicker than asking each state, and a last row of zeros sums out a gap (-1).
    table = torch.cat([state.probs for state in model.distributions]).log().T
    table = torch.cat([table, torch.zeros_like(table[:1])])
    total = 0.0
    for symbols, weights in batches:
        summarize = _summarize_single_symbols if symbols.shape[1] == 1 else type(model).summarize
        total += float(summarize(model, symbols, weights, table[symbols[:, :, 0]]) @ weights)
    return total


def _summarize_single_symbols(model: Any, symbols: Any, weights: Any, emissions: Any) -> Any:
    """Do what ``summarize`` would, if it did not crash on sequences with no transition."""
    joint = model.forward(emissions=emissions)[:, 0] + model.ends
    counts = joint.softmax(dim=1) * weights[:, None]
    model._xw_starts_sum += counts.sum(dim=0)
    model._xw_ends_sum += counts.sum(dim=0)
    for number, state in enumerate(model.distributions):
        state.summarize(symbols[:, 0], sample_weight=counts[:, number, None])
    return joint.logsumexp(dim=1)


def _update(model: Any, pseudocount: float, terminates: bool) -> None:
    model._xw_starts_sum += pseudocount
    model._xw_sum += pseudocount
    model._xw_ends_sum[:] = model._xw_ends_sum + pseudocount if terminates else 0
    for state in model.distributions:
        state._w_sum[:] = state._xw_sum.sum()  # A gap was counted in the total, but as no symbol.
    model.from_summaries()
    if not terminates:
        model.ends.zero_()  # The logs of 1.
    model.double()  # The emission sums were reset as float32, whose rounding would swamp tol.
