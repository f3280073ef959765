"""Parsing a file once, and keeping its codes where they can be read again quickly."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np

from psrf_hmm.limits import check_memory
from psrf_hmm.readers import files
from psrf_hmm.readers.labels import alphabet_of, matched
from psrf_hmm.readers.options import Options, worded
from psrf_hmm.readers.text import Piece
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences, offsets_of

Check = Callable[["Spool"], None]
_MOST_IN_MEMORY = 2**25  # bytes


class Spool:
    """The pieces of a file, in about a byte a symbol. Labels are numbered as they appear, from 1."""

    def __init__(self, store: IO[bytes]) -> None:
        self.n_sequences = self.n_symbols = self.n_positions = 0
        self.has_symbols = False
        self.labels, self.alphabet = dict[Any, int](), Alphabet(())
        self._store, self._continues = store, list[bool]()
        self._codes = np.array([GAP], np.int32)

    def write(self, piece: Sequences, continues: bool) -> None:
        numbers = [self.labels.setdefault(label, len(self.labels) + 1) for label in piece.alphabet]
        check_memory(files.BYTES_PER_LABEL * len(self.labels), "The labels", *worded("Check `format=`."))
        lengths = piece.lengths
        np.save(self._store, np.array([*numbers, 0], np.min_scalar_type(len(self.labels)))[piece.codes])
        np.save(self._store, lengths.astype(np.min_scalar_type(lengths.max())))
        self._continues.append(continues)
        self.n_sequences += len(piece) - continues
        self.n_symbols += len(piece.codes)
        self.n_positions = self.n_sequences + self.n_symbols
        self.has_symbols |= bool(piece.codes.max(initial=GAP) > GAP)

    def finish(self) -> None:
        """Decide the labels' types and order, which depend on the whole file."""
        self.alphabet = alphabet_of(list(self.labels))
        self._codes = np.array([GAP, *map(self.alphabet.code, matched(self.labels, self.alphabet))], np.int32)

    def read(self) -> Iterator[Piece]:
        """Yield the pieces from the start, in the whole file's alphabet."""
        self._store.seek(0)
        for continues in self._continues:
            numbers, lengths = np.load(self._store), np.load(self._store)
            yield Sequences(self._codes[numbers], offsets_of(lengths), self.alphabet), continues


@contextmanager
def spooled(path: Path, options: Options, folder: Path, check: Check, n_symbols: int = 0) -> Iterator[Spool]:
    """Parse a file or a pipe, and call ``check`` after each piece, so that it can stop the reading early.

    Large data goes to a file in ``folder`` that has no name, so it is removed however the program ends.
    """
    with SpooledTemporaryFile(_MOST_IN_MEMORY, dir=str(folder)) as store:
        spool = Spool(store)
        for piece, continues in files.named_pieces(path, options, None, n_symbols):
            spool.write(piece, continues)
            check(spool)
        with files.naming(path):
            spool.finish()
        yield spool
