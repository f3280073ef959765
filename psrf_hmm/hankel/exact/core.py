"""Core tests, core histories and the Hankel spectrum of a linear model, without enumerating its strings."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, cast

import numpy as np

from psrf_hmm.arrays import Codes, Flags, Floats, Indices
from psrf_hmm.kernels.psr.probes import follow_strings, walk
from psrf_hmm.limits import check_memory
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.parameters import LinearForm
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.stock.one_hot import Constant, LastSymbols, Position, RunLength

String = tuple[int, ...]

# A vector counts as inside a span if less than this share of its length lies outside it.
INDEPENDENCE = 1e-11
MOST_SHORT_HISTORIES = 600
MOST_CELL_HISTORIES = 40_000
MOST_CELL_SYMBOLS = 5_000_000
WALK_LENGTH = 256
# A cell is one entry of a one-hot f. With a single history in each, f would seem to determine the state.
VISITS_PER_CELL = 3


class Probes(NamedTuple):
    """The histories on which a model and f are evaluated, in place of all histories.

    They include every possible one up to length ``complete_to``. ``met_every_cell`` is False if the search
    for histories that reach each entry of a one-hot f was cut short.
    """

    histories: list[String]
    complete_to: int
    met_every_cell: bool


def flatten(strings: Sequence[Sequence[int] | Codes]) -> tuple[Codes, Indices]:
    """Return the codes and offsets of strings, as kernels take them."""
    offsets = np.cumsum([0, *map(len, strings)], dtype=np.int64)
    return np.fromiter(chain.from_iterable(strings), np.int32, offsets[-1]), offsets


def linear_form(model: ExactModel) -> LinearForm:
    """Return the matrices of an ``HMM`` or ``OperatorModel``, which always has them."""
    return cast(LinearForm, model._linear_form())


def writable(form: LinearForm) -> tuple[Floats, Floats, Floats]:
    """Return the start, operators and mass as writable float64 arrays, which the kernels require."""
    start, operators, mass = (np.require(part, np.float64, ["C", "W"]) for part in form[:3])
    return start, operators, mass


def least_probability(form: LinearForm) -> float:
    """Return the largest probability that counts as 0. Negative entries raise it, through cancellation."""
    return 1e-12 if any(part.min() < 0 for part in form[:3]) else 1e-290


def event_readout(form: LinearForm) -> Floats:
    """Return the matrix, of shape (n_events, k), that gives the next event's distribution from a state."""
    symbols = form.operators @ form.mass
    return symbols if form.ends is None else np.vstack([symbols, form.ends])


def follow(form: LinearForm, histories: Sequence[String]) -> tuple[Floats, Floats]:
    """Return the normalised states (n, k) after histories, and their probabilities (n,), 0 if impossible."""
    return follow_strings(*writable(form), least_probability(form), *flatten(histories))


def states_after(form: LinearForm, histories: Sequence[String]) -> Floats:
    """Return the normalised state after each history, with shape (n, k); zeros if it is impossible."""
    return follow(form, histories)[0]


def vectors_of_tests(form: LinearForm, tests: Sequence[String]) -> Floats:
    """Return rows (n, k) whose product with a state is each test's probability. The end may come last."""
    vectors = np.empty((len(tests), len(form.start)))
    for row, test in enumerate(tests):
        vector, symbols = form.mass, test
        if form.ends is not None and test[-1:] == (len(form.operators),):
            vector, symbols = form.ends, test[:-1]
        for code in reversed(symbols):
            vector = form.operators[code] @ vector
        vectors[row] = vector
    return vectors


def random_walks(
    form: LinearForm, n: int, length: int, rng: np.random.Generator, flatness: Sequence[float] = (0.0,)
) -> list[Codes]:
    """Sample ``n`` possible strings, each of which ends early only if no symbol can follow.

    The strings cycle through the values of ``flatness``. A higher one favours rare symbols more.
    """
    start, operators, mass = writable(form)
    readout, zero = np.ascontiguousarray((operators @ mass).T[None]), least_probability(form)
    return [
        walk(start, operators, readout, zero, flatness[index % len(flatness)], rng.random(length))
        for index in range(n)
    ]


def pivoted_strings(
    strings: list[String], vectors: Floats, operators: Floats, measure: Floats, zero: float, tol: float
) -> list[String]:
    """Grow a basis from ``strings``, each time by the candidate that adds most, and return it in that order.

    Appending o to a string multiplies its row vector by ``operators[o]``, and ``vector @ measure`` is what
    has to be independent. Only the extensions of chosen strings can add to the span, so there are at
    most k * n_symbols candidates.
    """
    n_symbols, width = len(operators), measure.shape[1]
    check_memory(
        32.0 * (width + 1) * n_symbols * len(measure),
        "The search for core strings",
        "Use a model with fewer states or symbols.",
    )
    strings, basis = list(strings), np.empty((0, width))
    chosen: list[String] = []
    scales = np.ones(len(strings))
    residuals = vectors @ measure
    sizes = np.linalg.norm(residuals, axis=1)
    while len(chosen) < width:
        left = np.linalg.norm(residuals, axis=1)
        eligible = (left > tol * sizes) & (left > zero)
        if not eligible.any():
            break
        best = int(np.argmax(np.where(eligible, left * scales, -1.0)))
        direction = residuals[best] - (basis @ residuals[best]) @ basis
        direction /= np.linalg.norm(direction)
        basis = np.vstack([basis, direction])
        chosen.append(strings[best])
        extended = (vectors[best] / sizes[best]) @ operators
        measured = extended @ measure
        strings += [(*strings[best], code) for code in range(n_symbols)]
        scales = np.append(scales, np.full(n_symbols, scales[best] * sizes[best]))
        vectors = np.vstack([vectors, extended])
        sizes = np.append(sizes, np.linalg.norm(measured, axis=1))
        residuals -= np.outer(residuals @ direction, direction)
        residuals = np.vstack([residuals, measured - (measured @ basis.T) @ basis])
        residuals[best] = 0.0
    return chosen


def spanning_histories(form: LinearForm) -> list[String]:
    """Return possible histories whose states span all that can be reached."""
    identity, zero = np.eye(len(form.start)), least_probability(form)
    return pivoted_strings([()], form.start[None], form.operators, identity, zero, INDEPENDENCE / 100)


def spanning_tests(form: LinearForm, states: Floats, tol: float) -> list[String]:
    """Return non-empty tests whose predictions in ``states`` span those of all tests, best first."""
    readout = event_readout(form)
    measure = np.transpose(np.linalg.qr(states, mode="r")) / np.sqrt(len(states))
    events: list[String] = [(event,) for event in range(len(readout))]
    backwards = form.operators.transpose(0, 2, 1)
    found = pivoted_strings(events, readout, backwards, measure, least_probability(form) / 100, tol)
    return [test[::-1] for test in found]


def core_tests(form: LinearForm) -> list[String]:
    """Return a minimal, well conditioned set of core tests. The code ``n_symbols`` is the end."""
    return spanning_tests(form, states_after(form, probe_histories(form)), INDEPENDENCE)


def probe_histories(form: LinearForm) -> list[String]:
    """Return the histories of ``find_probes``, which are distinct and sorted shortest first."""
    return find_probes(form, None, Alphabet(range(len(form.operators)))).histories


def find_probes(form: LinearForm, f: StateFunction | None, alphabet: Alphabet, *, seed: int = 0) -> Probes:
    """Gather every short history, a spanning set, samples of long ones and some for each cell of f."""
    histories, complete_to = _short_histories(form)
    histories += spanning_histories(form)
    rng = np.random.default_rng(seed)
    n_walks = 32 + len(form.start) // 2
    for codes in random_walks(form, n_walks, WALK_LENGTH, rng, flatness=(0.0, 0.0, 0.1, 1.0)):
        lengths = np.exp(rng.uniform(0, np.log(WALK_LENGTH), 12)).astype(int) + 1
        histories += [tuple(codes[:length].tolist()) for length in lengths]
    met_every_cell = True
    for term in () if f is None else f._terms():
        if term._is_compiled() and isinstance(term, Constant | LastSymbols | Position | RunLength):
            found, finished = _cell_histories(form, term, alphabet)
            histories += found
            met_every_cell &= finished
    distinct = sorted(set(histories), key=lambda history: (len(history), history))
    possible = states_after(form, distinct).any(axis=1)
    return Probes([distinct[row] for row in np.flatnonzero(possible)], complete_to, met_every_cell)


def _possible_symbols(form: LinearForm, histories: list[String]) -> Flags:
    return states_after(form, histories) @ (form.operators @ form.mass).T > least_probability(form)


def _extend(histories: list[String], possible: Flags) -> list[String]:
    return [(*histories[row], code) for row, code in np.argwhere(possible).tolist()]


def _short_histories(form: LinearForm) -> tuple[list[String], int]:
    histories: list[String] = [()]
    level = histories.copy()
    for length in range(32):
        possible = _possible_symbols(form, level)
        if length and len(histories) + possible.sum() > MOST_SHORT_HISTORIES:
            return histories, length
        level = _extend(level, possible)
        histories += level
    return histories, 32


def _cell_histories(form: LinearForm, f: StateFunction, alphabet: Alphabet) -> tuple[list[String], bool]:
    """Return a few histories for each cell of a one-hot f, and whether the breadth-first search finished.

    What can follow a history depends only on which states it leaves possible. So only the first few
    histories with each cell and set of states are extended. For run lengths, the last symbol matters too.
    """
    zero, counts_runs = least_probability(form), isinstance(f, RunLength)
    visits: Counter[tuple[int, bytes, String]] = Counter()
    kept: list[String] = []
    level: list[String] = [()]
    n_symbols_read = 0
    while level:
        codes, offsets = flatten(level)
        last_rows = offsets[1:] + np.arange(len(level))
        cells = f._values(Sequences(codes, offsets, alphabet)).indices[last_rows]
        supports = np.abs(states_after(form, level)) > zero
        frontier = []
        for history, cell, support in zip(level, cells.tolist(), supports, strict=True):
            key = (cell, support.tobytes(), history[-1:] if counts_runs else ())
            visits[key] += 1
            if visits[key] <= VISITS_PER_CELL:
                frontier.append(history)
        kept += frontier
        possible = _possible_symbols(form, frontier)
        n_symbols_read += int(possible.sum()) * (len(level[0]) + 1)
        if len(kept) > MOST_CELL_HISTORIES or n_symbols_read > MOST_CELL_SYMBOLS:
            return kept[:MOST_CELL_HISTORIES], False
        level = _extend(frontier, possible)
    return kept, True


class Spectrum(NamedTuple):
    """The SVD of ``[P(t | h)]`` on probe histories and spanning tests, each test scaled to length 1.

    Attributes
    ----------
    states : ndarray of shape (n_histories, k)
    tests : ndarray of shape (n_tests, k)
        The unscaled vectors of every event and of the spanning tests.
    values : ndarray of shape (r,)
        Falling from 1.
    directions : ndarray of shape (k, r)
        ``states @ directions`` has orthogonal columns, whose lengths are ``values``.
    """

    states: Floats
    tests: Floats
    values: Floats
    directions: Floats

    def rank(self, tol: float) -> int:
        return int((self.values > tol).sum())

    def coordinates(self, rank: int) -> tuple[Floats, Floats]:
        """Return orthonormal columns (k, rank) that shorten a state, and the way back (rank, k)."""
        size = len(self.directions)
        if rank == size:  # The model's own coordinates keep its zeros, and so lose least to rounding.
            return np.eye(size), np.eye(size)
        down = np.linalg.qr(self.directions[:, :rank])[0]
        return down, np.linalg.lstsq(self.states @ down, self.states, rcond=1e-15)[0]


def find_spectrum(form: LinearForm) -> Spectrum:
    """Factor the Hankel matrix at a cost that is polynomial in the number of states."""
    states = states_after(form, probe_histories(form))
    longer: list[String] = [test for test in spanning_tests(form, states, INDEPENDENCE / 100) if test[1:]]
    tests = np.vstack([event_readout(form), vectors_of_tests(form, longer)])
    triangle = np.linalg.qr(states, mode="r")
    sizes = np.linalg.norm(triangle @ tests.T, axis=0)
    # In signed coordinates an impossible test is rounding error, which scaling must not blow up.
    signed = min(states.min(), tests.min()) < 0
    possible = sizes > (1e-12 * sizes.max() if signed else 0.0)
    scaled = tests[possible].T / sizes[possible]
    _, values, right = np.linalg.svd(triangle @ scaled, full_matrices=False)
    return Spectrum(states, tests, values / values[0], scaled @ right.T / values[0])
