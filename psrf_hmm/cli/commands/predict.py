"""``psrf-hmm predict``: the likeliest symbols to come."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import psrf_hmm as ph
from psrf_hmm.cli import options, vectors
from psrf_hmm.cli.data import check_has_columns, read_data, read_plan, read_prefix
from psrf_hmm.cli.layout import NO_LAYOUT, Layout, with_layout_flags
from psrf_hmm.cli.model_files import open_model, source_of
from psrf_hmm.cli.output import Style, print_rows
from psrf_hmm.cli.worst import worst_of_symbols, worst_of_vectors

if TYPE_CHECKING:
    from psrf_hmm.readers.channels import Channels
    from psrf_hmm.sequences.ragged import Sequences


@with_layout_flags
def predict(
    model_file: options.Model,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A file of prefixes, in place of --prefix.")
    ] = None,
    prefix: options.Prefix = "",
    prefix_actions: options.PrefixActions = "",
    actions: options.Actions = "",
    top: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many symbols to list; --worst lists one.")
    ] = 5,
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="How far ahead; 1 is the next symbol.")] = 1,
    worst: options.Worst = None,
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
    if worst and file is None:
        raise typer.BadParameter("it ranks the sequences of a FILE. Give one.", param_hint="--worst")
    model = open_model(model_file, trust_pickle, f)
    if isinstance(model, ph.VectorModel):
        vectors.refuse_flags(prefix=prefix, prefix_actions=prefix_actions, actions=actions, f=f)
        data = None if file is None else vectors.read_steps(file, layout, model)
        _predict_vectors(style, model, data, steps, worst)
        return
    source = source_of(model)
    plan = read_plan(actions, source)
    if plan and steps not in (1, len(plan)):
        raise typer.BadParameter(f"--actions has {len(plan)}. Give one for each step.", param_hint="--steps")
    if file is None:
        check_has_columns(model, (), "In place of --prefix, give a FILE of events that has them.")
        histories = read_prefix(prefix, prefix_actions, source)
    else:
        histories = read_data(file, layout, model=source)
    if worst:
        headings, rows = worst_of_symbols(model, histories.with_terminates(False), worst)
        chosen = histories[[row[0] - 1 for row in rows]] if rows else histories[:0]
        guesses = _likeliest(model, chosen, steps, plan, 1)
        rows = [(*row, *best) for row, (best,) in zip(rows, guesses, strict=True)]
        print_rows(style, [*headings, "next", "next_probability"], rows, histories.ids)
        return
    guesses = _likeliest(model, histories, steps, plan, top)
    if file is None:
        print_rows(style, ["symbol", "probability"], next(guesses))
    else:
        rows = [(number, *guess) for number, best in enumerate(guesses, start=1) for guess in best]
        print_rows(style, ["sequence", "symbol", "probability"], rows, histories.ids)


def _likeliest(
    model: Any, histories: "Sequences", steps: int, plan: list[Any], top: int
) -> Iterator[list[tuple[Any, float]]]:
    """Yield the ``top`` labels after each history, with their probabilities."""
    histories, in_bulk = model._read(histories, None), steps == 1 and not plan
    size = model._block_size if in_bulk else 1
    for first in range(0, len(histories), size):
        part = histories[first : first + size]
        if in_bulk:
            distributions = model._final_distributions(part)
        else:
            distributions = [
                model.predict_next(part, action=plan) if plan else model.predict_next(part, steps)
            ]
        yield from (model._top_labels(distribution, top) for distribution in distributions)


def _predict_vectors(
    style: Style, model: Any, data: "Channels | None", ahead: int, worst: int | None
) -> None:
    if data is None or not worst:
        vectors.print_forecasts(style, model, data, ahead)
        return
    (headings, rows), histories = worst_of_vectors(model, data, worst), data.sequences()
    headings += [f"next {name}" for name in vectors.columns_read(model, data)]
    rows = [(*row, *vectors.expected_row(model, histories[row[0] - 1], ahead)) for row in rows]
    print_rows(style, headings, rows, data.ids)
