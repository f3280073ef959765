"""The base class of every kind of emission."""

from abc import ABC
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Immutable, Indices, frozen
from psrf_hmm.errors import InputError
from psrf_hmm.limits import whole_number
from psrf_hmm.models.emissions.ranges import Range
from psrf_hmm.storage.records import Fields

TINY = 1e-300
# The strengths among which a learned prior is chosen, in imagined rows.
STRENGTHS = np.geomspace(0.01, 300, 15)
_BLOCK = 2**17  # Rows are scored in blocks of about so many numbers, which stay in the cache.
_FARTHEST = 4.0  # standard deviations


class Tails(NamedTuple):
    """The probabilities of less than a value, of the value itself, and of more."""

    below: Floats
    at: Floats
    above: Floats


class Channel(Immutable, ABC):
    """The distribution of d ``columns`` of a row in each of k states. ``means`` has shape (k, d).

    A new distribution of one column is a ``distributions.parametric.Parametric``. Any other kind sets
    ``kind`` and ``parameters``. Its constructor takes the columns and then those parameters, checks them,
    calls ``_set_columns``, and stores them and ``n_parameters`` with ``_set``. It also needs ``law`` and
    ``log_densities``, and for EM ``statistics``, ``maximise``, ``pooled_prior``, ``split`` and
    ``merge_losses``. A NaN is a missing value, and adds nothing to a density or to a statistic.

    EM builds no channel while it iterates. It calls the methods of one channel on plain arrays, which have a
    row for each of any number of states. A ``table`` holds parameters, and ``counts`` hold statistics.
    """

    kind: ClassVar[str]
    # The constructor's arguments after the first, which are also attributes, and the range of each.
    parameters: ClassVar[Mapping[str, Range]]
    is_discrete: ClassVar[bool] = False  # If so, EM computes the likelihood of equal rows once.
    lowest: ClassVar[float] = -np.inf  # No value is less.
    highest: ClassVar[float] = np.inf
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
        for first in range(0, len(rows), size):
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
        """Which of some finite values or NaN can be emitted, and the rule in words."""
        nearest = np.maximum(np.floor(values) if self.is_discrete else values, self.lowest)
        rule = f"{'whole ' * self.is_discrete}numbers from {self.lowest:g}"
        if self.highest == np.inf:
            return nearest == values, f"{rule} up"
        return np.minimum(nearest, self.highest) == values, f"{rule} to {self.highest:g}"

    @property
    def full_covariances(self) -> Floats:
        """The covariance of the columns in each state, shape (k, d, d). By default they are independent."""
        return self._scipy("var")[..., None] * np.eye(len(self.columns))

    @property
    @np.errstate(invalid="ignore")  # SciPy may give a negative variance where there is none.
    def spreads(self) -> Floats:
        """The standard deviation of each column in each state, shape (k, d)."""
        return np.sqrt(self.full_covariances.diagonal(0, 1, 2))

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        """Draw this channel's columns for each of n states, shape (n, d)."""
        shape = len(states), len(self.columns)
        return self._scipy("rvs", states=states, size=shape, random_state=rng).astype(np.float64)

    def law(self) -> tuple[str, dict[str, Any]]:
        """Return the name of each column's distribution in ``scipy.stats``, and its arguments (k, d)."""
        raise NotImplementedError

    @np.errstate(all="ignore")
    def _scipy(self, method: str, *values: Any, states: Any = slice(None), **options: Any) -> Any:
        from scipy import stats

        name, arguments = self.law()
        own = {key: each[states] for key, each in arguments.items()}
        return getattr(getattr(stats, name), method)(*values, **own, **options)

    def tails(self, values: Floats) -> Tails:
        """Return each column's distribution function at ``values``, which broadcast against (k, d).

        So ``rows[:, None]`` gives arrays of shape (n, k, d). A missing value gives NaN.
        """
        if not self.is_discrete:
            below = self._scipy("cdf", values)
            return Tails(below, 0 * below, self._scipy("sf", values))
        below, at = self._scipy("cdf", np.ceil(values) - 1), self._scipy("pmf", values)
        return Tails(below, at, self._scipy("sf", np.floor(values)))

    @np.errstate(all="ignore")
    def log_likelihoods(self, rows: Floats) -> Floats:
        """Return the log-likelihood of checked rows (n, n_features) in each state, shape (k, n)."""
        size, own = max(_BLOCK // len(self.means), 256), self.own_columns(rows)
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

    # From here on, the methods serve EM.

    @classmethod
    def blanks(cls, columns: list[int], labels: Mapping[int, Any], settings: Mapping[str, Any]) -> list[Self]:
        """Return channels of one state for these columns, given their labels and the learner's settings."""
        arguments: Any = columns, *cls._example(len(columns))
        return [cls(*arguments)]

    @classmethod
    def _example(cls, d: int) -> Any:
        return [limits.inverse(np.zeros((1, d))) for limits in cls.parameters.values()]

    def prepared(self, own: Floats, is_smoothed: bool) -> Self:
        """Return the channel whose methods EM calls on this data. It may have measured the data's units."""
        return self

    def table(self) -> Floats:
        """Return the parameters that are fitted, with a row for each state. By default that is the first."""
        return getattr(self, next(iter(self.parameters)))

    def with_table(self, table: Floats) -> Self:
        """Return the channel that has these parameters."""
        arguments: Any = self.columns, table, *(getattr(self, name) for name in [*self.parameters][1:])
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
        """
        raise NotImplementedError

    def maximise(self, counts: Floats, prior: Floats, kept: Any = None, names: Any = ()) -> Floats:
        """Return the table that fits ``counts + prior``. This is the M-step. The prior may be nearly 0.

        The "means", "covariances" or "weights" among ``names`` stay as they are in the table ``kept``.
        """
        raise NotImplementedError

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        """Return the counts of ``strength`` imagined rows, which shrink each state towards the average."""
        raise NotImplementedError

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
        """Return how far the training log-likelihood is expected to exceed that of as much new data.

        By default it is the number of parameters, with the correction for small samples that AICc makes.
        """
        n, p = counts[:, 0], self.n_parameters / len(self.means)
        return float(np.minimum(n, p) @ (1 + (p + 1) / np.maximum(n - p - 1, 1)))

    def rounding_gain(self, table: Floats, counts: Floats) -> float:
        """Return how far the log-likelihood is raised by densities that peak at values which recur."""
        return 0.0

    def neutral(self, k: int) -> Floats:
        """Return a table under which to count before there is a model."""
        return self.table()[:1].repeat(k, axis=0)

    def points(self, own: Floats) -> Floats:
        """Return the rows as numbers of like size, whose clusters give EM its starts."""
        return standardised(own)

    def jitter(self, table: Floats, rng: np.random.Generator) -> Floats:
        """Return the table with enough noise to set identical states apart."""
        return table

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        """Return the counts at ``origins``, with those of twins halved and made to differ."""
        raise NotImplementedError

    def merge(self, first: Floats, second: Floats) -> Floats:
        """Return the counts of states that each stand for a row of ``first`` and one of ``second``."""
        return first + second

    def merge_losses(self, counts: Floats) -> Floats:
        """Return the log-likelihood lost by pooling each pair of states, in ``np.triu_indices`` order."""
        raise NotImplementedError


@lru_cache(maxsize=32)
def pairs_of(k: int) -> Indices:
    """Return ``np.triu_indices(k, 1)``, shape (2, n_pairs)."""
    return frozen(np.triu_indices(k, 1), np.int64)


def merging_losses(rows: Floats, log_likelihoods: Callable[[Floats], Floats]) -> Floats:
    """Return ``merge_losses``, given the function for the greatest log-likelihood of each row of counts."""
    (ones, others), apart, size = pairs_of(len(rows)), log_likelihoods(rows), _BLOCK // 8 // rows.shape[1] + 1
    losses = apart[ones] + apart[others]
    for at in (slice(first, first + size) for first in range(0, len(ones), size)):
        losses[at] -= log_likelihoods(rows[ones[at]] + rows[others[at]])
    return losses


def standardised(values: Floats) -> Floats:
    """Return the columns with mean 0 and variance 1, with outliers drawn in and 0 for what is missing."""
    seen = values == values
    values, n_seen = np.where(seen, values, 0.0), np.maximum(seen.sum(axis=0), 1)
    for _ in range(3):
        values = (values - np.einsum("ij,ij->j", values, seen) / n_seen) * seen
        spreads = np.sqrt(np.einsum("ij,ij->j", values, values) / n_seen)
        values /= np.where(spreads > 0, spreads, 1)
        if abs(values).max(initial=0) <= _FARTHEST:
            break
        values = values.clip(-_FARTHEST, _FARTHEST)
    return values


def draw_indices(probabilities: Floats, states: Indices, rng: np.random.Generator) -> Indices:
    """For each state, draw an index from its row of ``probabilities``."""
    draws, (k, size) = np.empty(len(states)), probabilities.shape
    draws[np.argsort(states, kind="stable")] = rng.random(len(states))
    bounds = probabilities.cumsum(axis=1)
    bounds = bounds / bounds[:, -1:] + 2 * np.arange(k)[:, None]
    drawn = bounds.ravel().searchsorted(draws + 2 * states, "right") - size * states
    return np.minimum(drawn, size - 1)
