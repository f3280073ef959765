"""Fitting a PSR or a PSR-f to a file of any size."""

from pathlib import Path
from typing import Any

from psrf_hmm.cli.data import describe_symbols
from psrf_hmm.cli.flags import Layout
from psrf_hmm.kernels.threads import one_blas_thread
from psrf_hmm.learning.sources.base import InMemory, InPieces, Source
from psrf_hmm.learning.spectral.fit import fit
from psrf_hmm.learning.spectral.methods.whitened_solver import check_rank
from psrf_hmm.readers.spool import Spool, spooled
from psrf_hmm.sequences.joining import join
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.repeats import gathered
from psrf_hmm.storage.records import remembering

_MOST_AT_HAND = 2**22  # positions
BUDGET = 0.45e9  # bytes. The rest of a gigabyte is for the libraries, a piece of the file and the search.


def fit_streaming(
    file: Path, layout: Layout, terminates: bool | None, build: Any, rank: int | None, folder: Path
) -> tuple[Any, dict[str, Any]]:
    """Return the model of the learner that ``build`` makes for the file's labels, and what was read."""

    def check(spool: Spool) -> None:
        check_rank(len(spool.labels), rank or 1, spool.n_positions)

    with spooled(file, options := layout.options(), folder, check) as spool:
        facts = describe_symbols(file, layout, spool.n_sequences, spool.n_symbols, spool.alphabet)
        learner = build(spool.alphabet)
        blank = learner._settled(Sequences([], [0], spool.alphabet, terminates), spool.has_symbols)
        alphabet, ends = blank.alphabet, blank.terminates
        data: Source = InPieces(spool.read, blank, spool.n_sequences, spool.n_positions)
        if (few := gathered(spool.read())) is not None:
            data = InMemory.tallied(*few.recode(alphabet).with_terminates(ends)._without_weights())
        elif spool.n_positions <= _MOST_AT_HAND:
            data.everything = join(list(spool.read())).recode(alphabet).with_terminates(ends)
        with one_blas_thread():
            attributes, _ = fit(learner._method(alphabet, ends), data, BUDGET)
    return remembering(attributes["model_"], options.to_remember()), facts
