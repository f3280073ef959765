"""Reading sequences from files and DataFrames, whole or in pieces."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from io import BufferedReader, TextIOBase, TextIOWrapper
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.limits import check_memory
from psrf_hmm.readers import text
from psrf_hmm.readers.detection import HEAD, XES, detect_format, evident_format
from psrf_hmm.readers.labels import alphabet_of, in_alphabet, matched, with_gaps
from psrf_hmm.readers.marks import mark_names
from psrf_hmm.readers.npy import read_npy
from psrf_hmm.readers.options import EVIDENT, Options, refusal
from psrf_hmm.readers.tables.grid import FIRST_ROWS
from psrf_hmm.readers.text import Blocks, Piece
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.joining import join
from psrf_hmm.sequences.ragged import Sequences

PIECE_SYMBOLS = 2**20
BINARY_TABLES = b"PK\x03\x04", b"PAR1\x15"  # How .xlsx and Parquet start.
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
        A long table's columns, by name or by place from 0. An id and a time are found unless named or ``""``.
        An order may be ``["date", "time"]``. With tokens or characters, a symbol's cell holds a sequence.
    action_column : str or int, optional
        A long table's column of actions. The action in a row was taken before that row's symbol was seen.
    weight_column : str or int, optional
        Holds how many times each sequence counts. It becomes ``Sequences.weights``, which ``fit`` uses.
    input_columns, attribute_columns : list, slice or str, optional
        An input's cell is known to the events after its own, until a later cell replaces it, and may be the
        time. An attribute has one value for each sequence, which is known before its first event.
    category_columns : list, slice or str, optional
        Inputs and attributes whose cells are labels, even if they look like numbers or times.
    columns : list, slice or str, optional
        A wide table's steps, as a list or as ``"first:last"`` with both included, or a spell's begin and end.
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
        known = alphabet_of(list(labels)) if known is None else known
        known = Alphabet(dict.fromkeys([*known, *matched(labels, known)])) if options.keeps_unknown else known
        for at, (piece, continues) in enumerate(pieces):
            pieces[at] = in_alphabet(piece, known), continues
    return join(pieces)._with(_reading=options.to_remember() if isinstance(path, str | PathLike) else {})


@contextmanager
def naming(path: Any) -> Iterator[None]:
    """Put the name of the file in each error."""
    try:
        yield
    except InputError as error:
        raise type(error)(*[f"{path}: "] if isinstance(path, str | PathLike) else [], *error.parts) from None
    except UnicodeError:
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
    if not path.is_file():
        return False
    with naming(path), opened(path) as stream:
        return bool(mark_names(stream.read(HEAD).decode("utf-8-sig", "replace")))


def named_pieces(path: Any, options: Options, alphabet: Alphabet | None, size: int = 0) -> Iterator[Piece]:
    """Yield pieces of about ``size`` symbols, with labels as they are written and alphabets of their own."""
    if not (isinstance(path, str | PathLike) or (hasattr(path, "iloc") and hasattr(path, "columns"))):
        raise InputTypeError(f"Give a path or a DataFrame. For a {type(path).__name__}, use as_sequences.")
    with naming(path):
        pieces = (each for each in _pieces(path, options, alphabet, size or PIECE_SYMBOLS) if len(each[0]))
        if (first := next(pieces, None)) is None:
            raise InputError("The data is empty. Give at least one sequence.")
        yield from chain([first], pieces)


def _pieces(path: Any, options: Options, alphabet: Alphabet | None, size: int) -> Iterator[Piece]:
    if not isinstance(path, str | PathLike):
        yield _table_piece(path, options)
        return
    with opened(path) as stream, TextIOWrapper(stream, "utf-8-sig") as file:
        start, name = stream.peek(HEAD), Path(path).name
        is_xes = name.lower().endswith((".xes", ".xes.gz")) or XES.match(start)
        if options.format == "auto" and ((is_npy := start.startswith(b"\x93NUMPY")) or is_xes):
            options = replace(options, format="npy" if is_npy else "xes")  # This refuses options of no use.
        if options.format == "npy":
            yield from read_npy(stream, size, options.recalled(None).missing, alphabet)
        elif options.format == "xes":
            from psrf_hmm.readers.xes import read_xes

            yield read_xes(stream, options), False
        elif start.startswith(BINARY_TABLES):
            yield _table_piece(stream.read(), options)
        else:
            yield from _of_text(*text_blocks(file, size), name, options, alphabet)


def _table_piece(source: Any, options: Options) -> Piece:
    from psrf_hmm.readers.tables.frames import read_table, table_of  # pandas is slow to import.

    return read_table(table_of(source, options)), False


def _of_text(head: str, blocks: Blocks, name: str, options: Options, alphabet: Any) -> Iterator[Piece]:
    is_other = options.memory.get("separator", "") not in head or options.format in EVIDENT
    is_other = is_other or not options.memory or bool(evident_format(head, name))
    options = options.recalled(None if is_other else top_cells(head))
    format, missing = "long" if options.for_tables else options.format, options.missing
    format = detect_format(head, name, alphabet, options.separator) if format == "auto" else format
    if format in ("table", "long", "wide", "spells"):
        yield _table_piece(whole(blocks), options)
        return
    options.found["format"] = format if format in EVIDENT else options.format
    if format in ("fasta", "fastq"):
        is_cased = any(isinstance(label, str) and label.islower() for label in alphabet or ())
        missing = {*missing, *set(map(str.swapcase, missing)).difference(alphabet if is_cased else ())}
        pieces = text.read_fasta(text.as_fasta(blocks) if format == "fastq" else blocks, is_cased)
    elif options.separator is not None:
        pieces = text.read_separated(blocks, options.separator)
    else:
        readers = {"tokens": text.read_tokens, "characters": text.read_characters, "spice": text.read_spice}
        pieces = readers[format](blocks)
    is_guess = (options.format, format) == ("auto", "characters") and " " not in (alphabet or ())
    for piece, continues in pieces:
        if is_guess and (" " in piece.alphabet or "\t" in piece.alphabet):
            raise refusal("Only later lines have spaces. Give `format='tokens'` or `format='characters'`.")
        yield with_gaps(piece, missing), continues


def top_cells(head: str) -> list[str]:
    """Return whatever may be the name of a column in the first lines of a text, whatever separates them."""
    lines = normalize("NFC", head).split("\n", FIRST_ROWS)[:FIRST_ROWS]
    return [cell.strip('" ') for line in lines for mark in '\t;,| "' for cell in line.split(mark)]


def text_blocks(file: TextIOBase, size: int) -> tuple[str, Blocks]:
    """Return the start of a text, which decides its format, and the whole of it in blocks."""

    def read(size: int = size) -> str:
        if text.BREAK in (block := file.read(size)):
            raise UnicodeError
        return block

    head = read(HEAD)
    return head, chain((head[at : at + size] for at in range(0, len(head), size)), iter(read, ""))


def whole(blocks: Blocks, bytes_per_character: int = _BYTES_PER_TABLE_CHARACTER) -> str:
    """Join the blocks of a text, as long as the table that is made of it will fit in memory."""
    held = []
    for block in blocks:
        held.append(block)
        check_memory(bytes_per_character * sum(map(len, held)), "The table", "Write a sequence a line.")
    return "".join(held)
