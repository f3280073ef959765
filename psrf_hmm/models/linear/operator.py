"""The linear model with one matrix per symbol."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.hmm.filtering import NEGATIVE
from psrf_hmm.models import parameters
from psrf_hmm.models.linear.exact import ExactModel, Tables
from psrf_hmm.models.parameters import ROUNDING, LinearForm, as_alphabet, as_numbers, rounding_divisors
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.storage.records import Fields, Record, Writer

# A sum of signed terms that is this small, relative to their size, is rounding error, and counts as 0.
_CANCELLED = 1e-12
# How many of the shortest prefixes are checked for negative probabilities.
_PREFIXES_CHECKED = 256
_RESTART_STEPS = 64


class OperatorModel(ExactModel):
    """An immutable linear model, such as a process that emits on its transitions.

    A prefix has probability ``start @ operators[x1] @ ... @ operators[xn] @ mass``, and a whole string has
    the same with ``ends``. Entries may be negative as long as probabilities are not. No finite check can
    prove that, so short prefixes are checked, and a negative weight met later is clipped to 0.

    Parameters
    ----------
    start : array-like of shape (k,)
    operators : array-like of shape (n_symbols, k, k)
        For a process that emits on transitions, ``operators[o, i, j]`` is the probability of going from
        state i to state j with symbol o.
    alphabet : sequence of labels, optional
        By default 0, 1, 2, ...
    ends : array-like of shape (k,), optional
        The weight of ending in each state. Without it the process is endless.
    mass : array-like of shape (k,), optional
        The vector with ``mass = operators.sum(axis=0) @ mass + ends``. By default it is all ones or,
        where that does not fit a model with ``ends``, is solved for.

    Examples
    --------
    The even process, in which ones come in pairs:

    >>> even = OperatorModel([1, 0], [[[0.5, 0], [0, 0]], [[0, 0.5], [1, 0]]])
    >>> np.exp(even.log_prob([[0, 1, 1, 0], [0, 1, 0]]))
    array([0.125, 0.   ])
    """

    _record_kind = "operator"
    start: Floats
    operators: Floats
    mass: Floats
    ends: Floats | None

    def __init__(
        self,
        start: ArrayLike,
        operators: ArrayLike,
        alphabet: Iterable[Any] | None = None,
        ends: ArrayLike | None = None,
        *,
        mass: ArrayLike | None = None,
    ) -> None:
        self._precision = parameters.precision_of(operators)
        start = as_numbers(start, "start", ("k",))
        k = len(start)
        operators = as_numbers(operators, "operators", ("n_symbols", k, k))
        stops = np.zeros(k) if ends is None else as_numbers(ends, "ends", (k,))
        total = operators.sum(axis=0)
        if mass is not None:
            mass = as_numbers(mass, "mass", (k,))
        elif ends is not None and np.abs(total.sum(axis=1) + stops - 1).max() > ROUNDING:
            remedy = "Each row of operators.sum(axis=0), with its entry of ends, should sum to 1."
            if np.abs(np.linalg.eigvals(total)).max() > 1 - 1e-12:
                raise InputError(f"The probabilities of whole strings have no finite sum. {remedy}")
            mass = np.linalg.solve(np.eye(k) - total, stops).astype(np.float64)
            rounding_divisors(start @ mass, "The probability of all whole strings", remedy)
        else:
            mass = np.ones(k)

        signed = min(start.min(), operators.min(), stops.min(), mass.min()) < 0
        divisors = _row_divisors(total, stops, mass, signed)
        whole = rounding_divisors(start @ mass, "start * mass", "Rescale start.")
        self._set(
            start=start / whole,
            operators=operators / divisors[:, None],
            mass=mass,
            ends=None if ends is None else stops / divisors,
            alphabet_=as_alphabet(alphabet, len(operators), "operators"),
            terminates_=ends is not None,
        )
        self._set_tables(signed)
        if signed:
            self._refuse_negative_prefixes()

    def _set_tables(self, signed: bool) -> None:
        total, stops = self.operators.sum(axis=0), 0 * abs(self.start) if self.ends is None else self.ends
        readout = np.vstack([self.operators @ self.mass, stops, total @ self.mass])
        moves = np.concatenate([self.operators, total[None]])
        terms = np.abs(self.operators).sum(axis=0) @ np.abs(self.mass) + np.abs(stops)
        # After an impossible symbol the filter restarts from the average of the early states. That is a
        # valid state in any basis, and few symbols are impossible in it.
        state, restart = self.start, np.zeros(len(total))
        with np.errstate(under="ignore"):
            for _ in range(_RESTART_STEPS):
                state, restart = state @ total, restart + state
        restart /= restart @ self.mass
        noise = _CANCELLED * terms if signed else np.empty(0)
        self._set(_start=self.start, _tables=Tables(restart, readout, np.ones((1, len(total))), moves, noise))

    def _refuse_negative_prefixes(self) -> None:
        queue: list[tuple[list[Any], Floats]] = [([], self.start)]
        for prefix, state in queue:
            weights = self._tables.readout[:-1] @ state
            if weights.min() < -NEGATIVE - np.abs(state) @ self._tables.noise:
                event = int(weights.argmin())
                string = [*prefix, *self.alphabet_[event : event + 1]]
                kind = "prefix" if event < len(self.alphabet_) else "whole string"
                raise InputError(
                    f"The operators give the {kind} {string} the probability {weights.min():.3g}. Give a "
                    "model with no negative probabilities; PSR learns one from data."
                )
            for code in np.flatnonzero(weights[:-1] > NEGATIVE)[: _PREFIXES_CHECKED - len(queue)]:
                queue.append(([*prefix, self.alphabet_[code]], state @ self.operators[code]))

    def __repr__(self) -> str:
        kind = "terminating" if self.terminates_ else "endless"
        return f"<{type(self).__name__}: dimension {len(self.start)}, {len(self.alphabet_)} symbols, {kind}>"

    @property
    def n_parameters_(self) -> int:
        """The entries of ``start``, ``operators`` and ``ends``, less the k + 1 that the sums fix."""
        k = len(self.start)
        return self.operators.size + k * self.terminates_ - 1

    def _count_repairs(self, sequences: Sequences) -> int:
        return self._run(sequences, "guesses")["repairs"] if len(self._tables.noise) else 0

    def _linear_form(self) -> LinearForm:
        return LinearForm(self.start, self.operators, self.mass, self.ends)

    def _to_record(self, writer: Writer) -> Fields:
        return parameters.fields_of(self, "alphabet_ start operators mass ends _precision")

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        numbers = parameters.saved_arrays(record, start=1, operators=3, ends=1)
        numbers["mass"] = record.array("mass", None)
        model = cls(alphabet=record.alphabet(), **numbers)
        # The constructor checks the numbers but also rescales them, so put the saved bits back.
        model._set(_precision=record.number("precision"), **numbers)
        model._set_tables(signed=bool(len(model._tables.noise)))
        return model


def _row_divisors(total: Floats, stops: Floats, mass: Floats, signed: bool) -> Floats:
    """Check that no probability is made or lost in a step, and return what removes the rounding error."""
    kept = total @ mass + stops
    terms = np.abs(total) @ np.abs(mass) + np.abs(stops)
    wrong = np.abs(kept - mass) > ROUNDING * terms + _CANCELLED * np.abs(mass).max()
    for row in np.flatnonzero(wrong):
        raise InputError(
            f"Row {row} of operators, over all symbols and with any end, sums to {kept[row]:.8g}, not "
            f"{mass[row]:.8g}. Rescale it. States are row vectors, so transpose operators that act on "
            "columns; give mass if prefixes are not weighed by a vector of ones."
        )
    if signed:  # Scaling a row in an arbitrary basis would change the model. Predictions are normalised.
        return np.ones(len(mass))
    ratios = np.divide(kept, mass, out=np.ones(len(mass)), where=(mass > 0) & (kept > 0))
    return np.where(np.abs(ratios - 1) < 1e-14, 1.0, ratios)
