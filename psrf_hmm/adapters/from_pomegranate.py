"""Reading a pomegranate model. Only attributes are read: a call of its methods would change it."""

import math
from collections.abc import Hashable, Sequence
from os import PathLike
from typing import Any

import numpy as np

from psrf_hmm.adapters import require_pomegranate
from psrf_hmm.adapters.exchange import DROP_ENDS, Emissions, Importer
from psrf_hmm.adapters.pomegranate_json import read_legacy_json
from psrf_hmm.adapters.pomegranate_states import copy, joint, joint_labels, read_emissions
from psrf_hmm.arrays import Flags, Floats
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.limits import check_memory
from psrf_hmm.models.parameters import ROUNDING, precision_of
from psrf_hmm.sequences.bins import Bins

_ROW_TOLERANCE = 1e-4  # Fitting sums emission counts in float32, whatever the model's type.
_INERTIA = "A model fitted with inertia has such rows, because pomegranate averages their logarithms."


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
        The model is left untouched, and docs/ecosystem.md lists the states that it may have. A path names a
        JSON file from pomegranate 0.x, which is read without that library and may have silent states.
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
        importer = Importer(alphabet, bins, drop_ends, normalize, ROUNDING, "Every state needs edges out.")
        return importer.model(*read_legacy_json(model, importer), precision_of())
    require_pomegranate()
    from pomegranate.hmm import DenseHMM, SparseHMM
    from pomegranate.markov_chain import MarkovChain

    importer = Importer(alphabet, bins, drop_ends, normalize, _ROW_TOLERANCE, _INERTIA)
    if isinstance(model, MarkovChain):
        moves, emissions = _read_markov_chain(model.distributions, importer)
    elif isinstance(model, DenseHMM | SparseHMM):
        emissions = read_emissions(model.distributions, importer)
        moves = _checked(_read_moves(model, isinstance(model, DenseHMM)), importer)
    else:
        raise InputTypeError(
            f"from_pomegranate takes a DenseHMM, SparseHMM or MarkovChain object or a path, and got "
            f"{type(model).__name__}. For an hmmlearn model use from_hmmlearn, and for plain arrays use HMM."
        )
    # Each distribution also has a float32 parameter that only tracks the device.
    named = (pair for state in model.distributions for pair in state.named_parameters())
    tensors = (tensor for name, tensor in named if not name.endswith("_device"))
    return importer.model(moves, emissions, precision_of(getattr(model, "edges", None), *tensors))


def _read_moves(model: Any, is_dense: bool) -> Floats:
    """Return the edges in plain probabilities, with a last row for the starts and column for the ends."""
    k = len(model.distributions)
    moves = np.zeros((k + 1, k + 1))
    moves[k, :k], moves[:k, :k] = 1 / k, is_dense / k
    parts = {"starts": moves[k, :k], "ends": moves[:k, k]} | ({"edges": moves[:k, :k]} if is_dense else {})
    for name, part in parts.items():
        if (logs := getattr(model, name)) is not None:
            if logs.shape != part.shape:
                raise InputError(f"{name} has shape {tuple(logs.shape)}, for {k} states. Set it again.")
            part[:] = np.exp(copy(logs))
    if is_dense:
        return moves
    if model.edges is None:
        raise InputError("This SparseHMM has no edges. Add them first.")
    if not isinstance(model.edges, list):  # An edge that is listed twice counts twice.
        pairs = model._edge_idx_starts.tolist(), model._edge_idx_ends.tolist()
        np.add.at(moves, pairs, np.exp(copy(model._edge_log_probs)))
        return moves
    # Until its first use, the model holds the triples that add_edge was given.
    places = {state: place for place, state in enumerate(model.distributions)} | {
        model.start: k,
        model.end: k,
    }
    moves[k] *= all(source is not model.start for source, _, _ in model.edges)
    for source, target, probability in model.edges:
        if source not in places or target not in places:
            raise InputError("An edge joins a distribution that is not in the model. Add it to the model.")
        moves[places[source], places[target]] += float(probability)
    return moves


def _checked(moves: Floats, importer: Importer) -> Floats:
    """Return moves whose rows sum to 1, without the ends if those are only a factor on every score."""
    # pomegranate fills the entries that were never set from uninitialised memory, which can hold NaN.
    known = np.where(np.isnan(moves), 0.0, moves)
    is_complete = _is_one(known[:, :-1].sum(axis=1)) | _is_one(known.sum(axis=1))
    moves, k = np.where(is_complete[:, None], known, moves), len(moves) - 1
    start, moving, ends = importer.rows(moves[k, :k], "starts", (k,)), moves[:k, :k].sum(axis=1), moves[:k, k]
    # pomegranate gives a model without ends 1/k for each on first use. Such a model is still endless.
    is_default = np.isclose(ends[0], 1 / k) and not _is_one(moving + ends).all()
    is_factor = is_default or abs(moving - 1).max() <= abs(moving + ends - 1).max()
    if (is_factor and np.allclose(ends, ends[0], 1e-6, 0)) or (importer.drop_ends and _is_one(moving).all()):
        return np.vstack([importer.rows(moves[:k, :k], "edges"), start])
    hint = " If the edges alone sum to 1 and the process never ends, pass ", DROP_ENDS, "."
    edges = importer.rows(moves[:k], "edges and ends", (k, k + 1), *hint)
    return np.vstack([edges, np.append(start, 0.0)])


def _is_one(sums: Floats) -> Flags:
    return np.abs(sums - 1) <= _ROW_TOLERANCE


def _read_markov_chain(parts: Any, importer: Importer) -> tuple[Floats, Emissions]:
    """Return a ``MarkovChain`` of order k as an HMM that has a state for each string of 1 to k symbols.

    The states go by length and then in counting order. Each emits its own last symbol.
    """
    if not parts or any(part.probs is None for part in parts):
        raise InputError("This MarkovChain has no probabilities. Fit it first, or give its distributions.")
    factors = [[copy(table) for table in part.probs] for part in parts]
    sizes, order = [table.shape[-1] for table in factors[-1]], len(factors) - 1
    # A Categorical is as wide as its widest feature.
    factors[0] = [row[:size] for row, size in zip(factors[0], sizes, strict=False)]
    for length, features in enumerate(factors):
        if [table.shape for table in features] != [(size,) * (length + 1) for size in sizes]:
            raise InputError("The chain's tables differ in their categories. Build it with n_categories.")
    n = math.prod(sizes)
    n_states = sum(n**length for length in range(1, order + 1))
    check_memory(64 * n_states**2, f"A chain of order {order} on {n} symbols", "Lower it, or fit an NGram.")
    labels, moves = joint_labels(sizes, 1), np.zeros((n_states + 1, n_states))
    firsts = np.cumsum([-1, *n ** np.arange(order)])  # The empty string is the start, in the last row.
    for length, features in enumerate(factors):
        table = importer.rows(joint(features).reshape(-1, n), f"distributions[{length}]")
        if order == 0:
            return np.ones((2, 1)), Emissions(table, labels)
        contexts, kept = np.arange(len(table))[:, None], min(length + 1, order)
        moves[firsts[length] + contexts, firsts[kept] + (contexts * n + np.arange(n)) % n**kept] = table
    return moves, Emissions(np.tile(np.eye(n), (n_states // n, 1)), labels)
