"""Reading every form of input into ``Sequences``."""

import re
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from functools import reduce
from numbers import Number
from operator import attrgetter, iconcat
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psrf_hmm.arrays import Indices
from psrf_hmm.errors import InputError, InputTypeError, UnknownSymbolError, warn
from psrf_hmm.sequences.alphabet import OTHER, Alphabet, is_gap
from psrf_hmm.sequences.ambiguity import is_log_header, look_like_words, warn_if_one_hot
from psrf_hmm.sequences.attaching import attach, attach_actions
from psrf_hmm.sequences.encoding import Run, encode, labels_of
from psrf_hmm.sequences.ragged import Sequences, offsets_of, without_padding

if TYPE_CHECKING:
    from psrf_hmm.sequences.bins import Bins


def as_sequences(
    X: Any,
    lengths: ArrayLike | None = None,
    *,
    alphabet: Iterable[Any] | None = None,
    bins: "Bins | None" = None,
    actions: Any = None,
    inputs: Any = None,
    attributes: Any = None,
    ids: Iterable[Any] | None = None,
) -> Sequences:
    """Read sequences from lists, strings, arrays, pandas objects or tensors.

    Parameters
    ----------
    X : sequences
        An iterable of sequences or of strings; one flat sequence of numbers, one string or an ``(n, 1)``
        array; or an ``(n, length)`` table or ``(n, length, 1)`` array, in which trailing blanks are
        padding. Labels are any hashable values. ``None`` and NaN mean "not observed".
    lengths : array of int, shape (n_sequences,), optional
        As in hmmlearn: ``X`` is a flat list or a column of labels, to be cut into these lengths.
    alphabet : iterable of hashable, optional
        The labels in column order. By default, the sorted set of those in ``X``.
    bins : int, edges, or a list with one of those or None for each column, optional
        Put numbers into bins. ``X`` is then a table with a row for each step, or a list of tables. An int
        asks for that many equally full bins on each column. ``alphabet.edges`` of the result bins more data.
    actions : sequences, optional
        A sequence of labels for each sequence, or one flat run of them all. Action ``t`` is taken, and then
        symbol ``t`` is seen. None may be missing.
    inputs : list of DataFrame or of 2-D array, optional
        A table for each sequence, or one table of all their rows. Row ``t`` is what is known when symbol
        ``t`` is predicted. One more row, for what follows the last symbol, is optional. Columns hold numbers,
        booleans, text or times, and are matched by name. A blank is "not known".
    attributes : DataFrame or 2-D array, shape (n_sequences, n_attributes), optional
        What is known about each sequence from its start.
    ids : iterable, optional
        A name for each sequence.

    Returns
    -------
    Sequences

    Examples
    --------
    >>> list(as_sequences([[7], [9], [7]], lengths=[2, 1]))
    [[7, 9], [7]]
    >>> as_sequences([["home", "cart"], ["home", None, "pay"]]).alphabet
    ('cart', 'home', 'pay')
    >>> as_sequences(["ab", "b"], attributes={"age": [61, 35]}, ids=["ann", "bo"])[[1]].ids
    ('bo',)
    """
    if actions is not None or inputs is not None or attributes is not None or ids is not None:
        sequences = attach(as_sequences(X, lengths, alphabet=alphabet, bins=bins), inputs, attributes, ids)
        return sequences if actions is None else attach_actions(sequences, _action_run(actions, sequences))
    if bins is not None:
        from psrf_hmm.sequences.bins import bins_of_data
        from psrf_hmm.sequences.vectors import read_rows

        data = read_rows(X, lengths, labels={})
        return bins_of_data(data, bins, alphabet).binned(data)
    known = None if alphabet is None else Alphabet(alphabet)
    if isinstance(X, Sequences):
        if lengths is not None and not np.array_equal(lengths, X.lengths):
            raise InputError("X is a Sequences, whose own lengths differ from lengths. Leave lengths out.")
        return X if known is None else X.recode(known)
    if lengths is not None:
        run = _flat_run(X, known, "With lengths, X")
        return _build(run, checked_lengths(lengths, len(run)), known)
    if type(X) is np.ndarray and X.dtype.kind in "iu" and X.ndim and X.shape[1:] in ((), (1,)):
        return _build(X.ravel(), None, known)
    if hasattr(X, "columns") and is_log_header(list(X.columns)):
        warn("X has the columns of an event log, but each row is read as a sequence. Pass read_sequences(X).")
    if isinstance(X := as_container(X, "X"), str):
        if re.fullmatch(r"(?i).{1,255}\.(csv|tsv|txt|fa|fasta|npy|gz|xlsx|parquet)", X):
            warn(f"X is read as the characters of {X!r}. For what that file holds, pass read_sequences(X).")
        return _build(_flat_run(X, known, "X"), None, known)
    sequences = _from_list(X, known) if isinstance(X, list) else _from_array(X, known)
    warn_if_one_hot(sequences)
    return sequences


def as_history(history: Any, alphabet: Iterable[Any]) -> Sequences:
    """Read exactly one sequence, whose items are labels whatever their type."""
    known = Alphabet(alphabet)
    if not isinstance(history, Sequences):
        return _build(_flat_run(history, known, "A history or prefix"), None, known)
    if len(history) != 1:
        raise InputError(f"A history or prefix is one sequence, and this holds {len(history)}. Pick one.")
    return history.recode(known)


def as_strings(strings: Any, alphabet: Iterable[Any]) -> list[tuple[int, ...]]:
    """Read a list of tests or histories, each a sequence without gaps, as tuples of codes."""
    known = Alphabet(alphabet)
    if not _is_sequence(type(strings)) or isinstance(strings, str):
        raise InputTypeError(f"Tests and histories are lists of sequences, as [[0], [0, 1]] is: {strings!r}")
    coded = []
    for string in strings:
        codes = encode(run := _flat_run(string, known, "Each test or history"), known)[0]
        if (codes < 0).any():
            raise InputError(f"A test or history cannot hold a gap, and {string!r} does. Remove it.")
        for label, code in zip(run, codes.tolist(), strict=True):
            if known[code] is OTHER and label is not OTHER:
                raise UnknownSymbolError(f"{label!r} is not in the alphabet. Correct it, or write OTHER.")
        coded.append(tuple(codes.tolist()))
    return coded


def _action_run(actions: Any, sequences: Sequences) -> Run:
    """Return one action for each symbol, end to end. The sequences' lengths tell flat from nested."""
    given = as_container(list(actions) if isinstance(actions, Sequences) else actions, "actions")
    lengths, total = sequences.lengths, len(sequences.codes)
    if isinstance(given, np.ndarray) and given.ndim > 1:
        if len(given) == total and given.shape[1:] == (1,) and len(sequences) != total:
            return given[:, 0]
        if len(given) == len(sequences) and given.shape[2:] in ((), (1,)):
            table, places = given.reshape(given.shape[:2]), np.arange(given.shape[1])
            spare = table[:, lengths.max(initial=0) :].ravel().tolist()
            if len(places) >= lengths.max(initial=0) and all(is_gap(cell) or cell == "" for cell in spare):
                return table[places < lengths[:, None]]  # Cells past a sequence's end are padding.
    is_plain = isinstance(given, str) or (isinstance(given, np.ndarray) and given.dtype.kind in "biufmM")
    kinds = set() if is_plain and np.ndim(given) < 2 else set(map(type, given))
    is_nested = bool(kinds) and all(map(_is_sequence, kinds)) and len(given) == len(sequences)
    could_be_flat = all(issubclass(kind, str | tuple) or not _is_sequence(kind) for kind in kinds)
    if is_nested:
        rows = [row if hasattr(row, "__len__") else list(row) for row in given]
        wrong = np.flatnonzero(_lengths(rows) != lengths)
        if not len(wrong):
            return _joined(rows, set(map(type, rows)), None)[0]
        if not could_be_flat or len(given) != total:
            raise InputError(
                f"There are {len(rows[wrong[0]])} actions for {sequences._name(wrong[0])}, which has "
                f"{lengths[wrong[0]]} symbols. Give one for each symbol: the action taken just before it."
            )
    if len(given) == total and (could_be_flat or all(_is_cell(row) and len(row) == 1 for row in given)):
        return _flat_run(given, None, "actions")
    holder = sequences._name(0) if len(sequences) == 1 else f"X, in {len(sequences)} sequences,"
    raise InputError(
        f"actions has length {len(given)}, and {holder} has {total} symbols. Give a list of actions for each "
        "sequence, or one flat list with an action for each symbol."
    )


def _build(run: Run, lengths: ArrayLike | None, alphabet: Alphabet | None) -> Sequences:
    codes, alphabet = encode(run, alphabet)
    offsets = np.array([0, len(run)]) if lengths is None else offsets_of(lengths)
    codes = codes.copy() if codes is run else codes  # They are known to be right, so nothing is checked.
    return object.__new__(Sequences)._adopting(codes=codes, offsets=offsets, alphabet=alphabet)


def _is_sequence(kind: type) -> bool:
    return issubclass(kind, Iterable) and not issubclass(kind, Mapping | Set)


def as_container(X: Any, name: str) -> Run:
    """Return ``X`` as a string, a list or an array, without importing pandas or PyTorch."""
    if isinstance(X, str | list):
        return X
    if isinstance(X, PathLike):
        raise InputTypeError(f"{name} is the path of a file. Read it first, with read_sequences(path).")
    if hasattr(X, "get_mask"):
        mask = np.asarray(as_container(X.get_mask(), name))
        X = np.ma.masked_array(as_container(X.get_data(), name), ~mask)
    elif hasattr(X, "detach"):
        X = X.detach().cpu().numpy()
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.array(None), X.data.astype(object))
    if hasattr(X, "toarray"):
        raise InputTypeError(f"{name} is a sparse matrix, whose symbols have no order. Give lists of labels.")
    if hasattr(X, "__array__") and np.ndim(X := np.asarray(X)):
        return X
    if isinstance(X, np.ndarray) or not _is_sequence(type(X)):
        raise InputTypeError(f"{name} is a {type(X).__name__}. Put symbols in a list, even if there is one.")
    return list(X)


def _flat_run(X: Any, alphabet: Alphabet | None, name: str) -> Run:
    """Return the labels of one sequence, which is flat or a column. ``name`` is what errors call it."""
    run = as_container(X, name)
    if isinstance(run, str):
        if run and (label := longer_label(alphabet)):
            raise InputError(f"A string is read as characters. Give longer labels in a list, as [{label!r}].")
        return run
    if isinstance(run, list):
        if not run or not _is_cell(run[0]):
            return run
        if all(_is_cell(cell) and len(cell) == 1 for cell in run):
            return [cell[0] for cell in run]
        raise InputError(f"{name} must be one flat run or column of labels, but it holds several sequences.")
    if run.shape[1:] in ((), (1,)):
        return run.reshape(-1)
    raise InputError(
        f"{name} must be one flat run or column of labels, but has shape {run.shape}. For one-hot rows, take "
        "argmax(axis=1); for several features a step, make each step a tuple."
    )


def _is_cell(item: Any) -> bool:
    """Say whether ``item`` could be one row of a column. A tuple is always read as a label."""
    return isinstance(item, list) or getattr(item, "ndim", 0) > 0


def longer_label(alphabet: Alphabet | None) -> str | None:
    """Return a label of more than one character, if the alphabet has one."""
    return next((label for label in alphabet or () if isinstance(label, str) and len(label) > 1), None)


def checked_lengths(lengths: ArrayLike, total: int) -> Indices:
    """Return ``lengths`` as integers, which must sum to ``total``."""
    counts = np.asarray(as_container(lengths, "lengths"))
    is_flat = counts.ndim == 1 and counts.dtype.kind in "iuf"
    if (
        not is_flat
        or counts.min(initial=0) < 0
        or (counts.dtype.kind == "f" and (counts != counts.round()).any())
    ):
        raise InputError("lengths must be a flat list of whole numbers, none negative: one a sequence.")
    if (claimed := counts.sum(dtype=np.float64)) != total:
        raise InputError(f"lengths sum to {claimed:.0f}, but X holds {total} symbols. Make them agree.")
    return counts.astype(np.int64)


def _from_array(X: NDArray[Any], alphabet: Alphabet | None) -> Sequences:
    if X.ndim == 1:
        return _from_list(X.tolist(), alphabet) if X.dtype.kind in "OUT" else _build(X, None, alphabet)
    if X.shape[1:] == (1,):
        return _build(X[:, 0], None, alphabet)
    if X.shape[2:] not in ((), (1,)):
        raise InputError(
            f"X has shape {X.shape}, and a step must be one symbol: (n, length) or (n, length, 1). For "
            "one-hot steps, take argmax(axis=-1); for several features a step, make each step a tuple."
        )
    cells: Any = X.reshape(-1)
    if cells.dtype.kind in "iub" or not cells.size:
        return _build(cells, np.full(len(X), X.shape[1]), alphabet)
    if cells.dtype.kind in "OUT":
        cells = cells.tolist()
        with suppress(TypeError):  # A cell is unhashable, and encode will report it.
            cells = list(map({"": None}.get, cells, cells))
    return without_padding(_build(cells, None, alphabet), X.shape[1])


def _from_list(items: list[Any], alphabet: Alphabet | None) -> Sequences:
    if not items:
        return _build([], [], alphabet)
    kinds = set(map(type, items))
    nested = set(filter(_is_sequence, kinds))
    if not nested:
        if any(issubclass(kind, Mapping | set) for kind in kinds):
            raise InputTypeError("X holds sets or dicts, which are not sequences. Give lists of labels.")
        return _build(items, None, alphabet)
    if all(getattr(item, "ndim", 1) == 0 and not isinstance(item, str) for item in items):
        return _build([item.item() for item in items], None, alphabet)
    if nested != kinds:
        index, stray = next((index, item) for index, item in enumerate(items) if type(item) not in nested)
        raise InputError(f"X mixes sequences and labels: item {index} is {stray!r}. One sequence is [X].")
    if all(issubclass(kind, str) for kind in kinds):
        return _from_strings(items, alphabet)
    run, lengths = _joined(items, kinds, alphabet)
    if len(run) == len(items) > 1 and (lengths == 1).all() and all(map(_is_lone_number, items)):
        raise InputError(
            f"X could be {len(items)} sequences of one symbol or, as hmmlearn reads it, one sequence. Say "
            f"which with lengths=[1] * {len(items)} or lengths=[{len(items)}]."
        )
    return _build(run, lengths, alphabet)


def _from_strings(strings: list[str], alphabet: Alphabet | None) -> Sequences:
    if (label := longer_label(alphabet)) and any(strings):
        raise InputError(f"Strings are read as characters. For labels such as {label!r}, pass [X].")
    lengths = _lengths(strings)
    sequences = _build("".join(strings), lengths, alphabet)
    if len(strings) > 1 and ((lengths == 1).all() or (alphabet is None and look_like_words(strings))):
        cause = f"X looks like a list of words or symbols, and is read as {len(strings)} runs of characters"
        warn(f"{cause}. For one sequence of these symbols, pass [X]. For characters, make each a list.")
    return sequences


def _joined(rows: list[Any], kinds: set[type], alphabet: Alphabet | None) -> tuple[Run, Indices]:
    """Put sequences end to end, and return their lengths too."""
    if kinds <= {list, tuple}:
        run: list[Any] = reduce(iconcat, rows, [])
        if not run or not _is_cell(run[0]):
            return run, _lengths(rows)
    # NumPy would turn numbers into text, or integers into floats, to join arrays of different types.
    elif kinds == {np.ndarray} and len(set(map(attrgetter("dtype"), rows))) == 1:
        with suppress(ValueError):  # Shapes that differ are read, or refused, one by one below.
            return _flat_run(np.concatenate(rows), alphabet, "Each sequence in X"), _lengths(rows)
    runs = [_flat_run(row, alphabet, "Each sequence in X") for row in rows]
    lists = (labels_of(run) if isinstance(run, np.ndarray) else run for run in runs)
    return reduce(iconcat, lists, []), _lengths(runs)


def _lengths(rows: list[Any]) -> Indices:
    return np.fromiter(map(len, rows), np.int64, len(rows))


def _is_lone_number(row: Any) -> bool:
    if not isinstance(row, list | tuple | np.ndarray):
        return False
    return isinstance(row[0], Number | np.bool_) or is_gap(row[0])
