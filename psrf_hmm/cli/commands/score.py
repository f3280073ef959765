"""``psrf-hmm score``: how well a model predicts a file."""

from enum import StrEnum
from typing import Annotated

import typer

from psrf_hmm.cli import options
from psrf_hmm.cli.data import read_data
from psrf_hmm.cli.layout import NO_LAYOUT, Layout, with_layout_flags
from psrf_hmm.cli.model_files import open_model, source_of
from psrf_hmm.cli.output import Style, print_record, print_rows
from psrf_hmm.errors import InputError


class Unit(StrEnum):
    """What gets a score of its own."""

    FILE = "file"
    SEQUENCE = "sequence"
    SYMBOL = "symbol"


@with_layout_flags
def score(
    model_file: options.Model,
    file: options.File,
    per: Annotated[Unit, typer.Option(help="What gets a score of its own.")] = Unit.FILE,
    terminates: options.Terminates = None,
    layout: Layout = NO_LAYOUT,
    f: options.F = None,
    trust_pickle: options.TrustPickle = False,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Score a file under a model, in nats."""
    style = Style.of(as_json, as_csv)
    import numpy as np

    model = open_model(model_file, trust_pickle, f)
    if terminates and not model.terminates_:
        raise InputError(f"{model_file} is endless, so it cannot score ends. Leave out --terminates.")
    sequences = read_data(file, layout, terminates, source_of(model))
    if per is Unit.SYMBOL:
        surprises = iter(model.surprise(sequences).tolist())
        steps = (
            (number, step, symbol, next(surprises))
            for number, sequence in enumerate(sequences, start=1)
            for step, symbol in enumerate(sequence, start=1)
        )
        print_rows(style, ["sequence", "step", "symbol", "surprise"], steps)
        return

    with_ends = model._scores_ends(sequences)
    log_probs = model.log_prob(sequences)
    counts = np.diff(np.append(0, np.cumsum(sequences.codes >= 0))[sequences.offsets]) + with_ends
    headings = ["n_events", "log_prob", "log_loss"]
    if per is Unit.SEQUENCE:
        scores = map(_scores, counts.tolist(), log_probs.tolist())
        print_rows(style, ["sequence", *headings], ((number, *row) for number, row in enumerate(scores, 1)))
    else:
        total = dict(zip(headings, _scores(int(counts.sum()), float(log_probs.sum())), strict=True))
        print_record(style, {"n_sequences": len(sequences), "terminates": with_ends} | total)


def _scores(n_events: int, log_prob: float) -> tuple[int, float, float | None]:
    return n_events, log_prob, 0.0 - log_prob / n_events if n_events else None
