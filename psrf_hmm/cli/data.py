"""Reading the sequences that a command is given."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psrf_hmm as ph
from psrf_hmm.cli.labels import matched, matcher, relabelled, typed_sequence
from psrf_hmm.cli.layout import Layout
from psrf_hmm.cli.output import complain
from psrf_hmm.cli.sample_files import read_sample
from psrf_hmm.errors import Argument, InputError, UnknownSymbolError

if TYPE_CHECKING:
    from psrf_hmm.models.base import SequenceModel
    from psrf_hmm.readers.options import Options
    from psrf_hmm.sequences.ragged import Sequences

_AS_FOR_FIT = "Name them in --input-columns and --attribute-columns, as for fit."


def read_data(
    file: Path, layout: Layout, terminates: bool | None = None, model: "SequenceModel | None" = None
) -> "Sequences":
    """Return the sequences of a file, in the labels of ``model`` if there is one."""
    from psrf_hmm.state.rows import column_names

    given = layout.given()
    sequences = None if given else read_sample(file)
    if sequences is not None:
        sequences = sequences if model is None else in_labels_of(model, sequences)
    elif model is not None and isinstance(model, ph.BinnedHMM):
        sequences = _read_for_bins(file, layout, model)
    elif model is not None and (unnamed := _unnamed_columns(model, layout)):
        sequences = _read_with_columns(file, layout, model, unnamed)
    else:
        try:
            sequences = ph.read_sequences(file, **given, alphabet=None if model is None else model.alphabet_)
        except UnknownSymbolError as error:
            raise InputError(*error.parts, " If it stands for a gap, name it in --missing.") from None
    if model is not None:
        check_has_columns(model, column_names(sequences), _AS_FOR_FIT)
        sequences = _in_actions_of(model, sequences, file)
    longest = int(sequences.lengths.max(initial=0))
    warn_if_lone_symbols(file, layout, len(sequences), len(sequences.codes), longest)
    return sequences if terminates is None else sequences.with_terminates(terminates)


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


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def check_scores_ends(model: "SequenceModel", path: Path, terminates: bool | None) -> None:
    """Refuse --terminates for an endless model."""
    if terminates and not model.terminates_:
        raise InputError(f"{path} is endless, so it cannot score ends. Leave out --terminates.")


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


def warn_if_lone_symbols(file: Path, layout: Layout, n_sequences: int, n_symbols: int, longest: int) -> None:
    """Warn if every sequence has one symbol, since such a file more likely holds a single sequence."""
    if not layout.given() and n_symbols == n_sequences > longest == 1:
        complain("warning", f"Each sequence in {file} has one symbol. For one sequence, give --format long.")


def reading_options(layout: Layout) -> "Options":
    """Return the flags as the readers take them."""
    from psrf_hmm.readers.options import Options

    return Options(**layout.for_readers())


def _read_for_bins(file: Path, layout: Layout, model: "SequenceModel") -> "Sequences":
    """Read a file for a binned model. It may hold fractions, which ``read_sequences`` would refuse."""
    from psrf_hmm.readers import files

    with files.naming(file):
        pieces = files._pieces(file, reading_options(layout), model._alphabet, files.PIECE_SYMBOLS)
        return files.join(
            [(in_labels_of(model, piece).recode(model.alphabet_), more) for piece, more in pieces]
        )


def in_labels_of(model: "SequenceModel", sequences: "Sequences") -> "Sequences":
    """Match labels to the model's. For a binned model, numbers that are not its labels go into its bins."""
    sequences = matched(sequences, model.alphabet_)
    unknown = [label for label in sequences.alphabet if label not in model.alphabet_]
    if not unknown or not isinstance(model, ph.BinnedHMM):
        return sequences
    if len(model.edges) > 1:
        raise InputError(
            f"{unknown[0]!r} is not one of the model's bins, and a step of its raw data has "
            f"{len(model.edges)} numbers. Bin such data in Python, with the model's discretize."
        )
    try:
        numbers = [float(label) for label in sequences.alphabet]
    except (TypeError, ValueError) as error:
        raise InputError(f"The model reads either numbers or the names of its bins ({error}).") from None
    binned = model.discretize(numbers, [len(numbers)])[0]
    return relabelled(sequences, binned)


def describe_data(sequences: "Sequences") -> dict[str, Any]:
    """Return the counts that show how a file was read."""
    return {
        "n_sequences": len(sequences),
        "n_symbols": len(sequences.codes),
        "alphabet_size": len(sequences.alphabet),
    } | ({} if sequences._actions is None else {"n_actions": len(sequences._actions.alphabet)})


def read_prefix(text: str, actions: str, model: "SequenceModel") -> "Sequences":
    """Return --prefix and --prefix-actions as one sequence, in the labels of ``model``."""
    symbols = typed_sequence(text, model.alphabet_)
    prefix = in_labels_of(model, ph.as_sequences(symbols, [len(symbols)], alphabet=dict.fromkeys(symbols)))
    taken = read_actions(actions, model, "--prefix-actions")
    if model.actions_ is None:
        return prefix
    if len(taken) != len(symbols):
        raise InputError(
            f"--prefix has {len(symbols)} symbols, and --prefix-actions has {len(taken)} actions. Give the "
            "action that was taken before each symbol."
        )
    return ph.as_sequences(prefix, actions=[taken])


def read_actions(text: str, model: "SequenceModel", flag: str) -> list[Any]:
    """Return the actions that were typed, in the labels of ``model``."""
    if text and model.actions_ is None:
        raise InputError(f"The model has no actions. Leave out {flag}.")
    return typed_sequence(text, model.actions_, flag) if text and model.actions_ else []


def read_plan(text: str, model: "SequenceModel") -> list[Any]:
    """Return the coming actions, of which a controlled model needs at least one."""
    plan = read_actions(text, model, "--actions")
    if model.actions_ is not None and not plan:
        raise InputError(
            "The model predicts symbols given actions. Give the coming ones in --actions, such as "
            f"{model.actions_[0]!r}."
        )
    return plan
