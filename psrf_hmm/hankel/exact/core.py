"""Core tests, core histories and the Hankel spectrum of a linear model, without enumerating its strings."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.psr.probes import follow_strings, walk
from psrf_hmm.limits import check_memory
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.parameters import LinearForm
from psrf_hmm.models.stepping import last_positions
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.stock.one_hot import Constant, LastSymbols, Position, RunLength

String = tuple[int, ...]

# A vector counts as inside a span if less than this share of its length lies outside it.
INDEPENDENCE = 1e-11
_MOST_SHORT, _MOST_KEPT, _MOST_SYMBOLS, _WALK_LENGTH = 600, 40_000, 5_000_000, 256
_VISITS = 3  # With a single history for each entry of a one-hot f, f would seem to determine the state.


class Probes(NamedTuple):
    """Histories that stand in for all: every one up to a length, and some for the entries of a one-hot f."""

    histories: list[String]
    complete_to: int
    met_every_cell: bool


def flatten(strings: Sequence[Sequence[int] | Codes]) -> tuple[Codes, Indices]:
    """Return the codes and offsets of strings, as kernels take them."""
    offsets = np.cumsum([0, *map(len, strings)], dtype=np.int64)
    return np.fromiter(chain.from_iterable(strings), np.int32, offsets[-1]), offsets


def linear_form(model: ExactModel) -> LinearForm:
    """Return the matrices of an ``HMM`` or ``OperatorModel``, which always has them."""
    return model._linear_form()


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
        is_ended = form.ends is not None and test[-1:] == (len(form.operators),)
        vector, symbols = (form.ends, test[:-1]) if is_ended else (form.mass, test)
        for code in reversed(symbols):
            vector = form.operators[code] @ vector
        vectors[row] = vector
    return vectors


def random_walks(
    form: LinearForm, n: int, length: int, rng: np.random.Generator, flatness: Sequence[float] = (0.0,)
) -> list[Codes]:
    """Sample ``n`` possible strings. They cycle through ``flatness``, of which more favours rare symbols."""
    start, operators, mass = writable(form)
    readout, zero = np.ascontiguousarray((operators @ mass).T[None]), least_probability(form)
    shares = (flatness[index % len(flatness)] for index in range(n))
    return [walk(start, operators, readout, zero, share, rng.random(length)) for share in shares]


def _pivoted_strings(
    strings: list[String], vectors: Floats, operators: Floats, measure: Floats, zero: float, tol: float
) -> list[String]:
    """Grow a basis from ``strings``, each time by the candidate that adds most, and return it in that order.

    Appending o to a string multiplies its row vector by ``operators[o]``, and ``vector @ measure`` is what
    has to be independent. Only the extensions of chosen strings can add to the span.
    """
    n_symbols, width = len(operators), measure.shape[1]
    check_memory(
        32.0 * (width + 1) * n_symbols * len(measure), "Core strings", "Use fewer states or symbols."
    )
    basis, residuals, chosen = np.empty((0, width)), vectors @ measure, list[String]()
    scales, sizes = np.ones(len(strings)), np.linalg.norm(residuals, axis=1)
    while len(chosen) < width:
        left = np.linalg.norm(residuals, axis=1)
        if not (eligible := (left > tol * sizes) & (left > zero)).any():
            break
        best = int(np.argmax(np.where(eligible, left * scales, -1.0)))
        direction = residuals[best] - (basis @ residuals[best]) @ basis
        basis = np.vstack([basis, direction / np.linalg.norm(direction)])
        chosen.append(strings[best])
        extended = (vectors[best] / sizes[best]) @ operators
        measured, vectors = extended @ measure, np.vstack([vectors, extended])
        strings = strings + [(*strings[best], code) for code in range(n_symbols)]
        scales = np.append(scales, np.full(n_symbols, scales[best] * sizes[best]))
        sizes = np.append(sizes, np.linalg.norm(measured, axis=1))
        residuals -= np.outer(residuals @ basis[-1], basis[-1])
        residuals = np.vstack([residuals, measured - (measured @ basis.T) @ basis])
        residuals[best] = 0.0
    return chosen


def spanning_histories(form: LinearForm) -> list[String]:
    """Return possible histories whose states span all that can be reached."""
    identity, zero = np.eye(len(form.start)), least_probability(form)
    return _pivoted_strings([()], form.start[None], form.operators, identity, zero, INDEPENDENCE / 100)


def spanning_tests(form: LinearForm, states: Floats, tol: float = INDEPENDENCE / 100) -> list[String]:
    """Return non-empty tests whose predictions in ``states`` span those of all tests, best first."""
    readout, measure = (
        event_readout(form),
        np.transpose(np.linalg.qr(states, mode="r")) / np.sqrt(len(states)),
    )
    events: list[String] = [(event,) for event in range(len(readout))]
    found = _pivoted_strings(events, readout, form.operators.mT, measure, least_probability(form) / 100, tol)
    return [test[::-1] for test in found]


def core_tests(form: LinearForm) -> list[String]:
    """Return a minimal, well conditioned set of core tests. The code ``n_symbols`` is the end."""
    return spanning_tests(form, states_after(form, find_probes(form).histories), INDEPENDENCE)


def find_probes(form: LinearForm, f: StateFunction | None = None, alphabet: Iterable[Any] = ()) -> Probes:
    """Gather every short history, a spanning set, samples of long ones and some for each entry of f."""
    short, _ = _breadth_first(form, list, _MOST_SHORT)
    histories, rng, met_every_cell = short + spanning_histories(form), np.random.default_rng(0), True
    for codes in random_walks(form, 32 + len(form.start) // 2, _WALK_LENGTH, rng, (0.0, 0.0, 0.1, 1.0)):
        lengths = np.exp(rng.uniform(0, np.log(_WALK_LENGTH), 12)).astype(int) + 1
        histories += [tuple(codes[:length].tolist()) for length in lengths]
    for term in () if f is None else f._terms():
        if term._is_compiled() and isinstance(term, Constant | LastSymbols | Position | RunLength):
            found, finished = _breadth_first(
                form, partial(_new_visits, form, term, alphabet, Counter()), np.inf
            )
            histories, met_every_cell = histories + found[:_MOST_KEPT], met_every_cell and finished
    distinct = sorted(set(histories), key=lambda history: (len(history), history))
    possible = np.flatnonzero(states_after(form, distinct).any(axis=1))
    return Probes([distinct[row] for row in possible], len(short[-1]), met_every_cell)


def _breadth_first(form: LinearForm, pruned: Callable[[Any], Any], most: float) -> tuple[list[String], bool]:
    """Return possible histories, length by length up to ``most`` of them, and whether none is left."""
    readout, n_read = (form.operators @ form.mass).T, 0
    kept: list[String] = []
    level: list[String] = [()]
    while level and (level := pruned(level)):
        kept += level
        if len(kept) > _MOST_KEPT or len(level) * len(form.operators) > 4 * _MOST_SYMBOLS:
            return kept, False
        possible = states_after(form, level) @ readout > least_probability(form)
        n_read += possible.sum() * (len(level[0]) + 1)
        if n_read > _MOST_SYMBOLS or (level[0] and len(kept) + possible.sum() > most):
            return kept, False
        level = [(*level[row], code) for row, code in np.argwhere(possible).tolist()]
    return kept, True


def _new_visits(form: LinearForm, f: Any, alphabet: Any, visits: Counter[Any], level: list[String]) -> Any:
    """Keep the first few histories with each entry of f and set of possible states, which fixes futures."""
    pasts, kept = Sequences(*flatten(level), alphabet), []
    supports = np.abs(states_after(form, level)) > least_probability(form)
    entries = f._values(pasts).indices[last_positions(pasts)].tolist()
    for history, entry, support in zip(level, entries, supports, strict=True):
        visits[key := (entry, support.tobytes(), history[-1:] * isinstance(f, RunLength))] += 1
        kept += [history] * (visits[key] <= _VISITS)
    return kept


class Spectrum:
    """The SVD of ``[P(t | h)]`` on probe histories and spanning tests, each test scaled to length 1.

    ``states`` (n, k) follow the histories, and ``tests`` (m, k) are the unscaled vectors of every event and
    spanning test. ``states @ directions`` has orthogonal columns, whose lengths are the ``values``.
    """

    def __init__(self, form: LinearForm) -> None:
        self.states = states = states_after(form, find_probes(form).histories)
        longer: list[String] = [test for test in spanning_tests(form, states) if test[1:]]
        self.tests = tests = np.vstack([event_readout(form), vectors_of_tests(form, longer)])
        triangle = np.linalg.qr(states, mode="r")
        sizes = np.linalg.norm(triangle @ tests.T, axis=0)
        # In signed coordinates an impossible test is rounding error, which scaling must not blow up.
        possible = sizes > 1e-12 * sizes.max() * (min(states.min(), tests.min()) < 0)
        scaled = tests[possible].T / sizes[possible]
        _, values, right = np.linalg.svd(triangle @ scaled, full_matrices=False)
        self.values, self.directions = values / values[0], scaled @ right.T / values[0]

    def rank(self, tol: float) -> int:
        return int((self.values > tol).sum())
