"""The paper's models (its Section 6): random HMMs with the tests that their f predicts, and a POMDP."""

from collections import deque
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Seed, generator
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.hankel.exact.core import spanning_histories, states_after
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.hidden.controlled import ControlledHMM
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.linear.operator import OperatorModel
from psrf_hmm.models.parameters import as_distributions

# A vector is new if at least this share of its length lies outside the span so far.
_INDEPENDENT = 1e-8

# The aircraft identification domain of A. Cassandra (1998), used in the PSR-f paper's Section 6.2.
_N_DISTANCES, _N_VISIBILITIES = 10, 5
_APPROACH = 0.8
_BASE_LOST = 0.25 + 0.1 * np.arange(_N_VISIBILITIES)  # once a foe arrives, by the visibility of the base
_SHOT_DOWN = (1 - np.arange(_N_DISTANCES) / _N_DISTANCES) ** 2

# The outcomes are the first states. The others are numbered by side, then distance, then visibility.
_BASE_SAFE, _BASE_DESTROYED, _FOE_DESTROYED, _FRIEND_DESTROYED = range(4)
_N_OUTCOMES = 4
_N_STATES = _N_OUTCOMES + 2 * _N_DISTANCES * _N_VISIBILITIES
_LABELS = ("nothing", "over", *(f"{side}-{n}" for side in ("friend", "foe") for n in range(_N_DISTANCES)))

# For each action: the step in visibility, its chance, and whether it attacks. Then the chances that its
# sensor reads the side and the distance correctly.
_ACTIONS = ((+1, 0.95, False), (+1, 0.1, False), (-1, 0.25, False), (+1, 0.8, True))
_SENSORS = ((0.8, 0.9), (0.6, 0.8), None, (0.8, 0.9))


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
        raise InputTypeError(f"A {type(hmm).__name__} is not a linear model of ours. Give a psrf_hmm.HMM.")
    rng = generator(random_state)
    reachable = np.linalg.qr(states_after(form, spanning_histories(form)).T)[0].T
    basis = np.empty((0, len(reachable)))
    tests: list[list[Any]] = []
    # Whatever extends a dependent test is dependent too, so only chosen tests are extended.
    to_extend: deque[tuple[list[Any], Floats]] = deque([([], form.mass)])
    while to_extend and len(tests) < n:
        tail, outcome = to_extend.popleft()
        for code in rng.permutation(len(form.operators)):
            longer = form.operators[code] @ outcome
            new = reachable @ longer
            for _ in range(2):  # The second pass removes the rounding error of the first.
                new -= (basis @ new) @ basis
            if np.linalg.norm(new) > _INDEPENDENT * np.linalg.norm(longer):
                basis = np.vstack([basis, new / np.linalg.norm(new)])
                tests.append([hmm.alphabet_[code], *tail])
                to_extend.append((tests[-1], longer))
    if len(tests) < n:
        raise InputError(f"n is {n}, but this model has only {len(tests)} independent tests. Lower n.")
    return tests[:n]


def from_pomdp(
    start: ArrayLike,
    transitions: ArrayLike,
    observations: ArrayLike,
    *,
    policy: ArrayLike | None = None,
    alphabet: Iterable[Any] | None = None,
) -> OperatorModel:
    """Return the endless process of a POMDP's observations under a random policy.

    Each step draws an action, moves, and emits an observation. The actions are not seen. Since an
    observation depends on the action that led to it, the process emits on its transitions.

    Parameters
    ----------
    start : array-like of shape (n_states,)
        The distribution of the state before the first action.
    transitions : array-like of shape (n_actions, n_states, n_states)
        ``transitions[a, i, j]`` is the probability that action a moves state i to state j.
    observations : array-like of shape (n_actions, n_states, n_symbols)
        ``observations[a, j, o]`` is the probability of seeing o once action a has led to state j.
    policy : array-like of shape (n_actions,), optional
        The probability of each action, at every step. By default all are equally likely.
    alphabet : sequence of labels, optional
        By default 0, 1, 2, ...

    Examples
    --------
    One action listens to a tiger behind one of two doors, and the other hides it anew:

    >>> even = np.full((2, 2), 0.5)
    >>> tiger = from_pomdp([0.5, 0.5], [np.eye(2), even], [[[0.85, 0.15], [0.15, 0.85]], even])
    >>> tiger.predict_next([0]).round(3)
    array([0.561, 0.439])
    """
    pomdp = ControlledHMM(start, transitions, observations, alphabet)
    n_actions, n_states, n_symbols = pomdp.observations.shape
    policy = np.full(n_actions, 1 / n_actions) if policy is None else policy
    shares = as_distributions(policy, "policy", (n_actions,))
    check_memory(48 * n_symbols * n_states**2, "A matrix for each observation", "Merge states or symbols.")
    operators = np.einsum("aij,ajo->oij", pomdp.transitions, shares[:, None, None] * pomdp.observations)
    return OperatorModel(pomdp.start, operators, pomdp.alphabet_)


def aircraft_identification(*, policy: ArrayLike | None = None) -> OperatorModel:
    """Return what a base's noisy sensors show as an aircraft, friend or foe, approaches from distance 9.

    The labels are readings from ``"friend-0"`` to ``"foe-9"``, ``"nothing"`` when no sensor was used, and
    ``"over"``, which repeats for ever once the aircraft has arrived or been shot down.

    Parameters
    ----------
    policy : array-like of shape (4,), optional
        The probabilities of using the active sensor, using the passive one, waiting and attacking. By
        default they are equal.

    Examples
    --------
    >>> aircraft = aircraft_identification()
    >>> aircraft
    <OperatorModel: dimension 104, 22 symbols, endless>
    >>> aircraft.top_k(["foe-8", "foe-7"], 1)[0][0]
    'foe-6'
    """
    start = np.zeros(_N_STATES)
    # A friend or a foe, at the greatest distance and the least visibility.
    start[_N_OUTCOMES:].reshape(2, -1)[:, -_N_VISIBILITIES] = 0.5
    transitions, observations = [_transitions(*each) for each in _ACTIONS], [*map(_observations, _SENSORS)]
    return from_pomdp(start, transitions, observations, policy=policy, alphabet=_LABELS)


def _walk(size: int, chances: dict[int, float]) -> Floats:
    """Return the matrix of steps with these chances. A step past either end stays there."""
    matrix, places = np.zeros((size, size)), np.arange(size)
    for step, chance in chances.items():
        matrix[places, np.clip(places + step, 0, size - 1)] += chance
    return matrix


def _transitions(step: int, chance: float, attacks: bool) -> Floats:
    shot = _SHOT_DOWN * attacks
    flight = _walk(_N_DISTANCES, {-1: _APPROACH, 0: 1 - _APPROACH}) * (1 - shot)[:, None]
    flight[0] = 0.0
    visibility = _walk(_N_VISIBILITIES, {step: chance, 0: 1 - chance})
    outcomes = np.zeros((2, _N_DISTANCES, _N_VISIBILITIES, _N_OUTCOMES))
    friend, foe = outcomes
    friend[..., _FRIEND_DESTROYED] = foe[..., _FOE_DESTROYED] = shot[:, None]
    arrives = 1 - shot[0]
    friend[0, :, _BASE_SAFE] = arrives
    foe[0, :, _BASE_SAFE], foe[0, :, _BASE_DESTROYED] = arrives * (1 - _BASE_LOST), arrives * _BASE_LOST
    in_flight = outcomes.reshape(-1, _N_OUTCOMES), np.kron(np.eye(2), np.kron(flight, visibility))
    return np.vstack([np.eye(_N_OUTCOMES, _N_STATES), np.hstack(in_flight)])


def _observations(sensor: tuple[float, float] | None) -> Floats:
    matrix = np.zeros((_N_STATES, len(_LABELS)))
    matrix[:_N_OUTCOMES, _LABELS.index("over")] = 1.0
    matrix[_N_OUTCOMES:, _LABELS.index("nothing")] = sensor is None
    if sensor is not None:
        side, distance = sensor
        distances = _walk(_N_DISTANCES, {-1: (1 - distance) / 2, 0: distance, +1: (1 - distance) / 2})
        readings = np.kron(np.where(np.eye(2), side, 1 - side), distances)
        matrix[_N_OUTCOMES:, _LABELS.index("friend-0") :] = np.repeat(readings, _N_VISIBILITIES, axis=0)
    return matrix
