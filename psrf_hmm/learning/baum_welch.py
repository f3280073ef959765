"""The learner that fits categorical HMMs with this library's own EM."""

from collections.abc import Iterable, Mapping
from copy import copy
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Seed
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.learning.em.designs import carrying, design_of
from psrf_hmm.learning.em.driven import check_stationary, transitions_for
from psrf_hmm.learning.em.family import Family, Parameters
from psrf_hmm.learning.em.fit import EMFit, Problem, checked_fixed, settling
from psrf_hmm.learning.em.search import N_STARTS
from psrf_hmm.learning.em.starts import SpectralView, predictive_states
from psrf_hmm.learning.em.symbols import (
    DrivenSymbols,
    SymbolEmissions,
    categorical_family,
    controlled_hmm_of,
    given_start,
    keeping_bins,
    model_of,
    with_pairs,
)
from psrf_hmm.learning.estimator import HmmLearner
from psrf_hmm.learning.outlook import without_changes
from psrf_hmm.learning.sources.base import InMemory, Source, draw_sample
from psrf_hmm.learning.spectral.learners import PSR
from psrf_hmm.learning.spectral.search import Unsupported
from psrf_hmm.models.driven.terms import Terms, as_f, step_positions
from psrf_hmm.models.hidden.controlled import ControlledHMM
from psrf_hmm.models.hidden.driven import EFFECTS, DrivenHMM, after_symbols, cells_of_symbols, is_automaton
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.outlook import OutlookModel
from psrf_hmm.models.plans import no_actions_error
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.models.stepping import first_positions
from psrf_hmm.models.summary.parts_of_f import informed
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.attaching import ends_show
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import subsample
from psrf_hmm.state import LastSymbols, StateFunction
from psrf_hmm.state.rows import check_columns

_SPECTRAL_POSITIONS, _SPECTRAL_WEIGHT = 20_000, 1e6  # A start gains nothing from more.
_BLIND_POSITIONS = 60_000
_DRIVING = ("start_f", "transition_f", "emission_f")
_MODELS = HMM | ControlledHMM | DrivenHMM


class BaumWelch(HmmLearner, EMFit):
    """Fit an HMM by EM on compiled kernels, after a search that escapes most local optima.

    Ends, empty sequences, gaps and sample weights are all handled exactly. From data with actions it learns
    a ``ControlledHMM``.

    Parameters
    ----------
    n_states : int or "auto"
        The number of hidden states. "auto" chooses it from the training data, or takes that of ``init``, or
        else the number of states that have names.
    transition_f, emission_f, start_f : StateFunction, callable or list of column names, optional
        What drives the move into each step, what is emitted there, and the first state. A one-hot f chooses a
        table of probabilities, and any other enters a multinomial logit. By default, those of ``init``.
    stationary_start : bool
        Whether the start is the stationary distribution of the transitions or, with an f, of typical ones.
    init : {"spectral", "random"}, HMM, ControlledHMM or a fitted ``model_``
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
    model_ : HMM, ControlledHMM or, with an f, DrivenHMM
        If f reads inputs that change, it is an ``OutlookModel`` that has the members of a ``DrivenHMM``.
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
        transition_f: Any = None,
        emission_f: Any = None,
        start_f: Any = None,
        stationary_start: bool = False,
        init: Any = "spectral",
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
        self.transition_f = transition_f
        self.emission_f = emission_f
        self.start_f = start_f
        self.stationary_start = stationary_start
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
        if self.alphabet is None and isinstance(informed(self.init), _MODELS):
            return self._with_other(self.init.alphabet_)
        return super()._given_alphabet()

    def _terminates(self, of_data: bool | None) -> bool:
        has_own = isinstance(informed(self.init), _MODELS)
        return super()._terminates(getattr(self.init, "terminates_", None) if has_own else of_data)

    @settling
    def _fit_source(self, data: Source) -> dict[str, Any]:
        init = None if isinstance(self.init, str) else informed(self.init)
        self._check_settings((), type(self.init) if isinstance(init, _MODELS) else _MODELS, "an HMM")
        functions = {name: f for name in _DRIVING if (f := as_f(getattr(self, name))) is not None}
        blank, parts = data.blank, ["ends"] * data.terminates
        start = None if init is None else given_start(getattr(init, "typical", init), blank)
        if blank._actions is None:
            if isinstance(init, ControlledHMM):
                raise no_actions_error("Give the data as as_sequences(X, actions=).")
            return self._fit_symbols(data, functions, init, start, parts)
        for name in [*functions, *["stationary_start"] * bool(self.stationary_start)]:
            fault = "The actions of this data already choose its matrices, so it takes no "
            raise InputError(fault, Argument(name), ". To use both, give the action as an input.")
        if isinstance(init, HMM | DrivenHMM):
            raise InputError("init is an HMM, but the data has actions. Give a ControlledHMM, or no actions.")
        actions = blank._actions.alphabet if init is None else init.actions_
        pairs, convert = with_pairs(blank, actions), partial(with_pairs, actions=actions)
        problem = Problem(categorical_family(pairs, len(actions)), start, parts, self.tol, convert)
        parameters, names, fitted = self._run_em(problem, data)
        return {"model_": controlled_hmm_of(parameters, pairs, names), **fitted}

    def _fit_symbols(
        self, data: Source, functions: dict[str, StateFunction], init: Any, start: Any, parts: list[str]
    ) -> dict[str, Any]:
        """Fit data without actions. ``start`` has the parameters of any ``init``, or its typical ones."""
        effects = zip(_DRIVING, EFFECTS, strict=True)
        given = {name: it for name, own in effects if (it := getattr(init, own, None))}
        sample, driving = data.blank, functions | given
        check_stationary(self.stationary_start, [it for it in _DRIVING[:2] if it in driving], self.fixed)
        if driving:
            sample = data.everything or draw_sample(data, self._rng()).as_one
        fixed = checked_fixed(self.fixed, init is not None, parts)
        held = _held(functions, given, sample, "ends" in fixed and "transitions" not in fixed)
        terms = _bound(functions, given, sample, held)
        convert, n_symbols = partial(_with_terms, terms), len(sample.alphabet)
        carried, emissions = convert(sample), SymbolEmissions(n_symbols)
        chain = transitions_for(data.terminates, terms, carried, self.stationary_start, held)
        if "emission_f" in terms:
            emissions = DrivenSymbols(n_symbols, design_of("emission_f", terms, carried))
        if "emission_f" in given and init.alphabet_ != sample.alphabet:
            raise InputError("alphabet puts the labels of init in another order. Leave it out.")
        if init is not None:
            table = emissions.of_model(start.emissions, given.get("emission_f"))
            start = Parameters(chain.of_model(init), table)
        family = Family(chain, emissions)
        parameters, names, fitted = self._run_em(Problem(family, start, parts, self.tol, convert), data)
        model = model_of(family, parameters, sample.alphabet, names)
        if isinstance(model, HMM):
            return {"model_": keeping_bins(init, model), **fitted}
        return {"model_": self._with_outlook(model, functions, terms, sample), **fitted}

    def _with_outlook(
        self, model: DrivenHMM, given: Mapping[str, Any], terms: Mapping[str, Terms], sample: Any
    ) -> Any:
        """Add the model that looks ahead past the known inputs. Its states must stand in for them too."""
        if not any(name != "start_f" and own.f._input_names() for name, own in terms.items()):
            return model
        sample, weights = sample._with(_states=None)._without_weights()
        sample, weights = subsample(sample, weights, _BLIND_POSITIONS, self._rng())
        functions = [given[name].bind(sample) if name in given else own.f for name, own in terms.items()]
        if (found := without_changes(functions, sample)) is None:
            return model
        blind = copy(self).set_params(**dict.fromkeys(_DRIVING) | dict(zip(terms, found[0], strict=True)))
        init = self.init if isinstance(self.init, str) else model.typical
        blind.set_params(n_states="auto", states=None, init=init)
        return OutlookModel(model, blind._fit_source(InMemory(found[1], weights))["model_"])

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
        view = partial(predictive_states, model, is_automaton=type(self.transition_f) is LastSymbols)
        return view if isinstance(model, PredictiveStateModel) else None


def _held(
    functions: Mapping[str, Any], given: Mapping[str, Any], sample: Sequences, are_fixed: bool
) -> list[str]:
    """Name the functions with no say in the end, because it is fixed or a blank input gives it away."""
    if not sample.terminates:
        return list(_DRIVING)
    moves = given.get("transition_f")
    if are_fixed and moves and moves.tables is None and moves.ends is None:
        raise InputError("The ends of init share a logit with its transitions. Fix both, or neither.")
    held = [name for name, own in given.items() if own.ends is not None] + ["transition_f"] * are_fixed
    if sample._inputs is not None and ends_show(sample._inputs, sample.lengths):
        read = {name: own.terms.f for name, own in given.items()} | dict(functions)
        held += [name for name, f in read.items() if without_changes([f.bind(sample)], sample)]
    return held


def _bound(functions: Mapping[str, Any], given: Mapping[str, Any], sample: Sequences, held: list[str]) -> Any:
    """Return the terms of ``init``, and those of the other functions that vary where they drive the data."""
    terms = {name: own.terms for name, own in given.items()}
    for name, own in terms.items():
        check_columns(own.f._input_names(), sample)
        if name in functions and repr(functions[name]) != own.text:
            fault = f" is {functions[name]!r}, but init has {own.text}."
            raise InputError(Argument(name), f"{fault} Leave it out.")
    for name in (name for name in functions if name not in terms):
        places, firsts = step_positions(sample), first_positions(sample)
        if name == "emission_f":
            places = places[sample.codes >= 0]
        else:
            places = places if name in held else np.arange(sample.n_positions)
            places = places[np.isin(places, firsts) == (name == "start_f")]
        terms[name] = Terms.bind(functions[name], sample, places, name, as_cells=True)
    return {name: terms[name] for name in _DRIVING if terms.get(name)}


def _with_terms(terms: Mapping[str, Terms], sequences: Sequences) -> Sequences:
    if is_automaton(*map(terms.get, _DRIVING)):
        cells = cells_of_symbols(terms["transition_f"], sequences.alphabet)
        return carrying(sequences, {"transition_f": after_symbols(cells, sequences)})
    return carrying(sequences, {name: own.at(sequences) for name, own in terms.items()})
