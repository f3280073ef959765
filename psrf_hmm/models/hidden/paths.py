"""Drawing paths of hidden states: from the chain alone, or given what they emitted."""

from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import Argument
from psrf_hmm.kernels.hmm.sampling import WINDOW, sample_hidden, sample_posterior
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.trellis.tables import Trellis, log


def draw_paths(chain: Floats, n: int, longest: int, total: int, rng: np.random.Generator) -> Indices:
    """Draw ``n`` paths of at most ``longest`` steps each and ``total`` in all, and lay them end to end.

    In ``chain`` (k + 1, k + 1), row k is the start and column k the end. The paths are samples of the HMM
    whose states emit their own index, so they use the same random numbers as any HMM with this chain.
    """
    k = len(chain) - 1
    codes, offsets = np.empty(total + 1, np.int32), np.zeros(n + 1, np.int64)
    tables = cumulative(chain), cumulative(np.eye(k))
    sample_hidden(*tables, np.array([k], np.int64), longest, rng, codes, offsets, 0, 0)
    return codes[: offsets[-1]].astype(np.int64)


def draw_posterior_paths(
    trellis: Trellis, owners: Indices, lasts: Floats, rng: np.random.Generator
) -> Indices:
    """Draw a path for each of the n sequences in ``owners``, which may repeat, and lay them end to end.

    ``lasts`` (n, k) is the chance of whatever followed each path, given its last state.
    """
    layout, table, k = trellis.layout, trellis.likelihoods, trellis.n_states
    n_cells = 3 * k * layout.n_steps * (k if callable(trellis.transitions) else 1)
    total, is_filled = int(layout.lengths[owners].sum()), layout.lengths > 0
    check_memory(8 * (n_cells + total), "The hidden states", "Lower ", Argument("n"), ", or pass less data.")
    if not total:
        return np.empty(0, np.int64)
    (stack, choices), firsts = trellis.moves_into(slice(None)), layout.offsets[:-1][is_filled]
    logs = table(slice(None)).T if callable(table) else table.logs[np.asarray(trellis.codes) + 1, :k]
    logs = np.subtract(logs, logs.max(axis=1, keepdims=True), order="C")  # An outlier would swamp the belief.
    starts = np.broadcast_to(trellis.start, (len(is_filled), k))[is_filled]
    logs[firsts] += log((trellis.start @ stack)[choices[firsts]] if trellis.moves_first else starts)
    forward, paths = (logs, np.empty(logs.shape), np.empty(k)), np.empty(total, np.int64)
    chain = stack.mT.copy(), choices, layout.offsets.copy()
    sample_posterior(forward, chain, owners, lasts.copy(), rng, paths)
    return paths


def paths_of_samples(hmm: Any, samples: Sequences, has_ended: Any, rng: np.random.Generator) -> Indices:
    """Draw the path of each sample, given its symbols and whether it ended."""
    hmm._check_prefix(samples[:1])
    trellis = hmm._trellis(samples, True)
    lasts = np.where(has_ended[:, None], 1.0 if trellis.ends is None else trellis.ends, np.ones(hmm.n_states))
    return draw_posterior_paths(trellis, np.arange(len(samples)), lasts, rng)


def moved(logs: Floats, arrivals: Floats) -> Floats:
    """Return log-weights (..., k) after a transition, given the logarithms of its transpose (..., k, k)."""
    with np.errstate(under="ignore", over="ignore"):
        return np.logaddexp.reduce(logs[..., None, :] + arrivals, axis=-1)


def cumulative(rows: Floats) -> Floats:
    """Running sums that end at exactly 1, so that rounding never draws an entry of probability 0."""
    sums, bounds = rows.cumsum(axis=1), zero_rows(len(rows), max(rows.shape[1], WINDOW))
    bounds[:, : rows.shape[1]], bounds[:, rows.shape[1] :] = sums / sums[:, -1:], 1.0
    return bounds
