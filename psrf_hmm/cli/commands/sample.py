"""``psrf-hmm sample``: draw sequences from a model."""

from typing import Annotated

import typer

import psrf_hmm as ph
from psrf_hmm.cli import options, vectors
from psrf_hmm.cli.data import check_has_columns, read_plan, read_prefix
from psrf_hmm.cli.model_files import open_model, source_of
from psrf_hmm.cli.output import Style, check_output, write
from psrf_hmm.cli.sample_files import sample_text


def sample(
    model_file: options.Model,
    n: Annotated[int, typer.Option("-n", min=1, metavar="N", help="How many sequences.")] = 10,
    length: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Symbols in each, with the prefix. An endless model needs it."),
    ] = None,
    prefix: options.Prefix = "",
    prefix_actions: options.PrefixActions = "",
    actions: options.Actions = "",
    output: options.TextOutput = None,
    seed: options.Seed = 0,
    f: options.F = None,
    trust_pickle: options.TrustPickle = False,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Draw sequences, in a form that fit can read."""
    style = Style.of(as_json, as_csv)
    if output is not None:
        check_output(output, model_file)
        if style is Style.TABLE:
            style = {".json": Style.JSON, ".csv": Style.CSV}.get(output.suffix.lower(), style)
    model = open_model(model_file, trust_pickle, f)
    if isinstance(model, ph.VectorModel):
        vectors.refuse_flags(prefix=prefix, prefix_actions=prefix_actions, actions=actions, f=f)
        text = vectors.sampled_text(style, model, n, length, seed)
    else:
        check_has_columns(model, (), "Sample it in Python, where sample takes inputs= and attributes=.")
        beginning, plan = read_prefix(prefix, prefix_actions, source_of(model)), read_plan(actions, model)
        if plan and length is not None:
            raise typer.BadParameter("--actions sets the length. Leave it out.", param_hint="--length")
        planned = {"actions": plan} if plan else {}
        text = sample_text(model.sample(n, length, beginning, random_state=seed, **planned), style)
    write(text, output)
