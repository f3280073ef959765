"""``psrf-hmm predict`` and ``sample``: what comes after a history, as a forecast or as random draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

import psrf_hmm as ph
from psrf_hmm.cli import flags
from psrf_hmm.cli.commands.score import Table, best_guess, forecasts, worst_sequences
from psrf_hmm.cli.data import check_has_columns, read_data
from psrf_hmm.cli.flags import Number, Texts, count, refuse, takes
from psrf_hmm.cli.labels import in_labels_of, matcher, typed_sequence
from psrf_hmm.cli.model_files import ModelFile, columns_of, state_means
from psrf_hmm.cli.output import Style, check_output, free, print_rows, rows_text, write
from psrf_hmm.cli.sample_files import sample_text
from psrf_hmm.errors import InputError
from psrf_hmm.limits import check_memory


@dataclass(frozen=True)
class Prefix(flags.Group):
    """The symbols so far and, for a model with actions, the actions before and after them."""

    prefix: Annotated[str, takes("SYMBOLS", "The symbols so far, as 'home cart' or ACGT.")] = ""
    prefix_actions: Annotated[str, takes("ACTIONS", "The action taken before each symbol of --prefix.")] = ""
    actions: Annotated[str, takes("ACTIONS", "The action before each coming step.", "--actions")] = ""

    def history(self, model: Any, remedy: str) -> Any:
        """Return the prefix as one sequence. ``remedy`` is for a model that needs other columns too."""
        check_has_columns(model, (), remedy)
        model = getattr(model, "source", model)
        symbols = typed_sequence(self.prefix, model.alphabet_)
        prefix = ph.as_sequences(symbols, [len(symbols)], alphabet=dict.fromkeys(symbols))
        prefix = in_labels_of(model, prefix)
        taken = typed_sequence(self.prefix_actions, model.actions_ or (), "--prefix-actions")
        if model.actions_ is not None and len(taken) != len(symbols):
            raise InputError(f"Give --prefix-actions one action for each of the {len(symbols)} in --prefix.")
        return prefix if model.actions_ is None else ph.as_sequences(prefix, actions=[taken])

    def plan(self, model: Any) -> list[Any]:
        """Return the coming actions, which a controlled model needs and any other refuses."""
        if (known := getattr(model, "actions_", None)) is None and (self.actions or self.prefix_actions):
            raise InputError("The model has no actions. Leave out --actions and --prefix-actions.")
        if known is not None and not self.actions.strip():
            raise InputError(f"The model needs the coming --actions. Give some, such as {known[0]!r}.")
        return typed_sequence(self.actions, known or (), "--actions")


def predict(
    *,
    source: ModelFile,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A file of prefixes.")] = None,
    typed: Prefix,
    top: Annotated[int, count("How many symbols to list; --worst lists one.")] = 5,
    steps: Annotated[int, count("How far ahead; 1 is the next symbol.")] = 1,
    chance_of: Annotated[Texts, takes("SYMBOL", "Print the chance that it comes. May be repeated.")] = None,
    within: Annotated[Number, count("Steps for --chance-of. [default: before the end]")] = None,
    worst: flags.Worst = None,
    layout: flags.Layout,
    style: Style,
) -> None:
    """List the likeliest symbols after a prefix, or forecast vectors."""
    if (file is not None and (typed.prefix or typed.prefix_actions)) or (file is None and layout.given()):
        raise typer.BadParameter("Give either --prefix, or FILE and the flags that say how to read it.")
    if worst and file is None:
        refuse("worst", "it ranks the sequences of a FILE. Give one.")
    if (within and not chance_of) or (chance_of and (worst or steps > 1)):
        raise typer.BadParameter("--within goes with --chance-of, and --steps and --worst do not.")
    model = source.open(**vars(typed), chance_of=chance_of)
    plan = typed.plan(model)
    if plan and steps not in (1, len(plan)):
        refuse("steps", f"--actions has {len(plan)}. Give one for each step.")
    # A model that takes any label is given OTHER in place of one that it does not know.
    is_strict = ph.OTHER not in getattr(model, "alphabet_", [ph.OTHER])
    data: Any = file and read_data(file, layout, model=model, keeps_unknown=is_strict).data
    if isinstance(model, ph.VectorModel):
        table = _worst_with_next(model, data, worst, steps, plan) if worst else _forecasts(model, data, steps)
        print_rows(style, *table, None if data is None else data.ids)
        return
    data = data if file else typed.history(model, "In place of --prefix, give a FILE that has them.")
    cases, numbers = _known(model, data) if file and is_strict else (data, list(range(1, len(data) + 1)))
    if worst:
        headings, rows = _worst_with_next(model, cases, worst, steps, plan)
        print_rows(style, headings, [(numbers[at - 1], *row) for at, *row in rows], data.ids)
        return
    if chance_of:
        labels = set(map(matcher((*model.alphabet_, ph.END)), chance_of))
        chances = model.chance_of_each(labels, cases, within=within or len(plan) or None, action=plan or None)
        headings, found = ["chance"], [[(chance,)] for chance in chances.tolist()]
    else:
        headings, found = ["symbol", "probability"], list(_likeliest(model, cases, steps, plan, top))
    answers, blank = dict(zip(numbers, found, strict=True)), [[None] * len(headings)]
    rows = [(number, *row) for number in range(1, len(data) + 1) for row in answers.get(number, blank)]
    headings, rows = (["sequence", *headings], rows) if file or chance_of else (headings, found[0])
    print_rows(style, headings, rows, data.ids)


def _known(model: Any, data: Any) -> tuple[Any, list[int]]:
    """Return the sequences that the model can read, and their numbers. A warning names the others."""
    from psrf_hmm.models.chances import known_cases

    data = data._with(ids=data.ids or tuple(range(1, len(data) + 1)))
    if not (is_known := known_cases(data, model._alphabet)).any():
        raise InputError("Every sequence has a label that the model does not know. Name gaps in --missing.")
    return model._read(data[is_known], None), (is_known.nonzero()[0] + 1).tolist()


def _worst_with_next(model: Any, data: Any, n: int, steps: int, plan: list[Any]) -> Table:
    """Return the worst sequences, taken as unfinished, each with the best guess at what follows."""
    from psrf_hmm.evaluation.events import Events

    headings, rows = worst_sequences(model, Events(data, False, [model]), n)
    chosen = data[[row[0] - 1 for row in rows]] if rows else data[:0]
    if isinstance(model, ph.VectorModel):
        headings += [f"next {name}" for name in getattr(model, "columns", None) or data.names]
        coming = (list(forecasts(model, chosen[[i]], steps)) for i in range(len(chosen)))
        guesses = [map(best_guess, each[steps - 1]) for each in coming]
    else:
        headings += ["next", "next_probability"]
        guesses = [best for (best,) in _likeliest(model, chosen, steps, plan, 1)]
    return headings, [(*row, *guess) for row, guess in zip(rows, guesses, strict=True)]


def _likeliest(model: Any, histories: Any, steps: int, plan: list[Any], top: int) -> Iterator[list[Any]]:
    """Yield the ``top`` labels after each history, with their probabilities."""
    histories, in_bulk = model._read(histories, None), steps == 1 and not plan
    size, ahead = model._block_size if in_bulk else 1, {"action": plan} if plan else {"steps": steps}
    for part in (histories[first : first + size] for first in range(0, len(histories), size)):
        distributions = model._final_distributions(part) if in_bulk else [model.predict_next(part, **ahead)]
        yield from (model._top_labels(distribution, top) for distribution in distributions)


def _forecasts(model: Any, data: Any, ahead: int) -> Table:
    """Return the expected rows after each sequence or, without any data, at the start of one."""
    is_hmm, rows = isinstance(model, ph.VectorHMM), []
    names = list(state_means(model) if is_hmm else columns_of(model) if data is None else data.names)
    for number, sequence in enumerate([None] if data is None else (data[[i]] for i in range(len(data))), 1):
        for step, row in enumerate(forecasts(model, sequence, ahead), 1):
            cells = (cell.values() if isinstance(cell, dict) else [cell] for cell in row)
            rows.append((number, step, *chain.from_iterable(cells)))
    return [free("sequence", names), free("ahead", names), *names], rows


def sample(
    *,
    source: ModelFile,
    n: Annotated[int, count("How many sequences.", "-n")] = 10,
    length: Annotated[Number, count("Symbols in each, with the prefix. An endless model needs it.")] = None,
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
            refuse("length", "--actions sets the length. Leave it out.")
        planned = {"actions": plan} if plan else {}
        text = sample_text(model.sample(n, length, history, random_state=seed, **planned), style)
    write(text, output)


def _sampled_rows(model: Any, n: int, length: int | None, seed: int) -> Table:
    """Return sequences of vectors as the table that ``fit`` reads."""
    import numpy as np

    if not hasattr(model, "sample"):
        raise InputError(f"A {type(model).__name__} has no distribution to draw from. Use predict.")
    check_has_columns(model, (), "Sample it in Python, where sample takes inputs=.")
    if length is None:
        raise InputError("A model of vectors never ends a sequence. Give --length.")
    check_memory(200 * n * length * (model.n_features_in_ + 1), "Writing the sample", "Lower -n or --length.")
    rng, names = np.random.default_rng(seed), list(columns_of(model))
    rows = [
        (number, *(int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row))
        for number in range(1, n + 1)
        for row in np.asarray(model.sample(length, random_state=rng), object).tolist()
    ]
    return [free("sequence", names), *names], rows
