"""Reading the file that a command is given. ``read_data`` does it for every command and every model."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import psrf_hmm as ph
from psrf_hmm.cli.flags import Layout, refuse_for_vectors
from psrf_hmm.cli.labels import in_labels_of, matcher
from psrf_hmm.cli.output import complain
from psrf_hmm.cli.sample_files import read_sample
from psrf_hmm.errors import Argument, InputError, UnknownSymbolError

_AS_FOR_FIT = "Name them in --input-columns and --attribute-columns, as for fit."
_FOR_SYMBOLS = ("format", "separator", "symbol_column", "action_column")


class Contents(NamedTuple):
    """A file's sequences, the counts that show how it was read, and the emission that suits each column.

    ``bin_size`` is the number of bases in a step, if the file's format says so.
    """

    data: Any
    facts: dict[str, Any]
    kinds: dict[str, str] | None = None
    bin_size: int | None = None


def read_data(
    file: Path, layout: Layout, terminates: bool | None = None, model: Any = None, **how: Any
) -> Contents:
    """Read a file as ``model`` needs it, and as its own file was read unless the flags say otherwise.

    Without a model the file holds symbols, unless ``asked`` has the kinds of its channels. Then the columns
    in ``inputs`` are kept beside them.
    """
    asked, inputs = how.pop("asked", None), how.pop("inputs", ())
    if asked is not None or (model is not None and isinstance(model, ph.VectorModel)):
        refuse_for_vectors(terminates=terminates, **{name: getattr(layout, name) for name in _FOR_SYMBOLS})
        return _read_rows(file, layout.options(model, is_measured=True), model, asked or {}, inputs)
    options = layout.options(model, **how)
    model = getattr(model, "source", model)  # The model that to_psr converted is the one that holds any bins.
    sequences = _read_symbols(file, layout, options, model)
    if model is not None:
        from psrf_hmm.state.rows import column_names

        check_has_columns(model, column_names(sequences), _AS_FOR_FIT)
    if getattr(model, "actions_", None) is not None:
        if sequences._actions is None:
            raise InputError(f"The model needs the actions of {file}. Name their column in --action-column.")
        actions = map(matcher(model.actions_), sequences._actions.labels())
        sequences = ph.as_sequences(sequences, actions=list(actions))
    facts = describe_symbols(file, layout, len(sequences), len(sequences.codes), sequences.alphabet)
    if sequences._actions is not None:
        facts["n_actions"] = len(sequences._actions.alphabet)
    bin_size = 1 if options.found.get("format") in ("fasta", "fastq", "characters", "strands") else None
    data = sequences if terminates is None else sequences.with_terminates(terminates)
    return Contents(data, facts, bin_size=bin_size)


def _read_rows(
    file: Path, options: Any, model: Any, asked: dict[str, str], inputs: Iterable[str]
) -> Contents:
    """Read a step a row. A model that names its columns gets those, and its inputs."""
    from psrf_hmm.models.driven.rows import with_inputs
    from psrf_hmm.readers.channels import read_channels
    from psrf_hmm.readers.names import names_in, spelled
    from psrf_hmm.sequences.vectors import read_rows

    names = {str(name): name for name in getattr(model, "columns", None) or ()}
    if is_ours := bool(names) and options.columns is None:
        options = replace(options, columns=list(names))
    for channel in model._bases if names else ():
        kind = "number" if getattr(channel, "is_numeric", True) else "category"
        asked |= {str(model.columns[place]): kind for place in channel.columns if is_ours or kind != "number"}
    inputs = [*inputs, *filter(None, model._input_names() if model else ())]
    # A column that is asked for as a channel stays one, so that the learner refuses it as an input.
    needed = [name for name in inputs if spelled(name) not in names_in([options.columns, list(asked)])]
    if (typed := [*(options.input_columns or ()), *(options.attribute_columns or ())]) or needed:
        options = replace(options, input_columns=[*typed, *needed], attribute_columns=None)
    with _seeking(file, columns=names if is_ours else (), input_columns=() if typed else needed):
        frame, lengths, kinds, ids, weights, bin_size = read_channels(file, options, asked)
    known = {text.casefold(): name for text, name in (dict(zip(inputs, inputs, strict=True)) | names).items()}
    frame = frame.rename(columns=lambda text: names.get(text, known.get(text.casefold(), text)))
    channels = frame.iloc[:, : len(kinds)]
    n_missing = int(channels.isna().sum().sum())
    facts = {"n_sequences": len(lengths), "n_steps": len(frame), "n_missing": n_missing}
    data = with_inputs(read_rows(channels, lengths), frame, map(str, frame.columns[len(kinds) :]))
    data = data._with(ids=ids, weights=weights, _reading=options.to_remember())
    data = data if options.found.get("order_column") else data._with(_index=None)
    kinds = dict(zip(channels, kinds.values(), strict=True))
    return Contents(data, facts | {"columns": list(channels)}, kinds, bin_size)


def _read_symbols(file: Path, layout: Layout, options: Any, model: Any) -> Any:
    """Read the sequences, in the labels of ``model`` if there is one."""
    from psrf_hmm.readers import files

    if not layout.given() and (sequences := read_sample(file)) is not None:
        return sequences if model is None else in_labels_of(model, sequences)
    if model is None:
        return files.read_symbols(file, options, None)
    if isinstance(model, ph.BinnedHMM):  # The file may hold fractions, which would be refused as labels.
        pieces = files.named_pieces(file, options, model._alphabet)
        return files.join([(in_labels_of(model, each).recode(model.alphabet_), on) for each, on in pieces])
    try:
        return _read_with_columns(file, options, model)
    except UnknownSymbolError as error:
        raise InputError(*error.parts, " If it stands for a gap, name it in --missing.") from None


def _read_with_columns(file: Path, options: Any, model: Any) -> Any:
    """Read a file with the columns that a model names. Those with no known role must show it in the file.

    A table with a sequence a row has only attributes, and a column that changes in a sequence is an input.
    """
    import numpy as np

    from psrf_hmm.readers.files import read_symbols
    from psrf_hmm.readers.names import names_in, spelled

    needed, typed = list(filter(None, model._input_names())), options.attribute_columns or ()
    known = names_in([typed, options.memory.get("input_columns"), options.memory.get("attribute_columns")])
    names = [name for name in needed if spelled(name) not in known]
    if not names or options.input_columns or any(":" in text or text.isdecimal() for text in typed):
        return read_symbols(file, options, model.alphabet_)
    has_events = not (options.columns or options.separator) and options.format in ("auto", "long", "xes")
    flag = "input_columns" if has_events else "attribute_columns"
    with _seeking(file, **{flag: names}):
        options = replace(options, **{flag: [*(getattr(options, flag) or ()), *names]})
        sequences = read_symbols(file, options, model.alphabet_)
    if (inputs := sequences._inputs) is not None:
        # Nothing is known in a sequence's first row, so no difference spans two sequences.
        is_steady: Any = ~(np.abs(np.diff(inputs.values, axis=0)) > 0).any(axis=0)
        remedy = f"{file} does not show whether they are known from the start. {_AS_FOR_FIT}"
        _need(list(compress(inputs.names, is_steady)), remedy)
    return sequences


@contextmanager
def _seeking(file: Path, **columns: Collection[str]) -> Iterator[None]:
    """Reword an error about options that hold the model's own columns, since the user typed no such flag."""
    try:
        yield
    except InputError as error:
        for option in (option for option in columns if Argument(option, ...) in error.parts):
            _need(columns[option], f"Check that the header of {file} has each of them once.")
        raise


def _need(names: Collection[str], remedy: str) -> None:
    if names:
        raise InputError(f"The model needs the columns {', '.join(map(repr, names))}. {remedy}") from None


def check_has_columns(model: Any, present: Collection[str], remedy: str) -> None:
    """Refuse to go on without a column that the model reads."""
    _need([name for name in model._input_names() if name and name not in present], remedy)


def describe_symbols(file: Path, layout: Layout, n_sequences: int, n_symbols: int, labels: Any) -> Any:
    """Return the counts. Warn if every sequence has one symbol, as the file more likely holds just one."""
    if not layout.given() and n_symbols == n_sequences > 1:
        complain("warning", f"{file} has one symbol a sequence. For one sequence, give --format long.")
    return {"n_sequences": n_sequences, "n_symbols": n_symbols, "alphabet_size": len(labels)}
