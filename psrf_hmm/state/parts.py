"""The parts of f: the groups of its entries that a reader knows by one name."""

from collections.abc import Iterator

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.sequences.ragged import offsets_of
from psrf_hmm.state.base import Combination, Product, StateFunction, Sum
from psrf_hmm.state.stock.counts import Counts
from psrf_hmm.state.stock.inputs import Inputs
from psrf_hmm.state.stock.one_hot import LastSymbols, Position, RunLength
from psrf_hmm.state.stock.partition import Partition


def part_names(f: StateFunction, columns: Indices) -> list[str]:
    """Return the part of f to which each of some entries belongs. A one-hot term is one part."""
    if isinstance(f, Sum):
        return [name for term, own in by_term(f, columns) for name in part_names(term, own)]
    if isinstance(f, Product):
        sides = (np.unique(own, return_inverse=True) for _, own in by_term(f, columns))
        left, right = (
            np.array(part_names(term, own), object)[places]
            for term, (own, places) in zip(f.terms, sides, strict=True)
        )
        return [f"{one} × {other}" for one, other in zip(left, right, strict=True)]
    if isinstance(f, Inputs):
        fields = f._fields()
        return [fields[place].name for place in np.searchsorted(f._starts, columns, side="right") - 1]
    if isinstance(f, LastSymbols):
        return [f"last {f.n} symbols" if f.n > 1 else "last symbol"] * len(columns)
    if isinstance(f, Position | RunLength | Partition):
        return [f._title() if isinstance(f, Partition) else f._counted] * len(columns)
    return f._names(columns)


def wholes(f: StateFunction) -> dict[str, str]:
    """Return the input or term behind each column of the trees' table, where one gives several columns."""
    if isinstance(f, Combination):
        return {column: whole for term in f.terms for column, whole in wholes(term).items()}
    if isinstance(f, Inputs):
        return {field.name: source.name for source in f._sources for field in source.fields()}
    if isinstance(f, LastSymbols) and f.n > 1:
        return dict.fromkeys(f._table_names(), part_names(f, np.arange(1))[0])
    if isinstance(f, Counts):
        whole = "counts of symbols" + ("" if f.decay is None else f", decay {f.decay:g}")
        return dict.fromkeys(f._names(np.arange(f._n_entries())), whole)
    return {}


def by_term(f: Combination, columns: Indices) -> Iterator[tuple[StateFunction, Indices]]:
    """Yield each term with its own entries. Those of a sum must be in increasing order."""
    if isinstance(f, Product):
        yield from zip(f.terms, np.divmod(columns, f.terms[1]._n_entries()), strict=True)
        return
    starts = offsets_of([term._n_entries() for term in f.terms])
    for term, start, stop in zip(f.terms, starts, starts[1:], strict=False):
        yield term, columns[(columns >= start) & (columns < stop)] - start
