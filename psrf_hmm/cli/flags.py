"""The flags that several commands share, in groups, and how the library's messages are worded as flags."""

import inspect
import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from psrf_hmm.errors import Advice, Argument, Message

# Any other argument has the flag of its own name, as id_column has --id-column.
_FLAGS = {
    "n": "-n",
    "n_jobs": "--jobs",
    "n_restarts": "--restarts",
    "n_states": "--states",
    "random_state": "--seed",
}
# What to say for the functions and arguments that have no flag.
_WORDS = {
    "X": "The data",
    "discretize": "Give numbers, or the names of the model's bins",
    "save": "fit or convert wrote, pomegranate 0.x JSON, or a pickle",
    "to_hmm": "convert --to HMM --states N",
    "unknown": "fit --other",
}


File = Annotated[Path, typer.Argument(metavar="FILE", help="A file of sequences.")]
Output = Annotated[Path, Option("--output", "-o", metavar="PATH", help="Where to save the model.")]
TextOutput = Annotated[Path | None, Option("--output", "-o", metavar="PATH", help="Write to this file.")]
TrustPickle = Annotated[
    bool, Option("--trust-pickle", help="Open a pickle or joblib file, which can run any code.")
]

Terminates = Annotated[
    bool | None,
    Option(
        "--terminates/--no-terminates", help="Whether each sequence is whole, so that its end counts too."
    ),
]

F = Annotated[
    str | None,
    Option("--f", metavar="F", help="auto, 'LastSymbols(2) * Inputs + Counts', or module:function."),
]
Worst = Annotated[
    int | None,
    Option(
        min=1, metavar="N", help="List the N sequences of highest log-loss per event, and the event at fault."
    ),
]
Seed = Annotated[int, Option(min=0, metavar="N", help="The seed of every random choice.")]


class Group:
    """A dataclass whose fields are flags. A command takes the whole group as one parameter."""


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each ``Group`` in place of the command's parameter of that type."""
    parameters: list[inspect.Parameter] = []
    groups = {}
    for name, parameter in inspect.signature(command).parameters.items():
        kind = parameter.annotation
        if isinstance(kind, type) and issubclass(kind, Group):
            groups[name] = kind
            parameters += inspect.signature(kind).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def gather(**arguments: Any) -> None:
        for name, kind in groups.items():
            arguments[name] = kind(*map(arguments.pop, inspect.signature(kind).parameters))
        command(**arguments)

    by_keyword = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    vars(gather)["__signature__"] = inspect.Signature(by_keyword)
    gather.__annotations__ = {each.name: each.annotation for each in parameters}
    return gather


@dataclass(frozen=True)
class Layout(Group):
    """How a file is laid out. Each field is the argument of ``read_sequences`` with the same name."""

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
    order_column: Annotated[str | None, Option(metavar="NAMES", help="The time, or DATE,TIME.")] = None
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
    category_columns: Annotated[list[str] | None, Option(metavar="NAMES", help="Hold labels.")] = None
    columns: Annotated[
        str | None, Option(metavar="NAMES", help="A row's steps or channels: FIRST:LAST or A,B,C.")
    ] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether a row names the columns.")
    ] = None
    date_format: Annotated[str | None, Option(metavar="TEXT", help="Of the times, as %d/%m/%Y.")] = None
    decimal: Annotated[str | None, Option(metavar="MARK", help="The decimal mark: . or ,")] = None
    missing: Annotated[list[str] | None, Option(metavar="LABEL", help="Means that nothing was seen.")] = None

    def given(self) -> dict[str, Any]:
        """Return the flags that were typed, as arguments."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def options(self, model: Any = None, **more: Any) -> Any:
        """Return the readers' options: the flags that were typed, and what ``model`` remembers."""
        from psrf_hmm.readers.options import Options

        return Options(**self.given(), **more, memory=dict(getattr(model, "_reading", None) or {}))

    @property
    def keeps_columns(self) -> bool:
        """Whether any column is to be kept as an input or an attribute."""
        return bool(self.input_columns or self.attribute_columns)


def refuse_for_vectors(**flags: Any) -> None:
    """Refuse any of these flags, which are for symbols, that was given."""
    for name, value in flags.items():
        if value:
            raise typer.BadParameter("it has no effect on a model of vectors.", param_hint=flag_of(name))


def flag_of(name: str) -> str:
    """Return the flag that stands for a Python argument."""
    return _FLAGS.get(name, "--" + name.replace("_", "-"))


def with_flags(message: Exception | str, flags: Collection[str]) -> str:
    """Return the text of an error or a warning, as it reads for a command that has these flags."""
    return message.worded(partial(_spell, flags)) if isinstance(message, Message) else str(message)


def _spell(flags: Collection[str], part: Argument | Advice) -> str:
    if isinstance(part, Advice):
        return part.command_line
    flag = flag_of(f"no_{part.name}" if part.value is False else part.name)
    if flag not in flags:
        return _WORDS.get(part.name, str(part))
    if part.value is None or part.value is ... or isinstance(part.value, bool):
        return flag
    return f"{flag} {shlex.quote(str(part.value))}"
