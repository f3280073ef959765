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
        self._last: dict[str, Floats] = {}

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
        last = self._last.get(name)
        if last is not None and last.shape == shape:
            return last
        size, cells = prod(shape), self._cells.get(name)
        if size > _MOST_KEPT:
            return zero_rows(1, size)[0, :size].reshape(shape)
        if cells is None or len(cells) < size:
            cells = self._cells[name] = zero_rows(1, size)[0]
        last = self._last[name] = cells[:size].reshape(shape)
        return last
