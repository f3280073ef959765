"""What a comparison shows: its progress on a terminal, and its result as a table."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import Any


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A DataFrame that shows as a table of text with notes under it. No cell or note is read as markup."""

    table: Any
    _shown: Any  # A DataFrame of text.
    _notes: list[str]

    def __repr__(self) -> str:
        spaced = (" " + self._shown).add_prefix(" ")
        return "\n".join([spaced.to_string(), "", *map(one_line, self._notes)])

    def _repr_html_(self) -> str:
        notes = "<br>".join(escape(one_line(note)) for note in self._notes)
        # The classes stop a notebook from typesetting a name that holds dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{self._shown.to_html(border=0)}<p>{notes}</p></div>'
        )


def one_line(text: object) -> str:
    """Return the text with one space for each run of white space."""
    return " ".join(str(text).split())


@contextlib.contextmanager
def working_on(task: str) -> Iterator[None]:
    """Show ``task`` with a spinner and the time so far on standard error, and clear it afterwards."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn("line"), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4, redirect_stdout=False
    ) as progress:
        progress.add_task(task)
        yield
