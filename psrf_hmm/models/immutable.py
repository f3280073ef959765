"""The base class that makes the library's own models immutable."""

from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from psrf_hmm.arrays import frozen


class Immutable:
    """An object whose public attributes cannot be assigned, deleted or changed in place.

    A constructor stores its attributes with ``_set``, which keeps read-only copies of arrays and dicts, also
    inside tuples. Copying and unpickling go through ``_set`` too.
    """

    # Private tables that are stored as they are, because a kernel is compiled for writable, aligned arrays.
    _kernel_tables: ClassVar[tuple[str, ...]] = ()

    def _set(self, **attributes: Any) -> None:
        for name, value in attributes.items():
            vars(self)[name] = value if name in self._kernel_tables else _read_only_copy(value)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"Cannot set {name}: a model is immutable. Build a new one instead.")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"Cannot delete {name}: a model is immutable.")

    def __getstate__(self) -> dict[str, Any]:
        # A read-only view of a dict cannot be pickled.
        return {
            name: dict(value) if isinstance(value, MappingProxyType) else value
            for name, value in vars(self).items()
        }

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self._set(**attributes)


def _read_only_copy(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return frozen(value, value.dtype)
    if type(value) is dict:
        return MappingProxyType({key: _read_only_copy(entry) for key, entry in value.items()})
    if type(value) is tuple:
        return tuple(map(_read_only_copy, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):  # A NamedTuple.
        return value._make(map(_read_only_copy, value))
    return value
