"""The options that say how a file is laid out, a model's memory of them, and messages that name them."""

import ast
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from psrf_hmm.errors import Argument, InputError, Part, warn
from psrf_hmm.readers.names import is_place, listed, names_in, spelled
from psrf_hmm.sequences.ambiguity import is_log_header

FORMATS = ("auto", "tokens", "characters", "fasta", "fastq", "spice", "long", "wide", "spells", "xes", "npy")
EVIDENT = ("fasta", "fastq", "spice", "xes", "npy")  # A file shows these formats by itself.
_LONG = ("auto", "long", "xes")
_TABLES = (*_LONG, "wide", "spells", "tokens", "characters")
_FORMATS_OF = {
    "id_column": (*_LONG, "wide", "spells"),
    "symbol_column": (*_LONG, "spells", "tokens", "characters"),
    **dict.fromkeys(("order_column", "action_column"), _LONG),
    **dict.fromkeys(("weight_column", "input_columns", "attribute_columns", "category_columns"), _TABLES),
    "columns": ("auto", "wide", "spells"),
    "header": tuple(name for name in _TABLES if name != "xes"),
}
_COLUMNS = [name for name in _FORMATS_OF if name != "header"]
_SETTINGS = ("format", "separator", "header", "date_format", "decimal")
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
        for name, allowed in {"format": FORMATS, "header": (True, False), "decimal": (".", ",")}.items():
            if (value := getattr(self, name)) not in (*allowed, getattr(Options, name)):
                raise refusal(f"There is no {name} {value!r}. Give `{name}=` one of {listed(allowed)}.")
        if self.separator is not None:
            if not (isinstance(self.separator, str) and re.fullmatch(r"[^\r\n]+", self.separator)):
                raise refusal(f"`separator=` is {self.separator!r}. Give the text between two steps, as '>'.")
            others = [f"`{name}=`" for name in self.for_tables if "tokens" not in _FORMATS_OF[name]]
            for other in others + [f"`format={self.format!r}`"] * (self.format not in ("auto", "tokens")):
                raise refusal(f"`separator=` parts steps and not cells, and has no meaning with {other}.")
        for name in () if self.is_measured else self.for_tables:
            if self.format not in _FORMATS_OF[name]:
                raise refusal(f"`{name}=` has no meaning with `format={self.format!r}`. Leave one out.")
            if self.columns is not None and self.format != "spells" and "wide" not in _FORMATS_OF[name]:
                raise refusal(f"`columns=` is for wide tables, and `{name}=` for long ones. Leave one out.")
        if self.format in ("tokens", "characters") and self.for_tables == ["header"]:
            raise refusal("`header=` is for tables. Give `symbol_column=` too, or leave it out.")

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
        kept = {name: getattr(self, name) for name in _SETTINGS} | self.found
        kept["missing"] = sorted(self.missing) or None
        kept["format"] = None if kept["format"] in ("auto", "strands", *EVIDENT) else kept["format"]
        return {name: value for name, value in kept.items() if value is not None}

    def recalled(self, cells: Collection[Any] | None) -> "Options":
        """Add what the model remembers, where no option is given and it suits a file with these top cells.

        A file of another layout gets only the spellings. So does one that is no table, whose cells are None.
        """
        memory, present, given = dict(self.memory), set(map(spelled, cells or ())), self.named

        def suits(column: Any, name: str) -> bool:
            is_there = is_place(column) or column == "" or names_in(column) & present
            return bool(is_there) and (name == "order_column" or spelled(column) not in given)

        for name in memory.keys() & _COLUMNS:
            is_list = isinstance(value := memory[name], list)
            parts = value if is_list else re.split("[,:]", str(value)) if name == "columns" else [value]
            kept = [each for each in parts if suits(each, name)]
            if kept != parts:  # Part of an order or of a span is of no use.
                memory[name] = kept if kept and is_list and name != "order_column" else None
        lost = [name for name in self.memory if memory[name] is None and getattr(self, name) is None]
        is_alike = cells is not None and self.format in ("auto", memory.get("format", self.format))
        is_log = is_log_header(list(present)) and memory.keys().isdisjoint(("format", "separator"))
        is_alike &= not lost or is_log or ("symbol_column" not in lost and any(map(memory.get, _COLUMNS)))
        options = self
        for name in ("missing", "date_format", *(("format", *_FORMATS_OF, "separator") if is_alike else ())):
            if memory.get(name) is not None and getattr(self, name) == getattr(Options, name):
                with suppress(InputError):  # It clashes with an option that was given.
                    options = replace(options, **{name: memory[name]})
        return options
