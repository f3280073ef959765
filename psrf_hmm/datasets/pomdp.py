"""The process of a POMDP's observations under a random policy."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.limits import check_memory
from psrf_hmm.models.linear.operator import OperatorModel
from psrf_hmm.models.parameters import as_alphabet, as_stacked_distributions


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
    start = as_stacked_distributions(start, "start", ("n_states",))
    n_states = len(start)
    transitions = as_stacked_distributions(transitions, "transitions", ("n_actions", n_states, n_states))
    n_actions = len(transitions)
    observations = as_stacked_distributions(observations, "observations", (n_actions, n_states, "n_symbols"))
    n_symbols = observations.shape[2]
    policy = np.full(n_actions, 1 / n_actions) if policy is None else policy
    shares = as_stacked_distributions(policy, "policy", (n_actions,))
    labels = as_alphabet(alphabet, n_symbols, "observations")
    check_memory(
        48 * n_symbols * n_states**2,
        f"A matrix of {n_states:,} states for each of {n_symbols:,} observations",
        "Merge states or observations.",
    )
    operators = np.einsum("aij,ajo->oij", transitions, shares[:, None, None] * observations)
    return OperatorModel(start, operators, labels)
