"""The hidden chain of an HMM, whatever it emits: its scores, paths, posteriors, shares and criteria."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Codes, Floats, Indices, Seed, frozen, generator, normalised_rows
from psrf_hmm.errors import Argument, InputError, InputTypeError
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.driven.chain import Effects, Placed, steered
from psrf_hmm.models.estimates.information import estimates
from psrf_hmm.models.estimates.order import reordered
from psrf_hmm.models.hidden.paths import draw_posterior_paths
from psrf_hmm.models.stepping import last_positions
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.joining import own_index, with_index
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.trellis import inference
from psrf_hmm.trellis.layout import Layout, Steps
from psrf_hmm.trellis.tables import SAFE, Matrices, Table, Trellis, log

if TYPE_CHECKING:
    import pandas as pd

Evidence = tuple[Table | Callable[[Steps], Floats], Codes | None, Codes | None]

_LOG_SAFE = math.log(SAFE)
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


class HiddenChain(ABC):
    """What every HMM can do. A subclass reads its data, and says how likely each step is in each state."""

    start: Floats
    transitions: Floats
    ends: Floats | None = None
    states: Any
    n_parameters_: Any
    start_effects: Effects | None = None  # With these, ``start`` and ``transitions`` are the typical ones.
    transition_effects: Effects | None = None
    stationary_start = False  # Whether ``start`` was fitted as the stationary distribution, and is not free.
    _fixed: frozenset[str] = frozenset()  # What its learner held fixed. No file holds this.
    _moves_first = False  # Whether ``start`` is the state before the first step, rather than at it.
    _empty = 0.0  # The probability of the empty sequence, where ends are scored.

    @abstractmethod
    def _read(self, X: Any, lengths: ArrayLike | None) -> Any:
        """The data as the other private methods take it, with ``offsets`` and ``ids``."""

    @abstractmethod
    def _evidence(self, data: Any) -> Evidence:
        """The ``likelihoods``, ``codes`` and ``choices`` of the data's trellis."""

    def _gaps(self, data: Any) -> Any:
        """Mark the steps that are not scored."""
        return data._gaps

    def _scores_ends(self, data: Any, /) -> bool:
        return False

    @cached_property
    def _matrices(self) -> Matrices:
        return Matrices(self.transitions.reshape(-1, *self.transitions.shape[-2:]))

    def _terms_at(self, effects: Effects, data: Any) -> Any:
        """The terms or cells of some effects at every position of the data."""
        return effects.terms.at(data)

    def _trellis(self, data: Any, with_ends: bool = False) -> Trellis:
        layout, ends = Layout.of(data.offsets), self.ends if with_ends else None
        rest = *self._evidence(data), ends, self._moves_first, self._empty
        trellis = Trellis(layout, self.start, self._matrices, *rest)
        start, moves = parts = self.start_effects, self.transition_effects
        if start is None and moves is None:
            return trellis
        if start is not None or ends is not None:
            trellis = trellis._replace(layout=Layout(data.offsets, own_starts=True))
        terms = (it and self._terms_at(it, data) for it in parts)
        return steered(trellis, start, moves, once(data, "placed", lambda: Placed.of(data, *terms)))

    @property
    def _n_chain_effects(self) -> int:
        """The free parameters that an f adds to the chain, less those that a stationary start takes away."""
        added = sum(effects.n_slopes for effects in (self.start_effects, self.transition_effects) if effects)
        return added - (len(self.start) - 1) * self.stationary_start

    def _score_empties(self, log_probs: Floats, trellis: Trellis) -> Floats:
        """A trellis scores an empty sequence 0, which is right only for a prefix."""
        if trellis.ends is not None and not trellis.layout.lengths.all():
            np.copyto(log_probs, log(trellis.empty), where=trellis.layout.lengths == 0)
        return log_probs

    def _forward(self, data: Any, with_ends: bool = False) -> Floats:
        trellis = self._trellis(data, with_ends)
        return self._score_empties(inference.log_probs(trellis), trellis)

    def _decode(self, data: Any) -> Decoding:
        trellis = self._trellis(data, self._scores_ends(data))
        if trellis.moves_first and trellis.choices is not None and len(trellis.choices):
            # The state before the first step is no part of the path, so it is summed out.
            starts = (self.start @ self._matrices.stack)[trellis.choices.take(data.offsets[:-1], mode="clip")]
            layout = Layout(data.offsets, own_starts=True)
            trellis = trellis._replace(layout=layout, start=starts, moves_first=False)
        log_probs, paths = inference.best_paths(trellis)
        return Decoding(self._score_empties(log_probs, trellis), paths)

    @property
    def stationary(self) -> Floats:
        """The expected share of steps spent in each hidden state in the long run, shape (n_states,).

        The chain begins at ``start``, which settles the answer if it has several stationary distributions.
        A model that ends begins again, so this is the share of all symbols in many sequences. In a model
        with actions, every action is taken to be equally likely.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[1], [1]]).stationary
        array([0.4, 0.6])
        """
        transitions = self._matrices.stack.mean(axis=0)
        first = self.start @ transitions if self._moves_first else self.start
        if not first.any():
            raise InputError("This model gives only the empty sequence, so it spends no step in any state.")
        first = first / first.sum()
        restarts = 0.0 if self.ends is None else np.outer(self.ends, first)
        return frozen(long_run_shares(first, transitions + restarts))

    def posteriors(
        self, X: Any, lengths: ArrayLike | None = None, *, smoothed: bool = True, as_frame: bool = False
    ) -> Any:
        """Return the distribution of the hidden state that emitted each symbol or row.

        Parameters
        ----------
        X, lengths
            As in ``log_prob``. An impossible sequence has no posterior, and is refused.
        smoothed : bool
            Whether to use the whole sequence, with its end if that is scored, as hmmlearn's
            ``predict_proba`` does. Otherwise only the steps up to and including each one are used.
        as_frame : bool
            Whether to return a DataFrame, with the data's own index and a column for each state's name.

        Returns
        -------
        ndarray of shape (total_length, n_states)

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> hmm = ph.HMM([0.5, 0.5], [[1, 0], [0, 1]], [[0.5, 0.5], [1, 0]])
        >>> hmm.posteriors([0, 1], smoothed=False)[:, 0].round(3), hmm.posteriors([0, 1])[:, 0]
        (array([0.333, 1.   ]), array([1., 1.]))
        """
        data = self._read(X, lengths)
        trellis = self._trellis(data, bool(smoothed) and self._scores_ends(data))
        if smoothed:
            log_probs, posteriors = inference.smoothed(trellis)
            refuse_impossible((log_probs == -np.inf).nonzero()[0], data.ids, "posteriors")
        else:
            posteriors = filtered(trellis, data.ids, "posteriors")
        return framed(posteriors, with_index(data, X)._index, self.states) if as_frame else posteriors

    def sample_states(
        self, X: Any, n: int = 1, random_state: Seed = None, *, lengths: ArrayLike | None = None
    ) -> Indices:
        """Draw ``n`` hidden paths given the data. Ends count as they do in ``log_prob``.

        Returns
        -------
        ndarray of shape (n, total_length)
            Each row is laid out like the ``states`` of ``decode``. An impossible sequence is refused.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> ph.HMM([0.5, 0.5], [[1, 0], [0, 1]], [[0.5, 0.5], [1, 0]]).sample_states([0, 0, 1], 2).tolist()
        [[0, 0, 0], [0, 0, 0]]
        """
        data, n, k = self._read(X, lengths), whole_number(n, "n", 0), len(self.start)
        check_memory(16 * n * len(data) * (k + 2), "The hidden states", "Lower ", Argument("n"), ".")
        trellis = self._trellis(data, self._scores_ends(data))
        refuse_impossible(np.flatnonzero(inference.log_probs(trellis) == -np.inf), data.ids, "hidden states")
        owners = np.tile(np.arange(len(data)), n)
        lasts = np.broadcast_to(1.0 if trellis.ends is None else trellis.ends, (len(data), k))[owners]
        paths = draw_posterior_paths(trellis, owners, lasts, generator(random_state))
        return paths.reshape(n, data.offsets[-1])

    def decode(self, X: Any, lengths: ArrayLike | None = None) -> Decoding:
        """Return the likeliest hidden path of each sequence. Ends count as they do in ``log_prob``.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> ph.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.8, 0.2], [0.2, 0.8]]).decode([0, 1, 0]).states
        array([0, 0, 0])
        """
        return self._decode(self._read(X, lengths))

    def segments(self, X: Any, lengths: ArrayLike | None = None) -> "pd.DataFrame":
        """Return the runs of one state in the paths of ``decode``, as a table.

        Parameters
        ----------
        X, lengths
            As in ``log_prob``. An empty sequence has no run. An impossible one has no path, and is refused.

        Returns
        -------
        DataFrame with a row for each run, in order
            ``id`` is the sequence's id, or else its number from 1. ``state`` is the state's name. ``start``
            and ``end`` count from 0 within the sequence and leave out the end, as slices and BED files do.
            ``length`` is their difference. If the data has an index of its own, such as dates, ``first``
            and ``last`` are its labels at the run's first and last step.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> sticky = [[0.9, 0.1], [0.1, 0.9]]
        >>> hmm = ph.HMM([0.5, 0.5], sticky, sticky, alphabet="AG", states=["poor", "rich"])
        >>> hmm.segments(ph.as_sequences(["AAAGGGG", "GG"], ids=["chr1", "chr2"]))
             id state  start  end  length
        0  chr1  poor      0    3       3
        1  chr1  rich      3    7       4
        2  chr2  rich      0    2       2
        """
        import pandas as pd

        data = self._read(X, lengths)
        paths, offsets = self._decode(data).states, data.offsets
        is_bound = np.ones(len(paths) + 1, bool)
        is_bound[1:-1] = paths[1:] != paths[:-1]
        is_bound[offsets] = True
        check_memory(96 * int(is_bound.sum()), "The table of segments", "Pass fewer sequences.")
        bounds = np.flatnonzero(is_bound)
        states, n_runs = paths[bounds[:-1]], np.diff(bounds.searchsorted(offsets))
        owners = np.repeat(np.arange(len(n_runs)), n_runs)
        refuse_impossible(owners[states < 0], data.ids, "segments")
        ids = owners + 1 if data.ids is None else pd.Index(ids_of(data), tupleize_cols=False).take(owners)
        starts, sizes = bounds[:-1] - offsets[owners], np.diff(bounds)
        named = pd.Index(list(self.states), tupleize_cols=False).take(states)
        table = {"id": ids, "state": named, "start": starts, "end": starts + sizes, "length": sizes}
        if (index := own_index(with_index(data, X))) is not None:
            table["first"] = index[bounds[:-1]].to_flat_index()
            table["last"] = index[bounds[1:] - 1].to_flat_index()
        return pd.DataFrame(table)

    def aic(self, X: Any, lengths: ArrayLike | None = None) -> float:
        """Return Akaike's criterion on the training data: -2 log-likelihood + 2 ``n_parameters_``.

        Lower is better, and impossible data gives ``inf``. As in hmmlearn, every parameter counts, even one
        that is 0 or was held fixed. A sequence with a weight counts that many times, as it does in fitting.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> coin = ph.HMM([1], [[1]], [[0.5, 0.5]])
        >>> round(coin.aic([0, 1, 1]), 3), round(coin.bic([0, 1, 1]), 3)
        (6.159, 5.257)
        """
        return self._deviance(X, lengths)[0] + 2 * int(self.n_parameters_)

    def bic(self, X: Any, lengths: ArrayLike | None = None) -> float:
        """Return the Bayesian criterion, which is ``aic`` with log(N) in place of 2 for each parameter.

        N is the number of events that ``log_loss`` counts: observed symbols and any ends that are scored, or
        rows that hold at least one value. Each counts as many times as its sequence's weight.
        """
        deviance, n_events = self._deviance(X, lengths)
        return deviance + math.log(n_events) * int(self.n_parameters_)

    estimates, reordered = estimates, reordered

    def _deviance(self, X: Any, lengths: ArrayLike | None) -> tuple[float, float]:
        data, weights = self._read(X, lengths)._without_weights()
        with_ends, kept = self._scores_ends(data), weights > 0
        gaps = np.flatnonzero(self._gaps(data))
        n_events = float(weights @ (data.lengths - np.diff(gaps.searchsorted(data.offsets)) + with_ends))
        if not n_events:
            raise InputError(Argument("X"), " holds nothing to predict. Give at least one observed step.")
        return -2 * float(weights[kept] @ self._forward(data, with_ends)[kept]), n_events


class SymbolChain(SequenceModel, HiddenChain):
    """A hidden chain that emits symbols, and so has the scores of a ``SequenceModel``."""

    def _log_probs(self, sequences: Sequences, with_ends: bool) -> Floats:
        return np.minimum(self._forward(sequences, with_ends), 0.0)

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        step_logs, posteriors = inference.filtered(trellis := self._trellis(sequences, True))
        log_probs, is_step = np.zeros(sequences.n_positions), np.ones(sequences.n_positions, bool)
        lasts = last_positions(sequences)
        is_step[lasts] = False
        log_probs[is_step] = step_logs
        if trellis.ends is not None:
            endings, is_filled = np.full(len(lasts), trellis.empty), sequences.lengths > 0
            ends = trellis.ends if trellis.ends.ndim == 1 else trellis.ends[is_filled]
            with np.errstate(under="ignore"):
                endings[is_filled] = np.vecdot(posteriors[sequences.offsets[1:][is_filled] - 1], ends)
            log_probs[lasts] = log(endings)
        # The general filter goes on after an impossible symbol, and finds an end that only faint states have.
        if log_probs.min(initial=0.0) < _LOG_SAFE:
            is_redone = np.zeros(len(lasts), bool)
            is_redone[lasts.searchsorted(np.flatnonzero(log_probs < _LOG_SAFE))] = True
            log_probs[is_redone.repeat(sequences.lengths + 1)] = super()._step_log_probs(sequences[is_redone])
        return np.minimum(log_probs, 0.0, out=log_probs)

    def _check_prefix(self, prefix: Sequences) -> None:
        if np.isneginf(self._log_probs(prefix, False)).any():
            raise InputError("prefix has probability 0, so it has no hidden states. Give a possible one.")


def once(data: Any, key: str, compute: Callable[[], Any]) -> Any:
    """Compute some terms of an f. Data with a ``_memo`` keeps them, for the many models of ``estimates``."""
    memo = getattr(data, "_memo", {})
    return memo[key] if key in memo else memo.setdefault(key, compute())


def filtered(trellis: Trellis, ids: Sequence[Any] | None, wanted: str) -> Floats:
    """Return the belief in each step's state once it has emitted, and refuse an impossible sequence."""
    step_logs, posteriors = inference.filtered(trellis)
    owners = trellis.layout.offsets.searchsorted(np.flatnonzero(step_logs == -np.inf), "right") - 1
    refuse_impossible(owners, ids, wanted)
    return posteriors


def framed(values: Floats, index: Any, columns: Iterable[Any]) -> "pd.DataFrame":
    """Return a table with a row for each step."""
    import pandas as pd

    return pd.DataFrame(values, index, pd.Index(list(columns), tupleize_cols=False))


def ids_of(data: Any) -> list[Any]:
    """Return each sequence's id, or else its number from 1."""
    return [place if name is None else name for place, name in enumerate(data.ids or [None] * len(data), 1)]


def refuse_impossible(places: Indices, ids: Sequence[Any] | None, wanted: str) -> None:
    """Name the first of the sequences at these places, which have probability 0, if there is one."""
    if len(places):
        place = int(places[0])
        name = place if ids is None or ids[place] is None else ids[place]
        remedy = "Leave out the sequences whose log_prob is -inf."
        raise InputError(f"Sequence {name!r} has probability 0, so it has no {wanted}. {remedy}")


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
