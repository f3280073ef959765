"""Drawing a batch of samples one symbol at a time, for a model with no sampling kernel of its own."""

import numpy as np

from psrf_hmm.arrays import Codes
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.ngram import NGramModel
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import Combination, StateFunction
from psrf_hmm.state.stock.counts import Counts

# Each step filters every sample again from its start, so for fewer or longer samples a plain loop is faster.
_FEWEST, _LONGEST = 16, 100
_CELLS_AT_ONCE = 2**20


def is_compiled(part: SequenceModel | Projection | None) -> bool:
    """Whether a model, or the f of a projection, reads sequences without a Python call for each symbol."""
    if isinstance(part, PredictiveStateModel):
        return is_compiled(part.projection)
    if isinstance(part, Projection):
        return _has_fast_form(part.f)
    return part is None or isinstance(part, ExactModel | NGramModel)


def _has_fast_form(f: StateFunction) -> bool:
    if isinstance(f, Combination):
        return all(map(_has_fast_form, f.terms))
    return type(f) is Counts or f._program() is not None


def sample_in_batches(
    model: SequenceModel, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator
) -> Sequences:
    """Draw ``n`` continuations of ``prefix``, without it, of at most ``length`` new symbols each."""
    size = max(_CELLS_AT_ONCE // (len(model.alphabet_) + _LONGEST), _FEWEST)
    rows: list[Codes] = []
    for first in range(0, n, size):
        rows += _draw_rows(model, min(size, n - first), length, prefix, rng)
    offsets = np.cumsum([0, *map(len, rows)])
    return Sequences(np.concatenate([prefix.codes[:0], *rows]), offsets, prefix.alphabet)


def _draw_rows(
    model: SequenceModel, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator
) -> list[Codes]:
    def histories(table: Codes) -> Sequences:
        return Sequences(table.ravel(), table.shape[1] * np.arange(len(table) + 1), prefix.alphabet)

    given, going, left = len(prefix.codes), np.tile(prefix.codes, (n, 1)), length
    rows: list[Codes] = []
    while len(going) >= _FEWEST and going.shape[1] < _LONGEST and left != 0:
        bounds = model._final_distributions(histories(going)).cumsum(axis=1)
        events = (bounds <= rng.random((len(going), 1)) * bounds[:, -1:]).sum(axis=1, dtype=np.int32)
        ended = events == len(prefix.alphabet)
        rows += list(going[ended, given:])
        going, left = np.column_stack([going, events])[~ended], None if left is None else left - 1
    if left == 0:
        rows += list(going[:, given:])
    else:
        tails = (SequenceModel._sample(model, 1, left, histories(row[None]), rng).codes for row in going)
        rows += [np.append(row[given:], tail) for row, tail in zip(going, tails, strict=True)]
    return [rows[i] for i in rng.permutation(n)]  # They were finished in order of length.
