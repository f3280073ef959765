"""The spectral learners, PSR and PSR-f."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, Self

from psrf_hmm.arrays import Seed
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.hankel.counted.window_features import Features
from psrf_hmm.hankel.exact.oracle import HankelOracle
from psrf_hmm.learning.estimator import Learner
from psrf_hmm.learning.spectral.from_oracle import fit_exactly
from psrf_hmm.learning.spectral.methods.paper import DEFAULT_F_SCALE
from psrf_hmm.learning.spectral.options import read_request
from psrf_hmm.learning.spectral.streaming.incremental import Incremental
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.alphabet import OTHER
from psrf_hmm.state.base import StateFunction, as_state_function

Size = int | Literal["auto"]


class _Spectral(Incremental):
    rank: Size
    history_length: Size
    test_length: Size
    method: str
    statistics: str

    def fit_oracle(self, oracle: HankelOracle) -> Self:
        """Learn from a model's exact statistics, with no smoothing and nothing to refine.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> hmm = ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]])
        >>> ph.PSR().fit_oracle(ph.HankelOracle(hmm)).predict_next([0]).round(4)
        array([0.3565, 0.3641, 0.2794])
        """
        if not isinstance(oracle, HankelOracle):
            raise InputTypeError(f"fit_oracle got a {type(oracle).__name__}. Give it HankelOracle(model).")
        _check_agreement(self, oracle.model)
        settings = self.get_params(deep=False)
        request = read_request(settings, oracle.model._alphabet, oracle.model.terminates_)
        if request.history_features is not None or request.test_features is not None:
            raise InputError(
                "fit_oracle works on exact strings, not on features. Leave out history_features and "
                "test_features, or fit to a sample of the model."
            )
        with self._draft() as draft:
            draft.model_ = model = fit_exactly(
                oracle,
                self._state_function(),
                method=self.method,
                rank=self.rank,
                n_relevant=settings.get("n_relevant", "auto"),
                tests=request.tests,
                histories=request.histories,
                history_length=self.history_length,
                test_length=self.test_length,
                f_scale=request.f_scale,
                projection=settings.get("projection"),
                statistics=self.statistics,
            )
            draft.rank_, draft.n_relevant_ = model.rank_, model.n_relevant_
        return self


class PSR(_Spectral):
    """A predictive state representation, learned in closed form.

    Whatever is ``"auto"`` is chosen on held-out training data, and the model is then refitted on all of it.

    Parameters
    ----------
    rank : int or "auto"
        The size of the state.
    history_length, test_length : int or "auto"
        How many symbols of past and future are counted at each position. The state remembers further back.
    method : {"whitened", "svd", "direct"}
        Our regularised estimator, standard spectral learning, or the inverse of a square Hankel matrix.
    refine : bool
        Go on to train HMMs by likelihood from the closed form, and average it with them and an n-gram, in
        the shares that predict held-out data best. It takes several times longer, and predicts better.
    tests, histories : list of sequences, optional
        A basis to use in place of the frequent strings. A test may finish with ``END``.
    history_features, test_features : HashedFeatures or callable, optional
        Features to use in place of the indicators of strings. A function maps the tuple of up to
        ``history_length`` labels before a position, or ``test_length`` after it, to a vector.
    statistics : {"windows", "prefixes"}
        Whether histories are counted at every position, or only from the start of each sequence.
    cv : int
        The number of folds. Large data uses only as many of them as it needs.
    alphabet, terminates, unknown, n_jobs, random_state
        As for every learner; see docs/learners.md.

    Attributes
    ----------
    model_ : SequenceModel
    rank_, history_length_, test_length_ : int
    smoothing_ : dict
        The ridge, the damping of the update and the floor of predictions.
    singular_values_ : ndarray
        The leading ones of the Hankel matrix that the method factorised, largest first.
    components_ : dict
        With ``refine``, the share of each part of ``model_``. The other attributes describe its closed form.

    Examples
    --------
    >>> psr = PSR().fit(["abcabcabcabc"] * 5)
    >>> psr.top_k("cab", 1)[0][0]
    'c'
    """

    def __init__(
        self,
        rank: Size = "auto",
        *,
        history_length: Size = "auto",
        test_length: Size = "auto",
        method: str = "whitened",
        refine: bool = False,
        tests: Iterable[Any] | None = None,
        histories: Iterable[Any] | None = None,
        history_features: Features | None = None,
        test_features: Features | None = None,
        statistics: str = "windows",
        cv: int = 5,
        alphabet: Iterable[Any] | None = None,
        terminates: bool | None = None,
        unknown: str = "error",
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.rank = rank
        self.history_length = history_length
        self.test_length = test_length
        self.method = method
        self.refine = refine
        self.tests = tests
        self.histories = histories
        self.history_features = history_features
        self.test_features = test_features
        self.statistics = statistics
        self.cv = cv
        self.alphabet = alphabet
        self.terminates = terminates
        self.unknown = unknown
        self.n_jobs = n_jobs
        self.random_state = random_state


class PSRF(_Spectral):
    """A PSR whose state is partly given by a function f of the history, and completed in closed form.

    Parameters
    ----------
    f : StateFunction or callable
        From a tuple of labels to a vector.
    n_relevant : int or "auto"
        How many directions of f enter the state. ``rank`` counts them too.
    method : {"whitened", "angles", "svd", "direct"}
        Our regularised estimator, or the paper's Algorithm 3, Algorithm 2 or Eq. 5.
    f_scale : float
        The λ of Algorithm 3.
    projection : (array of shape (n_tests, rank), array of shape (len(f), rank)), optional
        ``(U_T, U_f)`` for Algorithm 1. It needs ``tests``.
    rank, history_length, test_length, refine, tests, histories, statistics, cv
        As for ``PSR``.
    alphabet, terminates, unknown, n_jobs, random_state
        As for every learner; see docs/learners.md.

    Attributes
    ----------
    n_relevant_ : int
        With the attributes of ``PSR``.
    relevance_ : ndarray
        A number from 0 to 1 for each leading direction of f, largest first. The first ``n_relevant_`` are
        in the state. It is the direction's share of all that the past predicts about the tests or, with
        ``method="angles"``, the cosine of its principal angle.

    Examples
    --------
    >>> def is_sixth(history):
    ...     return [len(history) % 6 == 5]
    >>> psrf = PSRF(is_sixth, history_length=1, test_length=1).fit(["aaaaab" * 5] * 10)
    >>> psrf.top_k("aaaaa", 1)[0][0]
    'b'
    """

    def __init__(
        self,
        f: StateFunction | Callable[[tuple[Any, ...]], Any],
        *,
        n_relevant: Size = "auto",
        rank: Size = "auto",
        history_length: Size = "auto",
        test_length: Size = "auto",
        method: str = "whitened",
        refine: bool = False,
        f_scale: float = DEFAULT_F_SCALE,
        projection: tuple[Any, Any] | None = None,
        tests: Iterable[Any] | None = None,
        histories: Iterable[Any] | None = None,
        history_features: Features | None = None,
        test_features: Features | None = None,
        statistics: str = "windows",
        cv: int = 5,
        alphabet: Iterable[Any] | None = None,
        terminates: bool | None = None,
        unknown: str = "error",
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.f = f
        self.n_relevant = n_relevant
        self.rank = rank
        self.history_length = history_length
        self.test_length = test_length
        self.method = method
        self.refine = refine
        self.f_scale = f_scale
        self.projection = projection
        self.tests = tests
        self.histories = histories
        self.history_features = history_features
        self.test_features = test_features
        self.statistics = statistics
        self.cv = cv
        self.alphabet = alphabet
        self.terminates = terminates
        self.unknown = unknown
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _state_function(self) -> StateFunction:
        return as_state_function(self.f)


def _check_agreement(learner: Learner, model: SequenceModel) -> None:
    """An oracle's alphabet and ends are its own, so a learner may only repeat them."""
    for name, agrees in (
        ("alphabet", learner.alphabet is None or list(learner.alphabet) == list(model.alphabet_)),
        ("terminates", learner.terminates in (None, model.terminates_)),
        ("unknown", learner.unknown == "error" or OTHER in model._alphabet),
    ):
        if not agrees:
            raise InputError(
                f"{name} is {getattr(learner, name)!r}, which the oracle's model does not match. "
                f"Leave {name} out: fit_oracle takes it from that model."
            )
