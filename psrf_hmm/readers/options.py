"""The options that say how a file of sequences is laid out."""

from dataclasses import dataclass
from typing import Any

from psrf_hmm.errors import Argument, InputError, Part

FORMATS = ("auto", "tokens", "characters", "fasta", "spice", "long", "wide", "npy")
# Parts of messages that several readers share.
FORMAT = Argument("format", ...)
TOKENS_OR_CHARACTERS: tuple[Part, ...] = (
    Argument("format", "tokens"),
    " or ",
    Argument("format", "characters"),
)
LOG_COLUMNS: tuple[Part, ...] = (
    Argument("id_column", ...),
    ", ",
    Argument("symbol_column", ...),
    " and ",
    Argument("order_column", ...),
)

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
    """The options of ``read_sequences``. One that would have no effect is refused."""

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
            raise InputError(
                f"There is no format {self.format!r}. Give ",
                FORMAT,
                f" one of {', '.join(FORMATS)}.",
            )
        if self.header is not None and not isinstance(self.header, bool):
            raise InputError(
                Argument("header", ...),
                f" is {self.header!r}. Give True if a row names the columns, or False.",
            )
        for name in self.for_tables:
            if self.format not in _FORMATS_OF[name]:
                raise InputError(
                    Argument(name, ...),
                    " has no meaning with ",
                    Argument("format", self.format),
                    ". Leave one out.",
                )
            if self.columns is not None and "wide" not in _FORMATS_OF[name]:
                raise InputError(
                    Argument("columns", ...),
                    " is for wide tables, and ",
                    Argument(name, ...),
                    " for long ones. Leave one out.",
                )
        if self.format in _CELLS and self.for_tables == ["header"]:
            raise InputError(
                Argument("header", ...),
                " is for tables. Give ",
                Argument("symbol_column", ...),
                " too, or leave it out.",
            )

    @property
    def for_tables(self) -> list[str]:
        """The options that were given and that only a table can have."""
        return [name for name in _FORMATS_OF if getattr(self, name) is not None]
