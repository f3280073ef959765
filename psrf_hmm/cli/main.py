"""The ``psrf-hmm`` program. Commands import the library when they run, which keeps ``--help`` instant."""

import sys
import warnings
from collections.abc import Sequence
from functools import cache, partial
from io import TextIOWrapper
from typing import Annotated

import typer

from psrf_hmm import __version__
from psrf_hmm.cli.commands import compare, convert, decode, fit, predict, score
from psrf_hmm.cli.flags import with_flags, with_groups
from psrf_hmm.cli.output import complain
from psrf_hmm.errors import InputError, InputTypeError

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
_ON_DATA = compare.demo, compare.compare, fit.fit, score.score, predict.predict, decode.decode
for _command in (*_ON_DATA, predict.sample, convert.convert, convert.inspect):
    app.command()(with_groups(_command))


@app.callback(invoke_without_command=True)
def _program(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Learn, compare and use models of symbol sequences."""
    if version or context.invoked_subcommand is None:
        typer.echo(f"psrf-hmm {__version__}" if version else context.get_help())
        raise typer.Exit
    command = context.command.get_command(context, context.invoked_subcommand)  # type: ignore[attr-defined]
    for option in command.params:  # Tells main which flags a message may name.
        context.ensure_object(set).update(option.opts, option.secondary_opts)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the program and return its exit status: 1 for input that cannot be used, 2 for a bad command."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # What is piped to a file must read back, in any locale.
    warn_once = cache(partial(complain, "warning"))
    flags: set[str] = set()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: warn_once(with_flags(message, flags))
        try:
            return app(args=arguments, prog_name="psrf-hmm", standalone_mode=False, obj=flags) or 0
        except typer.TyperException as error:
            complain("error", error.format_message())
            return error.exit_code
        except OSError as error:
            complain("error", f"{error.filename}: {error.strerror}." if error.filename else str(error))
        except (InputError, InputTypeError) as error:
            complain("error", with_flags(error, flags))
        except Exception as error:  # A user's own f, or a library that is not installed, may raise anything.
            if isinstance(error.__cause__, KeyboardInterrupt):  # Numba wraps a Ctrl-C in another error.
                return 130
            complain("error", f"{type(error).__name__}: {error}")
    return 1
