"""What the stages of refinement take and give."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Fold, Weighted
from psrf_hmm.state.base import StateFunction

Refit = Callable[[Sequences, Floats], SequenceModel]


class Training(NamedTuple):
    """What every stage learns from: the data, its folds, and the bound state function if there is one."""

    data: Weighted
    folds: list[Fold]
    f: StateFunction | None
    rng: np.random.Generator
    n_threads: int

    @property
    def folds_lack_ends(self) -> bool:
        """Whether the folds had to cut a long terminating sequence, so that their models have no ends."""
        return self.folds[0].train.terminates != self.data.sequences.terminates


class Candidate(NamedTuple):
    """A model on its way through the stages.

    ``fit_folds()`` returns a model for each fold, fitted without that fold's held-out data, on which a stage
    can therefore judge it. A mixture has none if ``Training.folds_lack_ends``. ``fit_all()`` returns the
    model of all the data. Both are functions, so that only what a later stage keeps is ever fitted.

    ``runner_up`` predicts worse as it stands, but may do better after a later stage. ``refit_ngram`` fits
    the model's n-gram component to other data.
    """

    fit_folds: Callable[[], Sequence[SequenceModel]]
    fit_all: Callable[[], SequenceModel]
    runner_up: "Candidate | None" = None
    refit_ngram: Refit | None = None


Stage = Callable[[Candidate, Training], Candidate]
