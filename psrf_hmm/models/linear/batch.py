"""The batch of states of an HMM or an operator model, whose matrices give exact chances and tight bounds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import Argument, TooLargeError
from psrf_hmm.kernels.hmm.filtering import predict_linear, step_linear
from psrf_hmm.models.batch import USUAL_WORK, ActionCodes, Batch, Ceiling, Context, Future

_FAINT = 1e-150  # A bound is kept above this, so that it cannot underflow to "impossible".
_MOST_SWEEPS, _LARGEST_SWEEP = 1000, 2**26
_FOR_EVER = 2**200
_MOST_SIGNED_STEPS = 10**9  # Past this, rounding errors of either sign could add up to 1e-7.


@dataclass
class LinearBatch(Batch):
    """States of shape (n, k), in which the kernels may hold a faint entry as its logarithm."""

    states: Floats

    kernel = "linear"
    tables = property(lambda self: self.model._tables)
    n_symbols = property(lambda self: len(self.model.alphabet_))
    mass = property(lambda self: self.tables.readout[-2:].sum(axis=0))
    guide = property(lambda self: self)

    @cached_property
    def arrays(self) -> Any:  # type: ignore[override]
        return *self.tables, np.empty(self.states.shape[1] + self.n_symbols + 1), self.states

    @property
    def vectors(self) -> Floats:
        """A copy of the states, in plain numbers."""
        return self.model._plain(self.states.copy())

    @property
    def cost(self) -> float:
        n_rows, k = self.tables.readout.shape
        return float(100 + k * (k + n_rows))

    def predict(self, actions: ActionCodes = None) -> Floats:
        distributions = np.empty((len(self.states), len(self.model.alphabet_) + self.model.terminates_))
        predict_linear(self.arrays, distributions)
        return distributions

    def advance(self, codes: Indices, context: Context) -> None:
        step_linear(self.arrays, codes)

    def take(self, parents: Indices) -> Self:
        return type(self)(self.model, self.states[parents])

    def state(self) -> Any:
        return self.vectors[0]

    def look_ahead(self, steps: int, future: Future) -> Floats:
        """Skip the symbols between exactly, by squaring their summed operator."""
        model, state, mass = self.model, self.vectors[0], self.mass
        power, remaining = self.tables.moves[-1], steps - 1
        with np.errstate(under="ignore"):
            while remaining:
                if remaining & 1:
                    state = state @ power
                remaining >>= 1
                power = power @ power
                if not model.terminates_:  # Squaring doubles the rounding error in the total.
                    power /= model._start @ power @ mass
        going = min(max(float(state @ mass), 0.0), 1.0) if model.terminates_ else 1.0
        distribution = going * LinearBatch(model, state[None]).predict()[0]
        distribution[-1] += 1 - going
        return distribution

    def ceiling(self, n_symbols: int | None) -> Ceiling | None:
        """No completion beats one that is told, after each symbol, which hidden state emitted it.

        This is the fast informed bound of planning (Hauskrecht, 2000). It is exact for a Markov chain.
        """
        if (bounds := self._bounds(n_symbols)) is None:
            return None

        def ceiling(batch: LinearBatch, log_probs: Floats, left: int | None) -> Floats:
            ahead, log_scale = bounds[left or 0]
            states = np.where(batch.states == 0, 0.0, np.maximum(batch.states, _FAINT))
            with np.errstate(divide="ignore", under="ignore"):
                return np.minimum(np.log(states @ self._by_symbol(ahead).T) + log_scale, log_probs)

        return ceiling

    def _bounds(self, n_symbols: int | None) -> list[tuple[Floats, float]] | None:
        """Return the bound by move and hidden state, and its log-scale, if 0, 1, 2, ... symbols may follow.

        With no limit on the symbols there is just one. There is none if it would take too long to find.
        """
        moves, ends = self.tables.moves[: self.n_symbols], self.tables.readout[-2]
        sweep = moves.size * self.n_symbols
        if len(self.tables.noise) or sweep > _LARGEST_SWEEP or sweep * (n_symbols or 1) > 10 * USUAL_WORK:
            return None
        stopping = moves @ ends

        def going(ahead: Floats) -> Floats:
            return (moves @ self._by_symbol(ahead).T).max(axis=2)

        with np.errstate(under="ignore"):
            if n_symbols is None:
                ahead = stopping
                for _ in range(min(_MOST_SWEEPS, int(10 * USUAL_WORK / sweep))):
                    ahead, earlier = np.maximum(stopping, going(ahead)), ahead
                    if (ahead <= earlier).all():
                        return [(ahead, 0.0)]
                return None
            bounds = [(moves @ self.mass, 0.0)]
            for _ in range(1, n_symbols):
                ahead, log_scale = going(bounds[-1][0]), bounds[-1][1]
                if stopping.any():
                    ahead, log_scale = np.maximum(stopping, ahead * np.exp(log_scale)), 0.0
                largest = max(ahead.max(), _FAINT)
                bounds.append((np.maximum(ahead / largest, _FAINT), log_scale + np.log(largest)))
        return bounds

    def _by_symbol(self, ahead: Floats) -> Floats:
        """Return the bound for each symbol and hidden state, of shape (n_symbols, k)."""
        return self.tables.gates[: self.n_symbols] * ahead

    def exact_chances(self, is_hit: Flags, within: int | None, future: Future) -> Floats:
        return self.vectors @ self.values([(self.chain(is_hit), within)])

    def prospects(self, values: Floats) -> Floats:
        """Return the chance of a hit after each next symbol, shape (n, n_symbols), given the ``values``."""
        vectors, (_, readout, _, moves, _) = self.vectors, self.tables
        with np.errstate(under="ignore"):
            ahead = moves[: self.n_symbols] @ values
            chances = vectors @ self._by_symbol(ahead).T / np.maximum(vectors @ readout[:-2].T, _FAINT)
        return np.clip(chances, 0.0, 1.0)

    def chain(self, is_hit: Flags, shares: Floats | float = 1.0) -> Floats:
        """Return one step, with each symbol times its share, and with two more states that are never left.

        The first is that a hit has come, and the second that the sequence ended without one.
        """
        _, readout, gates, moves, _ = self.tables
        k, hits = readout.shape[1], is_hit[: self.n_symbols]
        chain, others = np.eye(k + 2), shares * ~hits
        if len(moves) == 1:
            chain[:k, :k] = (others @ gates[:-2])[:, None] * moves[0]
        else:
            chain[:k, :k] = np.tensordot(others, moves[:-1], 1)
        chain[:k, k] = (shares * hits) @ readout[:-2]
        chain[:k, k if is_hit[self.n_symbols :].any() else k + 1] += readout[-2]
        return chain

    def values(self, runs: list[tuple[Floats, int | None]]) -> Floats:
        """Return the vector that gives a state's chance of a hit, once each chain has run for its steps."""
        mass = np.append(self.mass, [1.0, 1.0])
        value = np.eye(len(mass))[-2]
        with np.errstate(under="ignore"):
            for chain, n_steps in reversed(runs):
                reach, steps = 1, _FOR_EVER if n_steps is None else n_steps
                while steps > len(value) and np.abs(chain[:-2, :-2]).max() > 0:
                    value = chain @ value if steps & 1 else value
                    chain, steps, reach = chain @ chain, steps >> 1, 2 * reach
                    if not len(self.tables.noise):  # Squaring doubles the rounding error in each row's total.
                        totals = chain @ mass
                        chain *= np.divide(mass, totals, out=np.zeros(len(mass)), where=totals > 0)[:, None]
                    elif reach > _MOST_SIGNED_STEPS and np.abs(chain[:-2, :-2]).max() > 1e-30:
                        fault = "A model with negative entries cannot look so far ahead accurately. Lower "
                        raise TooLargeError(fault, Argument("within"), f" to {_MOST_SIGNED_STEPS:,}.")
                for _ in range(min(steps, len(value))):
                    value = chain @ value
        return value[:-2]
