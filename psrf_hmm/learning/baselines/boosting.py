"""The baseline that boosts trees on f, with no learned state."""

from collections.abc import Callable, Iterable
from typing import Any

from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Seed
from psrf_hmm.kernels.threads import count_threads
from psrf_hmm.learning.baselines.blind import looking_ahead
from psrf_hmm.learning.baselines.ngram import fit_ngram
from psrf_hmm.learning.estimator import Learner
from psrf_hmm.learning.readout.fit import readout_stage
from psrf_hmm.learning.readout.stage import Candidate, Training
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted
from psrf_hmm.state.automatic import stock_terms
from psrf_hmm.state.base import StateFunction, Sum, as_state_function


class Boosting(Learner):
    """The read-out of ``PSRF(refine=True)`` over the plain frequencies of the events.

    It sees the same f, so the gap between the two is what the learned state adds.

    Parameters
    ----------
    f : "auto", StateFunction or callable
        "auto" is the stock functions and any inputs.
    alphabet, terminates, unknown, n_jobs, random_state
        As for every learner.

    Attributes
    ----------
    model_ : BoostedModel
        Or a ``TiltedModel`` if trees do not help, or a ``MixtureModel`` if nothing in f does.
    f_ : StateFunction or None
        The bound f, if the model uses it.

    Examples
    --------
    >>> Boosting().fit(["abcabc", "bcabca", "cabcab"] * 20).top_k("ab", 1)[0][0]
    'c'
    """

    def __init__(
        self,
        f: str | StateFunction | Callable[[tuple[Any, ...]], ArrayLike] = "auto",
        *,
        alphabet: Iterable[Any] | None = None,
        terminates: bool | None = None,
        unknown: str = "error",
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.f = f
        self.alphabet = alphabet
        self.terminates = terminates
        self.unknown = unknown
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _fit(self, sequences: Sequences, weights: Floats) -> dict[str, Any]:
        is_automatic = isinstance(self.f, str) and self.f == "auto"
        f = Sum(tuple(stock_terms(sequences).values())) if is_automatic else as_state_function(self.f)
        data = Weighted(sequences, weights)
        training = Training(data, f.bind(data.as_one), self._rng(), count_threads(self.n_jobs))
        model = readout_stage(Candidate(_frequencies, lambda _: _frequencies(*data)[0]), training)
        used = None if isinstance(model, MixtureModel) else training.f
        return {"model_": looking_ahead(self, model, used, data), "f_": used}


def _frequencies(sequences: Sequences, weights: Floats) -> list[MixtureModel]:
    return [MixtureModel({"n-gram": fit_ngram(sequences, weights, 1)}, {"n-gram": 1.0})]
