"""The stock functions from which ``f="auto"`` is built."""

from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.stock.one_hot import LastSymbols, Position, RunLength


def stock_terms(sequences: Sequences) -> dict[str, StateFunction]:
    """Return the stock functions that suit these sequences, by name. They are not bound yet."""
    return {"recent symbols": LastSymbols(3), "position": Position(), "run length": RunLength()}
