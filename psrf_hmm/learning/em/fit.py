"""The fit that the EM learners share: check the settings, find a start, and run EM on all the data."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from math import inf
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Seed, fresh_generator
from psrf_hmm.errors import Argument, InputError, warn_unused
from psrf_hmm.kernels.threads import count_threads
from psrf_hmm.learning.em.designs import DrivenRows
from psrf_hmm.learning.em.expectation import Expect, over_partitions
from psrf_hmm.learning.em.family import Counts, Family, Parameters
from psrf_hmm.learning.em.iterate import updates
from psrf_hmm.learning.em.known_states import choose_names, in_names, start_from_known
from psrf_hmm.learning.em.search import N_STARTS, search
from psrf_hmm.learning.em.starts import SpectralView, Starts, principal_windows
from psrf_hmm.learning.sources.base import Source, draw_sample
from psrf_hmm.limits import whole_number, whole_number_or_auto
from psrf_hmm.models.estimates.order import remember, standard_order
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Ragged

# Too small to change any estimate. It only gives a valid row to a state that the data never leaves.
_LEAST_PSEUDOCOUNT = 1e-50


class Problem(NamedTuple):
    """What one learner brings to the fit.

    ``start`` holds the parameters of ``init``, if that is a model. ``parts`` are those that can be fixed,
    beyond the start, the transitions and the emissions. ``convert`` gives the data the form that EM reads.
    """

    family: Family
    start: Parameters | None
    parts: list[str]
    tol: float
    convert: Callable[[Any], Ragged] | None = None


class EMFit:
    """The part of a learner that runs EM. ``BaumWelch`` describes the settings."""

    n_states: Any
    init: Any
    n_restarts: int
    max_iter: int
    prior: Any
    fixed: str | Iterable[str]
    states: Iterable[Any] | None
    n_jobs: int | None
    random_state: Seed

    def _spectral(self, sample: Any, weights: Floats, rng: np.random.Generator) -> SpectralView | None:
        """Return how spectral starts are to see the steps of data like this sample, if they can."""
        return principal_windows

    def _check_settings(self, may_be_auto: Collection[str], models: Any, noun: str) -> None:
        """Refuse settings that are out of range, or at odds with an ``init`` among the ``models``."""
        check_settings(vars(self), ("n_states", "prior", *may_be_auto))
        if isinstance(self.init, models):
            if self.n_states not in ("auto", self.init.n_states):
                fault = f" is {self.n_states}, but init has {self.init.n_states}. Leave "
                raise InputError(Argument("n_states"), fault, Argument("n_states"), " as 'auto'.")
            if self.n_restarts != N_STARTS:
                warn_unused("n_restarts", f"when init is {noun}, which is the only start")
        elif not isinstance(self.init, str) or self.init not in ("spectral", "random"):
            raise InputError(
                f"init is {self.init!r}. Give 'spectral', 'random' or {noun}, such as a fitted learner's "
                "model_ or what from_hmmlearn makes."
            )

    def _run_em(self, problem: Problem, data: Source) -> tuple[Parameters, Alphabet | None, dict[str, Any]]:
        """Return the fitted parameters, the states' names, and the learner's other fitted attributes."""
        family, start = problem.family, problem.start
        n_states = None if self.n_states == "auto" else int(self.n_states)
        fixed = checked_fixed(self.fixed, start is not None, problem.parts)
        names = choose_names(self.states, None if start is None else self.init.states, data, n_states)
        n_states, n_threads = len(names) if names else n_states, count_threads(self.n_jobs)
        convert = partial(_converted, problem.convert, names)
        family.check_size(n_states or 1, data.n_positions, n_threads)
        if start is None:
            start = self._search(family, convert, data, n_states, n_threads)
        expect = over_partitions(family, data, convert, 1 if data.everything is None else n_threads)
        parameters, n_iter, converged = self._iterate(expect, problem, start, fixed)
        return parameters, names, {"n_states_": start.n_states, "n_iter_": n_iter, "converged_": converged}

    def _search(
        self, family: Family, convert: Any, data: Source, n_states: Any, n_threads: int
    ) -> Parameters:
        """Search a sample. With known states it is all that is in memory, since a part might miss them."""
        if data.everything is not None and data.blank._states is not None:
            sample, weights = data.everything._without_weights()
        else:
            sample, weights = draw_sample(data, fresh_generator(self.random_state))
        sample, rng = convert(sample), fresh_generator(self.random_state)
        blind = sample._with(_states=None)
        spectral = partial(self._spectral, blind, weights, rng) if self.init == "spectral" else None
        n_known = 0 if sample._states is None else np.count_nonzero(sample._states.codes >= 0)
        if n_states and n_known == sample.offsets[-1]:  # All starts lead to the same counts.
            found = next(Starts(family, blind, weights, rng).quick(n_states))
        else:
            options = n_states, spectral, n_threads, int(self.n_restarts), self._pseudocount()
            found = search(family, blind, weights, rng, *options)
        return start_from_known(family, sample, weights, found, n_threads) if n_known else found

    def _pseudocount(self) -> float | None:
        return None if self.prior == "auto" else max(float(self.prior) - 1, _LEAST_PSEUDOCOUNT)

    def _iterate(
        self, expect: Expect, problem: Problem, start: Parameters, fixed: Collection[str]
    ) -> tuple[Parameters, int, bool]:
        """Return the model, the number of updates, and whether the last met ``tol``.

        From the user's own start, the updates are the textbook's. Otherwise they are accelerated.
        """
        family, pseudocount = problem.family, self._pseudocount()
        allowed = start.transitions > 0, family.emissions.allowed(start.emissions)
        prior: Any = None

        def maximise(counts: Counts, prior_of: Callable[[Counts], Counts] = family.weak_prior) -> Parameters:
            nonlocal prior
            if prior is None or pseudocount != _LEAST_PSEUDOCOUNT:
                prior = prior_of(counts) if pseudocount is None else family.flat_prior(counts, pseudocount)
                prior = Counts(prior.transitions * allowed[0], prior.emissions * allowed[1])
            return family.maximise(counts, prior, start, fixed)

        for n_iter, last in enumerate(updates(expect, maximise, start, problem.start is None), 1):
            if last.value == -inf:
                raise InputError(
                    "The starting HMM gives probability 0 to a training sequence with its known states, if "
                    "any, so EM cannot begin. Replace its zeros by small numbers, correct those states, or "
                    "leave out the sequences whose log_prob is -inf."
                )
            if last.change < problem.tol or n_iter == self.max_iter:
                break
        for part, counts in zip(family, last.counts, strict=True):
            if isinstance(part, DrivenRows):
                part.report(counts, self.prior != 1)
        return maximise(last.counts, family.learned_prior), n_iter, bool(last.change < problem.tol)


def settling(fit: Callable[[Any, Source], dict[str, Any]]) -> Callable[[Any, Source], dict[str, Any]]:
    """Make a ``_fit_source`` sort states that nothing has named, and tell the model how it was fitted."""

    def fit_source(learner: EMFit, data: Source) -> dict[str, Any]:
        fitted = fit(learner, data)
        hmm = getattr(model := fitted["model_"], "informed", model)
        hmm._fixed = frozenset([learner.fixed] if isinstance(learner.fixed, str) else learner.fixed or ())
        remember(hmm, data.everything)
        if isinstance(learner.init, str) and learner.states is None and data.blank._states is None:
            order = standard_order(hmm)
            fitted["model_"] = model.reordered(order) if (np.diff(order) < 0).any() else model
        return fitted

    return fit_source


def _converted(convert: Callable[[Any], Ragged] | None, names: Alphabet | None, sequences: Ragged) -> Ragged:
    return convert(in_names(sequences, names)) if convert else in_names(sequences, names)


def check_settings(settings: Mapping[str, Any], may_be_auto: Collection[str] = ()) -> None:
    """Raise an error that names the first setting that is out of its range."""
    for name in ("n_states", "n_restarts", "max_iter"):
        (whole_number_or_auto if name in may_be_auto else whole_number)(settings[name], name)
    for name, least in (("tol", 0), ("prior", 1)):
        value = settings[name]
        if name in may_be_auto and isinstance(value, str) and value == "auto":
            continue
        if isinstance(value, bool) or not isinstance(value, Real) or not least <= settings[name] < inf:
            other = ", or 'auto'" if name in may_be_auto else ""
            remedy = f"Give a finite number of at least {least}{other}."
            raise InputError(Argument(name), f" is {value!r}. {remedy}")


def checked_fixed(fixed: Any, has_init: bool, other_parts: Iterable[str]) -> frozenset[str]:
    """Return the names in ``fixed``, which holds none, one or several. Not every HMM has ``other_parts``."""
    parts = ["start", "transitions", "emissions", *other_parts]
    is_several = isinstance(fixed, Iterable) and not isinstance(fixed, str)
    names = list(fixed) if is_several else [] if fixed is None else [fixed]
    for name in names:
        if not isinstance(name, str) or name not in parts:
            fault = f" holds {name!r}, which is no parameter of this model."
            raise InputError(Argument("fixed"), f"{fault} Choose among {', '.join(map(repr, parts))}.")
    if names and not has_init:
        remedy = ", which is not a model. Give a model that has the values to keep."
        raise InputError(Argument("fixed"), " keeps parameters as they are in ", Argument("init"), remedy)
    return frozenset(names)
