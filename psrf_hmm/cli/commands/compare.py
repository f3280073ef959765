"""``psrf-hmm compare``: rank several learners on a file of sequences."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import psrf_hmm as ph
from psrf_hmm.cli import options
from psrf_hmm.cli.data import describe_data, read_data
from psrf_hmm.cli.layout import NO_LAYOUT, Layout, with_layout_flags
from psrf_hmm.cli.learners import Settings, build, choose
from psrf_hmm.cli.model_files import open_model
from psrf_hmm.cli.output import Style, check_output, emit, print_json, print_rows, visible
from psrf_hmm.errors import InputError

if TYPE_CHECKING:
    from psrf_hmm.evaluation.comparison.result import Comparison

_DEFAULT_LEARNERS = ["PSR", "PSR-f", "n-gram", "hmmlearn"]
_SUMMARY = "Sequences: {n_sequences:,}. Symbols: {n_symbols:,}. Distinct symbols: {alphabet_size:,}."


@with_layout_flags
def compare(
    file: options.File,
    learner: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES",
            help=f"all, or any of {options.LEARNER_NAMES}. [default: {','.join(_DEFAULT_LEARNERS)}]",
        ),
    ] = None,
    truth: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="The model that generated FILE.")
    ] = None,
    trust_pickle: options.TrustPickle = False,
    f: options.F = None,
    rank: options.Rank = None,
    states: options.States = None,
    restarts: options.Restarts = None,
    terminates: options.Terminates = None,
    layout: Layout = NO_LAYOUT,
    seed: options.Seed = 0,
    jobs: options.Jobs = 1,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
    report: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Also write the table and plots as one HTML page.")
    ] = None,
) -> None:
    """Compare learners on a file.

    A fifth of the data is held out for scoring. Without --f, PSR-f chooses its own f.
    """
    style, settings = Style.of(as_json, as_csv), Settings(f, rank, states, restarts)
    names = choose(learner or _DEFAULT_LEARNERS, settings)
    if report is not None:
        for source in filter(None, [file, truth]):
            check_output(report, source, "--report")
    true_model = None if truth is None else open_model(truth, trust_pickle, f)
    sequences = read_data(file, layout, terminates, true_model)
    if true_model is not None and sequences.terminates not in (None, true_model.terminates_):
        raise InputError(
            "--truth ends its sequences, and these are prefixes. Give whole sequences, with --terminates."
            if true_model.terminates_
            else "--truth is endless, so it cannot score the ends of sequences. Give --no-terminates."
        )
    alphabet = sequences.alphabet if true_model is None else true_model.alphabet_
    learners = {
        name: build(
            name, settings, alphabet, true_model, layout.keeps_columns, n_jobs=jobs, random_state=seed
        )
        for name in names
    }
    result = ph.compare(learners, sequences, truth=true_model, random_state=seed)
    if result.table["error"].notna().all():
        raise InputError(f"Every learner failed on {file}. ", *result._failures[0].parts)

    data = describe_data(sequences)
    try:
        if report is not None:
            from psrf_hmm.evaluation.comparison.report import write_report

            facts = [
                _SUMMARY.format(**data),
                f"psrf-hmm {ph.__version__} held out a fifth, with seed {seed}.",
            ]
            facts += [] if truth is None else [f"The truth is {visible(truth.name)}."]
            write_report(report, result, f"Learners compared on {visible(file.name)}", facts, learners)
    finally:  # The results are printed even if the report cannot be written.
        _print(result, data, style)


def _print(result: "Comparison", data: dict[str, Any], style: Style) -> None:
    rows = result.table.reset_index().to_dict("records")
    if style is Style.JSON:
        scored = {"terminates": result.terminates, "n_test_events": result.n_events}
        print_json(data | scored | {"truth_log_loss": result.truth_log_loss, "models": rows})
    elif style is Style.CSV:
        print_rows(style, list(rows[0]), [list(row.values()) for row in rows])
    else:
        emit("\n".join([_SUMMARY.format(**data), "", *map(visible, str(result).split("\n"))]))
