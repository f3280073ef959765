"""A line that says what is being done, on a terminal only."""

import contextlib
import sys
from collections.abc import Iterator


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
