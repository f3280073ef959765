"""Reading what the states of a pomegranate 1.x model emit."""

import itertools
import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from psrf_hmm.adapters.binning import Components
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError, InputTypeError, warn
from psrf_hmm.limits import check_memory


class Emissions(NamedTuple):
    """A table of states by symbols or, for a model of numbers, of states by ``components``."""

    table: Floats
    labels: list[Any] | None = None
    components: Components | None = None


def read_emissions(states: Any) -> Emissions:
    """Read a model's distributions, each of which may be a mixture."""
    if not states:
        raise InputError("This model has no states. Add its distributions first.")
    mixtures = [_mixture(distribution, state) for state, distribution in enumerate(states)]
    shares = block_diag(*(weights for weights, _ in mixtures))
    parts = [part for _, members in mixtures for part in members]
    kinds = {_kind(part) for part in parts}
    if len(kinds) > 1:
        raise InputError(
            f"The states mix {' and '.join(sorted(kinds))} distributions, whose scores are not on one "
            "scale. Use one kind for all."
        )
    if len(widths := sorted({int(part.d) for part in parts})) > 1:
        raise InputError(f"The states have different numbers of features, {widths}. Give all the same.")
    if kinds == {"Poisson"}:
        return Emissions(shares, components=Components(np.array([copy(p.lambdas) for p in parts]), None))
    if kinds == {"Normal"}:
        means = np.array([copy(part.means) for part in parts])
        return Emissions(shares, components=Components(means, np.array(list(map(_covariance, parts)))))
    tables = list(map(_categories, parts))
    if len(sizes := sorted({table.shape[1] for table in tables})) > 1:
        raise InputError(f"The states have different numbers of categories, {sizes}. Pad them with zeros.")
    labels = joint_labels(sizes * widths[0], len(parts))
    return Emissions(shares @ np.array([joint(table) for table in tables]), labels)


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
    from pomegranate.distributions import Bernoulli, Categorical, Normal, Poisson

    if isinstance(distribution, Categorical | Bernoulli):
        return "Categorical"
    # LogNormal and StudentT derive from Normal, so only the class itself will do.
    return {Normal: "Normal", Poisson: "Poisson"}.get(type(distribution), "")


def _mixture(distribution: Any, state: int) -> tuple[Floats, list[Any]]:
    from pomegranate.gmm import GeneralMixtureModel

    is_mixture = isinstance(distribution, GeneralMixtureModel)
    parts = list(distribution.distributions) if is_mixture else [distribution]
    for part in parts:
        if not _kind(part):
            raise InputTypeError(
                f"State {state} is a {type(part).__name__}. Only Categorical, Bernoulli, Normal and Poisson "
                "states, and mixtures of them, can be read. Bin the data and fit Categorical states."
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
