"""The ``psrf-hmm`` program. Commands import the library when they run, which keeps ``--help`` instant."""

import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from psrf_hmm import __version__
from psrf_hmm.cli.compare import compare
from psrf_hmm.cli.demo import demo
from psrf_hmm.cli.output import complain
from psrf_hmm.errors import InputError, InputTypeError

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
app.command()(demo)
app.command()(compare)


@app.callback(invoke_without_command=True)
def _program(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Learn and compare models of symbol sequences."""
    if version or context.invoked_subcommand is None:
        typer.echo(f"psrf-hmm {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the program and return its exit status: 1 for input that cannot be used, 2 for a bad command."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
        try:
            return app(args=arguments, prog_name="psrf-hmm", standalone_mode=False) or 0
        except typer.TyperException as error:
            complain("error", error.format_message())
            return error.exit_code
        except OSError as error:
            complain("error", f"{error.filename}: {error.strerror}." if error.filename else str(error))
        except (InputError, InputTypeError) as error:
            complain("error", str(error))
    return 1
