"""Drawing paths of hidden states: from the chain alone, or given what they emitted."""

from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import Argument
from psrf_hmm.kernels.hmm.sampling import WINDOW, sample_hidden
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.limits import check_memory
from psrf_hmm.trellis.tables import Matrices, Table, Trellis, log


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

    ``lasts`` (n, k) is the chance of whatever followed each path, given its last state. This filters
    forwards and samples backwards, in logarithms so that no faint state is rounded to 0.
    """
    layout, table, matrices, codes = trellis.layout, trellis.likelihoods, trellis.transitions, trellis.codes
    k, begins, lengths = trellis.n_states, layout.offsets[:-1], layout.lengths[owners]
    n_cells = k * (layout.n_steps + 2 * k * layout.n_sequences) + len(owners) * (3 * layout.longest + 4 * k)
    check_memory(8 * n_cells, "The hidden states", "Lower ", Argument("n"), ".")
    choices = np.zeros(layout.n_steps, np.int32) if trellis.choices is None else trellis.choices
    forward = table.logs[np.add(codes, 1), :k] if isinstance(table, Table) else table(slice(None)).T.copy()
    starts = np.broadcast_to(log(trellis.start), (layout.n_sequences, k))

    def arrivals(places: Indices, states: Any = slice(None)) -> Floats:
        if isinstance(matrices, Matrices):
            return matrices.logs[1][choices[places], states]
        return log(matrices(places).mT[np.arange(len(places)), states])

    for step in range(layout.longest):
        places = begins[layout.lengths > step] + step
        before = forward[places - 1] if step else starts[layout.lengths > 0]
        forward[places] += moved(before, arrivals(places)) if step or trellis.moves_first else before
    paths, backward = np.full((len(owners), layout.longest), -1), log(lasts)
    for step in reversed(range(layout.longest)):
        going = np.flatnonzero(lengths > step)
        places = begins[owners[going]] + step
        # With Gumbel noise, the largest log-weight is a draw.
        states = (forward[places] + backward[going] + rng.gumbel(size=(len(going), k))).argmax(axis=1)
        paths[going, step], backward[going] = states, arrivals(places, states)
    return paths[paths >= 0]


def moved(logs: Floats, arrivals: Floats) -> Floats:
    """Return log-weights (..., k) after a transition, given the logarithms of its transpose (..., k, k)."""
    with np.errstate(under="ignore", over="ignore"):
        return np.logaddexp.reduce(logs[..., None, :] + arrivals, axis=-1)


def cumulative(rows: Floats) -> Floats:
    """Running sums that end at exactly 1, so that rounding never draws an entry of probability 0."""
    sums, bounds = rows.cumsum(axis=1), zero_rows(len(rows), max(rows.shape[1], WINDOW))
    bounds[:, : rows.shape[1]], bounds[:, rows.shape[1] :] = sums / sums[:, -1:], 1.0
    return bounds
