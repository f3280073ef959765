"""Reading the file that a command is given. ``read_data`` does it for every command and every model."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import psrf_hmm as ph
from psrf_hmm.cli.flags import Layout, refuse_for_vectors
from psrf_hmm.cli.labels import in_labels_of, matcher
from psrf_hmm.cli.output import complain
from psrf_hmm.cli.sample_files import read_sample
from psrf_hmm.errors import Argument, InputError, UnknownSymbolError

if TYPE_CHECKING:
    from psrf_hmm.models.base import SequenceModel
    from psrf_hmm.sequences.ragged import Sequences

_AS_FOR_FIT = "Name them in --input-columns and --attribute-columns, as for fit."
_LAYOUT_OF_ROWS = (
    "id_column",
    "order_column",
    "weight_column",
    "columns",
    "header",
    "date_format",
    "missing",
)


class Contents(NamedTuple):
    """A file's sequences, the counts that show how it was read, and the emission that suits each column."""

    data: Any
    facts: dict[str, Any]
    kinds: dict[str, str] | None = None


def read_data(
    file: Path, layout: Layout, terminates: bool | None = None, model: Any = None, of_vectors: bool = False
) -> Contents:
    """Read a file as ``model`` needs it. Without a model, it holds symbols unless it is ``of_vectors``."""
    if of_vectors or (model is not None and isinstance(model, ph.VectorModel)):
        unfit = {name: True for name in layout.given() if name not in _LAYOUT_OF_ROWS}
        refuse_for_vectors(terminates=terminates, **unfit)
        return _read_rows(file, layout, model)
    model = getattr(model, "source", model)  # The model that to_psr converted is the one that holds any bins.
    sequences = _read_symbols(file, layout, model)
    if model is not None:
        from psrf_hmm.state.rows import column_names

        check_has_columns(model, column_names(sequences), _AS_FOR_FIT)
        sequences = _in_actions_of(model, sequences, file)
    longest = int(sequences.lengths.max(initial=0))
    facts = describe_symbols(file, layout, len(sequences), len(sequences.codes), longest, sequences.alphabet)
    if sequences._actions is not None:
        facts["n_actions"] = len(sequences._actions.alphabet)
    return Contents(sequences if terminates is None else sequences.with_terminates(terminates), facts)


def _read_rows(file: Path, layout: Layout, model: Any) -> Contents:
    """Read a step a row. A model that names its columns gets those."""
    from psrf_hmm.readers.channels import ChannelOptions, read_channels
    from psrf_hmm.sequences.vectors import read_rows

    names = {str(name): name for name in getattr(model, "columns", None) or ()}
    channels = model.channels if names else ()
    as_text = [str(model.columns[each.column]) for each in channels if not getattr(each, "is_numeric", True)]
    options = replace(ChannelOptions(**layout.for_readers()), columns=layout.columns or list(names) or None)
    try:
        frame, lengths, kinds, ids, weights = read_channels(file, options, as_text)
    except InputError as error:
        if not names or layout.columns or Argument("columns", ...) not in error.parts:
            raise
        raise InputError(
            f"The model needs one column of each of the names {_listed(names)}. Give a header that has them "
            f"in {file}."
        ) from None
    spelled = {text.casefold(): name for text, name in names.items()}
    frame = frame.rename(columns=lambda text: names.get(text, spelled.get(text.casefold(), text)))
    n_missing = int(frame.isna().to_numpy().sum())
    facts = {"n_sequences": len(lengths), "n_steps": len(frame), "n_missing": n_missing}
    data = read_rows(frame, lengths)._with(ids=ids, weights=weights)
    return Contents(data, facts | {"columns": list(frame)}, kinds)


def _read_symbols(file: Path, layout: Layout, model: "SequenceModel | None") -> "Sequences":
    """Read the sequences, in the labels of ``model`` if there is one."""
    if not layout.given() and (sequences := read_sample(file)) is not None:
        return sequences if model is None else in_labels_of(model, sequences)
    if model is not None and isinstance(model, ph.BinnedHMM):
        return _read_for_bins(file, layout, model)
    if model is not None and (unnamed := _unnamed_columns(model, layout)):
        return _read_with_columns(file, layout, model, unnamed)
    try:
        return ph.read_sequences(file, **layout.given(), alphabet=None if model is None else model.alphabet_)
    except UnknownSymbolError as error:
        raise InputError(*error.parts, " If it stands for a gap, name it in --missing.") from None


def _read_for_bins(file: Path, layout: Layout, model: "SequenceModel") -> "Sequences":
    """Read a file for a binned model. It may hold fractions, which ``read_sequences`` would refuse."""
    from psrf_hmm.readers import files
    from psrf_hmm.readers.options import Options

    with files.naming(file):
        pieces = files._pieces(file, Options(**layout.for_readers()), model._alphabet, files.PIECE_SYMBOLS)
        return files.join(
            [(in_labels_of(model, piece).recode(model.alphabet_), more) for piece, more in pieces]
        )


def _unnamed_columns(model: "SequenceModel", layout: Layout) -> list[str]:
    """Return the columns that the model needs and the flags leave out, if it is for us to name them."""
    from psrf_hmm.state.rows import UNLISTED

    needed = [name for name in model._input_names() if name != UNLISTED]
    typed = layout.attribute_columns or ()
    named = {name.strip() for text in typed for name in ([text] if text in needed else text.split(","))}
    if layout.input_columns or not named <= {*needed, ""}:  # A range or a place may stand for any of them.
        return []
    return [name for name in needed if name not in named]


def _read_with_columns(file: Path, layout: Layout, model: "SequenceModel", names: list[str]) -> "Sequences":
    """Read the columns that a model names. It does not say when they are known, so the file must show it.

    A table with a sequence a row has only attributes, and a column that changes in a sequence is an input.
    """
    import numpy as np

    has_events = not (layout.columns or layout.separator) and layout.format in (None, "auto", "long", "xes")
    flag, given = "input_columns" if has_events else "attribute_columns", layout.given()
    given[flag] = [*given.get(flag, ()), *names]
    try:
        sequences = ph.read_sequences(file, **given, alphabet=model.alphabet_)
    except InputError as error:
        if Argument(flag, ...) not in error.parts:
            raise
        raise InputError(
            f"The model needs the columns {_listed(names)}. Check that {file} has them. {_AS_FOR_FIT}"
        ) from None
    if (inputs := sequences._inputs) is not None:
        # Nothing is known in a sequence's first row, so no difference spans two sequences.
        changes = [(np.abs(np.diff(cells)) > 0).any() for cells in inputs.values.T]
        if steady := [name for name, changed in zip(inputs.names, changes, strict=True) if not changed]:
            raise InputError(
                f"The model needs the columns {_listed(steady)}, and {file} does not show whether they are "
                f"known from the start. {_AS_FOR_FIT}"
            )
    return sequences


def _listed(names: Collection[str]) -> str:
    return ", ".join(map(repr, names))


def _in_actions_of(model: "SequenceModel", sequences: "Sequences", file: Path) -> "Sequences":
    """Match the actions to those of a controlled model, which cannot do without them."""
    if model.actions_ is None:
        return sequences
    if sequences._actions is None:
        raise InputError(f"The model needs the actions of {file}. Name their column in --action-column.")
    return ph.as_sequences(sequences, actions=list(map(matcher(model.actions_), sequences._actions.labels())))


def check_has_columns(model: "SequenceModel", present: Collection[str], remedy: str) -> None:
    """Refuse to go on without a column that the model reads."""
    from psrf_hmm.state.rows import UNLISTED

    if lacking := [name for name in model._input_names() if name != UNLISTED and name not in present]:
        raise InputError(f"The model needs the columns {_listed(lacking)}. {remedy}")


def describe_symbols(
    file: Path, layout: Layout, n_sequences: int, n_symbols: int, longest: int, alphabet: Collection[Any]
) -> dict[str, Any]:
    """Return the counts. Warn if every sequence has one symbol, as the file more likely holds just one."""
    if not layout.given() and n_symbols == n_sequences > longest == 1:
        complain("warning", f"Each sequence in {file} has one symbol. For one sequence, give --format long.")
    return {"n_sequences": n_sequences, "n_symbols": n_symbols, "alphabet_size": len(alphabet)}
