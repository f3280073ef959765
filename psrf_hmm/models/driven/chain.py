"""Probabilities that follow the terms of an f, and the trellis of a chain that has them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, frozen
from psrf_hmm.models.driven.terms import Terms, step_positions
from psrf_hmm.models.emissions.regression.logit import logit_chances
from psrf_hmm.models.parameters import ROUNDING
from psrf_hmm.models.stepping import first_positions, last_positions
from psrf_hmm.storage.records import Fields, Record, Writer
from psrf_hmm.trellis.tables import Matrices, Trellis, log

_CHANCES_AT_ONCE = 2**18


def design_from(z: Floats) -> Floats:
    """Return a row of ones and a row for each of the terms z (n, m)."""
    design = np.empty((1 + z.shape[1], len(z)))
    design[0], design[1:] = 1.0, z.T
    return design


class Effects(NamedTuple):
    """How the m terms of an f set r distributions over L outcomes.

    The start is one distribution over the states. Transitions have one for each state, and so have the
    emissions of symbols. Where sequences end, the end is the last outcome of the start and the transitions.

    Attributes
    ----------
    terms : Terms
        Their ``names`` label the cells or the coefficients.
    tables : ndarray of shape (m + 1, r, L), if f is one-hot
        The probabilities in each cell. The last table is the common one, for cells that training lacked.
    intercepts, coefficients : ndarrays of shape (r, L) and (r, L, m), for any other f
        The log-odds are ``intercepts + coefficients @ z``, in the units of the terms z. A transition is set
        against staying, and anything else against the first outcome. What cannot happen has -inf.
    ends : ndarray of shape (r,), optional
        The chances of the end, if the log-odds leave it out because f has no say in it.
    """

    terms: Any
    tables: Any = None
    intercepts: Any = None
    coefficients: Any = None
    ends: Any = None

    @property
    def typical(self) -> Floats:
        """The probabilities (r, L) at the mean of the terms, or else the common table."""
        return self.at(self.terms.means[None])[0] if self.tables is None else self.tables[-1]

    @property
    def n_slopes(self) -> int:
        """How many more free parameters there are than without f."""
        if self.tables is None:
            return int(self.coefficients[:, 1:].size)
        ends_are_shared = not np.ptp(self.tables[..., -1], axis=0).any()
        return (len(self.terms) - 1) * int(self.tables[0, :, 1 + ends_are_shared :].size)

    def at(self, z: Any) -> Floats:
        """Return the probabilities (n, r, L) at n rows of terms, or in n cells."""
        if self.tables is not None:
            return self.tables[z]
        chances = logit_chances(np.dstack([self.intercepts, self.coefficients]), design_from(z))
        if self.ends is not None:
            ends = np.broadcast_to(self.ends[:, None, None], (len(chances), 1, len(z)))
            chances = np.hstack([chances * (1 - ends), ends])
        return chances.transpose(2, 0, 1)

    def parts(self, n: int) -> Iterator[slice]:
        """Divide n rows, or none, into runs whose probabilities take little memory."""
        size = _CHANCES_AT_ONCE // (self.intercepts if self.tables is None else self.tables[0]).size + 32
        return (slice(first, first + size) for first in range(0, n or 1, size))

    def mixed(self, weights: Floats, z: Any) -> Floats:
        """Return the mixture (n, L) of the distributions at each z, in the proportions ``weights`` (n, r)."""
        if self.terms is None and self.tables is not None:
            return weights @ self.tables[0]
        return np.vstack([np.einsum("nr,nrl->nl", weights[at], self.at(z[at])) for at in self.parts(len(z))])

    def chances_of(self, outcomes: Any, z: Any) -> Floats:
        """Return the chances (n, r) of one outcome at each z."""
        outcomes = np.broadcast_to(outcomes, len(z))
        if self.tables is not None:
            return self.tables[z, :, outcomes]
        parts = (self.at(z[at])[np.arange(len(z[at])), :, outcomes[at]] for at in self.parts(len(z)))
        return np.vstack(list(parts))

    def to_fields(self, writer: Writer) -> Fields:
        """Return what a file holds of the effects."""
        return self._asdict() | {"terms": self.terms.to_fields(writer)}

    @classmethod
    def read(cls, record: Record, name: str, r: int, n_outcomes: int) -> "Effects | None":
        """Return the effects, if any, whose ``to_fields`` are in the field ``name``."""
        if not record.has(name):
            return None
        terms = Terms.read((record := record.part(name)).part("terms"))
        if terms.is_one_hot:
            found = cls(terms, record.array("tables", len(terms) + 1, r, n_outcomes))
        else:
            ends = record.array("ends", r) if record.has("ends") else None
            shape = r, n_outcomes - (ends is not None)
            intercepts = record.array("intercepts", *shape, finite=False)
            found = cls(terms, None, intercepts, record.array("coefficients", *shape, len(terms)), ends)
        chances = found.typical if found.tables is None else found.tables
        is_valid = chances.min() >= 0 and abs(chances.sum(-1) - 1).max() < ROUNDING
        record.require(is_valid, "a row is not chances")
        return found


class Placed(NamedTuple):
    """The terms that drive a chain: at each sequence's start, into each step, and after each last step.

    If there are ``rows`` of terms, then ``steps`` and ``last`` are places among them.
    """

    first: Any = None
    steps: Any = None
    last: Any = None
    rows: Any = None

    @classmethod
    def of(cls, data: Any, of_start: Any, of_transitions: Any) -> "Placed":
        """Pick them from the terms or cells at every position, which are None for a part without an f."""
        first = None if of_start is None else of_start[first_positions(data)]
        if of_transitions is None:
            return cls(first)
        steps = of_transitions[step_positions(data)]
        steps = frozen(steps, np.int32) if steps.ndim == 1 else np.asfortranarray(steps)
        return cls(first, steps, of_transitions[last_positions(data)])


def steered(trellis: Trellis, start: Effects | None, moves: Effects | None, placed: Placed) -> Trellis:
    """Return the trellis with these effects. A driven start or end needs a layout with ``own_starts``."""
    k = trellis.n_states
    if start is not None:
        chances = start.mixed(np.ones((len(placed.first), 1)), placed.first)
        trellis = trellis._replace(start=chances[:, :k], empty=chances[:, k:].sum(axis=1))
    if moves is None:
        return trellis
    if placed.rows is not None:
        moves = Effects(moves.terms, moves.at(placed.rows))
    if trellis.ends is not None and moves.ends is None:
        trellis = trellis._replace(ends=moves.chances_of(k, placed.last))
    if moves.tables is not None:
        stack = Matrices(moves.tables[..., :k].copy())
        return trellis._replace(transitions=stack, choices=placed.steps, last_choices=placed.last)
    return trellis._replace(transitions=lambda steps: moves.at(placed.steps[steps])[..., :k])


def symbol_logs(effects: Effects, codes: Any, z: Any) -> Floats:
    """Return the log-likelihoods (k, n) of n symbols or gaps, given the terms of their emissions."""
    return log(np.where(codes < 0, 1.0, effects.chances_of(codes, z).T))
