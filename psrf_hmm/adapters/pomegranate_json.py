"""Reading the JSON of pomegranate 0.x, without that library, whose own loader can run code."""

import ast
import json
from collections.abc import Callable, Hashable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from psrf_hmm.adapters.exchange import Emissions, Importer
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.alphabet import sorted_labels

# Keys are saved as strings, and the dtype's name, less "numpy." and any size, says what they were.
_LABEL_TYPES: dict[str, Callable[[str], Hashable]] = {
    **dict.fromkeys(["str", "unicode", "string"], str),
    **dict.fromkeys(["int", "uint", "intc", "uintc", "long", "ulong", "longlong", "ulonglong"], int),
    **dict.fromkeys(["float", "longdouble"], float),
    **dict.fromkeys(["bool", "bytes", "tuple"], ast.literal_eval),  # It reads literals, and calls nothing.
}


def read_legacy_json(path: str | PathLike[str], importer: Importer) -> tuple[Floats, Emissions]:
    """Return the moves and the emissions in a file that ``HiddenMarkovModel.to_json`` wrote."""
    try:
        saved = json.loads(Path(path).read_bytes())
        n, tables = len(saved["states"]), list(map(_read_table, saved["states"][: saved["silent_index"]]))
        found = list(dict.fromkeys(label for table in tables for label in table))
        labels = sorted_labels(found) if importer.alphabet is None else list(importer.alphabet)
        if missing := set(found) - set(labels):
            raise InputError(f"The model emits {missing.pop()!r}. Add it to ", Argument("alphabet"), ".")
        check_memory(48 * n * (n + len(labels)), "The model", "Use one with fewer states.")
        emitted, edges = [[table.get(label, 0.0) for label in labels] for table in tables], np.zeros((n, n))
        for source, target, probability, *_ in saved["edges"]:
            edges[source, target] += probability
        k, silent = len(tables), range(len(tables), n)
        start, end = (k + silent.index(saved[key]) for key in ("start_index", "end_index"))
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole pomegranate 0.x model ({type(error).__name__}: {error}). "
            "Give a file that holds the result of HiddenMarkovModel.to_json()."
        ) from error
    edges[end, end] = 1.0  # So that every row is a distribution.
    moves = _without_silent_states(importer.rows(edges, "edges"), k, start, end)
    return moves, Emissions(importer.rows(emitted, "the emissions"), labels)


def _read_table(state: Any) -> dict[Any, float]:
    name, distribution = state["name"], state["distribution"]
    if distribution["name"] != "DiscreteDistribution":
        raise InputError(
            f"State {name!r} is a {distribution['name']}. Bin the data, and fit discrete states."
        )
    if state["weight"] != 1:
        raise InputError(f"State {name!r} has weight {state['weight']}, which scales scores. Set it to 1.")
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
