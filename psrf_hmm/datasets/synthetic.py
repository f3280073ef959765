"""The random HMMs of the PSR-f paper's Section 6.1, and the tests that its f predicts."""

from collections import deque
from typing import Any, Literal

import numpy as np

from psrf_hmm.arrays import Floats, Seed, generator
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.linear_form import LinearForm

# A vector is new if at least this share of its length lies outside the span so far.
_INDEPENDENT = 1e-8


def random_hmm(
    n_states: int = 10,
    n_symbols: int = 20,
    *,
    topology: Literal["rand", "ring"] = "rand",
    n_successors: int = 3,
    n_emissions: int = 3,
    random_state: Seed = 0,
) -> HMM:
    """Draw a sparse, endless HMM. Each parameter that is not 0 is uniform on (0, 1], then normalised.

    Parameters
    ----------
    n_states, n_symbols : int
    topology : {"rand", "ring"}
        Whether a state's successors are chosen at random, or are itself and its nearest neighbours.
    n_successors, n_emissions : int
        How many states each state can move to, and how many symbols it can emit: all, if there are fewer.
    random_state : int, Generator, RandomState or None

    Examples
    --------
    >>> hmm = random_hmm(topology="ring")
    >>> hmm
    <HMM: 10 states, 20 symbols, endless>
    >>> np.flatnonzero(hmm.transitions[0])
    array([0, 1, 9])
    """
    n_states, n_symbols = whole_number(n_states, "n_states"), whole_number(n_symbols, "n_symbols")
    n_successors = min(whole_number(n_successors, "n_successors"), n_states)
    n_emissions = min(whole_number(n_emissions, "n_emissions"), n_symbols)
    if topology not in ("rand", "ring"):
        raise InputError(f"topology is {topology!r}. Give 'rand' or 'ring'.")
    needed = 64 * n_states * (n_states + n_symbols) + 200 * n_symbols
    check_memory(needed, "The HMM", "Lower n_states or n_symbols.")
    rng = generator(random_state)

    def weights(size: int) -> Floats:
        draws = 1 - rng.random(size)
        return draws / draws.sum()

    transitions, emissions = np.zeros((n_states, n_states)), np.zeros((n_states, n_symbols))
    for state in range(n_states):
        if topology == "ring":
            successors = (state + np.arange(n_successors) - (n_successors - 1) // 2) % n_states
        else:
            successors = rng.choice(n_states, n_successors, replace=False)
        transitions[state, successors] = weights(n_successors)
        emissions[state, rng.choice(n_symbols, n_emissions, replace=False)] = weights(n_emissions)
    return HMM(weights(n_states), transitions, emissions)


def independent_tests(hmm: SequenceModel, n: int, random_state: Seed = 0) -> list[list[Any]]:
    """Choose ``n`` random tests whose predictions are linearly independent functions of the history.

    Parameters
    ----------
    hmm : HMM or OperatorModel
    n : int
        At most the model's rank.
    random_state : int, Generator, RandomState or None

    Returns
    -------
    list of n lists of labels
        Single symbols, and longer tests only when those run out. ``state.Predictions`` takes them.

    Examples
    --------
    >>> [len(test) for test in independent_tests(random_hmm(4, 2), 3)]
    [1, 1, 2]
    """
    n = whole_number(n, "n", 0)
    form = hmm._linear_form() if isinstance(hmm, SequenceModel) else None
    if form is None:
        raise InputTypeError(
            f"A {type(hmm).__name__} is not a linear model of ours. Give an HMM, such as from_hmmlearn makes."
        )
    rng = generator(random_state)
    reachable = _reachable_span(form)
    basis = np.empty((0, len(reachable)))
    tests: list[list[Any]] = []
    # Whatever extends a dependent test is dependent too, so only chosen tests are extended.
    to_extend: deque[tuple[list[Any], Floats]] = deque([([], form.mass)])
    while to_extend and len(tests) < n:
        tail, outcome = to_extend.popleft()
        for code in rng.permutation(len(form.operators)):
            longer = form.operators[code] @ outcome
            wider = _extended(basis, reachable @ longer, float(np.linalg.norm(longer)))
            if len(wider) > len(basis):
                basis = wider
                tests.append([hmm.alphabet_[code], *tail])
                to_extend.append((tests[-1], longer))
    if len(tests) < n:
        raise InputError(f"n is {n}, but this model has only {len(tests)} independent tests. Lower n.")
    return tests[:n]


def _reachable_span(form: LinearForm) -> Floats:
    """Orthonormal rows that span the states after every history."""
    basis = form.start[None] / np.linalg.norm(form.start)
    sizes = np.linalg.norm(form.operators, axis=(1, 2))
    done = 0
    while done < len(basis) < len(form.start):
        for state, size in zip(basis[done] @ form.operators, sizes, strict=True):
            basis = _extended(basis, state, size)
        done += 1
    return basis


def _extended(basis: Floats, vector: Floats, scale: float) -> Floats:
    """Add to orthonormal rows what is new in ``vector``, unless it is negligible beside ``scale``."""
    for _ in range(2):  # The second pass removes the rounding error of the first.
        vector = vector - (basis @ vector) @ basis
    length = np.linalg.norm(vector)
    return np.vstack([basis, vector / length]) if length > _INDEPENDENT * scale else basis
