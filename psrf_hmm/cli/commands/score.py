"""``psrf-hmm score``: how well a model predicts a file."""

from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

import psrf_hmm as ph
from psrf_hmm.cli import options, vectors
from psrf_hmm.cli.data import check_scores_ends, read_data
from psrf_hmm.cli.layout import NO_LAYOUT, Layout, with_layout_flags
from psrf_hmm.cli.model_files import open_model, source_of
from psrf_hmm.cli.output import Style, print_record, print_rows
from psrf_hmm.cli.worst import worst_of_symbols, worst_of_vectors

if TYPE_CHECKING:
    from psrf_hmm.readers.channels import Channels


class Unit(StrEnum):
    """What gets a score of its own."""

    FILE = "file"
    SEQUENCE = "sequence"
    SYMBOL = "symbol"
    STEP = "step"


@with_layout_flags
def score(
    model_file: options.Model,
    file: options.File,
    per: Annotated[Unit, typer.Option(help="What gets a score of its own.")] = Unit.FILE,
    worst: options.Worst = None,
    terminates: options.Terminates = None,
    layout: Layout = NO_LAYOUT,
    f: options.F = None,
    trust_pickle: options.TrustPickle = False,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Score a file under a model, in nats."""
    style = Style.of(as_json, as_csv)
    if worst and per in (Unit.SYMBOL, Unit.STEP):
        raise typer.BadParameter("--worst has a row for each sequence. Leave one out.", param_hint="--per")
    import numpy as np

    model = open_model(model_file, trust_pickle, f)
    if isinstance(model, ph.VectorModel):
        vectors.refuse_flags(terminates=terminates, f=f)
        _score_vectors(style, model, vectors.read_steps(file, layout, model), per, worst)
        return
    check_scores_ends(model, model_file, terminates)
    sequences = read_data(file, layout, terminates, source_of(model))
    if worst:
        print_rows(style, *worst_of_symbols(model, sequences, worst), sequences.ids)
        return
    if per in (Unit.SYMBOL, Unit.STEP):
        surprises = iter(model.surprise(sequences).tolist())
        steps = (
            (number, step, symbol, next(surprises))
            for number, sequence in enumerate(sequences, start=1)
            for step, symbol in enumerate(sequence, start=1)
        )
        print_rows(style, ["sequence", "step", "symbol", "surprise"], steps, sequences.ids)
        return

    with_ends = model._scores_ends(sequences)
    log_probs = model.log_prob(sequences)
    counts = np.diff(np.append(0, np.cumsum(sequences.codes >= 0))[sequences.offsets]) + with_ends
    _print_totals(style, per, counts, log_probs, with_ends, sequences.ids)


def _score_vectors(style: Style, model: Any, steps: "Channels", per: Unit, worst: int | None) -> None:
    import numpy as np

    if worst:
        print_rows(style, *worst_of_vectors(model, steps, worst), steps.ids)
        return
    log_probs, lengths = model._step_log_probs(steps.frame, steps.lengths), steps.lengths
    owners = np.repeat(np.arange(len(lengths)), lengths)
    if per in (Unit.SYMBOL, Unit.STEP):
        places = np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners]
        rows = zip((owners + 1).tolist(), (places + 1).tolist(), (0.0 - log_probs).tolist(), strict=True)
        print_rows(style, ["sequence", "step", "surprise"], rows, steps.ids)
    else:
        counts = np.bincount(owners[steps.frame.notna().any(axis=1)], minlength=len(lengths))
        _print_totals(style, per, counts, np.bincount(owners, log_probs, len(lengths)), False, steps.ids)


def _print_totals(
    style: Style, per: Unit, counts: Any, log_probs: Any, with_ends: bool, ids: Sequence[Any] | None
) -> None:
    headings = ["n_events", "log_prob", "log_loss"]
    if per is Unit.SEQUENCE:
        scores = map(_scores, counts.tolist(), log_probs.tolist())
        rows = ((number, *row) for number, row in enumerate(scores, 1))
        print_rows(style, ["sequence", *headings], rows, ids)
    else:
        total = dict(zip(headings, _scores(int(counts.sum()), float(log_probs.sum())), strict=True))
        print_record(style, {"n_sequences": len(counts), "terminates": with_ends} | total)


def _scores(n_events: int, log_prob: float) -> tuple[int, float, float | None]:
    return n_events, log_prob, 0.0 - log_prob / n_events if n_events else None
