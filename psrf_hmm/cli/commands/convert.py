"""``psrf-hmm convert`` and ``inspect``: the commands that work on a model alone, and read no data."""

import ast
from enum import StrEnum
from typing import Annotated, Any

import typer

import psrf_hmm as ph
from psrf_hmm.cli import flags, model_files
from psrf_hmm.cli.f_syntax import parse_f
from psrf_hmm.cli.labels import with_integers, words
from psrf_hmm.cli.model_files import ModelFile, columns_of, describe_model, open_model, state_means
from psrf_hmm.cli.output import Style, check_output, complain, emit, print_record, shown
from psrf_hmm.errors import InputError

_RELEVANCE = ("rank_f", "rank_relevant", "explained", "min_tests", "min_histories")


class Form(StrEnum):
    """What a model can be converted to."""

    PSR = "PSR"
    PSRF = "PSR-f"
    HMM = "HMM"


def convert(
    *,
    source: ModelFile,
    output: flags.Output,
    to: Annotated[
        Form | None, typer.Option(case_sensitive=False, help="The form to save. [default: the model's own]")
    ] = None,
    states: Annotated[int | None, flags.count("Hidden states, for --to HMM.")] = None,
    bins: flags.Bins = None,
    alphabet: Annotated[str | None, flags.takes("SYMBOLS", "A label for each category: 'rain sun'.")] = None,
    drop_ends: Annotated[bool, typer.Option("--drop-ends", help="Make a pomegranate model endless.")] = False,
    normalize: Annotated[
        bool, typer.Option("--normalize", help="Rescale rows that do not sum to 1.")
    ] = False,
    seed: flags.Seed = 0,
    style: Style,
) -> None:
    """Save any model as a psrf-hmm file, or change its form."""
    model_file, f = source.model_file, source.f
    if to is Form.PSRF and f is None:
        raise typer.BadParameter("PSR-f needs --f.", param_hint="--to")
    if states is not None and to is not Form.HMM:
        raise typer.BadParameter("it applies only with --to HMM.", param_hint="--states")
    if alphabet is not None and "," in alphabet and len(words(alphabet, "--alphabet")) == 1:
        raise typer.BadParameter("put spaces between the labels, as in 'rain sun'.", param_hint="--alphabet")
    labels = None if alphabet is None else with_integers(words(alphabet, "--alphabet"))
    typed = {"bins": parse_bins(bins), "alphabet": labels, "drop_ends": drop_ends, "normalize": normalize}
    check_output(output, model_file)
    from psrf_hmm.evaluation.comparison.printing import working_on
    from psrf_hmm.storage.records import remembering

    given = {name: value for name, value in typed.items() if value is not None and value is not False}
    model = open_model(model_file, source.trust_pickle, f, **given)
    needs_no_f = isinstance(model, ph.HMM | ph.OperatorModel | ph.ControlledHMM)
    if f is not None and to is not Form.PSRF and needs_no_f:
        raise typer.BadParameter("for this model, it applies only with --to PSR-f.", param_hint="--f")
    if isinstance(model, ph.VectorModel):
        if to is not None:
            remedy = "Give --bins too" if isinstance(model, ph.VectorHMM) else "Only an HMM can be binned"
            raise InputError(f"{model_file} is a model of vectors, and --to needs symbols. {remedy}.")
        flags.refuse_for_vectors(f=not model_files.functions_of(model) and f)
    elif to is not None and model.actions_ is not None and (to is Form.HMM or not _is_linear(model)):
        raise InputError(
            f"{model_file} takes actions, and has no {to} form. A Baum-Welch fit has a PSR form."
        )
    elif to in (Form.PSR, Form.PSRF) and not _is_linear(model):
        raise InputError(f"{model_file} has no exact {to} form. Convert it with --to HMM first.")
    lost, reading = dict[str, float](), getattr(model, "_reading", None)
    with working_on("Converting"):
        if to is Form.HMM:
            states = states or getattr(getattr(model, "source", model), "n_states", None)
            if states is None:
                raise InputError(f"{model_file} is not an HMM, so one must be fitted to it. Give --states.")
            model = ph.to_hmm(model, states, random_state=seed)
            lost = {name: getattr(model, f"{name}_") for name in ("divergence", "divergence_error")}
        elif to is Form.PSR:
            model = ph.to_psr(model)
        elif to is Form.PSRF:
            model = ph.to_psrf(model, parse_f(str(f), model.alphabet_, model))
    remembering(model, reading).save(output)
    print_record(style, describe_model(model) | lost)


def parse_bins(text: str | None) -> Any:
    """Read a count, edges between commas, or a Python list with one of those or None for each feature."""
    try:
        if text is None or text.strip().startswith("["):
            return text and ast.literal_eval(text.strip())
        return int(text) if text.isdecimal() else list(map(float, text.rstrip(",").split(",")))
    except (SyntaxError, ValueError):
        raise typer.BadParameter("give a count, as 8, or edges, as -1,0,2.5.", param_hint="--bins") from None


def _is_linear(model: Any) -> bool:
    """Say whether the oracle and the exact conversions can take a model as it is."""
    from psrf_hmm.models.ngram import NGramModel

    return isinstance(model, NGramModel | ph.ControlledHMM) or model._linear_form() is not None


def inspect(source: ModelFile, style: Style) -> None:
    """Summarise a model, and with --f the relevance of f to it."""
    model = source.open()
    if isinstance(model, ph.VectorModel):
        details, exact = _parameters(model) if isinstance(model, ph.VectorHMM) else {}, {}
    else:
        details, exact = {"alphabet": list(model.alphabet_)}, _from_oracle(model, source.f)
    if style.as_table:
        emit(_summary_text(model, exact))
    else:
        print_record(style, describe_model(model) | details | exact)


def _parameters(hmm: Any) -> dict[str, list[Any]]:
    """Return the parameters of an HMM of vectors, each with an entry for each state."""
    facts = {"states": list(hmm.states), "start": hmm.start.tolist()}
    facts |= {f"from {name}": row.tolist() for name, row in zip(hmm.states, hmm.transitions, strict=True)}
    facts |= {f"mean {name}": means.tolist() for name, means in state_means(hmm).items()}
    spreads = hmm.covariances.diagonal(axis1=1, axis2=2).T ** 0.5
    for (name, channel), spread in zip(columns_of(hmm).items(), spreads, strict=True):
        if channel.kind.startswith("gaussian"):
            facts[f"sd {name}"] = spread.tolist()
    return facts


def _from_oracle(model: Any, f: str | None) -> dict[str, Any]:
    """Return the rank of a linear model's Hankel matrix, and the relevance of any f."""
    facts, exact = describe_model(model), {}
    # An n-gram's rank is slow to find and may need too much memory, so it is computed only with --f.
    if _is_linear(model) and (f is not None or "order" not in facts):
        oracle = ph.HankelOracle(model)
        exact["hankel_rank"] = oracle.rank()
        if f is not None:
            relevance = oracle.relevance(parse_f(f, model.alphabet_, model))
            exact |= {name: getattr(relevance, name) for name in _RELEVANCE}
    elif f is not None and "f" not in facts:
        remedy = "Run convert --to HMM first" if model.actions_ is None else "Fit with --learner Baum-Welch"
        complain("warning", f"The relevance of --f needs a linear model. {remedy}.")
    return exact


def _summary_text(model: Any, exact: dict[str, Any]) -> str:
    """Return the summary with the oracle's figures, and with every label, since flags must spell them."""
    from psrf_hmm.models.summary.layout import Section, Summary
    from psrf_hmm.models.summary.wording import counted

    summary = model.summary()
    *findings, facts = summary.sections
    labels = list(getattr(model, "alphabet_", ()))
    alphabet = ["alphabet", f"{counted(len(labels), 'label')}: {shown(labels)}"]
    facts = facts._replace(rows=[alphabet if row[0] == "alphabet" else row for row in facts.rows])
    oracle = Section("Exact Hankel matrix", [[name, shown(value)] for name, value in exact.items()])
    return str(Summary(summary.title, [*findings, facts, oracle]))
