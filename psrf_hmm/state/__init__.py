"""State functions: what you already know about the state, as a vector for each history."""

from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.from_models import Belief, Predictions
from psrf_hmm.state.one_hot import Constant, LastSymbols, Position, RunLength
from psrf_hmm.state.partition import Partition
from psrf_hmm.state.running_mean import RunningMean

__all__ = [
    "Belief",
    "Constant",
    "LastSymbols",
    "Partition",
    "Position",
    "Predictions",
    "RunLength",
    "RunningMean",
    "StateFunction",
]
