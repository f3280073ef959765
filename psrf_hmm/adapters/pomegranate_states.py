"""Reading what the states of a pomegranate 1.x model emit."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from psrf_hmm.adapters.exchange import Emissions, check_variances, diagonal_gaussian
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError, InputTypeError, warn
from psrf_hmm.limits import check_memory
from psrf_hmm.models.emissions import (
    Bernoulli,
    Categorical,
    Channel,
    Gaussian,
    GaussianMixture,
    Poisson,
)
from psrf_hmm.models.emissions.assembly import kind_of

# For each distribution that is read column by column: our kind, and its arguments from pomegranate's.
_BY_COLUMN: dict[str, tuple[str, Callable[[Any], tuple[Any, ...]]]] = {
    "Gamma": ("gamma", lambda state: (copy(state.shapes) / copy(state.rates), copy(state.shapes))),
    "Exponential": ("expon", lambda state: (copy(state.scales),)),
    "LogNormal": ("lognormal", lambda state: (np.exp(copy(state.means)), _spreads(state))),
    "StudentT": ("student_t", lambda state: (copy(state.means), _spreads(state), copy(state.dofs))),
}


class _Mixtures(NamedTuple):
    """Distributions of one kind, a mixture of them for each state. A plain state is a mixture of one."""

    kind: str
    shares: Floats  # (n_states, n_parts)
    parts: list[Any]
    sizes: list[int]  # How many of the parts each state has.


def read_emissions(states: Any, checked: Callable[..., Floats]) -> Emissions:
    """Read a model's distributions. ``checked`` makes sure that the rows of a table sum to 1."""
    from pomegranate.distributions import IndependentComponents

    if not states:
        raise InputError("This model has no states. Add its distributions first.")
    if all(isinstance(state, IndependentComponents) for state in states):
        _common_width(states)
        by_column = zip(*(state.distributions for state in states), strict=True)
        return Emissions(
            channels=[_component(parts, place, checked) for place, parts in enumerate(by_column)]
        )
    mixtures = _mixtures(states)
    width = _common_width(mixtures.parts)
    if mixtures.kind == "Categorical":
        tables = _tables(mixtures.parts)
        labels = joint_labels([tables.shape[2]] * width, len(tables))
        emissions = mixtures.shares @ np.array([joint(table) for table in tables])
        return Emissions(checked(emissions, "the emissions"), labels)
    shares = checked(mixtures.shares, "the priors")
    channels = _numeric_channels(mixtures._replace(shares=shares), range(width))
    return Emissions(shares if _mixes_poissons(mixtures) else None, channels=channels)


def _mixtures(states: Any) -> _Mixtures:
    weights, members = zip(*map(_mixture, states, itertools.count()), strict=True)
    parts = list(itertools.chain(*members))
    if len(kinds := sorted({_kind(part) for part in parts})) > 1:
        raise InputError(
            f"The states mix {' and '.join(kinds)} distributions, whose scores are not on one scale. Use one "
            "kind for all."
        )
    return _Mixtures(kinds[0], block_diag(*weights), parts, list(map(len, members)))


def _mixes_poissons(mixtures: _Mixtures) -> bool:
    return mixtures.kind == "Poisson" and max(mixtures.sizes) > 1


def _common_width(parts: Any) -> int:
    if len(widths := sorted({int(part.d) for part in parts})) > 1:
        raise InputError(f"The states have different numbers of features, {widths}. Give all the same.")
    return widths[0]


def _tables(parts: list[Any]) -> Floats:
    """Return the probabilities of discrete distributions, of shape (n_parts, n_features, n_categories)."""
    tables = list(map(_categories, parts))
    if len(sizes := sorted({table.shape[1] for table in tables})) > 1:
        raise InputError(f"The states have different numbers of categories, {sizes}. Pad them with zeros.")
    return np.array(tables)


def _component(states: Any, column: int, checked: Callable[..., Floats]) -> Channel:
    """Return the channel of one column of ``IndependentComponents``."""
    mixtures = _mixtures(states)
    mixtures = mixtures._replace(shares=checked(mixtures.shares, "the priors"))
    if _common_width(mixtures.parts) != 1:
        raise InputError(f"Component {column} has several features, and reads one column. Give it one.")
    if _mixes_poissons(mixtures):
        raise InputError(f"Component {column} is a mixture of Poissons, which no channel holds. Use one.")
    if mixtures.kind != "Categorical":
        return _numeric_channels(mixtures, [column])[0]
    table = checked(mixtures.shares @ _tables(mixtures.parts)[:, 0], f"component {column}")
    if all(part.probs.ndim == 1 for part in mixtures.parts):
        return Bernoulli([column], table[:, 1:])
    return Categorical(column, table, range(table.shape[1]))


def _numeric_channels(mixtures: _Mixtures, columns: Sequence[int]) -> list[Channel]:
    if mixtures.kind not in _BY_COLUMN:
        return [_numeric_channel(mixtures, columns)]
    if max(mixtures.sizes) > 1:
        raise InputError(f"No channel holds a mixture of {mixtures.kind}. Give each component its own state.")
    name, read = _BY_COLUMN[mixtures.kind]
    arguments = np.array([np.broadcast_arrays(*read(part)) for part in mixtures.parts]).T
    return [kind_of(name)(column, *own) for column, own in zip(columns, arguments, strict=True)]


def _spreads(state: Any) -> Floats:
    if np.triu(covariance := _covariance(state), 1).any():
        raise InputError(
            f"A {type(state).__name__} has correlated features, and ours are independent. Refit it with "
            "covariance_type='diag' or, for a LogNormal, as a Normal of the logarithms."
        )
    return np.sqrt(covariance.diagonal())


def _numeric_channel(mixtures: _Mixtures, columns: Sequence[int]) -> Channel:
    kind, shares, parts, sizes = mixtures
    if kind == "Poisson":
        return Poisson(columns, np.array([copy(part.lambdas) for part in parts]))
    means, covariances = np.array([copy(part.means) for part in parts]), np.array([*map(_covariance, parts)])
    variances = check_variances(np.diagonal(covariances, axis1=1, axis2=2))
    types = {part.covariance_type for part in parts}
    if max(sizes) > 1:
        # A state with fewer components than the rest repeats its first, with a weight of 0.
        is_own = np.arange(max(sizes)) < np.array(sizes)[:, None]
        places = (np.cumsum(sizes) - sizes)[:, None] + np.arange(max(sizes)) * is_own
        weights = np.take_along_axis(shares, places, axis=1) * is_own
        form = "full" if "full" in types else "diag" if "diag" in types else "spherical"
        return GaussianMixture(columns, weights, means[places], covariances[places], form)
    if "full" in types:
        return Gaussian(columns, means, covariances, "full")
    return diagonal_gaussian(columns, means, variances, types == {"sphere"})


def joint(tables: Any) -> Floats:
    """Return the table of several independent features, given the table of each."""
    return np.asarray(reduce(np.kron, tables))


def joint_labels(sizes: list[int], n_rows: int) -> list[Any]:
    """Return a label for each combination of the features' categories, the last changing fastest."""
    check_memory(
        math.prod(sizes) * (200 + 8 * len(sizes) + 64 * n_rows),
        f"A symbol for each combination of {len(sizes)} features",
        "Fit the model on fewer features.",
    )
    return list(range(sizes[0]) if len(sizes) == 1 else itertools.product(*map(range, sizes)))


def copy(tensor: Any) -> Floats:
    """Return a float64 array that shares no memory with ``tensor``."""
    return np.array(tensor.detach().cpu().double().numpy())


def _kind(distribution: Any) -> str:
    from pomegranate import distributions

    if isinstance(distribution, distributions.Categorical | distributions.Bernoulli):
        return "Categorical"
    # LogNormal and StudentT derive from Normal, so only the class itself will do.
    known = {getattr(distributions, name): name for name in ("Normal", "Poisson", *_BY_COLUMN)}
    return known.get(type(distribution), "")


def _mixture(distribution: Any, state: int) -> tuple[Floats, list[Any]]:
    from pomegranate.gmm import GeneralMixtureModel

    is_mixture = isinstance(distribution, GeneralMixtureModel)
    parts = list(distribution.distributions) if is_mixture else [distribution]
    for part in parts:
        if not _kind(part):
            raise InputTypeError(
                f"State {state} is a {type(part).__name__}. Only Categorical, Bernoulli, Normal, Poisson, "
                f"{', '.join(_BY_COLUMN)} states, and IndependentComponents of them in every state, can be "
                "read. Bin the data and fit Categorical states."
            )
    if not all(part._initialized for part in (distribution, *parts)):
        raise InputError(f"State {state} has no parameters. Fit the model first, or give them by hand.")
    return copy(distribution.priors) if is_mixture else np.ones(1), parts


def _covariance(normal: Any) -> Floats:
    covs = copy(normal.covs)
    return covs if normal.covariance_type == "full" else np.eye(int(normal.d)) * covs


def _categories(distribution: Any) -> Floats:
    """Return the table of features by categories."""
    probs = copy(distribution.probs)
    if not np.allclose(probs, np.exp(copy(distribution._log_probs)), atol=1e-6, equal_nan=True):
        warn(
            "A distribution's probs were edited in place. The result has the edited values, while "
            "pomegranate goes on scoring with the old ones."
        )
    return probs if probs.ndim == 2 else np.column_stack([1 - probs, probs])
