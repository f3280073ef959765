"""``psrf-hmm compare`` and ``demo``: rank several learners, on a file or on a generated model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import psrf_hmm as ph
from psrf_hmm.cli import flags
from psrf_hmm.cli.data import read_data
from psrf_hmm.cli.learners import NAMES, Settings, asked_kinds, build, choose, emissions_of, wants_vectors
from psrf_hmm.cli.model_files import open_model
from psrf_hmm.cli.output import Style, check_output, emit, print_json, print_rows, shown, visible
from psrf_hmm.errors import InputError

if TYPE_CHECKING:
    from psrf_hmm.evaluation.comparison.compare import Comparison

_DEFAULT_LEARNERS = ["PSR", "PSR-f", "n-gram", "hmmlearn"]
_SUMMARY = "Sequences: {n_sequences:,}. Symbols: {n_symbols:,}. Distinct symbols: {alphabet_size:,}."
_VECTOR_SUMMARY = "Sequences: {n_sequences:,}. Steps: {n_steps:,}. Columns: {columns}, as {emissions}."
_STATES, _SYMBOLS = 10, 20
_SEQUENCES, _LENGTH = 1000, 5
_CHECKED_STEPS = 10_000


def compare(
    *,
    file: flags.File,
    learner: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES", help=f"all, or any of {NAMES}. [default: {','.join(_DEFAULT_LEARNERS)}]"
        ),
    ] = None,
    truth: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="The model that generated FILE.")
    ] = None,
    trust_pickle: flags.TrustPickle = False,
    settings: Settings,
    terminates: flags.Terminates = None,
    layout: flags.Layout,
    style: Style,
    report: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Also write the table and plots as one HTML page.")
    ] = None,
) -> None:
    """Compare learners on a file.

    A fifth of the data is held out for scoring. Without --f, PSR-f chooses its own f. With it,
    the learner Baum-Welch-f is EM on the same f.
    """
    check_output(report, file, truth, flag="--report")
    true_model = None if truth is None else open_model(truth, trust_pickle, settings.f)
    of_vectors = wants_vectors(file, layout, learner or [], settings, true_model)
    typed = learner or (["all"] if of_vectors else _DEFAULT_LEARNERS + ["Baum-Welch"] * settings.drives_em)
    kinds = choose(typed, settings, of_vectors)
    asked = asked_kinds(settings.emissions) if of_vectors else None
    inputs = settings.inputs() if of_vectors else ()
    data, facts, suited, _ = read_data(file, layout, terminates, true_model, asked=asked, inputs=inputs)
    if emissions := emissions_of(settings.emissions, suited, true_model):
        facts["emissions"] = list(emissions.values())
        if "".join(typed).lower() == "all" and (
            facts["n_missing"] or set(facts["emissions"]) != {"gaussian"}
        ):
            kinds = choose([name for name in kinds if "emissions" in kinds[name].takes], settings, of_vectors)
    elif true_model is not None and data.terminates not in (None, true_model.terminates_):
        raise InputError(
            "--truth ends its sequences, and these are prefixes. Give whole sequences, with --terminates."
            if true_model.terminates_
            else "--truth is endless, so it cannot score the ends of sequences. Give --no-terminates."
        )
    alphabet = getattr(true_model, "alphabet_", getattr(data, "alphabet", ()))
    learners = {
        name: build(name, kind, settings, layout, alphabet, emissions, true_model)
        for name, kind in kinds.items()
    }
    result = ph.compare(learners, data, truth=true_model, random_state=settings.seed)
    if result.table["error"].notna().all():
        raise InputError(f"Every learner failed on {file}. ", *result._failures[0].parts)

    summary = (_VECTOR_SUMMARY if of_vectors else _SUMMARY).format(
        **{key: shown(value) if isinstance(value, list) else value for key, value in facts.items()}
    )
    try:
        if report is not None:
            from psrf_hmm.evaluation.comparison.report import write_report

            notes = [summary, f"psrf-hmm {ph.__version__} held out a fifth, with seed {settings.seed}."]
            notes += [] if truth is None else [f"The truth is {visible(truth.name)}."]
            write_report(report, result, f"Learners compared on {visible(file.name)}", notes, learners)
    finally:  # The results are printed even if the report cannot be written.
        _print(result, facts, summary, style)


def _print(result: "Comparison", facts: dict[str, Any], summary: str, style: Style) -> None:
    rows = result.table.reset_index().to_dict("records")
    if style.as_json:
        scored = {"terminates": result.terminates, "n_test_events": result.n_events}
        print_json(facts | scored | {"truth_log_loss": result.truth_log_loss, "models": rows})
    elif style.as_csv:
        print_rows(style, list(rows[0]), [list(row.values()) for row in rows])
    else:
        emit("\n".join([visible(summary), "", *map(visible, str(result).split("\n"))]))


def demo() -> None:
    """Load an hmmlearn model, compare learners, convert to PSR-f."""
    from psrf_hmm.adapters.hmmlearn_models import example_hmmlearn_model
    from psrf_hmm.evaluation.comparison.printing import working_on

    typer.secho("1. Load an hmmlearn model as the ground truth", bold=True)
    with working_on("Loading (the first run also compiles kernels)"):
        truth = ph.from_hmmlearn(example_hmmlearn_model(_STATES, _SYMBOLS))
        rank = ph.HankelOracle(truth).rank()
        train = truth.sample(_SEQUENCES, length=_LENGTH, random_state=0)
        test = truth.sample(_SEQUENCES, length=_LENGTH, random_state=1)
    typer.echo(
        f"A CategoricalHMM with {truth.n_states} states and {len(truth.alphabet_)} symbols. "
        f"Its exact Hankel matrix has rank {rank}.\n"
    )

    typer.secho("2. Compare the closed form, its refinement and EM", bold=True)
    typer.echo(
        f"Each learns from {_SEQUENCES:,} sequences of {_LENGTH} symbols.\n"
        "PSR and PSR-f are closed forms. PSR-f is given f, the true probabilities of three short futures.\n"
        "PSR-refined is PSR(refine=True), which mixes in an HMM and an n-gram.\n"
        "Baum-Welch, which is our EM, and hmmlearn are told the number of states, and get one start each.\n"
    )
    f = ph.state.Predictions(truth, ph.datasets.independent_tests(truth, 3))
    learners = {
        "PSR": ph.PSR(),
        "PSR-f": ph.PSRF(f),
        "PSR-refined": ph.PSR(refine=True),
        "Baum-Welch": ph.BaumWelch(_STATES, n_restarts=1),
        "hmmlearn": ph.HmmlearnEM(_STATES, n_restarts=1),
    }
    result = ph.compare(learners, train, test, truth=truth)
    typer.echo(f"{result}\n\n{_verdict(result.table)}\n")

    typer.secho("3. Convert the HMM to a PSR-f, exactly", bold=True)
    with working_on("Converting"):
        converted = ph.to_psrf(truth, f)
        stream = truth.sample(1, length=_CHECKED_STEPS, random_state=2)
        difference = abs(converted.surprise(stream) - truth.surprise(stream)).max()
    typer.echo(
        f"Its state has {converted.rank_} entries, of which f supplies {converted.n_relevant_}.\n"
        f"Over {_CHECKED_STEPS:,} steps, no log-probability is off by more than {difference:.1e}."
    )


def _verdict(table: Any) -> str:
    """Say in words what the table shows."""
    best, *close = table.index[table["gap"] <= 2 * table["gap_se"]]
    tie = f", though its lead over {' and '.join(close)} may be chance" if close else ""
    return f"{best} predicts best{tie}. {table['fit_seconds'].idxmin()} was the quickest to fit."
