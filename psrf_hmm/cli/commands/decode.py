"""``psrf-hmm decode``: the runs of hidden states along each sequence."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

import psrf_hmm as ph
from psrf_hmm.cli import flags
from psrf_hmm.cli.data import read_data
from psrf_hmm.cli.model_files import ModelFile
from psrf_hmm.cli.output import Style, check_output, complain, rows_text, visible, write
from psrf_hmm.errors import InputError


def decode(
    *,
    source: ModelFile,
    file: flags.File,
    output: flags.TextOutput = None,
    terminates: flags.Terminates = None,
    layout: flags.Layout,
    as_bed: Annotated[bool, typer.Option("--bed", help="Write BED, as a PATH ending in .bed does.")] = False,
    bin_size: Annotated[flags.Number, flags.count("Bases in a step, for BED. [default: the file's]")] = None,
    style: Style,
) -> None:
    """Write the runs of an HMM's hidden states, as CSV or BED.

    The states are those of each sequence's likeliest path. A run's start counts from 0, and its end is
    the first step after it.
    """
    if as_bed and not style.as_table:
        raise typer.BadParameter("Give only one of --bed, --json and --csv.")
    check_output(output, source.model_file, file)
    as_bed |= style.as_table and output is not None and output.suffix.lower() == ".bed"
    if bin_size and not as_bed:
        flags.refuse("bin_size", "it applies only to BED. Give --bed.")
    model = source.open(terminates)
    if not hasattr(model, "segments"):
        can_convert = isinstance(model, ph.SequenceModel) and not (model.actions_ or model._input_names())
        remedy = "Fit with --learner Baum-Welch" + ", or run convert --to HMM --states N" * can_convert
        raise InputError(f"{source.model_file} holds a {type(model).__name__}, which is no HMM. {remedy}.")
    data, _, _, usual_size = read_data(file, layout, terminates, model, keeps_index=as_bed)
    runs = model.segments(data._with(ids=tuple(range(len(data))), _index=None))
    ids = data.ids or range(1, len(data) + 1)
    rows = [(ids[owner], *run) for owner, *run in runs.itertuples(index=False)]
    if as_bed:
        (starts, ends), firsts = _coordinates(data, bin_size or usual_size, file), data.offsets[runs["id"]]
        spans = zip(rows, starts[firsts + runs["start"]], ends[firsts + runs["end"] - 1], strict=True)
        lines = (f"{visible(str(row[0]))}\t{a}\t{b}\t{visible(str(row[1]))}" for row, a, b in spans)
        write("\n".join(lines), output)
    else:
        as_json = style.for_file(output).as_json
        write(rows_text(Style(as_json, not as_json), list(runs), rows), output)


def _coordinates(data: Any, bin_size: int | None, file: Path) -> tuple[Any, Any]:
    """Return the base at which each step starts, and the first after it. Refuse what BED cannot place."""
    import numpy as np

    from psrf_hmm.sequences.ambiguity import usual_column

    if data.ids is None or any(name is None or len(str(name).split()) != 1 for name in data.ids):
        raise InputError(
            f"BED needs a name without spaces for each sequence, and {file} does not give one. Give FASTA "
            "with a name after each '>' or a table with --id-column, or write CSV."
        )
    if repeated := [name for name, count in Counter(data.ids).items() if count > 1]:
        complain("warning", f"Several records are named {repeated[0]!r}, so their runs overlap. Rename them.")
    index, owners = data._index, np.repeat(np.arange(len(data)), data.lengths)
    if index is None and bin_size:
        starts = bin_size * (np.arange(len(owners)) - data.offsets[owners])
        return starts, starts + bin_size
    if index is None or index.dtype.kind != "i" or index.min() < 0 or usual_column([index.name], "time"):
        raise InputError(
            f"BED needs coordinates, and {file} gives none. Name a column of positions in --order-column, "
            "give --bin-size if the rows are equal bins from 0, or write CSV."
        )
    starts = index.to_numpy()
    gaps = np.diff(starts)[np.diff(owners) == 0]
    is_binned = len(gaps) and gaps.min() > 0 and not (gaps % gaps.min()).any()
    return starts, starts + (bin_size or (gaps.min() if is_binned else 1))
