"""Reading sequences from files and DataFrames, whole or in pieces."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from io import BufferedIOBase, BufferedReader, TextIOBase, TextIOWrapper
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.limits import check_memory
from psrf_hmm.readers import fastq, text
from psrf_hmm.readers.ambiguity import warn_if_cells_are_separated
from psrf_hmm.readers.detection import HEAD, detect_format, is_xes
from psrf_hmm.readers.labels import Translator, alphabet_of, with_gaps
from psrf_hmm.readers.marks import mark_names
from psrf_hmm.readers.npy import read_npy
from psrf_hmm.readers.options import FORMAT, Options
from psrf_hmm.readers.text import Piece
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.joining import join
from psrf_hmm.sequences.ragged import Sequences

PIECE_SYMBOLS = 2**20
_BYTES_PER_POSITION = 16
_BYTES_PER_TABLE_CHARACTER = 40
_BYTES_PER_LABEL = 300
_BYTES_PER_ID = 80


def read_sequences(
    path: Any,
    format: str = "auto",
    *,
    separator: str | None = None,
    id_column: Any = None,
    symbol_column: Any = None,
    order_column: Any = None,
    action_column: Any = None,
    weight_column: Any = None,
    input_columns: Any = None,
    attribute_columns: Any = None,
    columns: Any = None,
    header: bool | None = None,
    date_format: str | None = None,
    missing: Any = (),
    alphabet: Iterable[Any] | None = None,
) -> Sequences:
    """Read sequences from a file, which may be gzipped, or from a DataFrame.

    Labels are integers if all of them spell integers, and otherwise strings, whatever the format.

    Parameters
    ----------
    path : str, path or DataFrame
    format : str
        "auto", "tokens", "characters", "fasta", "fastq", "spice", "long", "wide", "spells", "xes" or "npy".
        Tokens and characters have a sequence a line, a long table an event a row, and a wide table a
        sequence a row. "auto" refuses a file that could be read in two ways.
    separator : str, optional
        What stands between the steps of a line, or of a cell of ``symbol_column``, such as ``">"``.
    id_column, symbol_column, order_column : str or int, optional
        A long table's columns, by name or by place from 0. Given ``symbol_column`` alone, the table is one
        sequence in the order of its rows. With tokens or characters, each of its cells is a sequence.
    action_column : str or int, optional
        A long table's column of actions. The action in a row was taken before that row's symbol was seen.
    weight_column : str or int, optional
        Holds how many times each sequence counts. It becomes ``Sequences.weights``, which ``fit`` uses.
    input_columns : list, slice or str, optional
        Columns that change from event to event, chosen as ``columns`` are. A cell is an input for the events
        after its own, until a later cell replaces it. ``order_column`` may be among them.
    attribute_columns : list, slice or str, optional
        Columns that have one value for each sequence, which is known before its first event.
    columns : list, slice or str, optional
        A wide table's steps: a list, or ``"first:last"`` with both ends included. With "spells", whose
        rows say how long a symbol lasts, the columns of the begin and the end.
    header : bool, optional
        Whether a row of the file names the columns. It is needed only where the file does not show it.
    date_format : str, optional
        How times are written, as for ``strptime``, such as ``"%d/%m/%Y"``.
    missing : label or list of labels, optional
        Labels that mean "not observed", as blank cells do. At the end of a wide row they are padding.
    alphabet : iterable of hashable, optional
        The labels to read the file in, such as ``model.alphabet_``. The text ``7`` finds ``7`` or ``"7"``.

    Returns
    -------
    Sequences
        In the order in which they first appear. Case ids and FASTA or FASTQ names become ``ids``.

    Examples
    --------
    >>> import pandas as pd
    >>> log = pd.DataFrame({"who": ["x", "y", "x"], "page": ["pay", "home", "cart"], "at": [10, 3, 9]})
    >>> list(read_sequences(log, id_column="who", symbol_column="page", order_column="at"))
    [['cart', 'pay'], ['home']]
    >>> visits = read_sequences(log, id_column="who", symbol_column="page", input_columns=["at"])
    >>> visits.ids, visits.inputs[0]["at"].tolist()
    (('x', 'y'), [nan, 10.0, 9.0])
    """
    options = Options(
        format,
        id_column,
        symbol_column,
        order_column,
        columns,
        header,
        date_format,
        _spellings(missing),
        separator=separator,
        weight_column=weight_column,
        input_columns=input_columns,
        attribute_columns=attribute_columns,
        action_column=action_column,
    )
    known = None if alphabet is None else Alphabet(alphabet)
    translate = None if known is None else Translator(known)
    pieces, n_positions = [], 0
    with naming(path):
        for piece, continues in _pieces(path, options, known, PIECE_SYMBOLS):
            pieces.append((translate(piece) if translate else piece, continues))
            n_positions += piece.n_positions + len(piece.alphabet) * _BYTES_PER_LABEL // _BYTES_PER_POSITION
            n_positions += (
                sum(_BYTES_PER_ID + len(str(name)) for name in piece.ids or ()) // _BYTES_PER_POSITION
            )
            check_memory(_BYTES_PER_POSITION * n_positions, "Reading this far", "Split the file into parts.")
        if translate is None:
            translate = Translator(_alphabet(pieces))
            for at, (piece, continues) in enumerate(pieces):
                pieces[at] = translate(piece), continues
    return join(pieces)


def _spellings(missing: Any) -> frozenset[str]:
    is_many = isinstance(missing, Iterable) and not isinstance(missing, str)
    return frozenset(str(label) for label in (missing if is_many else [missing]) if label is not None)


def _alphabet(pieces: Iterable[Piece]) -> Alphabet:
    labels: dict[Any, None] = {}
    for piece, _ in pieces:
        labels.update(dict.fromkeys(piece.alphabet))
        check_memory(_BYTES_PER_LABEL * len(labels), "The distinct labels", "Check ", FORMAT, ".")
    return alphabet_of(list(labels))


@contextmanager
def naming(path: Any) -> Iterator[None]:
    """Put the name of the file in each error."""
    if not isinstance(path, str | PathLike):
        yield
        return
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: ", *error.parts) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as text or CSV in the encoding UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a gzip file that is damaged or cut short. Copy it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a file.") from error


@contextmanager
def opened(path: str | PathLike[str]) -> Iterator[gzip.GzipFile | BufferedReader]:
    """Open a file for its bytes, which are unpacked if it is gzipped."""
    with Path(path).expanduser().open("rb") as file:
        yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file


def holds_marks(path: Path) -> bool:
    """Say whether a file is ChromHMM's. A pipe is not looked at, since it can be read only once."""
    with suppress(InputError), naming(path):
        if path.is_file():
            with opened(path) as stream:
                return bool(mark_names(stream.read(HEAD).decode("utf-8-sig", "replace")))
    return False


def _pieces(path: Any, options: Options, alphabet: Alphabet | None, n_symbols: int) -> Iterator[Piece]:
    """Yield pieces with their labels as they are written, each in an alphabet of its own."""
    is_empty = True
    for piece, continues in _source_pieces(path, options, alphabet, n_symbols):
        if len(piece):
            if options.symbol_column is not None and options.separator is None:
                warn_if_cells_are_separated(piece, options)
            is_empty = False
            yield piece, continues
    if is_empty:
        raise InputError("The data is empty. Give at least one sequence.")


def _source_pieces(path: Any, options: Options, alphabet: Alphabet | None, n_symbols: int) -> Iterator[Piece]:
    if hasattr(path, "iloc") and hasattr(path, "columns"):
        from psrf_hmm.readers.tables.frames import read_frame  # pandas is slow to import.

        yield read_frame(path, options.for_cells()), False
        return
    if not isinstance(path, str | PathLike):
        raise InputTypeError(
            f"Give a path or a pandas DataFrame, not a {type(path).__name__}. For lists and arrays, use "
            "as_sequences."
        )
    with opened(path) as stream:
        is_npy = options.format == "auto" and stream.peek(6).startswith(b"\x93NUMPY")
        if is_npy or (options.format == "auto" and is_xes(stream.peek(HEAD), Path(path).name)):
            options = replace(options, format="npy" if is_npy else "xes")  # This refuses options of no use.
        if options.format == "npy":
            yield from read_npy(stream, n_symbols, options.missing, alphabet)
        elif options.format == "xes":
            from psrf_hmm.readers.xes import read_xes

            yield read_xes(stream, options), False
        else:
            yield from _text_pieces(stream, Path(path).name, options, alphabet, n_symbols)


def _text_pieces(
    stream: BufferedIOBase, name: str, options: Options, alphabet: Alphabet | None, n_symbols: int
) -> Iterator[Piece]:
    with TextIOWrapper(stream, encoding="utf-8-sig") as file:  # type: ignore[type-var]
        head = _read(file, HEAD)
        starts = range(0, len(head), n_symbols)
        blocks: Iterable[str] = chain(
            (head[at : at + n_symbols] for at in starts), iter(partial(_read, file, n_symbols), "")
        )
        format = (
            "table" if options.for_tables or options.format in ("long", "wide", "spells") else options.format
        )
        if format == "auto":
            format = detect_format(head, name, alphabet, options.separator)
            if format == "characters" and " " not in (alphabet or ()):
                blocks = text.without_spaces(blocks)
        if format == "table":
            from psrf_hmm.readers.tables.frames import read_table

            yield read_table(_whole(blocks), options.for_cells()), False
            return
        if format in ("fasta", "fastq"):
            keep_case = any(isinstance(label, str) and label.islower() for label in alphabet or ())
            pieces = text.read_fasta(fastq.as_fasta(blocks) if format == "fastq" else blocks, keep_case)
        elif options.separator is not None:
            pieces = text.read_separated(blocks, options.separator)
        else:
            readers = {
                "tokens": text.read_tokens,
                "characters": text.read_characters,
                "spice": text.read_spice,
            }
            pieces = readers[format](blocks)
        for piece, continues in pieces:
            yield with_gaps(piece, options.missing), continues


def _read(file: TextIOBase, size: int) -> str:
    block = file.read(size)
    if text.BREAK in block:
        raise InputError("This is not UTF-8 text. Save it as text or CSV in the encoding UTF-8.")
    return block


def _whole(blocks: Iterable[str], bytes_per_character: int = _BYTES_PER_TABLE_CHARACTER) -> str:
    held, size = [], 0
    for block in blocks:
        held.append(block)
        size += len(block)
        check_memory(bytes_per_character * size, "The table so far", "Write a sequence a line.")
    return "".join(held)
