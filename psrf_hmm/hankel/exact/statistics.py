"""The Hankel statistics that a linear model would give with infinite data."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.hankel.counted.windows import sparse_values
from psrf_hmm.hankel.exact.core import (
    String,
    event_readout,
    flatten,
    follow,
    least_probability,
    linear_form,
    vectors_of_tests,
)
from psrf_hmm.hankel.statistics import FeatureSums, HankelStatistics
from psrf_hmm.limits import check_memory
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.parameters import LinearForm
from psrf_hmm.models.stepping import last_positions
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction

_DOUBLINGS = 40


def exact_statistics(
    model: ExactModel,
    f: StateFunction | None,
    tests: Sequence[String],
    histories: Sequence[String],
    *,
    stationary: bool = False,
    equal_weights: bool = False,
) -> HankelStatistics:
    """Return statistics whose ``hankel`` is exactly ``P(ht)``, with a row for each history and next event.

    Parameters
    ----------
    model : HMM or OperatorModel
    f : StateFunction or None
        Bound to the model's alphabet.
    tests, histories : lists of tuples of codes
        The code ``len(alphabet)``, for the end, may close a test.
    stationary : bool
        Let histories begin at a random position, as moving windows do, and not at the start. f then sees
        only the history. ``first_tests`` is that of the true start either way.
    equal_weights : bool
        Give each possible history the same weight in place of ``P(h)``, so that long ones are not lost to
        rounding. This scales columns, which leaves exact solutions exact.

    Examples
    --------
    >>> from psrf_hmm.models.hidden.hmm import HMM
    >>> coin = HMM([1.0], [[1.0]], [[0.25, 0.75]])
    >>> exact_statistics(coin, None, [(0,)], [(), (1,)]).hankel.toarray()
    array([[0.25  , 0.1875]])
    """
    form, alphabet = linear_form(model), model._alphabet
    for name, strings in ("tests", tests), ("histories", histories):
        if not len(strings):
            raise InputError(f"{name} is empty. Give at least one, or leave it out to have them chosen.")
    readout = event_readout(form)
    check_size(len(tests), len(histories), form)
    states, masses = follow(form._replace(start=_mean_state(form)) if stationary else form, histories)
    if equal_weights:
        masses = np.where(states.any(axis=1), 1 / len(histories), 0.0)
    chances = states @ readout.T
    owners, events = np.nonzero((chances > least_probability(form)) & (chances * masses[:, None] > 0))
    if not len(owners):
        raise InputError("The model gives every one of the histories probability 0. Give possible ones.")
    weights = masses[owners] * chances[owners, events]

    vectors = vectors_of_tests(form, tests)
    openings = np.array([test[0] if test else -1 for test in tests])
    now, following = np.zeros((2, len(owners), len(tests)))
    for event in range(len(readout)):
        rows, opened = np.flatnonzero(events == event), np.flatnonzero(openings == event)
        given_event = states[owners[rows]] / chances[owners[rows], event, None]
        now[np.ix_(rows, opened)] = given_event @ vectors[opened].T
        if event < len(alphabet):
            following[rows] = given_event @ form.operators[event] @ vectors.T
        else:
            following[rows] = openings == event
    now[:, openings < 0] = following[:, openings < 0] = 1.0

    members = csr_array(
        (np.ones(len(owners)), owners, np.arange(len(owners) + 1)), shape=(len(owners), len(histories))
    )
    features = None
    if f is not None:
        pasts = Sequences(*flatten(histories), alphabet)
        columns, values = sparse_values(f, pasts)
        values = values[last_positions(pasts)[owners]]
        sums = csr_array(values.multiply(weights[:, None]))
        products = sums.sum(axis=0), now.T @ sums, members.T @ sums, csr_array(values.T @ sums)
        features = FeatureSums(f, columns, sums, sums, *products, lambda at: weights @ (sums[:, at] != 0))
    return HankelStatistics(
        alphabet,
        form.ends is not None,
        weights,
        events.astype(np.int32),
        members,
        csr_array(now),
        csr_array(following),
        vectors @ form.start,
        features,
    )


def check_size(n_tests: int, n_histories: int, form: LinearForm) -> None:
    """Refuse a basis whose exact statistics would not fit in memory."""
    check_memory(
        n_histories * (len(form.operators) + 1) * (48 * n_tests + 100) + 200 * n_tests,
        f"Exact statistics of {n_tests:,} tests and {n_histories:,} histories",
        "Use fewer or shorter ones, or leave them as 'auto'.",
    )


def _mean_state(form: LinearForm) -> Floats:
    """Average the state over all positions. Unlike an eigenvector, this suits cycles and ends too."""
    total, power = form.start, form.operators.sum(axis=0)
    with np.errstate(under="ignore"):
        for _ in range(_DOUBLINGS):
            total, power = total + total @ power, power @ power
        if form.ends is None:
            total = total @ power  # Transient states have no share at all.
    return total / (total @ form.mass)
