"""Reading sequences from files and DataFrames, whole or in pieces."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from io import BufferedReader, TextIOBase, TextIOWrapper
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.limits import check_memory
from psrf_hmm.readers import fastq, text
from psrf_hmm.readers.ambiguity import warn_if_cells_are_separated
from psrf_hmm.readers.detection import HEAD, detect_format, evident_format, is_xes
from psrf_hmm.readers.labels import Translator, alphabet_of, with_gaps
from psrf_hmm.readers.marks import mark_names
from psrf_hmm.readers.npy import read_npy
from psrf_hmm.readers.options import EVIDENT, Options
from psrf_hmm.readers.tables.grid import FIRST_ROWS
from psrf_hmm.readers.text import Piece
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.joining import join
from psrf_hmm.sequences.ragged import Sequences

PIECE_SYMBOLS = 2**20
_BYTES_PER_POSITION = 16
_BYTES_PER_TABLE_CHARACTER = 40
BYTES_PER_LABEL = 300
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
    category_columns: Any = None,
    columns: Any = None,
    header: bool | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    missing: Any = (),
    alphabet: Iterable[Any] | None = None,
) -> Sequences:
    """Read sequences from a file, which may be gzipped, .xlsx or Parquet, or from a DataFrame.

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
        A long table's columns, by name or by place from 0. An id and a time are found if they are not named,
        and ``""`` says that there is none. A date and a time in two columns are ``["date", "time"]``. With
        tokens or characters, each cell of ``symbol_column`` is a sequence.
    action_column : str or int, optional
        A long table's column of actions. The action in a row was taken before that row's symbol was seen.
    weight_column : str or int, optional
        Holds how many times each sequence counts. It becomes ``Sequences.weights``, which ``fit`` uses.
    input_columns : list, slice or str, optional
        Columns that change from event to event, chosen as ``columns`` are. A cell is an input for the events
        after its own, until a later cell replaces it. ``order_column`` may be among them.
    attribute_columns : list, slice or str, optional
        Columns that have one value for each sequence, which is known before its first event.
    category_columns : list, slice or str, optional
        Inputs and attributes whose cells are labels, even if they look like numbers or times.
    columns : list, slice or str, optional
        A wide table's steps: a list, or ``"first:last"`` with both ends included. With "spells", whose
        rows say how long a symbol lasts, the columns of the begin and the end.
    header : bool, optional
        Whether a row of the file names the columns. It is needed only where the file does not show it.
    date_format : str, optional
        How times are written, as for ``strptime``, such as ``"%d/%m/%Y"``.
    decimal : {".", ","}, optional
        The decimal mark. It is needed only where ``1,250`` could mean two things.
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
    given = {name: value for name, value in locals().items() if name not in ("path", "alphabet")}
    codes = missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    given["missing"] = tuple(str(code) for code in codes if code is not None)
    return read_symbols(path, Options(**given), alphabet)


def read_symbols(path: Any, options: Options, alphabet: Iterable[Any] | None) -> Sequences:
    """Do as ``read_sequences``. Sequences from a file say how it was read, for a model to remember."""
    known = None if alphabet is None else Alphabet(alphabet)
    pieces, labels, needed = [], dict[Any, None](), 0
    for piece, continues in named_pieces(path, options, known):
        pieces.append((piece, continues))
        labels.update(dict.fromkeys(piece.alphabet))
        needed += _BYTES_PER_POSITION * piece.n_positions + BYTES_PER_LABEL * len(piece.alphabet)
        needed += sum(_BYTES_PER_ID + len(str(name)) for name in piece.ids or ())
        check_memory(needed, "Reading this far", "Split the file into parts.")
    with naming(path):
        translate = Translator(alphabet_of(list(labels)) if known is None else known)
        translate = Translator(translate.widened(labels)) if options.keeps_unknown else translate
        for at, (piece, continues) in enumerate(pieces):
            pieces[at] = translate(piece), continues
    return join(pieces)._with(_reading=options.to_remember() if isinstance(path, str | PathLike) else {})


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
        raise InputError(f"{path} is not UTF-8 text. Save it as .xlsx, or as text or CSV in UTF-8.") from None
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


def named_pieces(
    path: Any, options: Options, alphabet: Alphabet | None, n_symbols: int | None = None
) -> Iterator[Piece]:
    """Yield pieces with their labels as they are written, each in an alphabet of its own."""
    is_empty = True
    with naming(path):
        for piece, continues in _source_pieces(path, options, alphabet, n_symbols or PIECE_SYMBOLS):
            if len(piece):
                if options.symbol_column is not None and options.separator is None:
                    warn_if_cells_are_separated(piece, options)
                is_empty = False
                yield piece, continues
        if is_empty:
            raise InputError("The data is empty. Give at least one sequence.")


def _source_pieces(path: Any, options: Options, alphabet: Alphabet | None, n_symbols: int) -> Iterator[Piece]:
    if hasattr(path, "iloc") and hasattr(path, "columns"):
        yield _table_piece(path, options)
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
            yield from read_npy(stream, n_symbols, options.recalled(None).missing, alphabet)
        elif options.format == "xes":
            from psrf_hmm.readers.xes import read_xes

            yield read_xes(stream, options), False
        elif is_binary_table(stream):
            yield _table_piece(stream.read(), options)
        else:
            with TextIOWrapper(stream, encoding="utf-8-sig") as file:
                yield from _text_pieces(file, Path(path).name, options, alphabet, n_symbols)


def _table_piece(source: Any, options: Options) -> Piece:
    from psrf_hmm.readers.tables.frames import read_table, table_of  # pandas is slow to import.

    return read_table(table_of(source, options)), False


def _text_pieces(
    file: TextIOBase, name: str, options: Options, alphabet: Alphabet | None, n_symbols: int
) -> Iterator[Piece]:
    head, blocks = text_blocks(file, n_symbols)
    if options.memory:
        is_other = options.memory.get("separator", "") not in head or evident_format(head, name)
        options = options.recalled(None if is_other or options.format in EVIDENT else top_cells(head))
    format, missing = options.format, options.missing
    if options.for_tables or format in ("long", "wide", "spells"):
        format = "table"
    elif format == "auto":
        format = detect_format(head, name, alphabet, options.separator)
        if format == "characters" and " " not in (alphabet or ()):
            blocks = text.without_spaces(blocks)
    if format == "table":
        yield _table_piece(whole(blocks), options)
        return
    options.found["format"] = format if format in EVIDENT else options.format
    if format in ("fasta", "fastq"):
        cased = (
            alphabet if any(isinstance(label, str) and label.islower() for label in alphabet or ()) else None
        )
        missing = {*missing, *(other for other in map(str.swapcase, missing) if other not in (cased or ()))}
        pieces = text.read_fasta(fastq.as_fasta(blocks) if format == "fastq" else blocks, bool(cased))
    elif options.separator is not None:
        pieces = text.read_separated(blocks, options.separator)
    else:
        readers = {"tokens": text.read_tokens, "characters": text.read_characters, "spice": text.read_spice}
        pieces = readers[format](blocks)
    for piece, continues in pieces:
        yield with_gaps(piece, missing), continues


def is_binary_table(stream: gzip.GzipFile | BufferedReader) -> bool:
    """Say whether a file starts as .xlsx or Parquet does."""
    return stream.peek(5).startswith((b"PK\x03\x04", b"PAR1\x15"))


def top_cells(head: str) -> list[str]:
    """Return whatever may be the name of a column in the first lines of a text, whatever separates them."""
    lines = normalize("NFC", head).split("\n", FIRST_ROWS)[:FIRST_ROWS]
    return [cell.strip('" ') for line in lines for mark in '\t;,| "' for cell in line.split(mark)]


def text_blocks(file: TextIOBase, size: int) -> tuple[str, Iterable[str]]:
    """Return the start of a text, which decides its format, and the whole of it in blocks."""
    head, rest = _read(file, HEAD), iter(partial(_read, file, size), "")
    return head, chain((head[at : at + size] for at in range(0, len(head), size)), rest)


def _read(file: TextIOBase, size: int) -> str:
    if text.BREAK in (block := file.read(size)):
        raise InputError("This is not UTF-8 text. Save it as .xlsx, or as text or CSV in UTF-8.")
    return block


def whole(blocks: Iterable[str], bytes_per_character: int = _BYTES_PER_TABLE_CHARACTER) -> str:
    """Join the blocks of a text, as long as the table that is made of it will fit in memory."""
    held, size = [], 0
    for block in blocks:
        held.append(block)
        size += len(block)
        check_memory(bytes_per_character * size, "The table so far", "Write a sequence a line.")
    return "".join(held)
