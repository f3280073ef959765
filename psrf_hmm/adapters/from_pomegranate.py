"""Reading a pomegranate 1.x model.

Only attributes are read. Calling the model's methods, even ``log_probability``, would change it.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.adapters import require_pomegranate
from psrf_hmm.adapters.exchange import (
    Emissions,
    as_distributions,
    check_shape,
    imported,
    refuse_bins,
    without_ends,
)
from psrf_hmm.adapters.pomegranate_json import read_legacy_json
from psrf_hmm.adapters.pomegranate_states import copy, joint, joint_labels, read_emissions
from psrf_hmm.arrays import Flags, Floats
from psrf_hmm.errors import Argument, InputError, InputTypeError
from psrf_hmm.limits import check_memory
from psrf_hmm.models.parameters import precision_of
from psrf_hmm.sequences.bins import Bins

_ROW_TOLERANCE = 1e-4  # Fitting sums emission counts in float32, whatever the model's type.
_REBUILD = (
    "Build the model from full matrices. If it was fitted, start from random positive probabilities, or use "
    "PomegranateEM: blank Categorical distributions often fit to NaN."
)
_INERTIA = "A model fitted with inertia has such rows, because pomegranate averages their logarithms."


class _Chain(NamedTuple):
    """The hidden chain as pomegranate holds it, in plain probabilities. Missing ends are zeros."""

    start: Floats
    edges: Floats
    ends: Floats


def from_pomegranate(
    model: Any,
    alphabet: Sequence[Hashable] | None = None,
    bins: Bins | None = None,
    *,
    drop_ends: bool = False,
    normalize: bool = False,
) -> Any:
    """Copy a pomegranate model into an ``HMM`` or, if it emits numbers, a ``VectorHMM``.

    Parameters
    ----------
    model : DenseHMM, SparseHMM, MarkovChain or path
        The model is left untouched. ``Categorical`` and ``Bernoulli`` states give an ``HMM``. ``Normal``,
        ``Poisson``, ``Gamma``, ``Exponential``, ``LogNormal`` and ``StudentT`` states, and
        ``IndependentComponents``, give a ``VectorHMM``. A path names a JSON file from pomegranate 0.x, which
        is read without that library and may have silent states.
    alphabet : sequence of n_symbols labels, optional
        The label of each symbol. The default is 0, 1, 2, ..., tuples of those for several features, or
        each bin's range as text. A JSON file has its own labels, and this gives their order.
    bins : int, edges, or a list with one of those or None for each feature
        Turns a model of numbers into one of symbols, as ``VectorHMM.binned`` does. Any ends are kept.
    drop_ends : bool, default False
        Discard the ends and rescale the edges, which gives a different, endless model. It suits a model
        that was fitted on windows of a longer process, and so learned to end at the windows' length. A
        ``VectorHMM`` never ends, so a fitted model of numbers needs this or ``bins``.
    normalize : bool, default False
        Rescale rows that miss 1 by more than rounding error, and make rows of zeros uniform, with a
        warning. By default both are refused. A model fitted with ``inertia`` needs it, and its scores
        then differ from pomegranate's.

    Returns
    -------
    HMM or VectorHMM
        Terminating if each state's edges and end sum to 1, as they do after ``fit``. Endless if the edges
        alone sum to 1 and the ends are missing or all equal, and for a ``MarkovChain``. With ``bins`` it
        is a ``BinnedHMM``, whose ``discretize`` bins raw data.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> from pomegranate.distributions import Categorical
    >>> from pomegranate.hmm import DenseHMM
    >>> states = [Categorical([[0.5, 0.4, 0.1]]), Categorical([[0.1, 0.3, 0.6]])]
    >>> model = DenseHMM(states, edges=[[0.63, 0.27], [0.14, 0.56]], starts=[0.6, 0.4], ends=[0.1, 0.3])
    >>> ph.from_pomegranate(model).terminates_
    True
    >>> ph.from_pomegranate(model, drop_ends=True).predict_next([0]).round(3)
    array([0.356, 0.364, 0.279])
    """
    if isinstance(model, str | PathLike):
        refuse_bins(bins)
        return read_legacy_json(model, alphabet, drop_ends, normalize)
    require_pomegranate()
    from pomegranate.hmm import DenseHMM, SparseHMM
    from pomegranate.markov_chain import MarkovChain

    checked = partial(as_distributions, tolerance=_ROW_TOLERANCE, normalize=normalize, remedy=_REBUILD)
    if isinstance(model, MarkovChain):
        chain, emissions = _read_markov_chain(model, checked)
    elif isinstance(model, DenseHMM | SparseHMM):
        emissions = read_emissions(model.distributions, checked)
        chain = _read_chain(model, drop_ends, checked)
    else:
        raise InputTypeError(
            f"from_pomegranate takes a DenseHMM, SparseHMM or MarkovChain object or a path, and got "
            f"{type(model).__name__}. For an hmmlearn model use from_hmmlearn, and for plain arrays use HMM."
        )
    # Each distribution also has a float32 parameter that only tracks the device.
    tensors = (
        tensor
        for state in model.distributions
        for name, tensor in state.named_parameters()
        if not name.endswith("_device")
    )
    return imported(chain, emissions, alphabet, bins, precision_of(getattr(model, "edges", None), *tensors))


def _read_chain(
    model: Any, drop_ends: bool, checked: Callable[..., Floats]
) -> tuple[Floats, Floats, Floats | None]:
    """Return the start, the transitions and, if the process terminates, the ends."""
    chain = _without_stray_nans(_read_arrays(model))
    start = checked(chain.start, "starts", cause=_INERTIA)
    if _is_endless(chain) or (drop_ends and _is_one(chain.edges.sum(axis=1)).all()):
        return start, checked(chain.edges, "edges", cause=_INERTIA), None
    moves = checked(
        np.column_stack([chain.edges, chain.ends]),
        "edges, with its entry of ends,",
        other_way=(
            ", or ",
            Argument("drop_ends", True),
            " if the edges alone sum to 1 and the process never ends",
        ),
        cause=_INERTIA,
    )
    edges, ends = moves[:, :-1], moves[:, -1]
    return (start, without_ends(edges), None) if drop_ends else (start, edges, ends)


def _is_one(sums: Floats) -> Flags:
    return np.abs(sums - 1) <= _ROW_TOLERANCE


def _is_endless(chain: _Chain) -> bool:
    """Whether the ends are only a constant factor on every score, and no part of the process."""
    moving, ends = chain.edges.sum(axis=1), chain.ends
    if not np.allclose(ends, ends[0], rtol=1e-6, atol=0):
        return False
    # pomegranate gives a model without ends 1/n for each on first use. Such a model is still endless.
    if np.isclose(ends[0], 1 / len(ends)) and not _is_one(moving + ends).all():
        return True
    return bool(np.abs(moving - 1).max() <= np.abs(moving + ends - 1).max())


def _without_stray_nans(chain: _Chain) -> _Chain:
    """Read NaN as 0 in rows that are complete without it.

    pomegranate fills the entries that were never set from uninitialised memory, which can hold NaN.
    """
    start, edges, ends = (np.where(np.isnan(values), 0.0, values) for values in chain)
    complete = _is_one(edges.sum(axis=1)) | _is_one(edges.sum(axis=1) + ends)
    return _Chain(
        start if _is_one(start.sum()) else chain.start,
        np.where(complete[:, None], edges, chain.edges),
        np.where(complete, ends, chain.ends),
    )


def _read_arrays(model: Any) -> _Chain:
    from pomegranate.hmm import DenseHMM

    k = len(model.distributions)

    def read(name: str, default: Floats) -> Floats:
        values = default if getattr(model, name) is None else np.exp(copy(getattr(model, name)))
        check_shape(values, default.shape, name)
        return values

    chain = _Chain(read("starts", np.full(k, 1 / k)), np.zeros((k, k)), read("ends", np.zeros(k)))
    if isinstance(model, DenseHMM):
        return chain._replace(edges=read("edges", np.full((k, k), 1 / k)))
    if model.edges is None:
        raise InputError("This SparseHMM has no edges. Add them first.")
    if isinstance(model.edges, list):
        return _read_edge_list(model, chain)
    pairs = (model._edge_idx_starts.tolist(), model._edge_idx_ends.tolist())
    np.add.at(chain.edges, pairs, np.exp(copy(model._edge_log_probs)))  # An edge listed twice counts twice.
    return chain


def _read_edge_list(model: Any, chain: _Chain) -> _Chain:
    """Fill ``chain`` from the triples that ``add_edge`` leaves in a ``SparseHMM`` until its first use."""
    states = list(model.distributions)

    def number(distribution: Any) -> int:
        if distribution not in states:
            raise InputError("An edge joins a distribution that is not in the model. Add it to the model.")
        return states.index(distribution)

    if model.starts is None and any(source is model.start for source, _, _ in model.edges):
        chain.start[:] = 0.0
    for source, target, probability in model.edges:
        if source is model.start:
            chain.start[number(target)] = probability
        elif target is model.end:
            chain.ends[number(source)] = probability
        else:
            chain.edges[number(source), number(target)] += probability
    return chain


def _read_markov_chain(
    model: Any, checked: Callable[..., Floats]
) -> tuple[tuple[Floats, Floats, Floats | None], Emissions]:
    """Return a ``MarkovChain`` as an HMM whose hidden state is the last few symbols.

    A chain of order k has a state for each string of 1 to k symbols, by length and then in counting order.
    A state emits its own last symbol.
    """
    if not model.distributions or any(part.probs is None for part in model.distributions):
        raise InputError("This MarkovChain has no probabilities. Fit it first, or give its distributions.")
    factors = [[copy(table) for table in part.probs] for part in model.distributions]
    sizes, order = _sizes(factors), len(factors) - 1
    n_symbols = math.prod(sizes)
    n_states = sum(n_symbols**length for length in range(1, order + 1))
    check_memory(
        64 * n_states**2,
        f"An HMM for a chain of order {order} on {n_symbols} symbols",
        "Lower the order, or fit NGram on the data.",
    )
    labels = joint_labels(sizes, 1)
    tables = [
        checked(joint(features).reshape(-1, n_symbols), f"distributions[{length}]")
        for length, features in enumerate(factors)
    ]
    if order == 0:
        return (np.ones(1), np.ones((1, 1)), None), Emissions(tables[0], labels)
    firsts = np.cumsum([0, *map(len, tables[1:])])
    transitions = np.zeros((n_states, n_states))
    for length, table in enumerate(tables[1:], 1):
        contexts, kept = np.arange(len(table))[:, None], min(length + 1, order)
        successors = (contexts * n_symbols + np.arange(n_symbols)) % n_symbols**kept
        transitions[firsts[length - 1] + contexts, firsts[kept - 1] + successors] = table
    start = np.pad(tables[0][0], (0, n_states - n_symbols))
    return (start, transitions, None), Emissions(
        np.tile(np.eye(n_symbols), (n_states // n_symbols, 1)), labels
    )


def _sizes(factors: list[list[Floats]]) -> list[int]:
    """Return each feature's number of categories, cutting the first table's padding off."""
    sizes = [table.shape[-1] for table in factors[-1]]
    # A Categorical is as wide as its widest feature.
    if len(factors[0]) == len(sizes):
        factors[0] = [
            row if row[size:].any() else row[:size] for row, size in zip(factors[0], sizes, strict=True)
        ]
    for length, features in enumerate(factors):
        shapes, wanted = [table.shape for table in features], [(size,) * (length + 1) for size in sizes]
        if shapes != wanted:
            raise InputError(
                f"distributions[{length}] has tables of shapes {shapes}, and this chain needs {wanted}. "
                "Build the MarkovChain with n_categories, so that all its tables agree."
            )
    return sizes
