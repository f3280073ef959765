"""``psrf-hmm convert``: save any model as a psrf-hmm file, as it is or as a PSR, PSR-f or HMM."""

import ast
from enum import StrEnum
from typing import Annotated, Any

import typer

import psrf_hmm as ph
from psrf_hmm.cli import options, vectors
from psrf_hmm.cli.f_syntax import parse_f
from psrf_hmm.cli.labels import with_integers, words
from psrf_hmm.cli.model_files import describe_model, is_linear, read_model, source_of
from psrf_hmm.cli.output import Style, check_output, print_record
from psrf_hmm.errors import InputError


class Form(StrEnum):
    """What a model can be converted to."""

    PSR = "PSR"
    PSRF = "PSR-f"
    HMM = "HMM"


def convert(
    model_file: options.Model,
    output: options.Output,
    to: Annotated[
        Form | None, typer.Option(case_sensitive=False, help="The form to save. [default: the model's own]")
    ] = None,
    states: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Hidden states, for --to HMM.")
    ] = None,
    bins: Annotated[
        str | None, typer.Option(metavar="N|EDGES", help="For a model of numbers: 8, or edges as -1,0,2.5.")
    ] = None,
    alphabet: Annotated[
        str | None, typer.Option(metavar="SYMBOLS", help="A label for each category, as 'rain sun'.")
    ] = None,
    drop_ends: Annotated[bool, typer.Option("--drop-ends", help="Make a pomegranate model endless.")] = False,
    normalize: Annotated[
        bool, typer.Option("--normalize", help="Rescale rows that do not sum to 1.")
    ] = False,
    seed: options.Seed = 0,
    f: options.F = None,
    trust_pickle: options.TrustPickle = False,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Save any model as a psrf-hmm file, or change its form."""
    style = Style.of(as_json, as_csv)
    if to is Form.PSRF and f is None:
        raise typer.BadParameter("PSR-f needs --f.", param_hint="--to")
    if states is not None and to is not Form.HMM:
        raise typer.BadParameter("it applies only with --to HMM.", param_hint="--states")
    if alphabet is not None and "," in alphabet and len(words(alphabet, "--alphabet")) == 1:
        raise typer.BadParameter("put spaces between the labels, as in 'rain sun'.", param_hint="--alphabet")
    conversion = {
        "bins": None if bins is None else _bins(bins),
        "alphabet": None if alphabet is None else with_integers(words(alphabet, "--alphabet")),
        "drop_ends": drop_ends or None,
        "normalize": normalize or None,
    }
    check_output(output, model_file)
    from psrf_hmm.evaluation.comparison.progress import working_on

    model = read_model(
        model_file, trust_pickle, f, {name: value for name, value in conversion.items() if value is not None}
    )
    if (
        f is not None
        and to is not Form.PSRF
        and isinstance(model, ph.HMM | ph.OperatorModel | ph.ControlledHMM)
    ):
        raise typer.BadParameter("for this model, it applies only with --to PSR-f.", param_hint="--f")
    if isinstance(model, ph.VectorModel):
        if to is not None:
            remedy = "Give --bins too" if isinstance(model, ph.VectorHMM) else "Only an HMM can be binned"
            raise InputError(f"{model_file} is a model of vectors, and --to needs symbols. {remedy}.")
        vectors.refuse_flags(f=f)
    elif to is not None and model.actions_ is not None and (to is Form.HMM or not is_linear(model)):
        raise InputError(
            f"{model_file} takes actions, and has no {to} form. Of such models, only a .pomdp file or a "
            "Baum-Welch fit converts, to PSR or PSR-f."
        )
    lost = {}
    with working_on("Converting"):
        if to is Form.HMM:
            states = states or getattr(source_of(model), "n_states", None)
            if states is None:
                raise InputError(f"{model_file} is not an HMM, so one must be fitted to it. Give --states.")
            model = ph.to_hmm(model, states, random_state=seed)
            lost = {name: getattr(model, f"{name}_") for name in ("divergence", "divergence_error")}
        elif to is not None:
            if not is_linear(model):
                raise InputError(f"{model_file} has no exact {to} form. Convert it with --to HMM first.")
            model = (
                ph.to_psr(model)
                if to is Form.PSR
                else ph.to_psrf(model, parse_f(str(f), model.alphabet_, model))
            )
    model.save(output)
    print_record(style, describe_model(model) | lost)


def _bins(text: str) -> Any:
    """Read a count, edges between commas, or a Python list with one of those or None for each feature."""
    try:
        if text.strip().startswith("["):
            return ast.literal_eval(text.strip())
        return int(text) if text.isdecimal() else list(map(float, text.rstrip(",").split(",")))
    except (SyntaxError, ValueError):
        raise typer.BadParameter("give a count, as 8, or edges, as -1,0,2.5.", param_hint="--bins") from None
