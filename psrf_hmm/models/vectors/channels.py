"""What the states of a ``VectorHMM`` emit. Given the state, its channels are independent of each other."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, logsumexp, xlogy

from psrf_hmm.arrays import Flags, Floats, Immutable, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.hmm.gates import diagonal_gaussian_logs
from psrf_hmm.limits import whole_number
from psrf_hmm.models.parameters import ROUNDING, as_distributions, as_names, as_numbers, as_probabilities

_BLOCK = 2**17  # Rows are scored in blocks of about so many numbers, which stay in the cache.


class Channel(Immutable, ABC):
    """The distribution of some ``columns`` of a row in each of k states. ``means`` has shape (k, d)."""

    kind: ClassVar[str]
    # The constructor's arguments after the first, which are also attributes.
    parameters: ClassVar[tuple[str, ...]]
    columns: tuple[int, ...]
    means: Floats
    n_parameters: int

    def __repr__(self) -> str:
        return f"<{type(self).__name__} channel: {len(self.means)} states, columns {list(self.columns)}>"

    def _set_columns(self, columns: Iterable[int] | None, means: Floats) -> None:
        d = means.shape[1]
        places = range(d) if columns is None else np.atleast_1d(np.array(columns, object))
        self._set(columns=tuple(whole_number(place, "A column's place", 0) for place in places), means=means)
        if len(self.columns) != d:
            raise InputError(
                f"A {self.kind} channel has the columns {list(self.columns)}, but parameters for {d}. "
                "Give a row for each state, with an entry for each column."
            )

    def log_likelihoods(self, rows: Floats) -> Floats:
        """Return the log-likelihood of checked rows (n, n_features) in each state, shape (k, n).

        A NaN is summed out.
        """
        logs, size = np.empty((len(rows), len(self.means))), max(_BLOCK // self.means.size, 64)
        with np.errstate(all="ignore"):
            for first in range(0, len(rows), size):
                logs[first : first + size] = self._logs(rows[first : first + size].take(self.columns, axis=1))
        return logs.T

    def check(self, rows: Floats, names: Sequence[Any] | None = None) -> None:
        """Refuse rows with a value that no channel of this kind can emit. ``names`` are the columns'."""
        for column in self.columns:
            allowed, rule = self._allowed(rows[:, column])
            refused = ~(allowed | np.isnan(rows[:, column]))
            if refused.any():
                row = refused.argmax()
                raise InputError(
                    f"Column {names[column] if names else column!r} holds {rows[row, column]:.15g} in row "
                    f"{row}, but a {self.kind} channel takes only {rule}. Give NaN for a missing value."
                )

    def _allowed(self, values: Floats) -> tuple[Flags, str]:
        """Which of one column's values can be emitted, and the rule in words."""
        return np.isfinite(values), "finite numbers"

    @abstractmethod
    def _logs(self, values: Floats) -> Floats:
        """``log_likelihoods`` of a block of this channel's own columns."""

    @property
    @abstractmethod
    def full_covariances(self) -> Floats:
        """The covariance of the columns in each state, shape (k, d, d)."""

    @abstractmethod
    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        """Draw this channel's columns for each of n states, shape (n, d)."""


class Gaussian(Channel):
    """Normal columns, with ``means`` (k, d) and ``covariances`` in one of hmmlearn's shapes.

    They are (k,) for "spherical", (k, d) for "diag", (k, d, d) for "full" and (d, d) for "tied". Without a
    ``covariance_type`` the number of axes chooses among the first three. A column with the same mean and no
    variance in every state is constant: it adds nothing to a score, or -inf if it changes.
    """

    kind, parameters = "gaussian", ("means", "covariances", "covariance_type")
    covariances: Floats
    covariance_type: str
    _spreads: Floats
    _varies: Flags
    _correlations: Floats | None

    def __init__(
        self,
        columns: Iterable[int] | None,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str | None = None,
    ) -> None:
        self._set_columns(columns, as_numbers(means, "means", ("n_states", "n_columns")))
        k, d = self.means.shape
        if covariance_type is None:
            covariance_type = {1: "spherical", 3: "full"}.get(np.array(covariances, object).ndim, "diag")
        shapes = {"spherical": (k,), "diag": (k, d), "full": (k, d, d), "tied": (d, d)}
        if not isinstance(covariance_type, str) or covariance_type not in shapes:
            raise InputError(f"covariance_type is {covariance_type!r}. Give one of {list(shapes)}.")
        given = as_numbers(covariances, f"covariances ({covariance_type})", shapes[covariance_type])
        has_matrices = covariance_type in ("full", "tied")
        variances = np.diagonal(given, axis1=-2, axis2=-1) if has_matrices else given.reshape(k, -1)
        variances = np.broadcast_to(variances, (k, d))
        varies = variances.any(axis=0) | (self.means != self.means[0]).any(axis=0)
        for state, column in np.argwhere((variances <= 0) & varies)[:1]:
            raise InputError(
                f"State {state} has variance {variances[state, column]} in column {self.columns[column]}. "
                "Give a positive one."
            )
        self._set(covariances=given, covariance_type=covariance_type, _varies=varies)
        self._set(n_parameters=k * d + (given.size // d * (d + 1) // 2 if has_matrices else given.size))
        self._set(_spreads=np.sqrt(variances), _correlations=None)
        if has_matrices:
            self._set(_correlations=_correlations(given, self._spreads))

    @property
    def full_covariances(self) -> Floats:
        k, d = self.means.shape
        if self._correlations is None:
            return self.covariances.reshape(k, -1, 1) * np.eye(d)
        return np.broadcast_to(self.covariances, (k, d, d)).copy()

    def log_likelihoods(self, rows: Floats) -> Floats:
        if self._correlations is not None:
            return super().log_likelihoods(rows)
        is_whole = self.columns == tuple(range(rows.shape[1]))  # The kernel needs no blocks, and no copy.
        return self._logs(rows if is_whole else rows.take(self.columns, axis=1)).T

    def _logs(self, values: Floats) -> Floats:
        changed: Any = []
        if not self._varies.all():
            changed = (~np.isnan(values) & (values != self.means[0]))[:, ~self._varies].any(axis=1)
            values = np.where(self._varies, values, np.nan)
        spreads = np.where(self._varies, self._spreads, 1.0)
        if self._correlations is None:
            logs = diagonal_gaussian_logs(values, self.means, spreads)
        else:
            logs = self._correlated_logs(values, spreads, self._correlations)
        logs[changed] = -np.inf
        return logs

    def _correlated_logs(self, values: Floats, spreads: Floats, correlations: Floats) -> Floats:
        # Columns are standardised first, so that their units cost no precision.
        standard = (values - self.means[:, None]) / spreads[:, None]
        log_scales, logs = np.log(spreads) + np.log(2 * np.pi) / 2, np.empty(standard.shape[:2])
        for rows, kept in patterns(~np.isnan(values)):  # A marginal has the rows and columns that were seen.
            lower = np.linalg.cholesky(correlations[:, kept][:, :, kept])
            log_volumes = (log_scales[:, kept] + np.log(np.diagonal(lower, axis1=1, axis2=2))).sum(axis=1)
            # Each row has a product of its own, so that a stream rounds exactly as a batch does.
            columns = standard[:, rows].compress(kept, axis=2)[..., None]
            white = (np.linalg.inv(lower)[:, None] @ columns)[..., 0]
            logs[:, rows] = -np.square(white).sum(axis=2) / 2 - log_volumes[:, None]
        logs[np.isnan(logs)] = -np.inf  # A NaN comes from a distance that overflowed.
        return logs.T

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        noise = rng.normal(size=(len(states), len(self.columns)))
        if self._correlations is not None:
            for state, lower in enumerate(np.linalg.cholesky(self._correlations)):
                noise[states == state] @= lower.T
        return self.means[states] + noise * self._spreads[states]


def _correlations(covariances: Floats, spreads: Floats) -> Floats:
    """Each state's checked matrix of correlations. A constant column is correlated with itself alone."""
    is_constant, units = spreads == 0, np.where(spreads == 0, 1.0, spreads)
    with np.errstate(over="ignore"):
        matrices = covariances / units[:, :, None] / units[:, None]
    for state, (matrix, constant) in enumerate(zip(matrices, is_constant, strict=True)):
        try:
            if matrix[constant].any() or not np.allclose(matrix, matrix.T, 0, ROUNDING):
                raise np.linalg.LinAlgError
            matrix += np.diag(constant)
            if not np.isfinite(np.linalg.cholesky(matrix)).all():
                raise np.linalg.LinAlgError
        except np.linalg.LinAlgError:
            raise InputError(
                f"The covariance of state {state} is not symmetric and positive definite. Give one that is, "
                "and leave out any column that the others determine."
            ) from None
    return matrices


def patterns(seen: Flags) -> list[tuple[Any, Flags]]:
    """Group the rows by which of their columns were seen."""
    if (seen == seen[0]).all():
        return [(slice(None), seen[0])]
    order = np.lexsort(seen.T)
    changes = np.flatnonzero(np.diff(seen[order], axis=0).any(axis=1)) + 1
    return [(rows, seen[rows[0]]) for rows in np.split(order, changes)]


class GaussianMixture(Channel):
    """Normal components, with ``weights`` (k, m), ``means`` (k, m, d) and ``covariances`` (k, m, d, d).

    The attribute ``means`` is each state's overall mean, and ``component_means`` is the argument. The
    ``covariance_type`` is the form to which the matrices were held, which sets the number of parameters.
    With "tied", the components of a state share one.
    """

    kind, parameters = "gaussian_mixture", ("weights", "component_means", "covariances", "covariance_type")
    weights: Floats
    component_means: Floats
    covariances: Floats
    covariance_type: str

    def __init__(
        self,
        columns: Iterable[int] | None,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str = "full",
    ) -> None:
        weights = as_distributions(weights, "weights", ("n_states", "n_components"))
        means = as_numbers(means, "means", (*weights.shape, "n_columns"))
        k, m, d = means.shape
        covariances = as_numbers(covariances, "covariances", (k, m, d, d))
        self._set_columns(columns, np.einsum("km,kmd->kd", weights, means))
        self._components = Gaussian(self.columns, means.reshape(-1, d), covariances.reshape(-1, d, d), "full")
        self._set(weights=weights, component_means=means, covariances=covariances)
        sizes = {"spherical": m, "diag": m * d, "full": m * d * (d + 1) // 2, "tied": d * (d + 1) // 2}
        if not isinstance(covariance_type, str) or covariance_type not in sizes:
            raise InputError(f"covariance_type is {covariance_type!r}. Give one of {list(sizes)}.")
        self._set(covariance_type=covariance_type, n_parameters=k * (m - 1 + m * d + sizes[covariance_type]))

    @property
    def full_covariances(self) -> Floats:
        return mixed_covariances(self.weights, self.component_means, self.covariances)

    def _logs(self, values: Floats) -> Floats:
        logs = self._components._logs(values).reshape(-1, *self.weights.shape)
        return logsumexp(logs + np.log(self.weights), axis=2)

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        return self._components.sample(states * self.weights.shape[1] + _draw(self.weights, states, rng), rng)


class Poisson(Channel):
    """Independent counts, with ``rates`` (k, d)."""

    kind, parameters = "poisson", ("rates",)
    rates: Floats

    def __init__(self, columns: Iterable[int] | None, rates: ArrayLike) -> None:
        rates = as_numbers(rates, "rates", ("n_states", "n_columns"))
        if rates.min() < 0:
            raise InputError(f"rates holds {rates.min()}. A rate cannot be negative.")
        self._set_columns(columns, rates)
        self._set(rates=rates, n_parameters=rates.size)

    @property
    def full_covariances(self) -> Floats:
        return self.rates[:, :, None] * np.eye(len(self.columns))

    def _allowed(self, values: Floats) -> tuple[Flags, str]:
        return np.isfinite(values) & (values >= 0) & (values == np.floor(values)), "whole numbers from 0 up"

    def _logs(self, values: Floats) -> Floats:
        counts = values[:, None]
        terms = np.where(counts == 0, 0.0, counts * xlogy(1, self.rates)) - gammaln(counts + 1) - self.rates
        return np.nansum(terms, axis=2)

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        return rng.poisson(self.rates[states]).astype(np.float64)


class Bernoulli(Channel):
    """Independent columns of 0 and 1, with the ``probabilities`` (k, d) of a 1."""

    kind, parameters = "bernoulli", ("probabilities",)
    probabilities: Floats

    def __init__(self, columns: Iterable[int] | None, probabilities: ArrayLike) -> None:
        chances = as_probabilities(probabilities, "probabilities", ("n_states", "n_columns"))
        if chances.max() > 1 + 1e-14:
            raise InputError(f"probabilities holds {chances.max()}. A probability cannot be above 1.")
        self._set_columns(columns, np.minimum(chances, 1.0))
        self._set(probabilities=self.means, n_parameters=chances.size)

    @property
    def full_covariances(self) -> Floats:
        return (self.means * (1 - self.means))[:, :, None] * np.eye(len(self.columns))

    def _allowed(self, values: Floats) -> tuple[Flags, str]:
        return (values == 0) | (values == 1), "0 and 1"

    def _logs(self, values: Floats) -> Floats:
        events = np.hstack([values == 0, values == 1]).astype(np.float64)
        table = np.hstack([np.log1p(-self.means), np.log(self.means)]).T
        never = np.isneginf(table)
        logs = events @ np.where(never, 0.0, table)
        return np.where(events @ never > 0, -np.inf, logs) if never.any() else logs

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        return (rng.random((len(states), len(self.columns))) < self.means[states]).astype(np.float64)


class Categorical(Channel):
    """One column of ``labels``, by default 0, 1, 2, ..., with ``probabilities`` (k, n_labels).

    Rows and samples hold a label's index. Means and covariances are those of ``values``: the labels
    themselves if all are numbers, and otherwise their indices.
    """

    kind, parameters = "categorical", ("probabilities", "labels")
    probabilities: Floats
    labels: tuple[Any, ...]
    column: int
    values: Floats
    is_numeric: bool

    def __init__(self, column: Any, probabilities: ArrayLike, labels: Iterable[Any] | None = None) -> None:
        chances = as_distributions(probabilities, "probabilities", ("n_states", "n_labels"))
        k, m = chances.shape
        names = as_names(range(m) if labels is None else labels, m, "labels")
        is_numeric = all(isinstance(label, Real) for label in names)
        values = as_numbers(names if is_numeric else range(m), "labels", (m,))
        self._set_columns(column, chances @ values[:, None])
        self._set(probabilities=chances, labels=names, column=self.columns[0], n_parameters=k * (m - 1))
        self._set(values=values, is_numeric=is_numeric)

    @property
    def full_covariances(self) -> Floats:
        return (self.probabilities * (self.values - self.means) ** 2).sum(axis=1)[:, None, None]

    def _allowed(self, values: Floats) -> tuple[Flags, str]:
        return np.isin(values, np.arange(len(self.labels))), f"the indices of its {len(self.labels)} labels"

    def _logs(self, values: Floats) -> Floats:
        logs = np.log(self.probabilities.T[np.nan_to_num(values[:, 0]).astype(np.int64)])
        return np.where(np.isnan(values), 0.0, logs)

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        return _draw(self.probabilities, states, rng)[:, None].astype(np.float64)


def mixed_covariances(weights: Floats, means: Floats, covariances: Floats) -> Floats:
    """Return the covariances (n, d, d) of n mixtures with ``weights`` (n, m).

    The components' ``means`` (m, d) and ``covariances`` (m, d, d) may have a first axis of n too.
    """
    apart = means - weights[:, None] @ means
    within = np.einsum("...m,...mij->...ij", weights, covariances)
    return within + (apart * weights[:, :, None]).mT @ apart


def _draw(probabilities: Floats, states: Indices, rng: np.random.Generator) -> Indices:
    """For each state, draw an index from its row of ``probabilities``."""
    drawn = np.empty(len(states), np.int64)
    for state, row in enumerate(probabilities):
        here = states == state
        drawn[here] = rng.choice(len(row), here.sum(), p=row)
    return drawn
