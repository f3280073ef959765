"""The learner that fits categorical HMMs with this library's own EM."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Seed
from psrf_hmm.errors import InputError
from psrf_hmm.learning.em.fit import EMFit, Problem
from psrf_hmm.learning.em.search import N_STARTS
from psrf_hmm.learning.em.starts import SpectralView, predictive_states
from psrf_hmm.learning.em.symbols import (
    categorical_family,
    controlled_hmm_of,
    given_start,
    hmm_of,
    keeping_bins,
    with_pairs,
)
from psrf_hmm.learning.estimator import HmmLearner
from psrf_hmm.learning.sources.base import Source
from psrf_hmm.learning.spectral.learners import PSR
from psrf_hmm.learning.spectral.search import Unsupported
from psrf_hmm.models.hidden.controlled import ControlledHMM
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.plans import no_actions_error
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import subsample

_SPECTRAL_POSITIONS, _SPECTRAL_WEIGHT = 20_000, 1e6  # A start gains nothing from more.


class BaumWelch(HmmLearner, EMFit):
    """Fit an HMM by EM on compiled kernels, after a search that escapes most local optima.

    Ends, empty sequences, gaps and sample weights are all handled exactly. From data with actions it learns
    a ``ControlledHMM``.

    Parameters
    ----------
    n_states : int or "auto"
        The number of hidden states. "auto" chooses it from the training data, or takes that of ``init``, or
        else the number of states that have names.
    init : {"spectral", "random"}, HMM or ControlledHMM
        Where the search starts. From an ``HMM`` there is no search, only textbook EM, and its zeros stay 0.
        It also sets the defaults of ``alphabet`` and ``terminates``.
    n_restarts : int
        How many starts compete. The effort of the search grows in proportion, but easy data ends it early.
    max_iter : int
        The most updates on all the data, after the search.
    tol : float
        The updates stop when one changes the total log-likelihood by less than this.
    prior : float or "auto"
        The Dirichlet prior of every row: each count gets ``prior - 1`` more, so 1 is no prior. "auto"
        learns how far to shrink each row towards the average row.
    fixed : collection of {"start", "transitions", "ends", "emissions"}
        The parameters that stay as they are in ``init``, which must be a model.
    states : sequence of labels, optional
        The names of the states, in order. By default those of ``init``, or the labels that ``fit`` is given.
    alphabet, terminates, unknown, n_jobs, random_state
        As for every learner; see docs/learners.md.

    Attributes
    ----------
    model_ : HMM or ControlledHMM
    n_states_ : int
    n_iter_ : int
        The updates that were made after the search.
    converged_ : bool
        Whether the updates met ``tol`` within ``max_iter``.

    Examples
    --------
    >>> learner = BaumWelch().fit(["abcabcabcabc"] * 5)
    >>> learner.n_states_, learner.predict_next("ab").round(1)
    (3, array([0., 0., 1.]))
    """

    _takes_bags = True

    def __init__(
        self,
        n_states: int | Literal["auto"] = "auto",
        *,
        init: str | HMM | ControlledHMM = "spectral",
        n_restarts: int = N_STARTS,
        max_iter: int = 100,
        tol: float = 0.01,
        prior: float | Literal["auto"] = "auto",
        fixed: str | Iterable[str] = (),
        states: Iterable[Any] | None = None,
        alphabet: Iterable[Any] | None = None,
        terminates: bool | None = None,
        unknown: str = "error",
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.n_states = n_states
        self.init = init
        self.n_restarts = n_restarts
        self.max_iter = max_iter
        self.tol = tol
        self.prior = prior
        self.fixed = fixed
        self.states = states
        self.alphabet = alphabet
        self.terminates = terminates
        self.unknown = unknown
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        lengths: ArrayLike | None = None,
        *,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        states: Any = None,
    ) -> Self:
        """Learn from sequences. If this fails or is interrupted, the earlier fit stands.

        Parameters
        ----------
        X, lengths, y, sample_weight
            As for every learner; see docs/learners.md. Dask's workers count a bag.
        states : sequences of labels, optional
            The hidden state at each step, in the shape of ``X`` or flat. None or NaN stands for a step, or a
            whole sequence, whose state is not known. The labels are the names in ``model_.states``.

        Returns
        -------
        self

        Examples
        --------
        >>> model = BaumWelch().fit(["aab", "abb"], states=[["dry", "dry", "wet"], None]).model_
        >>> [model.states[i] for i in model.decode("ab").states]
        ['dry', 'wet']
        """
        return self._fit_to(X, lengths, sample_weight, states)

    def _given_alphabet(self) -> Alphabet | None:
        if self.alphabet is None and isinstance(self.init, HMM | ControlledHMM):
            return self._with_other(self.init.alphabet_)
        return super()._given_alphabet()

    def _terminates(self, of_data: bool | None) -> bool:
        has_own = isinstance(self.init, HMM | ControlledHMM)
        return super()._terminates(getattr(self.init, "terminates_", None) if has_own else of_data)

    def _fit_source(self, data: Source) -> dict[str, Any]:
        self._check_settings((), HMM | ControlledHMM, "an HMM")
        init, blank = None if isinstance(self.init, str) else self.init, data.blank
        start, parts = None if init is None else given_start(init, blank), ["ends"] * data.terminates
        if blank._actions is None:
            if isinstance(init, ControlledHMM):
                raise no_actions_error("Give the data as as_sequences(X, actions=).")
            parameters, names, fitted = self._run_em(
                Problem(categorical_family(blank), start, parts, self.tol), data
            )
            return {"model_": keeping_bins(init, hmm_of(parameters, blank, names)), **fitted}
        if isinstance(init, HMM):
            raise InputError("init is an HMM, but the data has actions. Give a ControlledHMM, or no actions.")
        actions = blank._actions.alphabet if init is None else init.actions_
        pairs, convert = with_pairs(blank, actions), partial(with_pairs, actions=actions)
        problem = Problem(categorical_family(pairs, len(actions)), start, parts, self.tol, convert)
        parameters, names, fitted = self._run_em(problem, data)
        return {"model_": controlled_hmm_of(parameters, pairs, names), **fitted}

    def _spectral(self, sample: Sequences, weights: Floats, rng: np.random.Generator) -> SpectralView | None:
        """Fit a PSR to part of the sample. Gaps may leave it nothing to count."""
        sample, weights = subsample(sample._with(_actions=None), weights, _SPECTRAL_POSITIONS, rng)
        if sample.codes.max() < 0:
            return None
        weights = weights * min(_SPECTRAL_WEIGHT / weights.sum(), 1)
        try:
            model = PSR(random_state=rng).fit(sample, sample_weight=weights).model_
        except Unsupported:
            return None
        return partial(predictive_states, model) if isinstance(model, PredictiveStateModel) else None
