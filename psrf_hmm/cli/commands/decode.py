"""``psrf-hmm decode``: the runs of hidden states along each sequence."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import psrf_hmm as ph
from psrf_hmm.cli import options, vectors
from psrf_hmm.cli.data import check_scores_ends, read_data
from psrf_hmm.cli.layout import NO_LAYOUT, Layout, with_layout_flags
from psrf_hmm.cli.model_files import open_model
from psrf_hmm.cli.output import Style, check_output, complain, rows_text, visible, write
from psrf_hmm.errors import InputError


@with_layout_flags
def decode(
    model_file: options.Model,
    file: options.File,
    output: options.TextOutput = None,
    terminates: options.Terminates = None,
    layout: Layout = NO_LAYOUT,
    trust_pickle: options.TrustPickle = False,
    as_bed: Annotated[bool, typer.Option("--bed", help="Write BED, as a PATH ending in .bed does.")] = False,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Write the runs of an HMM's hidden states, as CSV or BED.

    The states are those of each sequence's likeliest path. A run's start counts from 0, and its end is
    the first step after it.
    """
    if as_bed + as_json + as_csv > 1:
        raise typer.BadParameter("Give only one of --bed, --json and --csv.")
    if output is not None:
        for source in (model_file, file):
            check_output(output, source)
        if not (as_bed or as_json or as_csv):
            as_bed, as_json = (output.suffix.lower() == suffix for suffix in (".bed", ".json"))
    model = open_model(model_file, trust_pickle)
    _check_has_states(model, model_file)
    data: Any
    if isinstance(model, ph.VectorModel):
        vectors.refuse_flags(terminates=terminates)
        steps = vectors.read_steps(file, layout, model)
        data, ids = dict(enumerate(steps.sequences(), start=1)), steps.ids
    else:
        check_scores_ends(model, model_file, terminates)
        sequences = read_data(file, layout, terminates, model)
        data, ids = sequences._with(ids=tuple(range(1, len(sequences) + 1))), sequences.ids
    if as_bed:
        _check_names(ids, file)
    table = model.segments(data)
    runs = [(ids[number - 1] if ids else number, *run) for number, *run in table.itertuples(index=False)]
    if as_bed:
        lines = (map(str, (name, start, end, state)) for name, state, start, end, _ in runs)
        write("\n".join("\t".join(map(visible, cells)) for cells in lines), output)
    else:
        write(rows_text(Style.JSON if as_json else Style.CSV, list(table), runs), output)


def _check_has_states(model: Any, path: Path) -> None:
    if hasattr(model, "segments"):
        return
    can_convert = isinstance(model, ph.SequenceModel) and not (model.actions_ or model._input_names())
    raise InputError(
        f"{path} holds a {type(model).__name__}, which is no HMM. Fit with --learner Baum-Welch"
        f"{', or run convert --to HMM --states N' * can_convert}."
    )


def _check_names(ids: Sequence[Any] | None, file: Path) -> None:
    """Refuse sequences that BED cannot name, and warn of those that it cannot tell apart."""
    if ids is None or any(name is None or len(str(name).split()) != 1 for name in ids):
        raise InputError(
            f"BED needs a name without spaces for each sequence, and {file} does not give one. Give FASTA "
            "with a name after each '>', or write CSV."
        )
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        complain("warning", f"Several records are named {repeated[0]!r}, so their runs overlap. Rename them.")
