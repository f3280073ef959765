"""Hidden chains whose start and transitions are driven, by an f or by actions.

A learner gives EM data that is ``carrying`` the terms, and the chain from ``transitions_for``. That chain's
``of_model`` reads an ``init``, and its ``fitted`` gives the attributes of the new model.
"""

from collections.abc import Collection, Mapping
from math import log
from typing import Any

import numpy as np
from scipy.special import xlogy

from psrf_hmm.arrays import Flags, Floats, Indices, frozen, normalised_rows
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.learning.em.designs import Cells, DrivenRows, design_of, distinct, with_ends
from psrf_hmm.learning.em.transitions import Seen, StationaryTransitions, Transitions
from psrf_hmm.models.driven.chain import Placed, steered
from psrf_hmm.models.driven.terms import Terms
from psrf_hmm.models.emissions.dirichlet import pooling_losses
from psrf_hmm.models.hidden.chain import long_run_shares
from psrf_hmm.sequences.ragged import Ragged
from psrf_hmm.trellis.inference import Expectations
from psrf_hmm.trellis.layout import Layout
from psrf_hmm.trellis.tables import Matrices, Trellis

_DRIVING = "transition_f", "start_f"


class DrivenTransitions(DrivenRows, Transitions):
    """Transitions with k rows for each plane of the design ``moves``, then one for each of ``start``."""

    plain: Transitions

    def __init__(self, terminates: bool, moves: Cells, start: Cells, is_stationary: bool = False) -> None:
        self.terminates, self.plain, self.designs = terminates, Transitions(terminates), (moves, start)
        self.moves, self.start, self.work, self.is_stationary = moves, start, moves.work, is_stationary
        self.n_tables, self.n_planes, self.n_starts = moves.n_tables, len(moves.pattern), len(start.pattern)

    def planes(self, table: Floats) -> list[Floats]:
        return Transitions.planes(self, table)

    def _joined(self, planes: list[Floats]) -> Floats:
        return np.vstack([own.reshape(-1, own.shape[2]) for own in planes])

    def lifted(self, plain: Floats) -> Floats:
        """Return the counts in which f has no effect, given those without f."""
        pairs = zip(self.designs, self.plain.planes(plain), strict=True)
        return self._joined([design.pattern[:, None, None] * own for design, own in pairs])

    def of_model(self, hmm: Any) -> Floats:
        chain = self.normalised(self.lifted(self.plain.of_model(hmm)))
        given = hmm.transition_effects, hmm.start_effects
        for design, own, effects in zip(self.designs, self.planes(chain), given, strict=True):
            if effects is not None:
                design.adopt(effects, own)
        return chain

    def fitted(self, chain: Floats) -> dict[str, Any]:
        n_outcomes = chain.shape[1] - (not self.terminates)
        (moves, start), rows = self._each("fitted", chain, rest=(n_outcomes,)), self._first(chain)
        for effects, own in zip((moves, start), self.plain.planes(rows), strict=True):
            if effects is not None:
                own[..., :n_outcomes] = effects.typical
        driving = {"transition_effects": moves, "start_effects": start}
        return self.plain.fitted(rows) | driving | {"stationary_start": self.is_stationary}

    def _first(self, chain: Floats) -> Floats:
        """Return the first plane of the transitions, above the start."""
        rows, k = np.vstack([own[0] for own in self.planes(chain)]), chain.shape[1] - 1
        if self.is_stationary:
            typical = self._each("fitted", chain, rest=(k,))[0].typical
            rows[k, :k] = long_run_shares(rows[k, :k], normalised_rows(typical + 1e-300 * np.eye(k)))
        return rows

    def read(self, sequences: Ragged, weights: Floats) -> Seen:
        z, rows = distinct(self.moves.read(sequences))
        ends_vary = self.terminates and self.moves.name and not (self.moves.holds_ends and z.ndim > 1)
        layout = Layout(sequences.offsets, weights, bool(self.start.name or ends_vary))
        placed = Placed.of(sequences, self.start.read(sequences), z)._replace(rows=rows)
        return Seen(layout, weights * (sequences.lengths == 0) * self.terminates, placed)

    def trellis(self, chain: Floats, seen: Seen, likelihoods: Any, codes: Any) -> Trellis:
        moves, start = self._each("effects", chain, rest=(chain.shape[1] - (not self.terminates),))
        plain = self.plain.trellis(self._first(chain), seen, likelihoods, codes)
        return steered(plain, start, moves, seen.placed)

    def summariser(self, chain: Floats, seen: Seen) -> Any:
        def count(steps: Any, moves: Floats, stack: Floats) -> Floats:
            z, chances = seen.placed.steps[steps], None if self.terminates else stack
            return self.moves.count(self.planes(chain)[0], z, moves, slice(-1), chances)

        return count if self.moves.work and seen.placed.rows is None else None

    def of_empty(self, chain: Floats, seen: Seen, trellis: Trellis) -> tuple[float, Floats]:
        counts, at = np.zeros(chain.shape), np.flatnonzero(seen.empties)
        if len(at):
            z = None if seen.placed.first is None else seen.placed.first[at]
            events = seen.empties[at, None, None]
            self.planes(counts)[1][:] = self.start.count(self.planes(chain)[1], z, events, slice(-1, None))
        return float(xlogy(seen.empties, trellis.empty).sum()), counts

    def add_counts(self, counts: Floats, found: Expectations, chain: Floats, seen: Seen) -> None:
        (moves, start), (of_moves, of_start), k = self.planes(counts), self.planes(chain), chain.shape[1] - 1
        start += self.start.count(of_start, seen.placed.first, found.start.reshape(-1, 1, k), slice(-1))
        last, rows = seen.placed.last, seen.placed.rows
        if rows is None:
            moves[..., : found.transitions.shape[2]] += found.transitions
        else:
            moves += self.moves.count(of_moves, rows, found.transitions, slice(-1))
        if self.terminates:
            z = None if not seen.layout.own_starts else last if rows is None else rows[last]
            moves += self.moves.count(of_moves, z, found.ends.reshape(-1, k, 1), slice(-1, None))

    def random(self, sequences: Ragged, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
        draws = np.array([self.plain.random(sequences, weights, k, rng) for _ in range(self.n_tables)])
        chain = self.lifted(draws[0])
        self.planes(chain)[0][: self.n_tables] = draws[:, :-1]
        return self.normalised(chain)

    def _cells(self, sequences: Any) -> Any:
        """Return the table that drives each position."""
        return self.moves.read(sequences) if self.n_tables > 1 else 0

    def count_path(self, sequences: Ragged, weights: Floats, states: Indices, k: int) -> Floats:
        by_cell = self._count_by_cell(sequences, weights, states, k, self._cells(sequences))
        counts = self.lifted(by_cell.sum(axis=0))
        self.planes(counts)[0][: self.n_tables] = by_cell[:, :-1]
        return counts

    def slowed(self, chain: Floats, share: float) -> Floats:
        chain, k = chain.copy(), chain.shape[1] - 1
        tables = self.planes(chain)[0][: self.n_tables]
        tables[:] = share * tables + (1 - share) * np.eye(k, k + 1)
        return chain

    def visits(self, counts: Floats) -> Floats:
        return self.plain.visits(self.pooled(counts))

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        pooled, marks = self.pooled(counts), np.append(is_twin, False)
        factors = self.plain.split(pooled, origins, is_twin, rng)
        factors /= self.plain.reordered(pooled, origins) + 1e-100
        planes = self.planes(self.reordered(counts, origins))
        moves, start = (own * by for own, by in zip(planes, self.plain.planes(factors), strict=True))
        return self._joined([self.moves.shaken(moves, marks | is_twin[:, None], rng), start])

    def merge_losses(self, counts: Floats) -> tuple[Floats, Floats]:
        moves, start = self.events(counts)
        leaving = sum(map(pooling_losses, moves), self._each("slopes_losses", counts)[0])
        return pooling_losses(self._joined([moves, start]).T[:-1]), leaving


class ControlledTransitions(DrivenTransitions):
    """Transitions whose cell is the action. The data's codes are pairs, ``action * n_symbols + symbol``.

    The start is the state before the first action, and the end comes before an action is chosen. Where the
    action is not known, all are taken to be equally likely.
    """

    def __init__(self, terminates: bool, n_actions: int) -> None:
        super().__init__(terminates, Cells(n_actions, terminates), Cells())

    def read(self, sequences: Any, weights: Floats) -> Seen:
        """An unknown action is one more, whose matrix is the average one."""
        if sequences._actions is not None:
            taken = sequences._actions.codes
        else:
            taken = sequences.codes // (len(sequences.alphabet) // self.n_tables) % (self.n_tables + 1)
        return self.plain.read(sequences, weights)._replace(placed=Placed(steps=frozen(taken, np.int32)))

    def trellis(self, chain: Floats, seen: Seen, likelihoods: Any, codes: Any) -> Trellis:
        stack = self.planes(chain)[0][..., :-1]
        matrices = Matrices(np.concatenate([stack, stack.mean(axis=0, keepdims=True)]))
        plain = self.plain.trellis(self._first(chain), seen, likelihoods, codes)
        return plain._replace(transitions=matrices, choices=seen.placed.steps, moves_first=True)

    def of_empty(self, chain: Floats, seen: Seen, trellis: Trellis) -> tuple[float, Floats]:
        counts, joint = np.zeros(chain.shape), chain[-1, :-1] * chain[: chain.shape[1] - 1, -1]
        if not seen.empties or not joint.any():
            return -np.inf if seen.empties else 0.0, counts
        counts[-1, :-1] = seen.empties * normalised_rows(joint)
        counts[:-1, -1] = np.tile(counts[-1, :-1] / self.n_tables, self.n_tables)
        return seen.empties * log(joint.sum()), counts

    def add_counts(self, counts: Floats, found: Expectations, chain: Floats, seen: Seen) -> None:
        moves = self.planes(counts)[0]
        moves[..., :-1] += found.transitions[:-1] + found.transitions[-1] / self.n_tables
        moves[..., -1] += found.ends / self.n_tables * self.terminates
        counts[-1, :-1] += found.start

    def normalised(self, table: Floats) -> Floats:
        return np.vstack([super().normalised(table)[:-1], with_ends(table[-1], np.zeros(1))])

    def maximise(self, counts: Floats, prior: Floats, kept: Any = None, names: Any = ()) -> Floats:
        return self.normalised(counts + prior)

    def _cells(self, sequences: Any) -> Any:
        taken = self.read(sequences, np.ones(len(sequences))).placed.steps
        return np.insert(taken % self.n_tables, sequences.offsets[1:], 0)


def check_stationary(stationary: Any, driven: list[str], fixed: Any) -> None:
    """Refuse a stationary start if the start is ``fixed``, or is among the things that are ``driven``."""
    name = Argument("stationary_start")
    if not isinstance(stationary, bool | np.bool_):
        raise InputError(name, f" is {stationary!r}. Give True or False.")
    if stationary and "start_f" in driven:
        raise InputError(name, " sets the start, so it cannot go with ", Argument("start_f"), ". Give one.")
    if stationary and "start" in ([fixed] if isinstance(fixed, str) else fixed or ()):
        raise InputError(name, " sets the start, so take it out of ", Argument("fixed"), ".")


def transitions_for(
    terminates: bool, terms: Mapping[str, Terms], sample: Ragged, stationary: bool, held: Collection[str] = ()
) -> Transitions:
    """Return the chain that any "start_f" and "transition_f" among ``terms`` drive.

    ``sample`` is ``carrying`` them. Those that are ``held`` have no say in when a sequence ends.
    """
    moves, start = (design_of(name, terms, sample, name in held or not terminates) for name in _DRIVING)
    if moves.name or start.name:
        return DrivenTransitions(terminates, moves, start, bool(stationary))
    return (StationaryTransitions if stationary else Transitions)(terminates)
