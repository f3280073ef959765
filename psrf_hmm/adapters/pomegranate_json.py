"""Reading the JSON of pomegranate 0.x, without that library, whose own loader can run code."""

import ast
import json
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.adapters.exchange import as_distributions, without_ends
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.limits import check_memory
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.parameters import ROUNDING
from psrf_hmm.sequences.alphabet import sorted_labels

# Keys are saved as strings, and the dtype's name, less "numpy." and any size, says what they were.
_LABEL_TYPES: dict[str, Callable[[str], Hashable]] = {
    **dict.fromkeys(["str", "unicode", "string"], str),
    **dict.fromkeys(["int", "uint", "intc", "uintc", "long", "ulong", "longlong", "ulonglong"], int),
    **dict.fromkeys(["float", "longdouble"], float),
    **dict.fromkeys(["bool", "bytes", "tuple"], ast.literal_eval),  # It reads literals, and calls nothing.
}


class _Graph(NamedTuple):
    """The saved model. Its first ``len(emissions)`` states emit, and the others are silent."""

    labels: list[Any]
    emissions: Floats
    edges: Floats
    start: int
    end: int


def read_legacy_json(
    path: str | PathLike[str], alphabet: Sequence[Hashable] | None, drop_ends: bool, normalize: bool
) -> HMM:
    """Return the HMM in a file written by ``HiddenMarkovModel.to_json``, with silent states summed out."""
    try:
        graph = _parse(json.loads(Path(path).read_bytes()), alphabet)
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole pomegranate 0.x model ({type(error).__name__}: {error}). "
            "Give a file that holds the result of HiddenMarkovModel.to_json()."
        ) from error
    remedy = "Give every state edges out and, unless it is silent, emissions."
    checked = partial(as_distributions, tolerance=ROUNDING, normalize=normalize, remedy=remedy)
    emissions = checked(graph.emissions, "the emissions")
    terminates = graph.edges[:, graph.end].any()
    graph.edges[graph.end, graph.end] = 1.0  # So that every row is a distribution.
    edges = checked(graph.edges, "edges")
    moves = _without_silent_states(edges, len(emissions), graph.start, graph.end)
    if terminates and not drop_ends:
        return HMM(moves[-1, :-1], moves[:-1, :-1], emissions, graph.labels, moves[:-1, -1], moves[-1, -1])
    moves = without_ends(moves[:, :-1])
    return HMM(moves[-1], moves[:-1], emissions, graph.labels)


def _parse(saved: Any, alphabet: Sequence[Hashable] | None) -> _Graph:
    states, n_emitting = saved["states"], saved["silent_index"]
    tables = [_read_table(state) for state in states[:n_emitting]]
    found = list(dict.fromkeys(label for table in tables for label in table))
    labels = sorted_labels(found) if alphabet is None else list(alphabet)
    if missing := set(found) - set(labels):
        raise InputError(
            f"The model emits {missing.pop()!r}, which ",
            Argument("alphabet"),
            " lacks. Add it, or omit ",
            Argument("alphabet"),
            ".",
        )
    check_memory(48 * len(states) * (len(states) + len(labels)), "The model", "Use one with fewer states.")
    emissions = np.array([[table.get(label, 0.0) for label in labels] for table in tables], np.float64)
    edges = np.zeros((len(states), len(states)))
    for source, target, probability, *_ in saved["edges"]:
        edges[source, target] += probability
    silent = range(n_emitting, len(states))
    start, end = (n_emitting + silent.index(saved[key]) for key in ("start_index", "end_index"))
    return _Graph(labels, emissions, edges, start, end)


def _read_table(state: Any) -> dict[Any, float]:
    name, distribution = state["name"], state["distribution"]
    if distribution["name"] != "DiscreteDistribution":
        raise InputError(
            f"State {name!r} is a {distribution['name']}, and only a DiscreteDistribution emits symbols "
            "from an alphabet. Bin or number the observations, and fit again."
        )
    if state["weight"] != 1:
        raise InputError(
            f"State {name!r} has weight {state['weight']}, which scales its scores. Set it to 1."
        )
    dtype = distribution.get("dtype", "str").removeprefix("numpy.").rstrip("_0123456789")
    table = distribution["parameters"][0].items()
    try:
        return {_LABEL_TYPES[dtype](key): value for key, value in table}
    except (KeyError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        raise InputError(
            f"The labels of state {name!r} cannot be read as their dtype, {distribution['dtype']!r}. Only "
            "text, bytes, numbers, booleans and tuples of those can. To read them as text, change each "
            'dtype in the file to "str".'
        ) from None


def _without_silent_states(edges: Floats, n_emitting: int, start: int, end: int) -> Floats:
    """Return the chance of each emitting state, then the end, from each emitting state, then the start."""
    stops = [*range(n_emitting), end]
    silent = [state for state in range(n_emitting, len(edges)) if state != end]
    loops = edges[np.ix_(silent, silent)]
    if np.abs(np.linalg.eigvals(loops)).max() > 1 - 1e-12:
        raise InputError("Some silent states form a loop with no way out. Give one of them an edge out.")
    exits = np.linalg.solve(np.eye(len(silent)) - loops, edges[np.ix_(silent, stops)])
    sources = [*range(n_emitting), start]
    return np.maximum(edges[np.ix_(sources, stops)] + edges[np.ix_(sources, silent)] @ exits, 0.0)
