"""Reading what the states of a pomegranate 1.x model emit."""

import itertools
import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from psrf_hmm.adapters.exchange import Emissions, Importer, gaussian
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError, InputTypeError, warn
from psrf_hmm.limits import check_memory
from psrf_hmm.models.emissions import Bernoulli, Categorical, Channel, GaussianMixture, Poisson
from psrf_hmm.models.emissions.assembly import kind_of

# For each distribution that is read column by column: our kind, and its arguments from pomegranate's.
_BY_COLUMN: dict[str, tuple[str, Callable[[Any], tuple[Any, ...]]]] = {
    "Gamma": ("gamma", lambda state: (copy(state.shapes) / copy(state.rates), copy(state.shapes))),
    "Exponential": ("expon", lambda state: (copy(state.scales),)),
    "LogNormal": ("lognormal", lambda state: (np.exp(copy(state.means)), _spreads(state))),
    "StudentT": ("student_t", lambda state: (copy(state.means), _spreads(state), copy(state.dofs))),
}
_KINDS = "Categorical", "Bernoulli", "Normal", "Poisson", *_BY_COLUMN


def read_emissions(states: Any, importer: Importer) -> Emissions:
    """Read a model's distributions."""
    from pomegranate.distributions import IndependentComponents

    if not states:
        raise InputError("This model has no states. Add its distributions first.")
    if not all(isinstance(state, IndependentComponents) for state in states):
        return _read(states, importer)
    _common({len(state.distributions) for state in states}, "numbers of features")
    by_column = zip(*(state.distributions for state in states), strict=True)
    return Emissions(channels=[_component(parts, importer, place) for place, parts in enumerate(by_column)])


def _component(states: Any, importer: Importer, column: int) -> Channel:
    """Return the channel of one column of ``IndependentComponents``."""
    table, _, channels = _read(states, importer, column)
    if states[0].d != 1 or (channels and table is not None):
        raise InputError(f"Component {column} has several features, or mixes Poissons. Give it a plain one.")
    if table is None:
        return channels[0]
    is_binary = all(_kind(state) == "Bernoulli" for state in states)
    return (
        Bernoulli([column], table[:, 1:]) if is_binary else Categorical(column, table, range(table.shape[1]))
    )


def _read(states: Any, importer: Importer, first: int = 0) -> Emissions:
    """Read distributions of the columns from ``first`` on. A plain state is a mixture of one."""
    priors, members = zip(*map(_mixture, states, itertools.count()), strict=True)
    # A state with fewer components than the rest repeats its first, with a weight of 0.
    k, m = len(members), max(map(len, members))
    weights = importer.rows([np.pad(own, (0, m - len(own))) for own in priors], "the priors")
    parts = [part for own in members for part in own + own[:1] * (m - len(own))]
    kind = _common({_kind(part).replace("Bernoulli", "Categorical") for part in parts}, "kinds")
    d = _common({int(part.d) for part in parts}, "numbers of features")
    columns = range(first, first + d)
    if kind == "Categorical":
        tables = list(map(_categories, parts))
        labels = joint_labels([_common({own.shape[1] for own in tables}, "numbers of categories")] * d, k * m)
        table = block_diag(*weights) @ np.array(list(map(joint, tables)))
        return Emissions(importer.rows(table, "the emissions"), labels)
    if kind == "Poisson":
        rates = [copy(part.lambdas) for part in parts]
        return Emissions(block_diag(*weights) if m > 1 else None, channels=[Poisson(columns, rates)])
    if kind == "Normal":
        forms, shape = {part.covariance_type for part in parts}, (k, m, d) if m > 1 else (k, d)
        form = "full" if "full" in forms else "diag" if "diag" in forms else "spherical"
        means = np.reshape([copy(part.means) for part in parts], shape)
        matrices = np.reshape(list(map(_covariance, parts)), (*shape, d))
        if m > 1:  # The channel takes matrices for any type, and loosens a type that they lack.
            return Emissions(channels=[GaussianMixture(columns, weights, means, matrices, form)])
        covariances = matrices if form == "full" else matrices.diagonal(0, 1, 2)
        return Emissions(channels=[gaussian(columns, means, covariances, form)])
    if m > 1:
        raise InputError(f"No channel holds a mixture of {kind}. Give each component its own state.")
    name, read = _BY_COLUMN[kind]
    arguments = np.array([np.broadcast_arrays(*read(part)) for part in parts]).T
    return Emissions(channels=[kind_of(name)(at, *own) for at, own in zip(columns, arguments, strict=True)])


def _common(values: set[Any], noun: str) -> Any:
    if len(values) > 1:
        raise InputError(f"The states mix {' and '.join(map(str, sorted(values)))} as their {noun}. Use one.")
    return values.pop()


def _kind(distribution: Any) -> str:
    """Only pomegranate's own classes will do, since a subclass may score otherwise."""
    return type(distribution).__name__ if type(distribution).__module__.startswith("pomegranate.") else ""


def _mixture(distribution: Any, state: int) -> tuple[Floats, list[Any]]:
    is_mixture = _kind(distribution) == "GeneralMixtureModel"
    parts = list(distribution.distributions) if is_mixture else [distribution]
    for part in parts:
        if _kind(part) not in _KINDS:
            raise InputTypeError(
                f"State {state} is a {type(part).__name__}. Only {', '.join(_KINDS)} states, and "
                "IndependentComponents of them in every state, can be read. Bin the data, and fit again."
            )
    if not all(part._initialized for part in (distribution, *parts)):
        raise InputError(f"State {state} has no parameters. Fit the model first, or give them by hand.")
    return copy(distribution.priors) if is_mixture else np.ones(1), parts


def _covariance(normal: Any) -> Floats:
    covs = copy(normal.covs)
    return covs if normal.covariance_type == "full" else np.eye(int(normal.d)) * covs


def _spreads(state: Any) -> Floats:
    if np.triu(covariance := _covariance(state), 1).any():
        raise InputError(f"A {_kind(state)} has correlated features. Refit it with covariance_type='diag'.")
    return np.sqrt(covariance.diagonal())


def _categories(distribution: Any) -> Floats:
    """Return the table of features by categories."""
    probs = copy(distribution.probs)
    if np.isnan(probs).any():
        raise InputError("A state has NaN in probs, as blank ones often do after fit. Try PomegranateEM.")
    if not np.allclose(probs, np.exp(copy(distribution._log_probs)), atol=1e-6):
        warn("Some probs were edited in place. The result has them, but pomegranate scores with the old.")
    return probs if probs.ndim == 2 else np.column_stack([1 - probs, probs])


def joint(tables: Any) -> Floats:
    """Return the table of several independent features, given the table of each."""
    return np.asarray(reduce(np.kron, tables))


def joint_labels(sizes: list[int], n_rows: int) -> list[Any]:
    """Return a label for each combination of the features' categories, the last changing fastest."""
    needed = math.prod(sizes) * (200 + 8 * len(sizes) + 64 * n_rows)
    check_memory(needed, f"A symbol for each combination of {len(sizes)} features", "Use fewer features.")
    return list(range(sizes[0]) if len(sizes) == 1 else itertools.product(*map(range, sizes)))


def copy(tensor: Any) -> Floats:
    """Return a float64 array that shares no memory with ``tensor``."""
    return np.array(tensor.detach().cpu().double().numpy())
