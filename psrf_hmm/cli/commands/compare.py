"""``psrf-hmm compare``: rank several learners on a file of sequences."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import psrf_hmm as ph
from psrf_hmm.cli import options, vectors
from psrf_hmm.cli.data import describe_data, read_data
from psrf_hmm.cli.layout import NO_LAYOUT, Layout, with_layout_flags
from psrf_hmm.cli.learners import VECTOR_LEARNERS, Settings, build, build_for_vectors, choose
from psrf_hmm.cli.model_files import open_model
from psrf_hmm.cli.output import Style, check_output, emit, print_json, print_rows, shown, visible
from psrf_hmm.errors import InputError

if TYPE_CHECKING:
    from psrf_hmm.evaluation.comparison.result import Comparison

_DEFAULT_LEARNERS = ["PSR", "PSR-f", "n-gram", "hmmlearn"]
_SUMMARY = "Sequences: {n_sequences:,}. Symbols: {n_symbols:,}. Distinct symbols: {alphabet_size:,}."
_VECTOR_SUMMARY = "Sequences: {n_sequences:,}. Steps: {n_steps:,}. Columns: {columns}, as {emissions}."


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
    emissions: options.Emissions = None,
    covariance_type: options.CovarianceType = None,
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
    style = Style.of(as_json, as_csv)
    settings = Settings(f, rank, states, restarts, emissions, covariance_type)
    if report is not None:
        for source in filter(None, [file, truth]):
            check_output(report, source, "--report")
    true_model = None if truth is None else open_model(truth, trust_pickle, f)
    if true_model is None:
        of_vectors = vectors.wants_vectors(file, layout, learner or [], settings)
    elif not (of_vectors := isinstance(true_model, ph.VectorModel)) and (emissions or covariance_type):
        raise InputError("--truth is a model of symbols. Leave out --emissions and --covariance-type.")
    prepare, summary = (_for_vectors, _VECTOR_SUMMARY) if of_vectors else (_for_symbols, _SUMMARY)
    learners, sequences, data = prepare(
        file, layout, terminates, true_model, learner, settings, n_jobs=jobs, random_state=seed
    )
    result = ph.compare(learners, sequences, truth=true_model, random_state=seed)
    if result.table["error"].notna().all():
        raise InputError(f"Every learner failed on {file}. ", *result._failures[0].parts)

    summary = summary.format(
        **{key: shown(value) if isinstance(value, list) else value for key, value in data.items()}
    )
    try:
        if report is not None:
            from psrf_hmm.evaluation.comparison.report import write_report

            facts = [
                summary,
                f"psrf-hmm {ph.__version__} held out a fifth, with seed {seed}.",
            ]
            facts += [] if truth is None else [f"The truth is {visible(truth.name)}."]
            write_report(report, result, f"Learners compared on {visible(file.name)}", facts, learners)
    finally:  # The results are printed even if the report cannot be written.
        _print(result, data, summary, style)


def _for_symbols(
    file: Path,
    layout: Layout,
    terminates: bool | None,
    true_model: Any,
    typed: list[str] | None,
    settings: Settings,
    **common: Any,
) -> tuple[dict[str, Any], Any, dict[str, Any]]:
    """Return the learners, the data, and the counts that show how it was read."""
    names = choose(typed or _DEFAULT_LEARNERS, settings)
    sequences = read_data(file, layout, terminates, true_model)
    if true_model is not None and sequences.terminates not in (None, true_model.terminates_):
        raise InputError(
            "--truth ends its sequences, and these are prefixes. Give whole sequences, with --terminates."
            if true_model.terminates_
            else "--truth is endless, so it cannot score the ends of sequences. Give --no-terminates."
        )
    alphabet = sequences.alphabet if true_model is None else true_model.alphabet_
    learners = {
        name: build(name, settings, alphabet, true_model, layout.keeps_columns, **common) for name in names
    }
    return learners, sequences, describe_data(sequences)


def _for_vectors(
    file: Path,
    layout: Layout,
    terminates: bool | None,
    true_model: Any,
    typed: list[str] | None,
    settings: Settings,
    **common: Any,
) -> tuple[dict[str, Any], Any, dict[str, Any]]:
    """Do the same for a file that has a step a row. The truth's kinds of emission are the default."""
    from psrf_hmm.sequences.vectors import read_rows

    vectors.refuse_flags(terminates=terminates)
    steps = vectors.read_steps(file, layout, true_model)
    emissions = vectors.emissions_of(settings.emissions, steps, true_model)
    is_plain = set(emissions.values()) == {"gaussian"} and steps.frame.notna().all(axis=None)
    able = [name for name, kind in VECTOR_LEARNERS.items() if is_plain or "--emissions" in kind.flags]
    names = choose(typed if typed and "".join(typed).lower() != "all" else able, settings, VECTOR_LEARNERS)
    learners = {
        name: build_for_vectors(name, settings._replace(emissions=emissions), **common) for name in names
    }
    data = vectors.describe_steps(steps) | {"emissions": list(emissions.values())}
    return learners, read_rows(steps.frame, steps.lengths), data


def _print(result: "Comparison", data: dict[str, Any], summary: str, style: Style) -> None:
    rows = result.table.reset_index().to_dict("records")
    if style is Style.JSON:
        scored = {"terminates": result.terminates, "n_test_events": result.n_events}
        print_json(data | scored | {"truth_log_loss": result.truth_log_loss, "models": rows})
    elif style is Style.CSV:
        print_rows(style, list(rows[0]), [list(row.values()) for row in rows])
    else:
        emit("\n".join([visible(summary), "", *map(visible, str(result).split("\n"))]))
