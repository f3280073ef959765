"""What a comparison shows: its progress on a terminal, and its result as a table."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import Any

from rich.cells import cell_len


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A DataFrame that shows as a table of text with notes under it. No cell or note is read as markup."""

    table: Any
    _cells: list[list[str]]  # The headings, and then rows that each begin with a name.
    _notes: list[str]

    def __repr__(self) -> str:
        rows = [list(map(one_line, row)) for row in self._cells]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name + " " * (widths[0] - cell_len(name)), *map(str.rjust, figures, widths[1:])])
            for name, *figures in rows
        ]
        return "\n".join([*lines, "", *map(one_line, self._notes)])

    def _repr_html_(self) -> str:
        headings, *rows = ([escape(one_line(cell)) for cell in row] for row in self._cells)
        head = "".join(f"<th>{heading}</th>" for heading in headings)
        body = "".join(
            f"<tr><th>{name}</th>{''.join(f'<td>{figure}</td>' for figure in figures)}</tr>"
            for name, *figures in rows
        )
        notes = "<br>".join(escape(one_line(note)) for note in self._notes)
        # The classes stop a notebook from typesetting a name that holds dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table><p>{notes}</p></div>"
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
