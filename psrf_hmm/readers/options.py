"""The options that say how a file is laid out, a model's memory of them, and messages that name them."""

import ast
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from psrf_hmm.errors import Argument, InputError, Part, warn
from psrf_hmm.readers.names import is_place, names_in, spelled
from psrf_hmm.sequences.ambiguity import is_log_header

FORMATS = ("auto", "tokens", "characters", "fasta", "fastq", "spice", "long", "wide", "spells", "xes", "npy")
EVIDENT = ("fasta", "fastq", "spice", "xes", "npy")  # A file shows these formats by itself.
_LONG = ("auto", "long", "xes")
_TABLES = (*_LONG, "wide", "spells", "tokens", "characters")
_FORMATS_OF = {
    "id_column": (*_LONG, "wide", "spells"),
    "symbol_column": (*_LONG, "spells", "tokens", "characters"),
    "order_column": _LONG,
    "action_column": _LONG,
    "weight_column": _TABLES,
    "input_columns": _TABLES,
    "attribute_columns": _TABLES,
    "category_columns": _TABLES,
    "columns": ("auto", "wide", "spells"),
    "header": tuple(name for name in _TABLES if name != "xes"),
}
_COLUMNS = [name for name in _FORMATS_OF if name != "header"]
_SPELLINGS = ("missing", "date_format", "decimal")
_OPTION = re.compile(r"""`([a-z_]+)=('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|True|False|0|)`""")


def worded(text: str) -> list[Part]:
    """Split a message at each option in backticks, such as `header=True`, for it may become a flag."""
    pieces = _OPTION.split(text)
    parts: list[Part] = [pieces[0]]
    for name, value, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        parts += [Argument(name, ast.literal_eval(value or "...")), after]
    return parts


def refusal(text: str) -> InputError:
    """Return the error for a message that names options."""
    return InputError(*worded(text))


def caution(text: str) -> None:
    """Warn with a message that names options."""
    warn(*worded(text))


@dataclass(frozen=True)
class Options:
    """The options of ``read_sequences``. One that would have no effect is refused.

    ``is_measured`` says that a row is a step and ``columns`` are its channels. Symbols get their time as an
    index if ``keeps_index``, and may lie outside a given alphabet if ``keeps_unknown``. ``memory`` is how a
    model's own file was read, and ``found`` is where the readers note what they settle on.
    """

    format: str = "auto"
    separator: str | None = None
    id_column: Any = None
    symbol_column: Any = None
    order_column: Any = None
    action_column: Any = None
    weight_column: Any = None
    input_columns: Any = None
    attribute_columns: Any = None
    category_columns: Any = None
    columns: Any = None
    header: bool | None = None
    date_format: str | None = None
    decimal: str | None = None
    missing: Collection[str] = ()
    is_measured: bool = False
    keeps_index: bool = False
    keeps_unknown: bool = False
    memory: dict[str, Any] = field(default_factory=dict)
    found: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise refusal(f"There is no format {self.format!r}. Give `format=` one of {', '.join(FORMATS)}.")
        if not isinstance(self.header, bool | None):
            raise refusal(f"`header=` is {self.header!r}. Give True if a row names the columns, or False.")
        if self.decimal not in (None, ".", ","):
            raise refusal(f"`decimal=` is {self.decimal!r}. Give '.' or ','.")
        if self.separator is not None:
            self._check_separator()
        for name in () if self.is_measured else self.for_tables:
            if self.format not in _FORMATS_OF[name]:
                raise refusal(f"`{name}=` has no meaning with `format={self.format!r}`. Leave one out.")
            if self.columns is not None and self.format != "spells" and "wide" not in _FORMATS_OF[name]:
                raise refusal(f"`columns=` is for wide tables, and `{name}=` for long ones. Leave one out.")
        if self.format in ("tokens", "characters") and self.for_tables == ["header"]:
            raise refusal("`header=` is for tables. Give `symbol_column=` too, or leave it out.")

    def _check_separator(self) -> None:
        if not isinstance(self.separator, str) or not self.separator or set(self.separator) & set("\r\n"):
            raise refusal(f"`separator=` is {self.separator!r}. Give the text between two steps, as '>'.")
        others = [f"`{name}=`" for name in self.for_tables if "tokens" not in _FORMATS_OF[name]]
        others += [f"`format={self.format!r}`"] * (self.format not in ("auto", "tokens"))
        if others:
            raise refusal(
                "`separator=` splits a line or a cell that holds a whole sequence, and has no meaning with "
                f"{others[0]}. Leave one out. What separates a table's cells is found without it."
            )

    @property
    def for_tables(self) -> list[str]:
        """The options that were given and that only a table can have."""
        return [name for name in _FORMATS_OF if getattr(self, name) is not None]

    @property
    def named(self) -> set[str]:
        """Whatever may be the name of a column that was given."""
        return names_in([getattr(self, name) for name in _COLUMNS])

    def to_remember(self) -> dict[str, Any]:
        """Return how the file was read, as JSON for a model to keep."""
        kept = {name: getattr(self, name) for name in ("format", "separator", "header", *_SPELLINGS)}
        kept |= {"missing": sorted(self.missing) or None} | self.found
        if kept["format"] in ("auto", "strands", *EVIDENT):
            del kept["format"]
        return {name: value for name, value in kept.items() if value is not None}

    def recalled(self, cells: Collection[Any] | None) -> "Options":
        """Add what the model remembers, where no option is given and it suits a file with these top cells.

        A file of another layout gets only the spellings. So does one that is no table, whose cells are None.
        """
        memory, present, given = dict(self.memory), set(map(spelled, cells or ())), self.named

        def is_there(column: Any) -> bool:
            return is_place(column) or column == "" or bool(names_in(column) & present)

        for name in memory.keys() & _COLUMNS:
            value, taken = memory[name], () if name == "order_column" else given  # The time may be an input.
            if isinstance(value, list):
                memory[name] = [
                    each for each in value if is_there(each) and spelled(each) not in taken
                ] or None
            else:
                ends = re.split("[,:]", str(value)) if name == "columns" else [value]
                memory[name] = value if all(map(is_there, ends)) and spelled(value) not in taken else None
        lost = [name for name in self.memory if memory[name] is None and getattr(self, name) is None]
        is_alike = cells is not None and self.format in ("auto", memory.get("format", self.format))
        is_log = is_log_header(list(present)) and memory.keys().isdisjoint(("format", "separator"))
        if lost and not is_log and ("symbol_column" in lost or not any(map(memory.get, _COLUMNS))):
            is_alike = False
        options = self
        for name in (*_SPELLINGS, *(("format", *_FORMATS_OF, "separator") if is_alike else ())):
            if memory.get(name) is not None and getattr(self, name) == getattr(Options, name):
                with suppress(InputError):  # It clashes with an option that was given.
                    options = replace(options, **{name: memory[name]})
        return options
