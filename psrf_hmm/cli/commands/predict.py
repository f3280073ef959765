"""``psrf-hmm predict``: the likeliest symbols to come."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

import psrf_hmm as ph
from psrf_hmm.cli import options, vectors
from psrf_hmm.cli.data import check_has_columns, read_data, read_plan, read_prefix
from psrf_hmm.cli.layout import NO_LAYOUT, Layout, with_layout_flags
from psrf_hmm.cli.model_files import open_model, source_of
from psrf_hmm.cli.output import Style, print_rows


@with_layout_flags
def predict(
    model_file: options.Model,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A file of prefixes, in place of --prefix.")
    ] = None,
    prefix: options.Prefix = "",
    prefix_actions: options.PrefixActions = "",
    actions: options.Actions = "",
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many symbols to list.")] = 5,
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="How far ahead; 1 is the next symbol.")] = 1,
    layout: Layout = NO_LAYOUT,
    f: options.F = None,
    trust_pickle: options.TrustPickle = False,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """List the likeliest symbols after a prefix, or forecast vectors."""
    style = Style.of(as_json, as_csv)
    if (file is not None and (prefix or prefix_actions)) or (file is None and layout.given()):
        raise typer.BadParameter("Give either --prefix, or FILE and the flags that say how to read it.")
    model = open_model(model_file, trust_pickle, f)
    if isinstance(model, ph.VectorModel):
        vectors.refuse_flags(prefix=prefix, prefix_actions=prefix_actions, actions=actions, f=f)
        histories = None if file is None else vectors.read_steps(file, layout, model)
        vectors.print_forecasts(style, model, histories, steps)
        return
    source = source_of(model)
    plan = read_plan(actions, source)
    if plan and steps not in (1, len(plan)):
        raise typer.BadParameter(f"--actions has {len(plan)}. Give one for each step.", param_hint="--steps")
    prefixes: Iterable[Any]
    if file is None:
        check_has_columns(model, (), "In place of --prefix, give a FILE of events that has them.")
        prefixes = [read_prefix(prefix, prefix_actions, source)]
    else:
        prefixes = sequences = read_data(file, layout, model=source)
        if layout.keeps_columns or plan:
            prefixes = (sequences[[index]] for index in range(len(sequences)))
    labels = (*model.alphabet_, ph.END)
    rows: list[tuple[Any, ...]] = []
    for number, history in enumerate(prefixes, start=1):
        chances = model.predict_next(history, action=plan) if plan else model.predict_next(history, steps)
        rows += [(number, labels[i], float(chances[i])) for i in (-chances).argsort(kind="stable")[:top]]
    shown = slice(1 if file is None else 0, None)
    print_rows(style, ["sequence", "symbol", "probability"][shown], [row[shown] for row in rows])
