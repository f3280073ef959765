"""``psrf-hmm compare``: four learners on a file of sequences."""

from pathlib import Path
from typing import Annotated

import typer

import psrf_hmm as ph
from psrf_hmm.cli.output import print_json
from psrf_hmm.errors import InputError


def compare(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A UTF-8 text file with one sequence a line.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, unrounded.")] = False,
    terminates: Annotated[
        bool, typer.Option("--terminates", help="Each line is a whole sequence: predict its end too.")
    ] = False,
    characters: Annotated[
        bool | None,
        typer.Option("--characters/--tokens", help="Whether a symbol is a character or a word."),
    ] = None,
    states: Annotated[int, typer.Option(min=1, help="Hidden states for hmmlearn.")] = 10,
    restarts: Annotated[int, typer.Option(min=1, help="Random starts for hmmlearn.")] = 3,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the split and of the learners.")] = 0,
    jobs: Annotated[int, typer.Option(min=1, help="Cores that each learner may use.")] = 1,
) -> None:
    """Compare PSR, PSR-f, an n-gram and hmmlearn on a file.

    A fifth of the data is held out for scoring. The f of PSR-f is the last symbol and the position.
    """
    from psrf_hmm.cli.layout import check_layout
    from psrf_hmm.sequences.lines import read_lines

    sequences = read_lines(file, characters).with_terminates(terminates)
    if characters is None:
        check_layout(sequences, file)
    f = ph.state.LastSymbols(1) + ph.state.Position()
    learners = {
        "PSR": ph.PSR(n_jobs=jobs, random_state=seed),
        "PSR-f": ph.PSRF(f, n_jobs=jobs, random_state=seed),
        "n-gram": ph.NGram(n_jobs=jobs, random_state=seed),
        "hmmlearn": ph.HmmlearnEM(states, n_restarts=restarts, n_jobs=jobs, random_state=seed),
    }
    result = ph.compare(learners, sequences, random_state=seed)
    if result.table["error"].notna().all():
        raise InputError(f"Every learner failed on {file}. {result.table['error'].iloc[0]}")

    data = {
        "n_sequences": len(sequences),
        "n_symbols": len(sequences.codes),
        "alphabet_size": len(sequences.alphabet),
    }
    if as_json:
        rows = result.table.reset_index().to_dict("records")
        print_json(data | {"terminates": terminates, "n_test_events": result.n_events, "models": rows})
    else:
        summary = "Sequences: {n_sequences:,}. Symbols: {n_symbols:,}. Distinct symbols: {alphabet_size:,}."
        typer.echo(f"{summary.format(**data)}\n\n{result}")
