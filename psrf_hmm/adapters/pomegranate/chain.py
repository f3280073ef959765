"""Reading a pomegranate ``MarkovChain`` as an HMM whose hidden state is the last few symbols."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from psrf_hmm.adapters.parameters import Parameters
from psrf_hmm.adapters.pomegranate.states import copy, joint, joint_labels
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.limits import check_memory


def read_markov_chain(model: Any, checked: Callable[[Floats, str], Floats]) -> tuple[Parameters, list[Any]]:
    """Return the HMM and its labels.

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
        return Parameters(np.ones(1), np.ones((1, 1)), tables[0]), labels
    firsts = np.cumsum([0, *map(len, tables[1:])])
    transitions = np.zeros((n_states, n_states))
    for length, table in enumerate(tables[1:], 1):
        contexts, kept = np.arange(len(table))[:, None], min(length + 1, order)
        successors = (contexts * n_symbols + np.arange(n_symbols)) % n_symbols**kept
        transitions[firsts[length - 1] + contexts, firsts[kept - 1] + successors] = table
    start = np.pad(tables[0][0], (0, n_states - n_symbols))
    return Parameters(start, transitions, np.tile(np.eye(n_symbols), (n_states // n_symbols, 1))), labels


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
