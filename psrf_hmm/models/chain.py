"""The hidden chain of an HMM, whatever it emits: its states' names, paths and shares, and its criteria."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Flags, Floats, Indices, normalised_rows
from psrf_hmm.errors import Argument, InputError, InputTypeError
from psrf_hmm.kernels.hmm.sampling import WINDOW, sample_hidden
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences, offsets_of

if TYPE_CHECKING:
    import pandas as pd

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


class HiddenStates(ABC):
    """What HMMs of symbols, of vectors and with actions share."""

    states: Any
    n_parameters_: Any

    @abstractmethod
    def _read(self, X: Any, lengths: ArrayLike | None) -> Any:
        """The data as the next two methods take it, with ``offsets`` and ``ids``."""

    @abstractmethod
    def _decode(self, data: Any) -> Decoding:
        """The likeliest paths."""

    @abstractmethod
    def _log_likelihood(self, data: Any) -> tuple[float, float]:
        """The total log-likelihood, and the number of events that it covers."""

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
            ``id`` is the sequence's id, or else its place from 0. ``state`` is the state's name. ``start``
            and ``end`` count from 0 within the sequence and leave out the end, as slices and BED files do.
            ``length`` is their difference.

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
        refuse_impossible(np.bincount(owners[states < 0]) > 0, data.ids, "segments")
        ids: Any = owners
        if data.ids is not None:
            names = [place if name is None else name for place, name in enumerate(data.ids)]
            ids = pd.Index(names, tupleize_cols=False).take(owners)
        starts, sizes = bounds[:-1] - offsets[owners], np.diff(bounds)
        named = pd.Index(list(self.states), tupleize_cols=False).take(states)
        return pd.DataFrame(
            {"id": ids, "state": named, "start": starts, "end": starts + sizes, "length": sizes}
        )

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

    def _deviance(self, X: Any, lengths: ArrayLike | None) -> tuple[float, float]:
        log_likelihood, n_events = self._log_likelihood(self._read(X, lengths))
        if not n_events:
            raise InputError(Argument("X"), " holds nothing to predict. Give at least one observed step.")
        return -2 * log_likelihood, n_events


def weighted_totals(sequences: Sequences, log_probs: Floats, with_ends: bool) -> tuple[float, float]:
    """Return the sum of ``log_probs`` and the number of events, with each sequence counted by its weight."""
    weights = sequences._without_weights()[1]
    n_gaps = np.diff(np.flatnonzero(sequences.codes == GAP).searchsorted(sequences.offsets))
    n_events, kept = sequences.lengths - n_gaps + with_ends, weights > 0
    return float((weights[kept] * log_probs[kept]).sum()), float(weights @ n_events)


def refuse_impossible(is_impossible: Flags, ids: Sequence[Any] | None, wanted: str) -> None:
    """Name the first sequence that has probability 0, if there is one."""
    if is_impossible.any():
        place = int(is_impossible.argmax())
        name = place if ids is None or ids[place] is None else ids[place]
        raise InputError(
            f"Sequence {name!r} has probability 0, so it has no {wanted}. "
            "Leave out the sequences whose log_prob is -inf."
        )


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


def draw_paths(chain: Floats, n: int, longest: int, total: int, rng: np.random.Generator) -> Indices:
    """Draw ``n`` paths of at most ``longest`` steps each and ``total`` in all, and lay them end to end.

    In ``chain`` (k + 1, k + 1), row k is the start and column k the end. The paths are samples of the HMM
    whose states emit their own index, so they use the same random numbers as any HMM with this chain.
    """
    k = len(chain) - 1
    codes, offsets = np.empty(total + 1, np.int32), np.zeros(n + 1, np.int64)
    tables = cumulative(chain), cumulative(np.eye(k))
    sample_hidden(*tables, np.array([k], np.int64), longest, rng, codes, offsets, 0, 0)
    return codes[: offsets[-1]].astype(np.int64)


def with_pasts(
    paths: Indices, sizes: Indices, chain: Floats, filtered: Floats, stopped: bool, rng: np.random.Generator
) -> Indices:
    """Put the states of a shared prefix before each path, drawn backwards from the path's first state.

    ``filtered`` (length, k) has the log-weight of each state given the prefix up to there. An empty path met
    the end of ``chain``, unless the paths were ``stopped`` before their first step.
    """
    (given, k), firsts = filtered.shape, offsets_of(sizes)[:-1]
    following = np.full(len(sizes), k)
    following[sizes > 0] = paths[firsts[sizes > 0]]
    arrivals = np.vstack([chain[:k, :k].T, np.ones(k) if stopped else chain[:k, k]])
    pasts = draw_backwards(filtered, arrivals, following, rng)
    return np.insert(paths, np.repeat(firsts, given), pasts.ravel())


def draw_backwards(
    filtered: Floats, arrivals: Floats, following: Indices, rng: np.random.Generator
) -> Indices:
    """Draw the paths, of shape (n, length), that led to each of the n states in ``following``.

    ``filtered`` (length, k) or (length, n, k) has each state's log-weight given the symbols up to there.
    ``arrivals[j, i]`` is the probability of a move from state i to j.
    """
    n, length, k = len(following), len(filtered), arrivals.shape[1]
    check_memory(8 * n * (3 * length + 4 * k), "The hidden states", "Lower ", Argument("n"), ".")
    paths = np.empty((n, length), np.int64)
    with np.errstate(divide="ignore"):
        log_arrivals = np.log(arrivals)
    for step in reversed(range(length)):
        # With Gumbel noise, the largest log-weight is a draw, and no faint state is rounded to 0.
        logs = filtered[step] + log_arrivals[following] + rng.gumbel(size=(n, k))
        paths[:, step] = following = logs.argmax(axis=1)
    return paths


def cumulative(rows: Floats) -> Floats:
    """Running sums that end at exactly 1, so that rounding never draws an entry of probability 0."""
    sums, bounds = rows.cumsum(axis=1), zero_rows(len(rows), max(rows.shape[1], WINDOW))
    bounds[:, : rows.shape[1]], bounds[:, rows.shape[1] :] = sums / sums[:, -1:], 1.0
    return bounds
