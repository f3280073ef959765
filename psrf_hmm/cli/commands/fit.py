"""``psrf-hmm fit``: learn a model from a file, and save it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from psrf_hmm.cli import options, vectors
from psrf_hmm.cli.data import describe_data, read_data
from psrf_hmm.cli.layout import NO_LAYOUT, Layout, with_layout_flags
from psrf_hmm.cli.learners import LEARNERS, VECTOR_LEARNERS, Settings, build, build_for_vectors, choose
from psrf_hmm.cli.model_files import describe_model
from psrf_hmm.cli.output import Style, check_output, complain, print_record
from psrf_hmm.cli.sample_files import read_sample

if TYPE_CHECKING:
    from psrf_hmm.learning.estimator import Learner


@with_layout_flags
def fit(
    file: options.File,
    output: options.Output,
    learner: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help=f"{options.LEARNER_NAMES}. [default: PSR; given f or columns, PSR-f]"
        ),
    ] = None,
    f: options.F = None,
    rank: options.Rank = None,
    states: options.States = None,
    restarts: options.Restarts = None,
    emissions: options.Emissions = None,
    covariance_type: options.CovarianceType = None,
    other: Annotated[
        bool, typer.Option("--other", help="Let the model accept symbols that FILE lacks.")
    ] = False,
    terminates: options.Terminates = None,
    layout: Layout = NO_LAYOUT,
    seed: options.Seed = 0,
    jobs: options.Jobs = 1,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Learn a model from a file, and save it."""
    style = Style.of(as_json, as_csv)
    settings = Settings(f, rank, states, restarts, emissions, covariance_type)
    of_vectors = vectors.wants_vectors(file, layout, [learner or ""], settings)
    usual = "Baum-Welch" if of_vectors else "PSR" if f is None and not layout.keeps_columns else "PSR-f"
    name, *more = choose([learner or usual], settings, VECTOR_LEARNERS if of_vectors else LEARNERS)
    if more:
        raise typer.BadParameter("fit takes one. For several, use compare.", param_hint="--learner")
    check_output(output, file)
    from psrf_hmm.evaluation.comparison.progress import working_on

    if of_vectors:
        vectors.refuse_flags(other=other, terminates=terminates)
        steps = vectors.read_steps(file, layout)
        settings = settings._replace(emissions=vectors.emissions_of(emissions, steps))
        unfitted = build_for_vectors(name, settings, n_jobs=jobs, random_state=seed)
        with working_on(f"Fitting {name}"):
            model = unfitted.fit(steps.frame, steps.lengths).model_
        model.save(output)
        print_record(style, {"learner": name} | vectors.describe_steps(steps) | describe_model(model))
        return
    is_spectral = "--rank" in LEARNERS[name].flags

    def learner_for(alphabet: Iterable[Any]) -> "Learner":
        unknown = "other" if other else "error"
        return build(
            name,
            settings,
            alphabet,
            None,
            layout.keeps_columns,
            unknown=unknown,
            n_jobs=jobs,
            random_state=seed,
        )

    with working_on(f"Fitting {name}"):
        # A spool keeps no weights, actions or columns. Only a table has them, and it is held whole anyway.
        is_bare = layout.weight_column is None and layout.action_column is None and not layout.keeps_columns
        if is_spectral and is_bare and (layout.given() or read_sample(file) is None):
            from psrf_hmm.cli.streaming import fit_streaming

            model, facts = fit_streaming(file, layout, terminates, learner_for, rank, output.parent)
        else:
            sequences = read_data(file, layout, terminates)
            model, facts = learner_for(sequences.alphabet).fit(sequences).model_, describe_data(sequences)
    if layout.keeps_columns and not model._input_names():
        why = "its f leaves them out" if "--f" in LEARNERS[name].flags else f"{name} reads only symbols"
        complain("warning", f"The model uses no inputs or attributes, as {why}.")
    if "n_actions" in facts and model.actions_ is None:
        complain("warning", f"The model ignores the actions, as {name} reads only symbols.")
    model.save(output)
    print_record(style, {"learner": name} | facts | describe_model(model))
