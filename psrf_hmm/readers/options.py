"""The options that say how a file of sequences is laid out."""

from dataclasses import dataclass, replace
from typing import Any

from psrf_hmm.errors import Argument, InputError, Part

FORMATS = ("auto", "tokens", "characters", "fasta", "fastq", "spice", "long", "wide", "spells", "xes", "npy")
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

_LONG = ("auto", "long", "xes")
_CELLS = ("tokens", "characters")
_FORMATS_OF = {
    "id_column": (*_LONG, "wide", "spells"),
    "symbol_column": (*_LONG, "spells", *_CELLS),
    "order_column": _LONG,
    "action_column": _LONG,
    "date_format": _LONG,
    "weight_column": (*_LONG, "wide", "spells", *_CELLS),
    "input_columns": (*_LONG, "wide", "spells", *_CELLS),
    "attribute_columns": (*_LONG, "wide", "spells", *_CELLS),
    "columns": ("auto", "wide", "spells"),
    "header": ("auto", "long", "wide", "spells", *_CELLS),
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
    separator: str | None = None
    weight_column: Any = None
    input_columns: Any = None
    attribute_columns: Any = None
    action_column: Any = None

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
        if self.separator is not None:
            self._check_separator()
        for name in self.for_layout:
            if self.format not in _FORMATS_OF[name]:
                raise InputError(
                    Argument(name, ...),
                    " has no meaning with ",
                    Argument("format", self.format),
                    ". Leave one out.",
                )
            if self.columns is not None and self.format != "spells" and "wide" not in _FORMATS_OF[name]:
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

    def _check_separator(self) -> None:
        if not isinstance(self.separator, str) or not self.separator or set(self.separator) & set("\r\n"):
            raise InputError(
                Argument("separator"),
                f" is {self.separator!r}. Give the text between two steps, such as '>'.",
            )
        others = [Argument(name, ...) for name in self.for_layout if "tokens" not in _FORMATS_OF[name]]
        if self.format not in ("auto", "tokens"):
            others.append(Argument("format", self.format))
        if others:
            raise InputError(
                Argument("separator", ...),
                " splits a line or a cell that holds a whole sequence, and has no meaning with ",
                others[0],
                ". Leave one out. What separates a table's cells is found without it.",
            )

    def for_cells(self) -> "Options":
        """Return the options for a table, in which a separator means that a cell holds a sequence."""
        return self if self.separator is None else replace(self, format="tokens")

    @property
    def keeps_columns(self) -> bool:
        """Whether any column is to be kept as an input or an attribute."""
        return self.input_columns is not None or self.attribute_columns is not None

    @property
    def for_layout(self) -> list[str]:
        """``for_tables`` without ``date_format``, if that may be for a column that is kept."""
        return [name for name in self.for_tables if name != "date_format" or not self.keeps_columns]

    @property
    def for_tables(self) -> list[str]:
        """The options that were given and that only a table can have."""
        return [name for name in _FORMATS_OF if getattr(self, name) is not None]
