"""Writing the arguments that the library's messages name as the flags of a command."""

import shlex
from collections.abc import Collection
from functools import partial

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
