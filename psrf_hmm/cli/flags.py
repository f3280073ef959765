"""The flags that several commands share, in groups, and how the library's messages are worded as flags."""

import inspect
import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NoReturn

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
    **{name: f"psrf-hmm convert --{name.replace('_', '-')}" for name in ("bins", "drop_ends", "normalize")},
    "discretize": "Give numbers, or the names of the model's bins",
    "save": "fit or convert wrote, pomegranate 0.x JSON, or a pickle",
    "to_hmm": "convert --to HMM --states N",
    "unknown": "fit --other",
}


def takes(metavar: str, help: str, *names: str) -> Any:
    """Return a flag that takes a value."""
    return Option(*names, metavar=metavar, help=help)


def count(help: str, *names: str, least: int = 1) -> Any:
    """Return a flag that takes a whole number."""
    return Option(*names, min=least, metavar="N", help=help)


Text = str | None
Texts = list[str] | None
Number = int | None
File = Annotated[Path, typer.Argument(metavar="FILE", help="A file of sequences.")]
Output = Annotated[Path, takes("PATH", "Where to save the model.", "--output", "-o")]
TextOutput = Annotated[Path | None, takes("PATH", "Write to this file.", "--output", "-o")]
TrustPickle = Annotated[bool, Option("--trust-pickle", help="Open a pickle, which can run any code.")]
Terminates = Annotated[bool | None, Option(help="Whether each sequence is whole, so that its end counts.")]
F = Annotated[Text, takes("F", "auto, 'LastSymbols(2) * Inputs + Counts', or module:function.", "--f")]
Worst = Annotated[Number, count("List the N sequences of highest loss per event, and the event at fault.")]
Bins = Annotated[Text, takes("N|EDGES", "Cuts numbers into bins: 8, or edges as -1,0,2.5.")]
Seed = Annotated[int, count("The seed of every random choice.", least=0)]


class Group:
    """A dataclass whose fields are flags. A command takes the whole group as one parameter."""


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each ``Group`` in place of the command's parameter of that type."""
    parameters, groups = list[inspect.Parameter](), {}
    for name, own in inspect.signature(command).parameters.items():
        if own.annotation in Group.__subclasses__():
            groups[name] = own.annotation
        parameters += inspect.signature(groups[name]).parameters.values() if name in groups else [own]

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
        Text, takes("NAME", "tokens, characters, fasta, fastq, spice, long, wide, spells, xes or npy.")
    ] = None
    separator: Annotated[Text, takes("TEXT", "Stands between steps, as in a>b.")] = None
    id_column: Annotated[Text, takes("NAME", "Says which sequence a row is of.")] = None
    symbol_column: Annotated[Text, takes("NAME", "Holds the symbols.")] = None
    order_column: Annotated[Text, takes("NAMES", "The time, or DATE,TIME.")] = None
    action_column: Annotated[Text, takes("NAME", "Holds the action taken before each symbol.")] = None
    weight_column: Annotated[Text, takes("NAME", "Weights each sequence in a fit.")] = None
    input_columns: Annotated[Texts, takes("NAMES", "Known after each event: A,B,C or FIRST:LAST.")] = None
    attribute_columns: Annotated[Texts, takes("NAMES", "Known before a sequence starts.")] = None
    category_columns: Annotated[Texts, takes("NAMES", "Hold labels.")] = None
    columns: Annotated[Text, takes("NAMES", "A row's steps or channels: FIRST:LAST or A,B,C.")] = None
    header: Annotated[bool | None, Option(help="Whether a row names the columns.")] = None
    date_format: Annotated[Text, takes("TEXT", "Of the times, as %d/%m/%Y.")] = None
    decimal: Annotated[Text, takes("MARK", "The decimal mark: . or ,")] = None
    missing: Annotated[Texts, takes("LABEL", "Means that nothing was seen.")] = None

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


def refuse(name: str, reason: str) -> NoReturn:
    """Stop at a bad flag, which is given by its name in Python."""
    raise typer.BadParameter(reason, param_hint=flag_of(name))


def refuse_for_vectors(**flags: Any) -> None:
    """Refuse any of these flags, which are for symbols, that was given."""
    for name, value in flags.items():
        if value:
            refuse(name, "it has no effect on a model of vectors.")


def flag_of(name: str) -> str:
    """Return the flag that stands for a Python argument."""
    return _FLAGS.get(name, "--" + name.replace("_", "-"))


def with_flags(message: Exception | str, flags: Collection[str]) -> str:
    """Return the text of an error or a warning, as it reads for a command that has these flags."""

    def spell(part: Argument | Advice) -> str:
        if isinstance(part, Advice):
            return part.command_line
        flag = flag_of(f"no_{part.name}" if part.value is False else part.name)
        if flag not in flags:
            return _WORDS.get(part.name, str(part))
        is_bare = part.value is None or part.value is ... or isinstance(part.value, bool)
        return flag if is_bare else f"{flag} {shlex.quote(str(part.value))}"

    return message.worded(spell) if isinstance(message, Message) else str(message)
