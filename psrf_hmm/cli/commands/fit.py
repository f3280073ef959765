"""``psrf-hmm fit``: learn a model from a file, and save it."""

from collections.abc import Iterable
from typing import Annotated, Any

import typer

from psrf_hmm.cli import flags
from psrf_hmm.cli.data import read_data
from psrf_hmm.cli.learners import NAMES, Settings, asked_kinds, build, choose, emissions_of, wants_vectors
from psrf_hmm.cli.model_files import describe_model
from psrf_hmm.cli.output import Style, check_output, complain, print_record
from psrf_hmm.cli.sample_files import read_sample


def fit(
    *,
    file: flags.File,
    output: flags.Output,
    learner: Annotated[flags.Text, flags.takes("NAME", f"{NAMES}. [default: PSR; given f, PSR-f]")] = None,
    settings: Settings,
    other: Annotated[bool, typer.Option("--other", help="Accept symbols that FILE lacks.")] = False,
    terminates: flags.Terminates = None,
    layout: flags.Layout,
    style: Style,
) -> None:
    """Learn a model from a file, and save it."""
    if of_vectors := wants_vectors(file, layout, [learner or ""], settings, None):
        flags.refuse_for_vectors(other=other)
    usual = "PSR-f" if settings.f is not None or layout.keeps_columns else "PSR"
    usual = "Baum-Welch" if of_vectors or settings.drives_em else usual
    (name, kind), *more = choose([learner or usual], settings, of_vectors).items()
    if more:
        flags.refuse("learner", "fit takes one. For several, use compare.")
    check_output(output, file)
    from psrf_hmm.evaluation.comparison.printing import working_on

    def learner_for(alphabet: Iterable[Any], suited: dict[str, str] | None = None) -> Any:
        emissions = emissions_of(settings.emissions, suited)
        unfitted = build(name, kind, settings, layout, alphabet, emissions, None)
        return unfitted.set_params(unknown="other") if other else unfitted

    with working_on(f"Fitting {name}"):
        # A spool keeps no weights, actions or columns. Only a table has them, and it is held whole anyway.
        is_bare = layout.weight_column is None and layout.action_column is None and not layout.keeps_columns
        if kind.class_name in ("PSR", "PSRF") and is_bare and (layout.given() or read_sample(file) is None):
            from psrf_hmm.cli.streaming import fit_streaming

            model, facts = fit_streaming(file, layout, terminates, learner_for, settings.rank, output.parent)
        else:
            asked = asked_kinds(settings.emissions) if of_vectors else None
            inputs = settings.inputs() if of_vectors else ()
            data, facts, suited, _ = read_data(file, layout, terminates, asked=asked, inputs=inputs)
            model = learner_for(getattr(data, "alphabet", ()), suited).fit(data).model_
    if layout.keeps_columns and not model._input_names():
        why = "its f leaves them out" if "f" in kind.takes else f"{name} reads only symbols"
        why = "no --transition-f, --emission-f or --start-f reads them" if name == "Baum-Welch" else why
        complain("warning", f"The model uses no inputs or attributes, as {why}.")
    if "n_actions" in facts and model.actions_ is None:
        complain("warning", f"The model ignores the actions, as {name} reads only symbols.")
    model.save(output)
    print_record(style, {"learner": name} | facts | describe_model(model))
