"""The hidden Markov model that emits numbers, or several channels at once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, repeat
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Immutable, Indices, Seed, frozen, generator
from psrf_hmm.errors import InputError
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.driven import mixtures
from psrf_hmm.models.driven.mixtures import Mixture, drawn, expected, log_likelihoods, summarised
from psrf_hmm.models.emissions import Categorical, Channel, Gaussian
from psrf_hmm.models.emissions.assembly import as_channels, channel_fields, read_channel
from psrf_hmm.models.hidden.binned import BinnedHMM
from psrf_hmm.models.hidden.binning import binned_hmm
from psrf_hmm.models.hidden.chain import Evidence, HiddenChain, state_names
from psrf_hmm.models.hidden.paths import draw_paths, moved
from psrf_hmm.models.hidden.residuals import residuals
from psrf_hmm.models.parameters import as_distributions, as_names
from psrf_hmm.models.vectors.base import VectorModel, finite
from psrf_hmm.models.vectors.stream import HiddenStream, State, updated
from psrf_hmm.sequences.bins import Bins
from psrf_hmm.sequences.vectors import Rows, read_rows
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer
from psrf_hmm.trellis import inference
from psrf_hmm.trellis.tables import log


class VectorHMM(Immutable, VectorModel, HiddenChain):
    """An immutable, endless hidden Markov model whose states emit rows of numbers and categories.

    A row's columns are grouped into channels, which are independent given the state. A NaN is a missing
    value, and is summed out exactly. The model's state, as ``filter`` gives it, is the belief in the hidden
    state that emits next.

    Parameters
    ----------
    start : array-like of shape (n_states,)
    transitions : array-like of shape (n_states, n_states)
        From the row's state to the column's.
    channels : dict, or list of dicts or of another model's channels
        A dict has a ``"kind"`` and that kind's parameters, for k states and d columns:

        - ``"gaussian"``: ``means`` (k, d) and ``covariances``, which are (k,) if spherical, (k, d) if
          diagonal, (k, d, d) if full, and (d, d) with ``"covariance_type": "tied"``;
        - ``"gaussian_mixture"``: ``weights`` (k, m), ``means`` (k, m, d) and ``covariances`` (k, m, d, d);
        - ``"poisson"``: ``rates`` (k, d);
        - ``"multinomial"``: ``probabilities`` (k, d), and the ``n_trials`` of samples and forecasts;
        - ``"bernoulli"``: ``probabilities`` (k, d);
        - ``"categorical"``, of one column: ``probabilities`` (k, n_labels), and optionally ``labels``.

        Channels take the columns in order, unless a dict lists its ``"columns"`` by place or by name.
    columns : sequence of labels, optional
        The names of the columns, by which they are found in a DataFrame.
    states : sequence of labels, optional
        The names of the states. By default 0, 1, 2, ...
    stationary_start : bool
        Whether ``start`` is the stationary distribution, and so is no free parameter in ``aic`` and ``bic``.

    Attributes
    ----------
    channels : tuple
        Each has its ``kind``, ``columns`` and parameters as attributes.
    means : ndarray of shape (n_states, n_features)
        A category counts as its label if all the labels are numbers, and otherwise as its index.

    Examples
    --------
    >>> marks = {"kind": "bernoulli", "probabilities": [[0.2, 0.7], [0.9, 0.5]]}
    >>> hmm = VectorHMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], marks)
    >>> np.exp(hmm.log_prob([[0, 1], [0, np.nan]]))
    array([0.20304])
    """

    _record_kind = "vector_hmm"
    channels: tuple[Channel, ...]
    columns: tuple[Any, ...] | None
    states: tuple[Any, ...]
    means: Floats
    n_states: int
    n_states_: int
    n_parameters_: int
    _labels: Mapping[int, tuple[Any, ...]]
    _bases: tuple[Channel, ...]  # The channels, with each regression's at its typical terms.
    _n_terms = 0

    def __init__(
        self,
        start: ArrayLike,
        transitions: ArrayLike,
        channels: Any,
        *,
        columns: Iterable[Any] | None = None,
        states: Iterable[Any] | None = None,
        stationary_start: bool = False,
    ) -> None:
        start = as_distributions(start, "start", ("n_states",))
        k, names = len(start), None if columns is None else as_names(columns, None, "columns")
        transitions = as_distributions(transitions, "transitions", (k, k))
        channels = as_channels(channels, k, names)
        if any(getattr(channel, "n_terms", 0) != self._n_terms for channel in channels):
            raise InputError("These channels follow the terms of another model's f. Give each one's base.")
        bases = tuple(getattr(channel, "base", channel) for channel in channels)
        means = np.empty((k, sum(len(channel.columns) for channel in channels)))
        for channel in channels:
            means[:, channel.columns] = channel.means
        self._set(start=start, transitions=transitions, channels=channels, means=means, _bases=bases)
        self._set(states=state_names(states, k), n_states=k, n_states_=k, n_features_in_=means.shape[1])
        self._set(columns=None if names is None else as_names(names, means.shape[1], "columns"))
        self._set(stationary_start=bool(stationary_start))
        self._set(_labels={part.column: part.labels for part in bases if isinstance(part, Categorical)})
        self._set(n_parameters_=k * k - 1 + self._n_chain_effects + sum(own.n_parameters for own in channels))

    def __repr__(self) -> str:
        kinds = " + ".join(f"{len(channel.columns)} {channel.kind}" for channel in self.channels)
        return f"<VectorHMM: {self.n_states} states, columns: {kinds}>"

    @property
    def covariances(self) -> Floats:
        """The covariance of a row in each state, shape (n_states, n_features, n_features)."""
        return frozen(mixtures.moments(self.channels)[1])

    def _read(self, X: Any, lengths: ArrayLike | None = None, name: str = "X") -> Rows:
        data = read_rows(X, lengths, self.columns, self._labels, n_features=self.n_features_in_, name=name)
        for channel in self.channels:
            channel.check(data.rows, data.names)
        return data

    _read_modelled = _read  # It reads no inputs, even in a model that has an f.

    def _evidence(self, data: Rows) -> Evidence:
        return lambda steps: log_likelihoods(self.channels, data.rows[steps]), None, None

    def _emitted(self, data: Rows) -> Rows:
        """The rows as the channels read them."""
        return data

    def log_prob(self, X: Any, lengths: ArrayLike | None = None) -> Floats:
        """Return each sequence's log-likelihood, which is -inf if it is impossible.

        Parameters
        ----------
        X : array or DataFrame of shape (n_steps, n_features), or a list or dict of those
            A flat array is one column. NaN and None are missing values. A dict's keys are the sequences' ids.
        lengths : array of int, shape (n_sequences,), optional
            The lengths of the sequences in a single table, as in hmmlearn.

        Returns
        -------
        ndarray of shape (n_sequences,)
        """
        return self._forward(self._read(X, lengths))

    def _step_log_probs(self, X: Any, lengths: ArrayLike | None) -> Floats:
        return inference.filtered(self._trellis(self._read(X, lengths)))[0]

    def score(self, X: Any, lengths: ArrayLike | None = None) -> float:
        """Return the log-likelihood: the sum of ``log_prob``, as in hmmlearn."""
        return float(self.log_prob(X, lengths).sum())

    def log_loss(self, X: Any, lengths: ArrayLike | None = None) -> float:
        """Return minus the log-likelihood for each step, in nats. A row of nothing but NaN is no step."""
        data = self._read(X, lengths)
        n_steps = int(np.count_nonzero(~self._gaps(data)))
        if not n_steps:
            raise InputError("X holds no value, so it has no loss. Give at least one.")
        return -float(self._forward(data).sum()) / n_steps

    residuals = residuals

    def initial_state(self) -> Any:
        """Return the distribution of the first hidden state, shape (n_states,)."""
        return self.start

    def advance(self, state: Any, observation: Any, inputs: Any = None) -> Any:
        """Return the state after one more row. A Series or a dict may hold its inputs too."""
        return HiddenStream(self, state).update(observation, inputs).state

    def filter(self) -> HiddenStream:
        """Return a stream, which reads one row at a time."""
        return HiddenStream(self, self.initial_state())

    def forecast_from(self, state: Any, steps: int) -> Floats:
        return HiddenStream(self, state).forecast(steps)

    def _telling(self, rows: Floats) -> Floats:
        """The rows as a forecast takes them: a constant column says nothing, even when it changes."""
        rows = rows.copy()
        for channel in self.channels:
            if isinstance(channel, Gaussian):
                rows[:, np.compress(~channel._varies, channel.columns)] = np.nan
        return rows

    def _history(self, history: Any) -> Rows:
        if len(data := self._read(history, None, "history")) > 1:
            raise InputError(f"history holds {len(data)} sequences. Give one.")
        return data._with(rows=self._telling(data.rows))

    def _advanced(self, state: State, row: Floats, inputs: Any = None) -> State:
        own = log_likelihoods(self.channels, row[None])[:, 0]
        logs = updated(state.logs, own)
        return State.of(moved(logs, self._matrices.logs[1][0]) if own.max() > -np.inf else logs)

    @np.errstate(under="ignore")
    def _beliefs(self, history: Any) -> Floats:
        """The distribution of the next hidden state at each position, shape (n_steps + 1, n_states)."""
        step_logs, posteriors = inference.filtered(self._trellis(data := self._history(history)))
        if np.isneginf(step_logs).any():  # Only a stream goes on after an impossible row.
            states = accumulate(data.rows, self._advanced, initial=State(log(self.start)))
            return np.exp([state.logs for state in states])
        return np.vstack([self.start, posteriors @ self.transitions])

    def _state_after(self, history: Any) -> State:
        return history if isinstance(history, State) else State(log(self._beliefs(history)[-1]))

    def _forecasts(self, rows: Floats, horizons: Sequence[int]) -> Iterator[Floats]:
        powers = np.stack([np.linalg.matrix_power(self.transitions, h - 1) for h in horizons])
        return iter(expected(self._beliefs(rows) @ powers, self.channels).swapaxes(0, 1))

    @np.errstate(under="ignore")
    def _mixtures(self, history: Any, steps: int, inputs: Any, is_shaped: bool = False) -> Iterator[Mixture]:
        """The distribution of each coming row. Unless it ``is_shaped``, only its moments need be right."""
        steps, first = whole_number(steps, "steps"), np.exp(self._state_after(history).logs)
        check_memory(32 * steps * (self.means.size + 4), f"A forecast of {steps:,} steps", "Ask for fewer.")
        beliefs = accumulate(repeat(self.transitions, steps - 1), np.matmul, initial=first)
        return (Mixture(belief, belief, self.channels) for belief in beliefs)

    def forecast(self, history: Any = (), steps: int = 1, *, inputs: Any = None) -> Floats:
        """Return the expected next rows, shape (steps, n_features). An angle gets its circular mean.

        Parameters
        ----------
        history : DataFrame or array
            One sequence, with any inputs. It may be empty.
        steps : int
        inputs : DataFrame with a row for each coming step, or a dict that holds for all
            Needed if an f reads inputs at those steps.
        """
        return finite(summarised(expected, self._mixtures(history, steps, inputs)), "forecast")

    def forecast_states(self, history: Any = (), steps: int = 1, *, inputs: Any = None) -> Floats:
        """Return the distribution of each of the next hidden states: shape (steps, n_states).

        Times a categorical channel's ``probabilities``, it is the forecast of that channel's labels.
        """
        return np.array([row.belief for row in self._mixtures(history, steps, inputs)])

    def forecast_covariance(self, history: Any = (), steps: int = 1, *, inputs: Any = None) -> Floats:
        """Return the covariance of each row of ``forecast``: shape (steps, n_features, n_features)."""
        steps, d = whole_number(steps, "steps"), self.n_features_in_
        check_memory(32 * steps * d * (d + self.n_states), f"{steps:,} covariances", "Ask for fewer steps.")
        return summarised(mixtures.covariances, self._mixtures(history, steps, inputs))

    def forecast_quantiles(self, history: Any, q: ArrayLike, steps: int = 1, *, inputs: Any = None) -> Floats:
        """Return quantiles of each column of the next rows, from the mixture over the hidden states.

        Parameters
        ----------
        history, steps, inputs
            As in ``forecast``.
        q : array of probabilities, above 0 and below 1
            The quantile of a discrete column is its least value that reaches the probability.

        Returns
        -------
        ndarray of shape (len(q), steps, n_features)
            A single number for ``q`` drops the first axis.

        Examples
        --------
        >>> counts = VectorHMM([0.9, 0.1], np.eye(2), {"kind": "poisson", "rates": [[1], [20]]})
        >>> counts.forecast_quantiles([], [0.05, 0.5, 0.95]).ravel()
        array([ 0.,  1., 20.])
        """
        found = summarised(mixtures.quantiles, self._mixtures(history, steps, inputs, is_shaped=True), q)
        return found.swapaxes(0, 1).reshape(*np.shape(q), len(found), -1)

    def sample(
        self,
        length: int,
        history: Any = (),
        random_state: Seed = None,
        *,
        return_states: bool = False,
        inputs: Any = None,
    ) -> Any:
        """Draw one sequence that continues ``history``, given any ``inputs`` as in ``forecast``.

        Returns
        -------
        rows : ndarray of shape (length, n_features)
            It is a DataFrame if some category's label is not a number.
        states : ndarray of shape (length,)
            The index of each row's hidden state, if ``return_states``.
        """
        length, rng = whole_number(length, "length", 0), generator(random_state)
        check_memory(40 * length * self.n_features_in_, f"A sample of {length:,} steps", "Ask for fewer.")
        rows, path = self._drawn(self._state_after(history), length, inputs, rng)
        labelled = Rows(rows, np.array([0, length]), self.columns, dict(self._labels))
        if not all(getattr(channel, "is_numeric", True) for channel in self._bases):
            rows = labelled.table().infer_objects()
        else:
            for place in self._labels:
                rows[:, place] = labelled.column(place)
        return (rows, path) if return_states else rows

    @np.errstate(under="ignore")
    def _drawn(self, state: State, n: int, inputs: Any, rng: np.random.Generator) -> tuple[Floats, Indices]:
        chain = np.pad(np.vstack([self.transitions, np.exp(state.logs)]), ((0, 0), (0, 1)))
        path = draw_paths(chain, 1, n, n, rng)
        return np.ascontiguousarray(drawn(self.channels, path, rng)), path

    def binned(self, bins: Bins, alphabet: Iterable[Any] | None = None) -> BinnedHMM:
        """Return the exact HMM of the binned rows, which the oracle and ``to_psrf`` take.

        Parameters
        ----------
        bins : int, edges, or a list with one of those or None for each column
            An int asks for that many equally likely bins on each column. k edges make k + 1 bins, the outer
            two unbounded. None ignores a column. Categories, and 0 and 1, keep a bin each.
        alphabet : sequence of labels, optional
            By default each bin's range as text, or a tuple of those.
        """
        parts = self.start, self.transitions, self.channels
        return binned_hmm(*parts, bins, alphabet, columns=self.columns, states=self.states)

    def _to_record(self, writer: Writer) -> Fields:
        return {
            "start": self.start,
            "transitions": self.transitions,
            "channels": [channel_fields(channel) for channel in self.channels],
            "columns": None if self.columns is None else describe_labels(self.columns),
            "states": describe_labels(self.states),
        } | ({"stationary_start": True} if self.stationary_start else {})

    @classmethod
    def _from_record(cls, record: Record, **options: Any) -> Self:
        return cls(
            record.array("start", None),
            record.array("transitions", None, None),
            [read_channel(part) for part in record.parts("channels")],
            columns=record.labels("columns") if record.has("columns") else None,
            states=record.labels("states"),
            stationary_start=record.optional("stationary_start", False),
            **options,
        )


class GaussianRecord(Immutable):
    """A record of full Gaussian emissions, which opens as a ``VectorHMM`` and is never written."""

    _record_kind = "gaussian_hmm"

    @classmethod
    def _from_record(cls, record: Record) -> VectorHMM:
        means = record.filled("means", None, None)
        k, d = means.shape
        channel = Gaussian(range(d), means, record.array("covariances", k, d, d), "full")
        return VectorHMM(record.array("start", k), record.array("transitions", k, k), channel)
