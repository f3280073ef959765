"""The spectral learners, PSR and PSR-f."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from psrf_hmm.arrays import Seed
from psrf_hmm.errors import InputError, InputTypeError, warn_unused
from psrf_hmm.hankel.counted.running import RunningCounts
from psrf_hmm.hankel.counted.window_features import Features
from psrf_hmm.hankel.exact.oracle import Oracle
from psrf_hmm.kernels.threads import one_blas_thread
from psrf_hmm.learning.estimator import Learner, conditioned, paired, set_fitted
from psrf_hmm.learning.sources.base import InMemory, Source
from psrf_hmm.learning.spectral.controlled import Control
from psrf_hmm.learning.spectral.fit import fit
from psrf_hmm.learning.spectral.from_oracle import fit_exactly
from psrf_hmm.learning.spectral.incremental import Incremental
from psrf_hmm.learning.spectral.methods.algorithms import (
    DEFAULT_F_SCALE,
    Angles,
    Direct,
    GivenProjection,
    Svd,
)
from psrf_hmm.learning.spectral.methods.base import Method
from psrf_hmm.learning.spectral.methods.whitened import Whitened
from psrf_hmm.learning.spectral.options import read_options
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.alphabet import OTHER, Alphabet
from psrf_hmm.sequences.repeats import Census
from psrf_hmm.state.base import StateFunction

Size = int | Literal["auto"]

_DEFAULT_CV = 5


@dataclass(eq=False, repr=False, kw_only=True)
class _Spectral(Incremental):
    _methods: ClassVar[dict[str, type[Method]]] = {"whitened": Whitened, "svd": Svd, "direct": Direct}
    _takes_bags = True

    history_length: Size = "auto"
    test_length: Size = "auto"
    method: str = "whitened"
    refine: bool = False
    tests: Iterable[Any] | None = None
    histories: Iterable[Any] | None = None
    history_features: Features | None = None
    test_features: Features | None = None
    statistics: str = "windows"
    cv: int = _DEFAULT_CV
    alphabet: Iterable[Any] | None = None
    terminates: bool | None = None
    unknown: str = "error"
    n_jobs: int | None = None
    random_state: Seed = 0

    @one_blas_thread()
    def _fit_source(self, data: Source) -> dict[str, Any]:
        if data.blank._actions is not None:  # The symbols become pairs, and the model is given the action.
            sequences, weights = data.everything._without_weights()
            pairs = InMemory(paired(sequences), weights)
            method = self._method(pairs.alphabet, pairs.terminates)
            return conditioned(fit(method.using(control=Control.of(sequences, weights)), pairs)[0], sequences)
        attributes, training = fit(self._method(data.alphabet, data.terminates), data)
        last = data.last if isinstance(data, InMemory) and training.sample.is_whole else None
        if last is not None:  # The sample can be counted again, so the counts need not take memory.
            training = training._replace(counts=RunningCounts(training.counts.scheme))
        return attributes | {"_training_": training, "_last_": last}

    def fit_oracle(self, oracle: Oracle) -> Self:
        """Learn from a model's exact statistics, with no smoothing and nothing to refine.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> hmm = ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]])
        >>> ph.PSR().fit_oracle(ph.HankelOracle(hmm)).predict_next([0]).round(4)
        array([0.3565, 0.3641, 0.2794])
        """
        if not isinstance(oracle, Oracle):
            raise InputTypeError(f"fit_oracle got a {type(oracle).__name__}. Give it HankelOracle(model).")
        _check_agreement(self, oracle.model)
        for name, is_set in (("refine", self.refine is True), ("cv", self.cv != _DEFAULT_CV)):
            if is_set:
                warn_unused(name, "in fit_oracle, which has no data to hold out")
        method = self._method(oracle.model._alphabet, oracle.model.terminates_)
        if method.options.chooses_f:
            raise InputError("f='auto' is chosen on data, and an oracle has none. Give an f, or use PSR.")
        model = fit_exactly(method, oracle.model)
        sizes = {"rank_": model.rank_, "n_relevant_": model.n_relevant_}
        return set_fitted(self, {"model_": oracle._given_actions(model)} | sizes, Census())

    def _method(self, alphabet: Alphabet, terminates: bool) -> Method:
        if not isinstance(self.method, str) or self.method not in self._methods:
            raise InputError(f"method is {self.method!r}. Give one of {', '.join(map(repr, self._methods))}.")
        return self._methods[self.method](read_options(self.get_params(deep=False), alphabet, terminates))


@dataclass(eq=False, repr=False)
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
        The ridge, and the least damping of the update and floor of predictions. See docs/method.md.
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

    rank: Size = "auto"


@dataclass(eq=False, repr=False)
class PSRF(_Spectral):
    """A PSR whose state is partly given by a function f of the history, and completed in closed form.

    Parameters
    ----------
    f : StateFunction, callable or "auto"
        From a tuple of labels to a vector. "auto" builds it from the stock functions and any inputs, and
        keeps the terms that help on held-out data. If none does, the model is that of ``PSR``.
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
    f_ : StateFunction or None
        The bound f, or None if "auto" kept no term. With ``refine``, "auto" offers every stock term to the
        read-out, and this is their sum.
    f_terms_ : tuple of str
        The name of each term of ``f_``.
    n_relevant_ : int
        With the attributes of ``PSR``.
    relevance_ : ndarray
        A number from 0 to 1 for each leading direction of f, largest first. It is the direction's share of
        all that the past predicts about the tests or, with ``method="angles"``, the cosine of its principal
        angle. The first ``n_relevant_`` are in the state, but "svd" and "direct" are given all of f.

    Examples
    --------
    >>> def is_sixth(history):
    ...     return [len(history) % 6 == 5]
    >>> psrf = PSRF(is_sixth, history_length=1, test_length=1).fit(["aaaaab" * 5] * 10)
    >>> psrf.top_k("aaaaa", 1)[0][0]
    'b'
    """

    _methods: ClassVar[dict[str, type[Method]]] = _Spectral._methods | {"angles": Angles}

    f: StateFunction | Callable[[tuple[Any, ...]], Any] | Literal["auto"] = "auto"
    _: KW_ONLY
    n_relevant: Size = "auto"
    rank: Size = "auto"
    f_scale: float = DEFAULT_F_SCALE
    projection: tuple[Any, Any] | None = None

    def _method(self, alphabet: Alphabet, terminates: bool) -> Method:
        method = super()._method(alphabet, terminates)
        if self.projection is not None:
            if not isinstance(method, Whitened):
                warn_unused("method", "beside projection, which always runs Algorithm 1")
            method = GivenProjection.read(method.options, self.projection)
        if isinstance(method, Angles):
            method = Angles(method.options, self.f_scale)
        elif not (np.isscalar(self.f_scale) and self.f_scale == DEFAULT_F_SCALE):
            warn_unused("f_scale", "unless method='angles'")
        if method.options.n_relevant is not None and not method.takes_n_relevant:
            raise InputError(
                "n_relevant applies only to method='whitened' and 'angles', without a projection. "
                "Leave it as 'auto'."
            )
        return method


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
