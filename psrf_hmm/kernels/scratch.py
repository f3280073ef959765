"""Scratch arrays that outlive a call. A new array of a megabyte costs more in page faults than its use."""

from math import prod

from psrf_hmm.arrays import Floats
from psrf_hmm.kernels.simd.rows import zero_rows

_MOST_KEPT = 2**22  # numbers in one array
_IDLE: list["Scratch"] = []


class Scratch:
    """Aligned arrays by name, which hold whatever their last user left. ``with Scratch.lent()`` gives one."""

    def __init__(self) -> None:
        self._cells: dict[str, Floats] = {}

    @staticmethod
    def lent() -> "Scratch":
        try:
            return _IDLE.pop()
        except IndexError:
            return Scratch()

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, *_: object) -> None:
        _IDLE.append(self)

    def array(self, name: str, *shape: int) -> Floats:
        size, cells = prod(shape), self._cells.get(name)
        if cells is None or len(cells) < size:
            cells = zero_rows(1, size)[0]
            if size <= _MOST_KEPT:
                self._cells[name] = cells
        return cells[:size].reshape(shape)
