"""What state functions need of a model, stated here so that they need not import one."""

from typing import Any, Protocol

from psrf_hmm.arrays import Floats


class Linear(Protocol):
    """A prefix has probability ``start @ operators[x1] @ ... @ operators[xn] @ mass``."""

    @property
    def start(self) -> Floats: ...
    @property
    def operators(self) -> Floats: ...
    @property
    def mass(self) -> Floats: ...


class Model(Protocol):
    """The part of ``SequenceModel`` that ``Predictions`` and ``Belief`` use."""

    @property
    def alphabet_(self) -> Any: ...
    def initial_state(self) -> Any: ...
    def next_distribution(self, state: Any) -> Floats: ...
    def advance(self, state: Any, symbol: Any) -> Any: ...
    def _linear_form(self) -> Linear | None: ...
