"""The base class of every kind of emission."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Immutable, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.limits import whole_number
from psrf_hmm.storage.records import Fields, Record

TINY = 1e-300
# The strengths among which a learned prior is chosen, in imagined rows.
STRENGTHS = np.geomspace(0.01, 300, 15)
_BLOCK = 2**17  # Rows are scored in blocks of about so many numbers, which stay in the cache.
_FARTHEST = 4.0  # standard deviations
_JITTER_ROWS, _SPLIT_ROWS, _COMPARED_ROWS = 400, 3, 64


class Channel(Immutable, ABC):
    """The distribution of d ``columns`` of a row in each of k states. ``means`` has shape (k, d).

    A new kind sets ``kind`` and ``parameters``. Its constructor takes the columns and then those parameters,
    checks them, calls ``_set_columns``, and stores them and ``n_parameters`` with ``_set``. It also needs
    ``full_covariances``, ``sample`` and ``log_densities``, and for EM ``statistics`` and ``maximise``. The
    other methods have defaults, which suit parameters of shape (k, d) that may all be 1. A NaN is a missing
    value, and adds nothing to a density or to a statistic.

    EM builds no channel while it iterates. It calls the methods of one channel on plain arrays, which have a
    row for each of any number of states. A ``table`` holds parameters, and ``counts`` hold statistics.
    """

    kind: ClassVar[str]
    # The constructor's arguments after the first, which are also attributes.
    parameters: ClassVar[tuple[str, ...]]
    is_discrete: ClassVar[bool] = False  # If so, EM computes the likelihood of equal rows once.
    lowest: ClassVar[float] = -np.inf  # No value is less.
    columns: tuple[int, ...]
    means: Floats
    n_parameters: int

    def __repr__(self) -> str:
        return f"<{type(self).__name__} channel: {len(self.means)} states, columns {list(self.columns)}>"

    def _set_columns(self, columns: Iterable[int] | None, means: Floats) -> None:
        d = means.shape[1]
        given = () if columns is None else np.array(columns, object, ndmin=1)
        places = range(d) if columns is None else (whole_number(at, "A column's place", 0) for at in given)
        self._set(columns=tuple(places), means=means)
        if len(self.columns) != d:
            raise InputError(
                f"A {self.kind} channel has the columns {list(self.columns)}, but parameters for {d}. "
                "Give a row for each state, with an entry for each column."
            )

    def check(self, rows: Floats, names: Sequence[Any] | None = None) -> None:
        """Refuse rows with a value that no channel of this kind can emit. ``names`` are the columns'."""
        size = _BLOCK // 4 // len(self.columns) + 1
        for first in range(0, len(rows) if type(self)._allowed is not Channel._allowed else 0, size):
            own = self.own_columns(rows[first : first + size])
            allowed, rule = self._allowed(own)
            if np.count_nonzero(allowed) == own.size:
                continue
            for row, place in np.argwhere(~(allowed | np.isnan(own)))[:1]:
                name = names[self.columns[place]] if names else self.columns[place]
                raise InputError(
                    f"Column {name!r} holds {own[row, place]:.15g} in row {first + row}, but a {self.kind} "
                    f"channel takes only {rule}. Give NaN for a missing value."
                )

    def _allowed(self, values: Floats) -> tuple[Flags, str]:
        """Which of some finite values or NaN can be emitted, and the rule in words. By default all can."""
        raise NotImplementedError

    @property
    @abstractmethod
    def full_covariances(self) -> Floats:
        """The covariance of the columns in each state, shape (k, d, d)."""

    @property
    def spreads(self) -> Floats:
        """The standard deviation of each column in each state, shape (k, d)."""
        return np.sqrt(self.full_covariances.diagonal(0, 1, 2))

    @abstractmethod
    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        """Draw this channel's columns for each of n states, shape (n, d)."""

    def log_likelihoods(self, rows: Floats) -> Floats:
        """Return the log-likelihood of checked rows (n, n_features) in each state, shape (k, n)."""
        size, own = max(_BLOCK // len(self.means), 256), self.own_columns(rows)
        with np.errstate(all="ignore"):
            if len(rows) <= size:
                return self._logs(own)
            logs = np.empty((len(self.means), len(rows)))
            for first in range(0, len(rows), size):
                logs[:, first : first + size] = self._logs(own[first : first + size])
        return logs

    def _logs(self, own: Floats) -> Floats:
        logs = self.log_densities(self.table(), self.encode(own))
        logs += self.log_base(own)
        return logs

    def own_columns(self, rows: Floats) -> Floats:
        """Return this channel's columns of the rows, shape (n, d)."""
        return rows if self.columns == tuple(range(rows.shape[1])) else rows.take(self.columns, axis=1)

    def to_fields(self) -> Fields:
        """Return what a file holds of the parameters."""
        return {name: getattr(self, name) for name in self.parameters}

    @classmethod
    def read_field(cls, record: Record, name: str) -> Any:
        """Return one of the parameters that ``to_fields`` wrote."""
        return record.array(name, *record.value(name, np.ndarray).shape)

    # From here on, the methods serve EM.

    @classmethod
    def blanks(cls, columns: list[int], labels: Mapping[int, Any], settings: Mapping[str, Any]) -> list[Self]:
        """Return channels of one state for these columns, given their labels and the learner's settings."""
        arguments: Any = columns, *np.ones((len(cls.parameters), 1, len(columns)))
        return [cls(*arguments)]

    def prepared(self, own: Floats, is_smoothed: bool) -> Self:
        """Return the channel whose methods EM calls on this data. It may have measured the data's units."""
        return self

    def table(self) -> Floats:
        """Return the parameters, with a row for each state."""
        return np.hstack([getattr(self, name) for name in self.parameters])

    def with_table(self, table: Floats) -> Self:
        """Return the channel that has these parameters."""
        arguments: Any = self.columns, *np.hsplit(table, len(self.parameters))
        return type(self)(*arguments)

    def encode(self, own: Floats) -> Any:
        """Return the ``values`` that the methods below take, one for each row. EM computes them once."""
        return own

    def log_base(self, own: Floats) -> Floats | float:
        """Return the term of each row's log-density that no parameter changes. EM computes it once."""
        return 0.0

    def log_densities(self, table: Floats, values: Floats) -> Floats:
        """Return the rest of each row's log-density in each state, as a new array of shape (k, n)."""
        raise NotImplementedError

    def statistics(self, table: Floats, values: Floats, posteriors: Floats) -> Floats:
        """Return the counts of rows that have these ``posteriors`` (n, k). The first column is their weight.

        Counts are linear in the posteriors. They need not be sufficient, and may depend on the ``table``.
        For a Newton step from parameters ``p``, with gradient
        ``g`` and information ``H``, count ``H`` and ``H @ p + g``, and let ``maximise`` solve.
        """
        raise NotImplementedError

    def maximise(self, counts: Floats, prior: Floats) -> Floats:
        """Return the table that fits ``counts + prior``. This is the M-step. The prior may be nearly 0."""
        raise NotImplementedError

    def maximise_keeping(self, counts: Floats, prior: Floats, kept: Floats, names: Collection[str]) -> Floats:
        """Do as ``maximise``, with the "means" or "covariances" among ``names`` left as in ``kept``."""
        return kept if "means" in names else self.maximise(counts, prior)

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        """Return the counts of ``strength`` imagined rows, which shrink each state towards the average."""
        return strength * counts.sum(axis=0) / (counts[:, 0].sum() + TINY)

    def learned_prior(self, counts: Floats) -> Floats:
        """Return the prior of the last M-step, whose strength may be learned from the counts."""
        return self.pooled_prior(counts, 1.0)

    def flat_prior(self, counts: Floats, pseudocount: float) -> Floats:
        """Return the prior that a number asks for."""
        return self.pooled_prior(counts, pseudocount)

    def allowed(self, table: Floats) -> Flags | bool:
        """Mark the counts that a prior may add to, so that a probability of 0 can stay 0."""
        return True

    def optimism(self, counts: Floats) -> float:
        """Return how far the training log-likelihood is expected to exceed that of as much new data."""
        return float(np.minimum(counts[:, 0], self.n_parameters / len(self.means)).sum())

    def rounding_gain(self, table: Floats, counts: Floats) -> float:
        """Return how far the log-likelihood is raised by densities that peak at values which recur."""
        return 0.0

    def extrapolate(self, before: Floats, after: Floats, momentum: float) -> Floats:
        """Continue the step from one table to the next by this fraction. No parameter changes its sign."""
        return after + np.clip(momentum * (after - before), -abs(after) / 2, abs(after) / 2)

    def neutral(self, k: int) -> Floats:
        """Return a table under which to count before there is a model."""
        return self.table()[:1].repeat(k, axis=0)

    def points(self, own: Floats) -> Floats:
        """Return the rows as numbers of like size, whose clusters give EM its starts."""
        return standardised(own)

    def jitter(self, table: Floats, rng: np.random.Generator) -> Floats:
        """Return the table with enough noise to set identical states apart."""
        counts = self._drawn_counts(table, _JITTER_ROWS, rng)
        return self.maximise(counts, self.pooled_prior(counts, 1 / _JITTER_ROWS))

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        """Return the counts at ``origins``, with those of twins halved and made to differ."""
        table, kept = self.maximise(counts, self.pooled_prior(counts, 1.0))[origins], counts[origins]
        twins = (kept + kept[:, :1] * self._drawn_counts(table, _SPLIT_ROWS, rng)) / 4
        return np.where(is_twin[:, None], twins, kept)

    def merge(self, first: Floats, second: Floats) -> Floats:
        """Return the counts of states that each stand for a row of ``first`` and one of ``second``."""
        return first + second

    def merge_losses(self, counts: Floats) -> Floats:
        """Return the log-likelihood lost by pooling each pair of states, in ``np.triu_indices`` order.

        By default it is what rows drawn from each of the two lose under their mixture.
        """
        table, n, k = self.maximise(counts, self.pooled_prior(counts, 1.0)), counts[:, 0] + TINY, len(counts)
        values = self._drawn(table, _COMPARED_ROWS, np.random.default_rng(0))
        logs = self.log_densities(table, values).reshape(k, k, -1)
        shares = (np.log(n)[:, None] - np.log(n[:, None] + n))[..., None]
        mixed = np.logaddexp(shares + logs - logs.diagonal().T, shares.swapaxes(0, 1))
        losses = -n * mixed.mean(axis=2)
        return (losses + losses.T)[np.triu_indices(k, 1)]

    def _drawn(self, table: Floats, n: int, rng: np.random.Generator) -> Any:
        return self.encode(self.with_table(table).sample(np.arange(len(table)).repeat(n), rng))

    def _drawn_counts(self, table: Floats, n: int, rng: np.random.Generator) -> Floats:
        """Return the mean statistics of ``n`` rows drawn from each state."""
        return self.statistics(table, self._drawn(table, n, rng), np.eye(len(table)).repeat(n, axis=0) / n)


def linear_logs(coefficients: Floats, values: Floats) -> Floats:
    """Return ``coefficients @ values.T`` for values from 0 up, with 0 for the product of 0 and -inf."""
    never = coefficients == -np.inf
    if not never.any():
        return coefficients @ values.T
    return np.where(never @ values.T > 0, -np.inf, np.where(never, 0.0, coefficients) @ values.T)


def standardised(values: Floats) -> Floats:
    """Return the columns with mean 0 and variance 1, with outliers drawn in and 0 for what is missing."""
    seen = ~np.isnan(values)
    n_seen = np.maximum(seen.sum(axis=0), 1)
    for _ in range(3):
        values = np.where(seen, values - np.nansum(values, axis=0) / n_seen, 0.0)
        spreads = np.sqrt((values**2).sum(axis=0) / n_seen)
        values = np.clip(values / np.where(spreads > 0, spreads, 1), -_FARTHEST, _FARTHEST)
    return values


def draw_indices(probabilities: Floats, states: Indices, rng: np.random.Generator) -> Indices:
    """For each state, draw an index from its row of ``probabilities``."""
    drawn = np.empty(len(states), np.int64)
    for state, row in enumerate(probabilities):
        here = states == state
        drawn[here] = rng.choice(len(row), here.sum(), p=row)
    return drawn
