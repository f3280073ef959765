"""``psrf-hmm predict`` and ``sample``: what comes after a history, as a forecast or as random draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import psrf_hmm as ph
from psrf_hmm.cli import flags
from psrf_hmm.cli.commands.score import Table, coming_rows, expected_row, worst_sequences
from psrf_hmm.cli.data import check_has_columns, read_data
from psrf_hmm.cli.labels import in_labels_of, matcher, typed_sequence
from psrf_hmm.cli.model_files import ModelFile, columns_of, state_means
from psrf_hmm.cli.output import Style, check_output, free, print_rows, rows_text, write
from psrf_hmm.cli.sample_files import sample_text
from psrf_hmm.errors import InputError
from psrf_hmm.limits import check_memory


@dataclass(frozen=True)
class Prefix(flags.Group):
    """The symbols so far and, for a model with actions, the actions before and after them."""

    prefix: Annotated[str, Option(metavar="SYMBOLS", help="The symbols so far, as 'home cart' or ACGT.")] = ""
    prefix_actions: Annotated[
        str, Option(metavar="ACTIONS", help="The action taken before each symbol of --prefix.")
    ] = ""
    actions: Annotated[
        str,
        Option("--actions", metavar="ACTIONS", help="For a model with actions: one for each coming step."),
    ] = ""

    def history(self, model: Any, remedy: str) -> Any:
        """Return the prefix as one sequence. ``remedy`` is for a model that needs other columns too."""
        check_has_columns(model, (), remedy)
        model = getattr(model, "source", model)
        symbols = typed_sequence(self.prefix, model.alphabet_)
        prefix = in_labels_of(
            model, ph.as_sequences(symbols, [len(symbols)], alphabet=dict.fromkeys(symbols))
        )
        taken = _typed_actions(self.prefix_actions, model, "--prefix-actions")
        if model.actions_ is None:
            return prefix
        if len(taken) != len(symbols):
            raise InputError(
                f"--prefix has {len(symbols)} symbols, and --prefix-actions has {len(taken)} actions. "
                "Give the action that was taken before each symbol."
            )
        return ph.as_sequences(prefix, actions=[taken])

    def plan(self, model: Any) -> list[Any]:
        """Return the coming actions, of which a controlled model needs at least one."""
        plan = _typed_actions(self.actions, model, "--actions")
        if getattr(model, "actions_", None) is not None and not plan:
            raise InputError(
                "The model predicts symbols given actions. Give the coming ones in --actions, such as "
                f"{model.actions_[0]!r}."
            )
        return plan


def _typed_actions(text: str, model: Any, flag: str) -> list[Any]:
    if text and model.actions_ is None:
        raise InputError(f"The model has no actions. Leave out {flag}.")
    return typed_sequence(text, model.actions_, flag) if text else []


def predict(
    *,
    source: ModelFile,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A file of prefixes, in place of --prefix.")
    ] = None,
    typed: Prefix,
    top: Annotated[int, Option(min=1, metavar="N", help="How many symbols to list; --worst lists one.")] = 5,
    steps: Annotated[int, Option(min=1, metavar="N", help="How far ahead; 1 is the next symbol.")] = 1,
    chance_of: Annotated[
        list[str] | None,
        Option(metavar="SYMBOL", help="Print the chance that this comes. Repeat it for any of several."),
    ] = None,
    within: Annotated[
        int | None, Option(min=1, metavar="N", help="Steps for --chance-of. [default: before the end]")
    ] = None,
    worst: flags.Worst = None,
    layout: flags.Layout,
    style: Style,
) -> None:
    """List the likeliest symbols after a prefix, or forecast vectors."""
    if (file is not None and (typed.prefix or typed.prefix_actions)) or (file is None and layout.given()):
        raise typer.BadParameter("Give either --prefix, or FILE and the flags that say how to read it.")
    if worst and file is None:
        raise typer.BadParameter("it ranks the sequences of a FILE. Give one.", param_hint="--worst")
    if (within and not chance_of) or (chance_of and (worst or steps > 1)):
        raise typer.BadParameter("--within goes with --chance-of, and --steps and --worst do not.")
    model = source.open(**vars(typed), chance_of=chance_of)
    plan = typed.plan(model)
    if plan and steps not in (1, len(plan)):
        raise typer.BadParameter(f"--actions has {len(plan)}. Give one for each step.", param_hint="--steps")
    data: Any = file and read_data(file, layout, model=model, keeps_unknown=bool(chance_of)).data
    if file is None and not isinstance(model, ph.VectorModel):
        history = typed.history(model, "In place of --prefix, give a FILE of events that has them.")
    if chance_of:
        labels = set(map(matcher((*model.alphabet_, ph.END)), chance_of))
        cases = history if data is None else data._with(ids=data.ids or tuple(range(1, len(data) + 1)))
        chances = model.chance_of_each(labels, cases, within=within or len(plan) or None, action=plan or None)
        table: Table = (
            ["sequence", "chance"],
            [(at, p if p == p else None) for at, p in enumerate(chances.tolist(), 1)],
        )
    elif worst:
        table = _worst_with_next(model, data, worst, steps, plan)
    elif isinstance(model, ph.VectorModel):
        table = _forecasts(model, data, steps)
    elif data is None:
        table = ["symbol", "probability"], next(_likeliest(model, history, steps, plan, top))
    else:
        guesses = enumerate(_likeliest(model, data, steps, plan, top), start=1)
        table = ["sequence", "symbol", "probability"], [(i, *guess) for i, best in guesses for guess in best]
    print_rows(style, *table, None if data is None else data.ids)


def _worst_with_next(model: Any, data: Any, n: int, steps: int, plan: list[Any]) -> Table:
    """Return the worst sequences, taken as unfinished, each with the best guess at what follows."""
    from psrf_hmm.evaluation.events import Events

    headings, rows = worst_sequences(model, Events(data, False, [model]), n)
    chosen = data[[row[0] - 1 for row in rows]] if rows else data[:0]
    if isinstance(model, ph.VectorModel):
        headings += [f"next {name}" for name in getattr(model, "columns", None) or data.names]
        guesses: list[Any] = [expected_row(model, chosen[[i]], steps) for i in range(len(chosen))]
    else:
        headings += ["next", "next_probability"]
        guesses = [best for (best,) in _likeliest(model, chosen, steps, plan, 1)]
    return headings, [(*row, *guess) for row, guess in zip(rows, guesses, strict=True)]


def _likeliest(model: Any, histories: Any, steps: int, plan: list[Any], top: int) -> Iterator[list[Any]]:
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


def _forecasts(model: Any, data: Any, ahead: int) -> Table:
    """Return the expected rows after each sequence or, without any data, at the start of one."""
    import numpy as np

    sequences: list[Any] = [None] if data is None else [data[[index]] for index in range(len(data))]
    if isinstance(model, ph.VectorHMM):
        names = tuple(state_means(model))
        forecasts = [
            np.array(
                [
                    np.array([*state_means(model, row.channels).values()]) @ row.weights
                    for row in coming_rows(model, each, ahead)
                ]
            )
            for each in sequences
        ]
    else:
        names = tuple(columns_of(model) if data is None else data.names)
        forecasts = [model.forecast(() if each is None else each.table(), ahead) for each in sequences]
    rows = [
        (number, step, *row)
        for number, forecast in enumerate(forecasts, start=1)
        for step, row in enumerate(forecast.tolist(), start=1)
    ]
    return [free("sequence", names), free("ahead", names), *names], rows


def sample(
    *,
    source: ModelFile,
    n: Annotated[int, Option("-n", min=1, metavar="N", help="How many sequences.")] = 10,
    length: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Symbols in each, with the prefix. An endless model needs it."),
    ] = None,
    typed: Prefix,
    output: flags.TextOutput = None,
    seed: flags.Seed = 0,
    style: Style,
) -> None:
    """Draw sequences, in a form that fit can read."""
    check_output(output, source.model_file)
    model, style = source.open(**vars(typed)), style.for_file(output)
    if isinstance(model, ph.VectorModel):
        text = rows_text(Style(style.as_json, not style.as_json), *_sampled_rows(model, n, length, seed))
    else:
        history = typed.history(model, "Sample it in Python, where sample takes inputs= and attributes=.")
        if (plan := typed.plan(model)) and length is not None:
            raise typer.BadParameter("--actions sets the length. Leave it out.", param_hint="--length")
        planned = {"actions": plan} if plan else {}
        text = sample_text(model.sample(n, length, history, random_state=seed, **planned), style)
    write(text, output)


def _sampled_rows(model: Any, n: int, length: int | None, seed: int) -> Table:
    """Return sequences of vectors as the table that ``fit`` reads."""
    import numpy as np
    import pandas as pd

    if not hasattr(model, "sample"):
        raise InputError(f"A {type(model).__name__} has no distribution to draw from. Use predict.")
    check_has_columns(model, (), "Sample it in Python, where sample takes inputs=.")
    if length is None:
        raise InputError("A model of vectors never ends a sequence. Give --length.")
    check_memory(200 * n * length * (model.n_features_in_ + 1), "Writing the sample", "Lower -n or --length.")
    rng, columns = np.random.default_rng(seed), columns_of(model)
    frame = pd.concat([pd.DataFrame(model.sample(length, random_state=rng)) for _ in range(n)])
    frame.columns = list(columns)
    for name, channel in columns.items():
        is_discrete = channel and not channel.kind.startswith("gaussian")
        if is_discrete and frame[name].dtype == float and not any(frame[name] % 1):
            frame[name] = frame[name].astype(np.int64)
    frame.insert(0, free("sequence", list(columns)), np.repeat(np.arange(1, n + 1), length))
    return list(frame), list(frame.itertuples(index=False))
