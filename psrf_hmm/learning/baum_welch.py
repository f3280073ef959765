"""The learner that fits categorical HMMs with this library's own EM."""

from collections.abc import Iterable
from functools import partial
from math import fsum
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Seed
from psrf_hmm.errors import Argument, InputError, warn_unused
from psrf_hmm.kernels.threads import count_threads
from psrf_hmm.learning.em.categorical import categorical_family, flat_prior, hmm_of
from psrf_hmm.learning.em.constraints import checked_fixed, with_fixed
from psrf_hmm.learning.em.controlled import ControlledEStep, Steps, controlled_parameters
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.family import Counts, Expectation, Family, Parameters
from psrf_hmm.learning.em.iterate import LEAST_PSEUDOCOUNT, iterate
from psrf_hmm.learning.em.known_states import (
    PairedSymbols,
    Pairs,
    check_possible,
    choose_names,
    pair_up,
    start_from_known,
)
from psrf_hmm.learning.em.samples import is_symbol
from psrf_hmm.learning.em.search import N_STARTS, search
from psrf_hmm.learning.em.settings import check_settings
from psrf_hmm.learning.em.starts import PredictiveStates, random_start
from psrf_hmm.learning.em.summed import SummedEStep
from psrf_hmm.learning.estimator import HmmLearner
from psrf_hmm.learning.given_start import check_start, given_start, keeping_bins, warn_of_lost_paths
from psrf_hmm.learning.sources.base import InMemory, Partition, Source
from psrf_hmm.learning.sources.samples import draw_sample
from psrf_hmm.learning.spectral.learners import PSR
from psrf_hmm.learning.spectral.search import Unsupported
from psrf_hmm.models.hidden.controlled import ControlledHMM
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted, subsample

_SPECTRAL_POSITIONS, _SPECTRAL_WEIGHT = 20_000, 1e6  # A start gains nothing from more.


class BaumWelch(HmmLearner):
    """Fit an HMM by EM on compiled kernels, after a search that escapes most local optima.

    Ends, empty sequences, gaps and sample weights are all handled exactly. From data with actions it learns
    a ``ControlledHMM``, which has no ends and takes no known states.

    Parameters
    ----------
    n_states : int or "auto"
        The number of hidden states. "auto" chooses it from the training data, or takes that of ``init``, or
        else the number of states that have names.
    init : {"spectral", "random"}, HMM or ControlledHMM
        Where the search starts. From an ``HMM`` there is no search, only textbook EM, and its zeros stay 0.
        It also sets the defaults of ``alphabet`` and ``terminates``.
    n_restarts : int
        How many starts race. The effort of the search grows in proportion.
    max_iter : int
        The most updates on all the data, after the search.
    tol : float
        The updates stop when one changes the total log-likelihood by less than this.
    prior : float or "auto"
        The Dirichlet prior of every row: each count gets ``prior - 1`` more, so 1 is no prior. "auto"
        learns how far to shrink each row towards the average row.
    fixed : collection of {"start", "transitions", "ends", "emissions"}
        The parameters that stay as they are in ``init``, which must be an ``HMM``.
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
            As for every learner; see docs/learners.md. Dask's workers count a bag, which takes no ``states``.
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

    def _checked_size(self) -> int | None:
        """Check the settings, and return the number of states if it is given."""
        check_settings(self.get_params(deep=False), may_be_auto=("n_states", "prior"))
        if isinstance(self.init, HMM | ControlledHMM) and self.n_restarts != N_STARTS:
            warn_unused("n_restarts", "when init is an HMM, which is the only start")
        return None if self.n_states == "auto" else int(self.n_states)

    def _fit_source(self, data: Source) -> dict[str, Any]:
        has_actions = isinstance(self.init, ControlledHMM) or data.blank._actions is not None
        if not has_actions and data.blank._states is None:
            return self._fit_partitions(data)
        sequences, weights = data.take(np.arange(data.n_sequences), data.n_positions)
        known, sequences = sequences._known_states, sequences._with(_states=None)
        if not has_actions:
            return self._fit_partitions(InMemory(sequences, weights), known)
        actions = self.init.actions_ if isinstance(self.init, ControlledHMM) else sequences._actions.alphabet
        return self._fit_controlled(sequences, weights, known, actions)

    def _fit_partitions(self, data: Source, known: Sequences | None = None) -> dict[str, Any]:
        """Search on a sample, and then run EM on all the data. Only data in memory has ``known`` states."""
        n_states, blank = self._checked_size(), data.blank
        init = self.init if isinstance(self.init, HMM) else None
        fixed = checked_fixed(self.fixed, init is not None, ["ends"] if data.terminates else [])
        names = choose_names(self.states, None if init is None else init.states, known, n_states)
        n_threads = count_threads(self.n_jobs) if isinstance(data, InMemory) else 1
        pairs = None
        if known is not None and names is not None:
            assert isinstance(data, InMemory)
            paired, pairs = pair_up(data.sequences, known, names)
            data = InMemory(paired, data.weights)
            sample = Weighted(paired, data.weights)  # A part of it might miss the few steps that are known.
        elif init is None:
            sample = draw_sample(data, self._rng())

        def family_of(pairs: Pairs | None) -> Family:
            family = categorical_family(blank)
            return family._replace(emissions=PairedSymbols(pairs, len(blank.alphabet))) if pairs else family

        e_step = SummedEStep(family_of(pairs), data, n_threads)
        e_step.check_size(len(names) if names else n_states or 1)
        if init is not None:
            start = given_start(init, n_states, blank)
            if pairs is not None:
                check_possible(e_step, start)
            e_step.family = with_fixed(e_step.family, start, fixed)
        elif pairs is None or names is None:
            start = self._search(*sample, len(names) if names else n_states)
        else:
            symbols = pairs.unpaired(sample.sequences, blank.alphabet)
            blind = self._search(symbols, sample.weights, len(names), is_needed=GAP in pairs.states)
            start = start_from_known(
                lambda pairs, X, weights: EStep(family_of(pairs), X, weights, n_threads),
                *sample,
                pairs,
                blind,
            )
        parameters, n_iter, converged = self._iterate(e_step, start)
        model = keeping_bins(init, hmm_of(parameters, blank, names))
        if init is not None and pairs is None and not parameters.transitions[:, :-1].all():
            warn_of_lost_paths(e_step, parameters, lambda: data.reduce(_log_likelihood, fsum, model))
        return {"model_": model, "n_states_": start.n_states, "n_iter_": n_iter, "converged_": converged}

    def _fit_controlled(
        self, sequences: Sequences, weights: Floats, known: Sequences | None, actions: Alphabet
    ) -> dict[str, Any]:
        n_states = self._checked_size()
        if sequences.terminates:
            raise InputError(
                "With actions, BaumWelch learns a ControlledHMM, which has no ends. Set ",
                Argument("terminates"),
                " to False, or use PSR with refine=True, which predicts ends too.",
            )
        if known is not None or self.states is not None:
            raise InputError("A fit with actions takes no states. Leave states out, or else the actions.")
        if isinstance(self.init, HMM):
            raise InputError("init is an HMM, but the data has actions. Give a ControlledHMM, or no actions.")
        init = self.init if isinstance(self.init, ControlledHMM) else None
        fixed = checked_fixed(self.fixed, init is not None, [])
        steps = Steps(actions, sequences.alphabet)
        data = steps.of_actions(sequences)
        e_step = ControlledEStep(steps.family(), data, weights, count_threads(self.n_jobs))
        e_step.check_size(n_states or 1)
        if init is None:
            start = self._search(data, weights, n_states, steps=steps)
        else:
            check_start(init, n_states, sequences)
            start = controlled_parameters(init, sequences.alphabet)
            e_step.family = with_fixed(e_step.family, start, fixed)
        parameters, n_iter, converged = self._iterate(e_step, start)
        model = steps.model(parameters, None if init is None else init.states)
        return {"model_": model, "n_states_": start.n_states, "n_iter_": n_iter, "converged_": converged}

    def _iterate(self, e_step: Expectation, start: Parameters) -> tuple[Parameters, int, bool]:
        family = e_step.family
        allowed = [table > 0 for table in start]

        def prior_of(counts: Counts, is_final: bool = False) -> Counts:
            if self.prior == "auto":
                prior = family.learned_prior(counts) if is_final else family.weak_prior(counts)
            else:
                prior = self._flat_prior(family, counts)
            return Counts(*map(np.multiply, prior, allowed))

        counts, n_iter, converged = iterate(e_step, start, prior_of, self.max_iter, self.tol)
        return family.maximise(counts, prior_of(counts, is_final=True)), n_iter, converged

    def _flat_prior(self, family: Family, counts: Counts) -> Counts:
        return flat_prior(family, max(float(self.prior) - 1, LEAST_PSEUDOCOUNT), counts)

    def _search(
        self,
        sequences: Sequences,
        weights: Floats,
        n_states: int | None,
        is_needed: bool = True,
        steps: Steps | None = None,
    ) -> Parameters:
        if not isinstance(self.init, str) or self.init not in ("spectral", "random"):
            raise InputError(
                f"init is {self.init!r}. Give 'spectral', 'random' or an HMM, such as a fitted learner's "
                "model_ or what from_hmmlearn makes."
            )
        family, rng = categorical_family(sequences) if steps is None else steps.family(), self._rng()
        if not is_needed:  # Every state is known, so all starts lead to the same counts.
            return random_start(family, sequences, weights, n_states or 1, rng)
        states = None
        if self.init == "spectral":
            states = _predictive_states(
                sequences if steps is None else steps.to_pairs(sequences), weights, rng
            )
        return search(
            family,
            sequences,
            weights,
            rng,
            n_states=n_states,
            predictive_states=steps.reading_steps(states) if steps and states else states,
            n_threads=count_threads(self.n_jobs),
            n_starts=int(self.n_restarts),
            new_e_step=EStep if steps is None else ControlledEStep,
            is_seen=is_symbol if steps is None else steps.is_seen,
            prior_of=None if self.prior == "auto" else partial(self._flat_prior, family),
        )


def _predictive_states(
    sequences: Sequences, weights: Floats, rng: np.random.Generator
) -> PredictiveStates | None:
    """Fit a PSR to a sample, for spectral starts. Return None if gaps leave it nothing to count."""
    sample, sample_weights = subsample(sequences, weights, _SPECTRAL_POSITIONS, rng)
    if sample.codes.max() < 0:
        return None
    sample_weights = sample_weights * min(_SPECTRAL_WEIGHT / sample_weights.sum(), 1)
    try:
        model = PSR(random_state=rng).fit(sample, sample_weight=sample_weights).model_
    except Unsupported:
        return None
    return model._states if isinstance(model, PredictiveStateModel) else None


def _log_likelihood(part: Partition, model: HMM) -> float:
    return float(part.weights @ model.log_prob(part.sequences))
