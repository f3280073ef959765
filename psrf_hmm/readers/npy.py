"""Reading NumPy's ``.npy`` files a block at a time. Nothing is ever unpickled."""

import math
from collections.abc import Callable, Collection, Iterator
from io import BufferedIOBase, BytesIO
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from psrf_hmm.errors import InputError
from psrf_hmm.limits import check_memory
from psrf_hmm.readers.labels import with_gaps
from psrf_hmm.readers.options import refusal
from psrf_hmm.readers.text import Piece
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ambiguity import warn_if_one_hot
from psrf_hmm.sequences.encoding import encode
from psrf_hmm.sequences.ragged import Sequences, without_padding

_ITEM_BYTES = 16  # A piece holds fewer items if they are strings that are wider than this.


def read_npy(
    stream: BufferedIOBase, n_symbols: int, missing: Collection[str], alphabet: Alphabet | None
) -> Iterator[Piece]:
    """Read one sequence from a flat array or a column, and otherwise a padded sequence from each row."""
    shape, by_column, dtype = _header(stream)
    total = math.prod(shape)
    if not total:
        return
    is_flat = shape[1:] in ((), (1,))
    if by_column and not is_flat:
        check_memory(3 * total * dtype.itemsize, "An array in Fortran order", "Save np.ascontiguousarray(X).")
        stream = BytesIO(_items(stream, total, dtype).reshape(shape, order="F").tobytes())
    n_symbols = max(min(n_symbols, n_symbols * _ITEM_BYTES // dtype.itemsize), 1)

    def take(count: int) -> Sequences:
        items = _items(stream, count, dtype)
        if dtype.kind == "S":
            items = np.char.decode(items, "utf-8")
        # Fractions are kept if an alphabet was given, since it may list them or they may go into bins.
        keeps_fractions = dtype.kind == "f" and alphabet is not None
        found = Alphabet(np.unique(items[~np.isnan(items)])) if keeps_fractions else None
        codes, labels = encode(items, found)
        return with_gaps(Sequences(codes, [0, count], labels), {*missing, ""})

    if is_flat:
        for start in range(0, total, n_symbols):
            yield take(min(n_symbols, total - start)), start > 0
    elif (width := shape[1]) <= n_symbols:
        step = n_symbols // width * width
        for start in range(0, total, step):
            rows = without_padding(take(min(step, total - start)), width)
            if not start:
                warn_if_one_hot(rows)
            yield rows, False
    else:
        for _ in range(shape[0]):
            yield from _long_row(take, width, n_symbols)


def _long_row(take: Callable[[int], Sequences], width: int, n_symbols: int) -> Iterator[Piece]:
    held = 0  # Gaps that are padding unless a symbol follows them.
    for start in range(0, width, n_symbols):
        count = min(n_symbols, width - start)
        part = without_padding(take(count), count)
        while held and len(part.codes):
            n_gaps = min(held, n_symbols)
            yield Sequences(np.full(n_gaps, GAP), [0, n_gaps], ()), True
            held -= n_gaps
        if len(part.codes) or not start:
            yield part, start > 0
        held += count - len(part.codes)


def _header(stream: BufferedIOBase) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        is_old = npy_format.read_magic(stream) == (1, 0)
        read = npy_format.read_array_header_1_0 if is_old else npy_format.read_array_header_2_0
        shape, by_column, dtype = read(stream)
    except (ValueError, TokenError):
        raise refusal("This is not a whole .npy file. Write it with np.save, or give `format=`.") from None
    if dtype.kind not in "biufUS" or not dtype.itemsize:
        raise InputError(
            f"The array has type {dtype}, and only numbers and strings are read: objects would need pickle, "
            "which can run code. Pad ragged rows with NaN, or write a sequence a line as text."
        )
    if not shape or min(shape) < 0 or shape[2:] not in ((), (1,)):
        raise InputError(
            f"The array has shape {shape}. Save (length,), (n, length) or (n, length, 1); for one-hot steps, "
            "take argmax(axis=-1)."
        )
    return shape, by_column, dtype


def _items(stream: BufferedIOBase, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    data = stream.read(count * dtype.itemsize)
    if len(data) < count * dtype.itemsize:
        raise InputError("The array is cut short of the shape that it declares. Save or copy it again.")
    return np.frombuffer(data, dtype)
