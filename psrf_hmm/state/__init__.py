"""State functions: what you already know about the state, as a vector for each history."""

from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.stock.from_models import Belief, Predictions
from psrf_hmm.state.stock.inputs import Inputs, Lags
from psrf_hmm.state.stock.one_hot import Constant, LastSymbols, Partition, Position, RunLength
from psrf_hmm.state.stock.totals import Counts, RunningMean

__all__ = [
    "Belief",
    "Constant",
    "Counts",
    "Inputs",
    "Lags",
    "LastSymbols",
    "Partition",
    "Position",
    "Predictions",
    "RunLength",
    "RunningMean",
    "StateFunction",
]
