"""The singular values of a linear model's Hankel matrix, and the reduced coordinates that they give."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.hankel.exact.core import (
    INDEPENDENCE,
    String,
    event_readout,
    probe_histories,
    spanning_tests,
    states_after,
    vectors_of_tests,
)
from psrf_hmm.models.linear_form import LinearForm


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
