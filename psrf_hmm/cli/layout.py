"""The flags that say how a file of sequences is laid out, which every command that reads one shares."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, NamedTuple

from typer import Option


class Layout(NamedTuple):
    """Each field is a flag, and the argument of ``read_sequences`` with the same name."""

    format: Annotated[
        str | None,
        Option(
            "--format",
            metavar="NAME",
            help="tokens, characters, fasta, fastq, spice, long, wide, spells, xes or npy.",
        ),
    ] = None
    separator: Annotated[str | None, Option(metavar="TEXT", help="Stands between steps, as in a>b.")] = None
    id_column: Annotated[str | None, Option(metavar="NAME", help="Says which sequence a row is of.")] = None
    symbol_column: Annotated[str | None, Option(metavar="NAME", help="Holds the symbols.")] = None
    order_column: Annotated[str | None, Option(metavar="NAME", help="Holds times or numbers to sort by.")] = (
        None
    )
    action_column: Annotated[
        str | None, Option(metavar="NAME", help="Holds the action taken before each symbol.")
    ] = None
    weight_column: Annotated[str | None, Option(metavar="NAME", help="Weights each sequence in a fit.")] = (
        None
    )
    input_columns: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Known after each event: A,B,C or FIRST:LAST.")
    ] = None
    attribute_columns: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Known before a sequence starts.")
    ] = None
    columns: Annotated[
        str | None, Option(metavar="NAMES", help="A row's steps or channels: FIRST:LAST or A,B,C.")
    ] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether a row names the columns.")
    ] = None
    date_format: Annotated[str | None, Option(metavar="TEXT", help="Of the times, as %d/%m/%Y.")] = None
    missing: Annotated[list[str] | None, Option(metavar="LABEL", help="Means that nothing was seen.")] = None

    def given(self) -> dict[str, Any]:
        """Return the flags that were typed, as arguments."""
        return {name: value for name, value in self._asdict().items() if value is not None}

    def for_readers(self) -> dict[str, Any]:
        """Return the flags that were typed, as the fields of the readers' ``Options``."""
        return self.given() | {"missing": frozenset(self.missing or ())}

    @property
    def keeps_columns(self) -> bool:
        """Whether any column is to be kept as an input or an attribute."""
        return bool(self.input_columns or self.attribute_columns)


NO_LAYOUT = Layout()


def with_layout_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of ``Layout`` in place of a command's parameter ``layout``."""

    @wraps(command)
    def gather(**arguments: Any) -> None:
        layout = Layout(*map(arguments.pop, Layout._fields))
        command(**arguments, layout=layout)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "layout"]
    parameters = [*own, *inspect.signature(Layout).parameters.values()]
    vars(gather)["__signature__"] = inspect.Signature(parameters)
    gather.__annotations__ = {each.name: each.annotation for each in parameters}
    return gather
