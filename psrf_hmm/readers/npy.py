"""Reading NumPy's ``.npy`` files a block at a time. Nothing is ever unpickled."""

import math
from collections.abc import Iterator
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
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ambiguity import warn_if_one_hot
from psrf_hmm.sequences.encoding import encode
from psrf_hmm.sequences.ragged import Sequences, without_padding

_ITEM_BYTES = 16  # A piece holds fewer items if they are strings that are wider than this.


def read_npy(stream: BufferedIOBase, size: int, missing: Any, alphabet: Alphabet | None) -> Iterator[Piece]:
    """Read one sequence from a flat array or a column, and otherwise a padded sequence from each row."""
    shape, by_column, dtype = _header(stream)
    if not (total := math.prod(shape)):
        return
    is_flat = shape[1:] in ((), (1,))
    if by_column and not is_flat:
        check_memory(3 * total * dtype.itemsize, "An array in Fortran order", "Save np.ascontiguousarray(X).")
        stream = BytesIO(_items(stream, total, dtype).reshape(shape, order="F").tobytes())
    width = 1 if is_flat else shape[1]
    check_memory(width * (dtype.itemsize + 2 * _ITEM_BYTES), "A row of the array", "Save it as a flat array.")
    step = max(min(size, size * _ITEM_BYTES // dtype.itemsize) // width, 1) * width
    for start in range(0, total, step):
        items = _items(stream, min(step, total - start), dtype)
        items = np.char.decode(items, "utf-8") if dtype.kind == "S" else items
        # Fractions are kept if an alphabet was given, since it may list them or they may go into bins.
        is_kept = dtype.kind == "f" and alphabet is not None
        codes, labels = encode(items, Alphabet(np.unique(items[~np.isnan(items)])) if is_kept else None)
        cells = with_gaps(Sequences(codes, [0, len(codes)], labels), {*missing, ""})
        piece = cells if is_flat else without_padding(cells, width)
        if not start:
            warn_if_one_hot(piece)
        yield piece, is_flat and start > 0


def _header(stream: BufferedIOBase) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        is_old = npy_format.read_magic(stream) == (1, 0)
        read = npy_format.read_array_header_1_0 if is_old else npy_format.read_array_header_2_0
        shape, by_column, dtype = read(stream)
    except (ValueError, TokenError):
        raise refusal("This is not a whole .npy file. Write it with np.save, or give `format=`.") from None
    if dtype.kind not in "biufUS" or not dtype.itemsize:
        raise InputError(f"An array of {dtype} may need pickle. Save numbers or strings, with padding.")
    if not shape or min(shape) < 0 or shape[2:] not in ((), (1,)):
        raise InputError(f"The array has shape {shape}. Save (length,) or (n, length), as argmax gives.")
    return shape, by_column, dtype


def _items(stream: BufferedIOBase, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    if len(data := stream.read(count * dtype.itemsize)) < count * dtype.itemsize:
        raise InputError("The array is cut short of the shape that it declares. Save or copy it again.")
    return np.frombuffer(data, dtype)
