"""``psrf-hmm score``: how well a model predicts a file, and which of its sequences surprise it most."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import typer

import psrf_hmm as ph
from psrf_hmm.cli import flags
from psrf_hmm.cli.data import read_data
from psrf_hmm.cli.model_files import ModelFile
from psrf_hmm.cli.output import Style, print_record, print_rows

Table = tuple[list[str], list[tuple[Any, ...]]]  # Headings, and rows that begin with a sequence's number.
_TOTALS = ["n_events", "log_prob", "log_loss"]
Unit = Literal["file", "sequence", "symbol", "step"]


def score(
    *,
    source: ModelFile,
    file: flags.File,
    per: Annotated[Unit, typer.Option(help="What gets a score of its own.")] = "file",
    worst: flags.Worst = None,
    terminates: flags.Terminates = None,
    layout: flags.Layout,
    style: Style,
) -> None:
    """Score a file under a model, in nats."""
    if worst and per in ("symbol", "step"):
        flags.refuse("per", "--worst has a row for each sequence. Leave one out.")
    from psrf_hmm.evaluation.events import Events

    model = source.open(terminates)
    data = read_data(file, layout, terminates, model).data
    events = Events.under(model, data)
    if worst:
        print_rows(style, *worst_sequences(model, events, worst), data.ids)
    elif per in ("symbol", "step"):
        print_rows(style, *_surprises(model, events), data.ids)
    else:
        counts = events.counts()
        log_probs = model.log_prob(data) if hasattr(model, "log_prob") else -events.sums(events.losses(model))
        if per == "sequence":
            totals = enumerate(map(_totals, counts.tolist(), log_probs.tolist()), start=1)
            print_rows(style, ["sequence", *_TOTALS], ((number, *row) for number, row in totals), data.ids)
        else:
            total = dict(zip(_TOTALS, _totals(int(counts.sum()), float(log_probs.sum())), strict=True))
            print_record(style, {"n_sequences": len(data), "terminates": events.with_ends} | total)


def _totals(n_events: int, log_prob: float) -> tuple[int, float, float | None]:
    return n_events, log_prob, 0.0 - log_prob / n_events if n_events else None


def _surprises(model: Any, events: Any) -> Table:
    """Return the loss at each step, after its symbol if it is one."""
    data, losses, rows = events.data, events.losses(model).tolist(), []
    for index, (first, length) in enumerate(zip(events.bounds.tolist(), data.lengths.tolist(), strict=False)):
        symbols = [data[index]] if isinstance(data, ph.Sequences) else []
        steps = zip(range(1, length + 1), *symbols, losses[first : first + length], strict=True)
        rows += [(index + 1, *step) for step in steps]
    return ["sequence", "step", *["symbol"] * isinstance(data, ph.Sequences), "surprise"], rows


def worst_sequences(model: Any, events: Any, n: int) -> Table:
    """Return the ``n`` sequences of highest loss per event, each with its most surprising event."""
    import numpy as np

    losses, counts = events.losses(model), events.counts()
    means = events.sums(losses) / np.maximum(counts, 1)
    order = np.argsort(-means, kind="stable")
    order, surprises = order[counts[order] > 0][:n], np.where(events.scored, losses, -np.inf)
    steps = np.array([surprises[events.bounds[i] : events.bounds[i + 1]].argmax() for i in order], np.int64)
    blame = _symbols_at if isinstance(events.data, ph.Sequences) else _rows_at
    headings, faults = blame(model, events.data[order], steps)
    figures = order + 1, counts[order], means[order], steps + 1, surprises[events.bounds[order] + steps]
    rows = [(*row, *fault) for *row, fault in zip(*(each.tolist() for each in figures), faults, strict=True)]
    return ["sequence", "n_events", "log_loss", "step", "surprise", *headings], rows


def _symbols_at(model: Any, data: Any, steps: Any) -> Table:
    """Return the symbol at one step of each sequence, and the likeliest one in its place."""
    import numpy as np

    data, labels, rows = model._read(data, None), (*model.alphabet_, ph.END), []
    if len(data):
        positions = data.offsets[:-1] + np.arange(len(data)) + steps
        blocks = model._distribution_blocks(data, model._block_size)
        likeliest = np.hstack([(block.argmax(axis=1), block.max(axis=1)) for block in blocks])[:, positions]
        for seen, guess, chance in zip(data.events()[positions], *likeliest, strict=True):
            rows.append((labels[seen], labels[int(guess)], float(chance)))
    return ["symbol", "expected", "expected_probability"], rows


def _rows_at(model: Any, data: Any, steps: Any) -> Table:
    """Return the row at one step of each sequence, and the forecast of it."""
    names, rows = list(getattr(model, "columns", None) or data.names), []
    for index, step in enumerate(steps):
        seen = data[[index]].table()[names].iloc[[step]].astype(object)
        (expected,) = forecasts(model, data[[index]], 1, step)
        rows.append((*seen.where(seen.notna(), None).iloc[0], *map(best_guess, expected)))
    return [f"{kind} {name}" for kind in ("seen", "expected") for name in names], rows


def forecasts(model: Any, sequence: Any, ahead: int, n_seen: int | None = None) -> Iterator[list[Any]]:
    """Yield the expected rows after the first ``n_seen`` of a sequence, or after all. It may be None.

    A category's cell is a dict of its labels' probabilities. If the model reads inputs, the last rows in
    which nothing was seen give those of the coming steps.
    """
    from psrf_hmm.models.driven.mixtures import expected
    from psrf_hmm.models.emissions import Categorical

    if not isinstance(model, ph.VectorHMM):
        yield from model.forecast(() if sequence is None else sequence.table().iloc[:n_seen], ahead).tolist()
        return
    history, inputs = (), None
    if sequence is not None:
        if n_seen is None:
            n_blank = int(sequence._gaps[::-1].cumprod().sum()) if model._input_names() else 0
            n_seen, ahead = len(sequence.rows) - n_blank, max(ahead, n_blank)
        inputs = sequence._inputs and sequence._inputs[n_seen : min(n_seen + ahead, len(sequence.rows))]
        first = sequence.offsets[:1]
        history = sequence._pieces(first, first + n_seen, first)
    for _, weights, channels in model._mixtures(history, ahead, inputs or None):
        row = expected(weights, channels).tolist()
        for own in (channel for channel in channels if isinstance(channel, Categorical)):
            row[own.column] = dict(zip(own.labels, (weights @ own.probabilities).tolist(), strict=True))
        yield row


def best_guess(cell: Any) -> Any:
    """Return a cell of ``forecasts`` as one value, which for a category is the likeliest label."""
    return max(cell, key=cell.__getitem__) if isinstance(cell, dict) else cell
