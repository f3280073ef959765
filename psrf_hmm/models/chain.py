"""The hidden chain of an HMM, whatever it emits: the names of its states, and where it spends its time."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices, normalised_rows
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.kernels.hmm.sampling import WINDOW
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.sequences.alphabet import Alphabet

_MOST_SQUARINGS = 1100  # Enough steps to make even the least likely move that a float can hold.


class Decoding(NamedTuple):
    """The likeliest hidden paths.

    Attributes
    ----------
    log_probs : ndarray of shape (n_sequences,)
        The joint log-probability of each sequence and its path.
    states : ndarray of shape (total_length,)
        The paths one after another, as places in the model's ``states``. An impossible sequence has -1
        throughout.
    """

    log_probs: Floats
    states: Indices


def state_names(names: Iterable[Any] | None, n_states: int | None = None) -> Alphabet:
    """Return the names of ``n_states`` states, or of any number. By default they are 0, 1, 2, ..."""
    try:
        checked = Alphabet(range(n_states or 0) if names is None else names)
    except (InputError, InputTypeError):
        raise InputError(
            f"states is {names!r}. List a different name for each state, such as ['rain', 'sun'], and no "
            "None or NaN. The state at each step goes to fit(X, states=)."
        ) from None
    if n_states not in (None, len(checked)):
        raise InputError(f"states has {len(checked)} names, for {n_states} states. Give one name for each.")
    return checked


def long_run_shares(start: Floats, transitions: Floats) -> Floats:
    """Return the expected share of its steps that a chain spends in each state, in the long run.

    A chain that pauses at half of its steps has the same shares and no period, so its powers converge to
    them. Squaring subtracts nothing, and so stays accurate however rare a move is.
    """
    power = (transitions + np.eye(len(start))) / 2
    with np.errstate(under="ignore"):
        for _ in range(_MOST_SQUARINGS):
            before, power = power, normalised_rows(power @ power)
            if np.allclose(power, before, rtol=1e-12, atol=0):
                break
        return start @ power


def cumulative(rows: Floats) -> Floats:
    """Running sums that end at exactly 1, so that rounding never draws an entry of probability 0."""
    sums, bounds = rows.cumsum(axis=1), zero_rows(len(rows), max(rows.shape[1], WINDOW))
    bounds[:, : rows.shape[1]], bounds[:, rows.shape[1] :] = sums / sums[:, -1:], 1.0
    return bounds
