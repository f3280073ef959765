"""The Hankel statistics that a linear model would give with infinite data."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.hankel.counted.windows import sparse_values
from psrf_hmm.hankel.exact import core
from psrf_hmm.hankel.statistics import FeatureSums, HankelStatistics
from psrf_hmm.limits import check_memory
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.parameters import LinearForm
from psrf_hmm.models.stepping import last_positions
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction


def exact_statistics(
    model: ExactModel,
    f: StateFunction | None,
    tests: Sequence[core.String],
    histories: Sequence[core.String],
    *,
    stationary: bool = False,
    equal_weights: bool = False,
) -> HankelStatistics:
    """Return statistics whose ``hankel`` is exactly ``P(ht)``, with a row for each history and next event.

    f is bound, and the code ``len(alphabet)`` may close a test. ``stationary`` histories begin at a random
    position, as moving windows do, but ``first_tests`` is that of the true start. ``equal_weights`` replace
    ``P(h)``, so that long histories are not lost to rounding. That leaves exact solutions exact.
    """
    form, alphabet = core.linear_form(model), model._alphabet
    for name, strings in ("tests", tests), ("histories", histories):
        if not len(strings):
            raise InputError(f"{name} is empty. Give at least one, or leave it out to have them chosen.")
    readout = core.event_readout(form)
    check_size(len(tests), len(histories), form)
    states, masses = core.follow(form._replace(start=_mean_state(form)) if stationary else form, histories)
    if equal_weights:
        masses = np.where(states.any(axis=1), 1 / len(histories), 0.0)
    chances = states @ readout.T
    owners, events = np.nonzero((chances > core.least_probability(form)) & (chances * masses[:, None] > 0))
    if not len(owners):
        raise InputError("The model gives every one of the histories probability 0. Give possible ones.")
    weights = masses[owners] * chances[owners, events]

    vectors = core.vectors_of_tests(form, tests)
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
        (np.ones(len(owners)), (np.arange(len(owners)), owners)), (len(owners), len(histories))
    )
    features = None
    if f is not None:
        pasts = Sequences(*core.flatten(histories), alphabet)
        columns, values = sparse_values(f, pasts)
        values = values[last_positions(pasts)[owners]]
        sums = csr_array(values.multiply(weights[:, None]))
        products = sums.sum(axis=0), now.T @ sums, members.T @ sums, csr_array(values.T @ sums)
        features = FeatureSums(f, columns, sums, sums, *products, lambda at: weights @ (sums[:, at] != 0))
    parts = weights, events.astype(np.int32), members, csr_array(now), csr_array(following)
    return HankelStatistics(alphabet, form.ends is not None, *parts, vectors @ form.start, features)


def check_size(n_tests: int, n_histories: int, form: LinearForm) -> None:
    """Refuse a basis whose exact statistics would not fit in memory."""
    size = n_histories * (len(form.operators) + 1) * (48 * n_tests + 100) + 200 * n_tests
    what = f"Exact statistics of {n_tests:,} tests and {n_histories:,} histories"
    check_memory(size, what, "Use fewer or shorter ones, or leave them as 'auto'.")


def _mean_state(form: LinearForm) -> Floats:
    """Average the state over all positions. Unlike an eigenvector, this suits cycles and ends too."""
    total, power = form.start, form.operators.sum(axis=0)
    with np.errstate(under="ignore"):
        for _ in range(40):
            total, power = total + total @ power, power @ power
        if form.ends is None:
            total = total @ power  # Transient states have no share at all.
    return total / (total @ form.mass)
