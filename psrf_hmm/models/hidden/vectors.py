"""The hidden Markov model that emits numbers, or several channels at once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Immutable, Seed, frozen, generator
from psrf_hmm.errors import InputError
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.driven.mixtures import Mixture, covariances, expected, moments, quantiles, summarised
from psrf_hmm.models.emissions import Categorical, Channel, Gaussian
from psrf_hmm.models.emissions.assembly import as_channels, channel_fields, read_channel
from psrf_hmm.models.hidden.binned import BinnedHMM
from psrf_hmm.models.hidden.binning import binned_hmm
from psrf_hmm.models.hidden.chain import Evidence, HiddenChain, filtered, framed, state_names
from psrf_hmm.models.hidden.paths import draw_paths, moved
from psrf_hmm.models.hidden.residuals import quantile_residuals
from psrf_hmm.models.parameters import as_distributions, as_names
from psrf_hmm.models.vectors.base import VectorModel, VectorStream
from psrf_hmm.sequences.bins import Bins
from psrf_hmm.sequences.vectors import Rows, read_rows
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer
from psrf_hmm.trellis import inference
from psrf_hmm.trellis.layout import Layout
from psrf_hmm.trellis.tables import Trellis, log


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
        self._set(
            start=start,
            transitions=transitions,
            channels=channels,
            columns=None if names is None else as_names(names, means.shape[1], "columns"),
            states=state_names(states, k),
            means=means,
            n_states=k,
            n_states_=k,
            n_features_in_=means.shape[1],
            stationary_start=bool(stationary_start),
            _bases=bases,
            _labels={part.column: part.labels for part in bases if isinstance(part, Categorical)},
        )
        self._set(
            n_parameters_=k * k - 1 + self._n_chain_effects + sum(part.n_parameters for part in channels)
        )

    def __repr__(self) -> str:
        kinds = " + ".join(f"{len(channel.columns)} {channel.kind}" for channel in self.channels)
        return f"<VectorHMM: {self.n_states} states, columns: {kinds}>"

    @property
    def covariances(self) -> Floats:
        """The covariance of a row in each state, shape (n_states, n_features, n_features)."""
        return frozen(moments(self.channels)[1])

    def _read(self, X: Any, lengths: ArrayLike | None = None, name: str = "X") -> Rows:
        data = read_rows(X, lengths, self.columns, self._labels, n_features=self.n_features_in_, name=name)
        for channel in self.channels:
            channel.check(data.rows, data.names)
        return data

    def _log_likelihoods(self, rows: Floats) -> Floats:
        logs = self.channels[0].log_likelihoods(rows)
        for channel in self.channels[1:]:
            logs += channel.log_likelihoods(rows)
        return logs

    def _evidence(self, data: Rows) -> Evidence:
        return lambda steps: self._log_likelihoods(data.rows[steps]), None, None

    def _emitted(self, data: Rows) -> Floats:
        """The rows as the channels read them."""
        return data.rows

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

    def residuals(self, X: Any, lengths: ArrayLike | None = None, *, random_state: Seed = 0) -> Any:
        """Return the normal quantile of each value under the forecast that was made just before its row.

        If the model is right, each column's residuals are independent standard normals. A value that has a
        probability of its own, such as a count, gets a random place within that, which ``random_state`` sets.

        Returns
        -------
        ndarray of shape (total_length, n_features), or a DataFrame with the index of a pandas ``X``
            It has NaN for a missing value, and for a row that is given as a lag.

        Examples
        --------
        >>> normal = VectorHMM([1], [[1]], {"kind": "gaussian", "means": [[10]], "covariances": [4]})
        >>> normal.residuals([12, np.nan, 4]).ravel()
        array([ 1., nan, -3.])
        """
        trellis, rng = self._trellis(data := self._read(X, lengths)), generator(random_state)
        beliefs = filtered(trellis, data.ids, "residuals")
        found = quantile_residuals(trellis, beliefs, self._emitted(data), self.channels, rng)
        names = data.names or getattr(X, "columns", data.columns)
        return found if data._index is None else framed(found, data._index, names)

    def initial_state(self) -> Floats:
        """Return the distribution of the first hidden state, shape (n_states,)."""
        return self.start

    def advance(self, state: Any, observation: Any) -> Floats:
        """Return the distribution of the next hidden state after one more row, shape (n_states,)."""
        return (
            _BeliefStream(self, as_distributions(state, "state", (self.n_states,))).update(observation).state
        )

    def filter(self) -> VectorStream:
        """Return a stream, which reads one row at a time."""
        return _BeliefStream(self, self.start)

    def _history(self, history: Any, name: str = "history") -> Floats:
        """The rows of one sequence, as a forecast takes them."""
        data = self._read(history, None, name)
        if len(data) > 1:
            raise InputError(f"{name} holds {len(data)} sequences. Give one.")
        rows = data.rows.copy()
        for channel in self.channels:
            if isinstance(channel, Gaussian):  # A constant column says nothing, even when it changes.
                rows[:, np.compress(~channel._varies, channel.columns)] = np.nan
        return rows

    def _beliefs(self, history: Any) -> Floats:
        """The distribution of the next hidden state at each position, shape (n_steps + 1, n_states)."""
        rows = self._history(history)
        layout = Layout.of(np.array([0, len(rows)]))
        trellis = Trellis(layout, self.start, self._matrices, lambda at: self._log_likelihoods(rows[at]))
        step_logs, posteriors = inference.filtered(trellis)
        if np.isneginf(step_logs).any():  # Only a stream goes on after an impossible row.
            stream = _BeliefStream(self, self.start)
            return np.array(
                [self.start, *(stream._take(logs).state for logs in self._log_likelihoods(rows).T)]
            )
        with np.errstate(under="ignore"):
            return np.vstack([self.start, posteriors @ self.transitions])

    def _states(self, rows: Floats) -> Iterator[Floats]:
        return iter(self._beliefs(rows))

    def _state_after(self, history: Any) -> Floats:
        return self._beliefs(history)[-1]

    def _ahead(self, belief: Floats, steps: int) -> Floats:
        steps = whole_number(steps, "steps")
        check_memory(8 * steps * self.n_states, f"A forecast of {steps:,} steps", "Ask for fewer.")
        weights = np.tile(np.asarray(belief, np.float64), (steps, 1))
        for step in range(1, steps):
            weights[step] = weights[step - 1] @ self.transitions
        return weights

    def forecast_from(self, state: Any, steps: int) -> Floats:
        """Return the expected next rows, shape (steps, n_features). An angle gets its circular mean."""
        return expected(self._ahead(state, steps), self.channels)

    def _forecasts(self, rows: Floats, horizons: Sequence[int]) -> Iterator[Floats]:
        powers = np.stack([np.linalg.matrix_power(self.transitions, h - 1) for h in horizons])
        return iter(expected(self._beliefs(rows) @ powers, self.channels).swapaxes(0, 1))

    def forecast_states(self, history: Any = (), steps: int = 1) -> Floats:
        """Return the distribution of each of the next hidden states: shape (steps, n_states).

        Times a categorical channel's ``probabilities``, it is the forecast of that channel's labels.
        """
        return self._ahead(self._state_after(history), steps)

    def _mixtures(self, history: Any, steps: int, inputs: Any, is_shaped: bool = False) -> Iterator[Mixture]:
        """The distribution of each coming row. Unless it ``is_shaped``, only its moments need be right."""
        return (Mixture(belief, belief, self.channels) for belief in self.forecast_states(history, steps))

    def forecast_covariance(self, history: Any = (), steps: int = 1, *, inputs: Any = None) -> Floats:
        """Return the covariance of each row of ``forecast``: shape (steps, n_features, n_features)."""
        steps, d = whole_number(steps, "steps"), self.n_features_in_
        check_memory(32 * steps * d * (d + self.n_states), f"{steps:,} covariances", "Ask for fewer steps.")
        return summarised(covariances, self._mixtures(history, steps, inputs))

    def forecast_quantiles(self, history: Any, q: ArrayLike, steps: int = 1, *, inputs: Any = None) -> Floats:
        """Return quantiles of each column of the next rows, from the mixture over the hidden states.

        Parameters
        ----------
        history, steps, inputs
            As in ``forecast``. Only a model with an f reads ``inputs``.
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
        found = summarised(quantiles, self._mixtures(history, steps, inputs, is_shaped=True), q)
        return found.swapaxes(0, 1).reshape(*np.shape(q), len(found), -1)

    def sample(
        self, length: int, history: Any = (), random_state: Seed = None, *, return_states: bool = False
    ) -> Any:
        """Draw one sequence that continues ``history``.

        Returns
        -------
        rows : ndarray of shape (length, n_features)
            It is a DataFrame if some category's label is not a number.
        states : ndarray of shape (length,)
            The index of each row's hidden state, if ``return_states``.
        """
        length, rng = whole_number(length, "length", 0), generator(random_state)
        check_memory(40 * length * self.n_features_in_, f"A sample of {length:,} steps", "Ask for fewer.")
        chain = np.pad(np.vstack([self.transitions, self._state_after(history)]), ((0, 0), (0, 1)))
        path, rows = draw_paths(chain, 1, length, length, rng), np.empty((length, self.n_features_in_))
        for channel in self.channels:
            rows[:, channel.columns] = channel.sample(path, rng)
        return (self._labelled(rows), path) if return_states else self._labelled(rows)

    def _labelled(self, rows: Floats) -> Any:
        """The rows with each category's label in place of its index."""
        texts = {}
        for channel in self._bases:
            if isinstance(channel, Categorical):
                indices = rows[:, channel.column].astype(np.int64)
                rows[:, channel.column] = channel.values[indices]
                if not channel.is_numeric:
                    texts[channel.column] = np.fromiter(channel.labels, object)[indices]
        if not texts:
            return rows
        import pandas as pd

        names = self.columns or range(self.n_features_in_)
        return pd.DataFrame({name: texts.get(place, rows[:, place]) for place, name in enumerate(names)})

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
        return binned_hmm(
            self.start,
            self.transitions,
            self.channels,
            bins,
            alphabet,
            columns=self.columns,
            states=self.states,
        )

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


class _BeliefStream(VectorStream):
    """A stream that keeps its belief in logarithms too, so that it stays exact after any outlier."""

    _model: VectorHMM

    def __init__(self, model: VectorHMM, belief: Floats) -> None:
        self._model, self._state, self._logs = model, belief, log(belief)

    def update(self, observation: Any) -> Self:
        """Read one row, and return the stream. A refused one is not read."""
        model, n_features = self._model, self._model.n_features_in_
        if hasattr(observation, "to_frame"):  # A row of a DataFrame has the names of its columns.
            table = observation.to_frame().T
        else:
            table, shape = [observation], np.array(observation, object).shape
            if shape != (n_features,) and (shape, n_features) != ((), 1):
                raise InputError(f"observation has shape {shape}. Give shape ({n_features},).")
        return self._take(model._log_likelihoods(model._history(table, "observation"))[:, 0])

    def _take(self, log_likelihoods: Floats) -> Self:
        with np.errstate(under="ignore"):
            logs = moved(updated(self._logs, log_likelihoods), self._model._matrices.logs[1][0])
            logs = logs if log_likelihoods.max() > -np.inf else np.zeros(len(logs))
            self._logs = logs - np.logaddexp.reduce(logs)
            self._state = np.exp(self._logs)
        return self


@np.errstate(over="ignore")
def updated(logs: Floats, log_likelihoods: Floats) -> Floats:
    """Return log-weights after a row. An impossible one is read again from equal weights, which may stay."""
    if (peak := log_likelihoods.max()) == -np.inf:
        return np.zeros(len(logs))
    own = log_likelihoods - peak  # An outlier's size would swamp the belief.
    return joint - joint.max() if (joint := own + logs).max() > -np.inf else own
