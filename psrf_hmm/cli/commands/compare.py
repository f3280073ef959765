"""``psrf-hmm compare`` and ``demo``: rank several learners, on a file or on a generated model."""

from pathlib import Path
from typing import Annotated

import typer

import psrf_hmm as ph
from psrf_hmm.cli import flags, learners
from psrf_hmm.cli.commands.convert import parse_bins
from psrf_hmm.cli.data import read_data
from psrf_hmm.cli.model_files import open_model
from psrf_hmm.cli.output import Style, check_output, emit, print_json, print_rows, shown, visible
from psrf_hmm.errors import InputError

_DEFAULTS = ["PSR", "PSR-f", "n-gram", "hmmlearn"]
_LEARNER_HELP = f"all, or any of {learners.NAMES}. [default: {','.join(_DEFAULTS)}]"
_SUMMARY = "Sequences: {n_sequences:,}. Symbols: {n_symbols:,}. Distinct symbols: {alphabet_size:,}."
_VECTOR_SUMMARY = "Sequences: {n_sequences:,}. Steps: {n_steps:,}. Columns: {columns}, as {emissions}."


def compare(
    *,
    file: flags.File,
    learner: Annotated[list[str] | None, typer.Option(metavar="NAMES", help=_LEARNER_HELP)] = None,
    truth: Annotated[Path | None, typer.Option(metavar="MODEL", help="The model that made FILE.")] = None,
    bins: flags.Bins = None,
    trust_pickle: flags.TrustPickle = False,
    settings: learners.Settings,
    terminates: flags.Terminates = None,
    layout: flags.Layout,
    style: Style,
    report: Annotated[Path | None, typer.Option(metavar="PATH", help="Also write an HTML page.")] = None,
) -> None:
    """Compare learners on a file.

    A fifth of the data is held out for scoring. Without --f, PSR-f chooses its own f. With it,
    the learner Baum-Welch-f is EM on the same f. With --bins, FILE holds measurements, and
    learners of symbols and of measurements are scored on the same cells.
    """
    check_output(report, file, truth, flag="--report")
    true_model = None if truth is None else open_model(truth, trust_pickle, settings.f)
    cuts, table = parse_bins(bins), None if bins is None else learners.BINNED_LEARNERS
    of_vectors = bins is not None or learners.wants_vectors(file, layout, learner or [], settings, true_model)
    usual = (
        ["all"]
        if of_vectors and not table
        else _DEFAULTS + ["Baum-Welch"] * (of_vectors or settings.drives_em)
    )
    kinds = learners.choose(learner or usual, settings, of_vectors, table)
    how = (
        {"asked": learners.asked_kinds(settings.emissions), "inputs": settings.inputs()} if of_vectors else {}
    )
    reader = true_model if isinstance(true_model, ph.VectorModel) == of_vectors else None
    data, facts, suited, _ = read_data(file, layout, terminates, reader, **how)
    of_rows = learners.VECTOR_LEARNERS.keys() if of_vectors else ()
    if emissions := learners.emissions_of(settings.emissions, suited, reader):
        facts["emissions"] = list(emissions.values())
        is_plain = not facts["n_missing"] and set(facts["emissions"]) == {"gaussian"}
        if "".join(learner or ["all"]).lower() == "all" and not is_plain:
            suitable = [name for name in kinds if name not in of_rows or "emissions" in kinds[name].takes]
            kinds = learners.choose(suitable, settings, of_vectors, table)
    elif true_model is not None and data.terminates not in (None, true_model.terminates_):
        raise InputError(
            "--truth ends its sequences, and these are prefixes. Give whole sequences, with --terminates."
            if true_model.terminates_
            else "--truth is endless, so it cannot score the ends of sequences. Give --no-terminates."
        )
    from psrf_hmm.evaluation.comparison.preparation import prepare

    named, alphabet = true_model, getattr(true_model, "alphabet_", getattr(data, "alphabet", ()))
    if (
        table
        and settings.f
        and (cells := prepare({}, data, None, true_model, cuts, 0.2, settings.seed).cells)
    ):
        named, alphabet = cells.truth, cells.of(data[:0]).alphabet  # An f reads the cells.
    built = {
        name: learners.build(
            name, kind, settings, layout, alphabet, emissions if name in of_rows else {}, named
        )
        for name, kind in kinds.items()
    }
    result = ph.compare(built, data, truth=true_model, bins=cuts, random_state=settings.seed)
    if result.table["error"].notna().all():
        raise InputError(f"Every learner failed on {file}. ", *result._failures[0].parts)

    texts = {key: shown(value) if isinstance(value, list) else value for key, value in facts.items()}
    summary = (_VECTOR_SUMMARY if of_vectors else _SUMMARY).format(**texts)
    rows = result.table.reset_index().to_dict("records")
    facts |= {"terminates": result.terminates, "n_test_events": result.n_events}
    facts |= {"edges": [each.tolist() for each in result.edges]} if result.edges else {}
    try:
        if report is not None:
            from psrf_hmm.evaluation.comparison.report import write_report

            notes = [summary, f"psrf-hmm {ph.__version__} held out a fifth, with seed {settings.seed}."]
            notes += [] if truth is None else [f"The truth is {visible(truth.name)}."]
            write_report(report, result, f"Learners compared on {visible(file.name)}", notes, built)
    finally:  # The results are printed even if the report cannot be written.
        if style.as_json:
            print_json(facts | {"truth_log_loss": result.truth_log_loss, "models": rows})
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
        truth = ph.from_hmmlearn(example_hmmlearn_model(10, 20))
        rank = ph.HankelOracle(truth).rank()
        train, test = (truth.sample(1000, length=5, random_state=seed) for seed in (0, 1))
    typer.echo(f"A CategoricalHMM with 10 states and 20 symbols. Its exact Hankel matrix has rank {rank}.\n")

    typer.secho("2. Compare the closed form, its refinement and EM", bold=True)
    typer.echo(
        "Each learns from 1,000 sequences of 5 symbols.\n"
        "PSR and PSR-f are closed forms. PSR-f is given f, the true probabilities of three short futures.\n"
        "PSR-refined is PSR(refine=True), which mixes in an HMM and an n-gram.\n"
        "Baum-Welch, which is our EM, and hmmlearn are told the number of states, and get one start each.\n"
    )
    f = ph.state.Predictions(truth, ph.datasets.independent_tests(truth, 3))
    spectral = {"PSR": ph.PSR(), "PSR-f": ph.PSRF(f), "PSR-refined": ph.PSR(refine=True)}
    em = {"Baum-Welch": ph.BaumWelch(10, n_restarts=1), "hmmlearn": ph.HmmlearnEM(10, n_restarts=1)}
    result = ph.compare(spectral | em, train, test, truth=truth)
    best, *close = result.table.index[result.table["gap"] <= 2 * result.table["gap_se"]]
    tie = f", though its lead over {' and '.join(close)} may be chance" if close else ""
    quickest = result.table["fit_seconds"].idxmin()
    typer.echo(f"{result}\n\n{best} predicts best{tie}. {quickest} was the quickest to fit.\n")

    typer.secho("3. Convert the HMM to a PSR-f, exactly", bold=True)
    with working_on("Converting"):
        converted, stream = ph.to_psrf(truth, f), truth.sample(1, length=10_000, random_state=2)
        difference = abs(converted.surprise(stream) - truth.surprise(stream)).max()
    typer.echo(
        f"Its state has {converted.rank_} entries, of which f supplies {converted.n_relevant_}.\n"
        f"Over 10,000 steps, no log-probability is off by more than {difference:.1e}."
    )
