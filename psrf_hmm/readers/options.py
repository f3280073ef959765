"""What a user says about a file."""

from dataclasses import dataclass
from typing import Any

from psrf_hmm.errors import InputError

FORMATS = ("auto", "tokens", "characters", "fasta", "spice", "long", "wide", "npy")
_LONG = ("auto", "long")
_CELLS = ("tokens", "characters")
_FORMATS_OF = {
    "id_column": (*_LONG, "wide"),
    "symbol_column": (*_LONG, *_CELLS),
    "order_column": _LONG,
    "date_format": _LONG,
    "columns": ("auto", "wide"),
    "header": (*_LONG, "wide", *_CELLS),
}


@dataclass(frozen=True)
class Options:
    """The options of ``read_sequences``, of which none may go unused."""

    format: str = "auto"
    id_column: Any = None
    symbol_column: Any = None
    order_column: Any = None
    columns: Any = None
    header: bool | None = None
    date_format: str | None = None
    missing: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise InputError(f"There is no format {self.format!r}. Give format= one of {', '.join(FORMATS)}.")
        if self.header is not None and not isinstance(self.header, bool):
            raise InputError(f"header= is {self.header!r}. Give True if a row names the columns, or False.")
        for name in self.for_tables:
            if self.format not in _FORMATS_OF[name]:
                raise InputError(f"{name}= has no meaning with format={self.format!r}. Leave one out.")
            if self.columns is not None and "wide" not in _FORMATS_OF[name]:
                raise InputError(f"columns= is for wide tables, and {name}= for long ones. Leave one out.")
        if self.format in _CELLS and self.for_tables == ["header"]:
            raise InputError("header= is for tables. Give symbol_column= too, or leave it out.")

    @property
    def for_tables(self) -> list[str]:
        """The options that were given and that only a table can have."""
        return [name for name in _FORMATS_OF if getattr(self, name) is not None]
