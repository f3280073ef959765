"""An n-gram under a read-out of f: the baseline with no learned state, and how baselines look ahead."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Seed
from psrf_hmm.kernels.threads import count_threads
from psrf_hmm.learning.baselines.ngram import Smoothing, choose_ngram, fit_ngram
from psrf_hmm.learning.estimator import Learner
from psrf_hmm.learning.outlook import with_outlook
from psrf_hmm.learning.readout.fit import Candidate, Training, readout_stage
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted, hold_out
from psrf_hmm.state.automatic import stock_terms
from psrf_hmm.state.base import StateFunction, Sum, as_state_function

_N_FOLDS = 5


@dataclass(eq=False, repr=False)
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

    f: str | StateFunction | Callable[[tuple[Any, ...]], ArrayLike] = "auto"
    _: KW_ONLY
    alphabet: Iterable[Any] | None = None
    terminates: bool | None = None
    unknown: str = "error"
    n_jobs: int | None = None
    random_state: Seed = 0

    def _fit(self, sequences: Sequences, weights: Floats) -> dict[str, Any]:
        is_automatic = isinstance(self.f, str) and self.f == "auto"
        f = Sum(tuple(stock_terms(sequences).values())) if is_automatic else as_state_function(self.f)
        data = Weighted(sequences, weights)
        bound, threads = f.bind(data.as_one), count_threads(self.n_jobs)
        model = _corrected_ngram(Training(data, bound, self._rng(), threads), order=1)
        used = None if isinstance(model, MixtureModel) else bound
        return {"model_": looking_ahead(self, model, used, data), "f_": used}


def looking_ahead(
    learner: Learner, model: SequenceModel, f: StateFunction | None, data: Weighted
) -> SequenceModel:
    """Return a baseline's model, with one that looks ahead for it if its bound ``f`` reads inputs."""

    def fit_blind(blind_f: StateFunction | None, steady: Sequences) -> SequenceModel:
        blind_data, rng = Weighted(steady, data.weights), learner._rng()
        choice = choose_ngram(hold_out(*blind_data, _N_FOLDS, rng))
        bound = None if blind_f is None else blind_f.bind(blind_data.as_one)
        return _corrected_ngram(Training(blind_data, bound, rng, count_threads(learner.n_jobs)), *choice)

    return with_outlook(model, f, data.sequences, fit_blind)


def _corrected_ngram(training: Training, order: int, smoothing: Smoothing | None = None) -> SequenceModel:
    def refit(sequences: Sequences, weights: Floats) -> list[MixtureModel]:
        return [MixtureModel({"n-gram": fit_ngram(sequences, weights, order, smoothing)}, {"n-gram": 1.0})]

    return readout_stage(Candidate(refit, lambda _: refit(*training.data)[0]), training)
