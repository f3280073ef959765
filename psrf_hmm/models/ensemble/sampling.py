"""Drawing sequences from a refined model, in one kernel if all its parts are compiled."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, frozen
from psrf_hmm.kernels.following import Reader
from psrf_hmm.kernels.psr.filtering import RAW
from psrf_hmm.kernels.refined import Chains, draw_mixed
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.ensemble.trees import NO_TREES, Trees
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.linear.exact import Sampler
from psrf_hmm.models.ngram import NGramModel
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.models.predictive.sampling import reader_after
from psrf_hmm.sequences.ragged import Sequences

_NO_TRIE = tuple(frozen([], kind) for kind in (np.int64, np.int32, np.int32, np.float64, np.float64))


def readout_arrays(
    reader: Reader, n_events: int, trees: Trees = NO_TREES, table_width: int = 0
) -> tuple[Any, ...]:
    """Return the arguments of ``kernels.refined.correct`` that follow the distribution."""
    return *reader, np.zeros((1, table_width)), np.zeros((1, n_events)), np.zeros((1, n_events)), *trees


class Components(NamedTuple):
    """The components of a mixture by kind, and their weights in the order of the kernel."""

    predictive: PredictiveStateModel
    ngram: NGramModel | None
    hmms: list[HMM]
    shares: Floats

    @classmethod
    def of(cls, models: Sequence[SequenceModel], weights: Iterable[float]) -> "Components | None":
        """Return the components if the kernel can run them all, as it can if f is made of stock functions."""
        pairs: list[tuple[Any, float]] = list(zip(models, weights, strict=True))
        predictive, ngrams, hmms = (
            [pair for pair in pairs if isinstance(pair[0], kind)]
            for kind in (PredictiveStateModel, NGramModel, HMM)
        )
        if len(predictive) != 1 or len(ngrams) > 1 or 1 + len(ngrams) + len(hmms) < len(pairs):
            return None
        (model, share), (ngram, ngram_share) = predictive[0], ngrams[0] if ngrams else (None, 0.0)
        if not model._steps_in_place or (model._course and model._course.given):
            return None
        shares = np.array([share, ngram_share, *(weight for _, weight in hmms)])
        return cls(model, ngram, [hmm for hmm, _ in hmms], shares)

    def sampler(self, readout: tuple[Any, ...], prefix: Sequences) -> Sampler:
        """Return a kernel that draws continuations of ``prefix``, at whose end ``readout`` stands."""
        model, ngram = self.predictive, self.ngram
        reader, n_events = (
            reader_after(model.projection, model._course, prefix),
            len(model._filter.frequencies),
        )
        trie, context = (_NO_TRIE, 0) if ngram is None else (tuple(ngram.trie), ngram._final_state(prefix))
        state = model._stepper.whole_state(model._run(prefix).last, reader)
        return partial(
            draw_mixed,
            *(self.shares, model._filter, reader, model._filter.new_work()),
            *(trie, np.zeros(1, np.int64), _chains(self.hmms, n_events, prefix), readout),
            (state, reader[2].copy(), readout[2].copy(), context),
            *(zero_rows(RAW + 1, n_events), np.zeros((1, n_events))),
        )


def _chains(hmms: Sequence[HMM], n_events: int, prefix: Sequences) -> Chains:
    n, k = len(hmms), max((len(hmm._start) for hmm in hmms), default=0)

    def stack(height: int, width: int) -> Floats:
        rows = zero_rows(n * height, width)
        return rows.reshape(n, height, rows.shape[1])

    moves, gates, readouts = stack(k, k), stack(n_events, k), stack(k, n_events)
    restarts, firsts = np.zeros((n, k)), np.zeros((n, k))
    for i, hmm in enumerate(hmms):
        tables, size = hmm._tables, len(hmm._start)
        moves[i, :size, :size], gates[i, :, :size] = tables.moves[0], tables.readout[:n_events]
        readouts[i, :size, :n_events] = tables.readout[:n_events].T
        restarts[i, :size], firsts[i, :size] = tables.restart, hmm._final_state(prefix)
    works = stack(RAW + 1, max(k, n_events))
    return Chains(moves.reshape(n * k, moves.shape[2]), gates, readouts, restarts, firsts, works)
