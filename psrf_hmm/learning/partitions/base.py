"""What a learner may ask of data in partitions. Data in memory is one, so it takes the same steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from psrf_hmm.arrays import Floats
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences

Result = TypeVar("Result")
# Called as ``Partitions.reduce`` is, but its function gets what was built from each partition.
Reducer = Callable[..., Any]


class Partition(NamedTuple):
    """Whole sequences and their weights. ``position`` is how many positions come before them in the data."""

    sequences: Sequences
    weights: Floats
    position: int


class Partitions(ABC):
    """Weighted sequences, of which the caller sees only what it reduces them to."""

    alphabet: Alphabet
    terminates: bool
    n_sequences: int
    n_positions: int

    @abstractmethod
    def reduce(
        self, function: Callable[..., Result], join: Callable[[list[Result]], Result], *arguments: Any
    ) -> Result:
        """Call ``function(partition, *arguments)`` on each, and join neighbours until one result is left."""

    @abstractmethod
    def prepared(self, build: Callable[..., Any], *arguments: Any) -> Reducer:
        """Prepare for many passes. ``build(partition, *arguments)`` is kept wherever there is room."""

    @property
    def blank(self) -> Sequences:
        """No sequences, with the alphabet and ``terminates`` of these."""
        return Sequences([], [0], self.alphabet, self.terminates)


class OnePartition(Partitions):
    """Data in memory."""

    def __init__(self, sequences: Sequences, weights: Floats) -> None:
        self.sequences, self.weights = sequences, weights
        self.alphabet, self.terminates = sequences.alphabet, bool(sequences.terminates)
        self.n_sequences, self.n_positions = len(sequences), sequences.n_positions

    def reduce(
        self, function: Callable[..., Result], join: Callable[[list[Result]], Result], *arguments: Any
    ) -> Result:
        return function(Partition(self.sequences, self.weights, 0), *arguments)

    def prepared(self, build: Callable[..., Any], *arguments: Any) -> Reducer:
        built = build(Partition(self.sequences, self.weights, 0), *arguments)
        return lambda function, join, *more: function(built, *more)
