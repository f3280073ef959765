"""The learner that fits HMMs to rows of numbers and categories with this library's own EM."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

from numpy.typing import ArrayLike

from psrf_hmm.arrays import Flags, Seed
from psrf_hmm.errors import Argument, InputError, warn_unused
from psrf_hmm.kernels.threads import one_blas_thread
from psrf_hmm.learning.em.driven import check_stationary, transitions_for
from psrf_hmm.learning.em.family import Family, Parameters
from psrf_hmm.learning.em.fit import EMFit, Problem, settling
from psrf_hmm.learning.em.rows import RowEmissions, blank_channels, read_columns
from psrf_hmm.learning.em.search import N_STARTS
from psrf_hmm.learning.estimator import Reader
from psrf_hmm.learning.sources.base import InMemory, Source, draw_sample
from psrf_hmm.learning.vectors.driving import read_driven, report_separation, weight_of_short, with_terms
from psrf_hmm.learning.vectors.estimator import VectorHmmLearner
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.driven.rows import Drivers, n_lags_of
from psrf_hmm.models.driven.terms import as_f
from psrf_hmm.models.emissions import Channel
from psrf_hmm.models.emissions.assembly import kind_of
from psrf_hmm.models.emissions.regression import regressed
from psrf_hmm.models.hidden.driven_vectors import DrivenVectorHMM
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.sequences.vectors import Rows
from psrf_hmm.state import StateFunction
from psrf_hmm.trellis.layout import BLOCK

_FUNCTIONS = ("start_f", "transition_f", "emission_f")
_PARTS = ["means", "covariances", "weights"]


class VectorBaumWelch(VectorHmmLearner, EMFit):
    """Fit a ``VectorHMM`` by EM, with the search and the compiled kernels of ``BaumWelch``.

    A NaN is a missing value, and is summed out exactly. The fit does not depend on the units of a column.
    Once fitted, the learner has the methods and parameters of its model.

    Parameters
    ----------
    n_states : int or "auto"
        The number of hidden states. "auto" chooses it from the training data, or takes that of ``init``, or
        else the number of states that have names.
    emissions : str, distribution of scipy.stats, or dict
        "gaussian", "poisson", "bernoulli", "categorical", "multinomial", or one in docs/vectors.md.
        The kind of every column that is not text. A dict gives the kind of each column, by place or by name.
        A DataFrame's columns that it does not name are left out. The multinomial columns together hold the
        counts of one set of outcomes.
    covariance_type : {"diag", "full", "tied", "spherical"}
        That of the Gaussian columns, as in hmmlearn.
    n_mix : int
        How many Gaussians each state mixes. With "tied", the components of a state share a covariance.
    transition_f, emission_f, start_f : state function, or list of the names of columns, optional
        What drives the move into each row, what is emitted there, and the first state. The columns that an f
        names are inputs, and are not modelled. ``state.Lags(p)`` reads the last p rows of those that are.
    stationary_start : bool
        Whether the start is the chain's stationary distribution, instead of being free.
    init : {"spectral", "random"} or VectorHMM
        Where the search starts. From a ``VectorHMM`` there is no search, only textbook EM. Its zero
        probabilities stay 0, and its channels take the place of ``emissions``, ``covariance_type`` and
        ``n_mix``. Any f that it has is kept, and any other starts with no effect.
    n_restarts : int
        How many starts race. The effort of the search grows in proportion.
    max_iter : int
        The most updates on all the data, after the search.
    tol : float or "auto"
        The updates stop when one changes the total log-likelihood by less than this. "auto" is 0.01, or
        0.0001 if ``prior`` is 1, which asks for the maximum itself.
    prior : float or "auto"
        "auto" learns how far to shrink each state towards the typical one. A number adds ``prior - 1`` to
        each count of a transition or category, and as many typical rows to each rate and covariance. So 1 is
        no prior.
    fixed : collection of {"start", "transitions", "emissions", "means", "covariances", "weights"}
        The parameters that stay as they are in ``init``, which must be a ``VectorHMM``. "covariances" are
        those of the Gaussian columns. "means" are those of all columns, so rates and probabilities too.
        In a mixture, both are those of the components, and so are the "weights".
    states : sequence of labels, optional
        The names of the states, in order. By default those of ``init``, or the labels that ``fit`` is given.
    n_jobs, random_state
        As for every learner; see docs/learners.md.

    Attributes
    ----------
    model_ : VectorHMM
    n_states_ : int
    n_iter_ : int
        The updates that were made after the search.
    converged_ : bool
        Whether the updates met ``tol`` within ``max_iter``.

    Examples
    --------
    >>> import numpy as np
    >>> levels = np.repeat([0.0, 5.0, 0.0, 5.0], 200)
    >>> learner = VectorBaumWelch().fit(np.random.default_rng(0).normal(levels))
    >>> learner.n_states_, abs(np.sort(learner.means[:, 0]).round())
    (2, array([0., 5.]))
    """

    model_: VectorHMM
    _takes_bags = True

    def __init__(
        self,
        n_states: int | Literal["auto"] = "auto",
        emissions: Any = "gaussian",
        covariance_type: str = "diag",
        *,
        n_mix: int = 1,
        transition_f: Any = None,
        emission_f: Any = None,
        start_f: Any = None,
        stationary_start: bool = False,
        init: str | VectorHMM = "spectral",
        n_restarts: int = N_STARTS,
        max_iter: int = 100,
        tol: float | Literal["auto"] = "auto",
        prior: float | Literal["auto"] = "auto",
        fixed: str | Iterable[str] = (),
        states: Iterable[Any] | None = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.n_states = n_states
        self.emissions = emissions
        self.covariance_type = covariance_type
        self.n_mix = n_mix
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
        """Learn from sequences of rows. If this fails or is interrupted, the earlier fit stands.

        Parameters
        ----------
        X : array or DataFrame of shape (n_steps, n_features), or a list or dict of those
            A flat array is one column. NaN and None are missing values.
        lengths : array of int, shape (n_sequences,), optional
            The lengths of the sequences in a single table, as in hmmlearn.
        y : ignored
            For scikit-learn's sake.
        sample_weight : array, shape (n_sequences,), optional
            How many times each sequence counts. Weight 0 drops it.
        states : sequences of labels, optional
            The hidden state at each row, flat or in a list for each sequence. None or NaN stands for a row,
            or a whole sequence, whose state is not known. The labels are the names in ``model_.states``.

        Returns
        -------
        self
        """
        return self._fit_to(X, lengths, sample_weight, states)

    def _functions(self) -> dict[str, StateFunction]:
        """Return each f that was given and that ``init`` does not have already, by its argument's name."""
        given = {name: f for name in _FUNCTIONS if (f := as_f(getattr(self, name))) is not None}
        for name, terms in self.init._drivers.terms.items() if isinstance(self.init, DrivenVectorHMM) else ():
            if name in given and repr(given.pop(name)) != terms.text:
                raise InputError(Argument(name), f" differs from that of init, {terms.text}. Leave it out.")
        return given

    def _input_names(self) -> tuple[str, ...]:
        own = self.init._input_names() if isinstance(self.init, VectorHMM) else ()
        return (*own, *(name for f in self._functions().values() for name in f._input_names()))

    def _drivers_for(self, data: Rows) -> Drivers:
        """Return the lags of the functions, and the terms that ``init`` has."""
        own = getattr(self.init, "_drivers", Drivers({}, 0, data.columns, data.labels))
        return replace(own, n_lags=max(own.n_lags, n_lags_of(self._functions().values())))

    def _unscored(self, data: Rows) -> Flags:
        if "model_" in vars(self):
            return self.model_._unscored(data)
        rows = self._reader()(data, None)
        return self._drivers_for(rows).unscored(rows, self._functions().get("emission_f"))

    def _reader(self) -> Reader:
        model = self.init if isinstance(self.init, VectorHMM) else self.emissions
        return partial(read_driven, model, self._input_names())

    @one_blas_thread()
    @settling
    def _fit_source(self, data: Source) -> dict[str, Any]:
        self._check_settings(["tol"], VectorHMM, "a VectorHMM")
        # The units of the columns are measured on all the rows that are at hand.
        sample = draw_sample(data, self._rng()).as_one if data.everything is None else data.everything
        is_smoothed, channels, functions = self.prior != 1, self._channels(sample), self._functions()
        drivers, convert, fitted = self._drivers_for(sample), {}, {}
        driving = sorted({*functions, *drivers.terms} - {"emission_f"})
        check_stationary(self.stationary_start, driving, self.fixed)
        if is_driven := bool(functions or drivers.terms or drivers.n_lags):
            drivers = drivers.bind(functions, sample, all(channel.is_discrete for channel in channels))
            fitted["_n_short_"] = data.reduce(weight_of_short, math.fsum, drivers.n_lags)
            sample = with_terms(drivers, sample)
            if data.everything is None:
                convert["convert"] = partial(with_terms, drivers)
            else:
                data = InMemory(*sample._without_weights())
            if sample.n_terms and "emission_f" in functions:
                channels = [each for channel in channels for each in regressed(channel, sample.n_terms)]
        emissions, start = RowEmissions(channels, sample.rows, is_smoothed), None
        transitions = transitions_for(False, drivers.terms, sample, self.stationary_start)
        if isinstance(self.init, VectorHMM):
            start = Parameters(transitions.of_model(self.init), emissions.table())
        tol = (0.01 if is_smoothed else 1e-4) if self.tol == "auto" else float(self.tol)
        problem = Problem(Family(transitions, emissions), start, _PARTS, tol, **convert)
        (chain, table), names, found = self._run_em(problem, data)
        parts: Any = transitions.fitted(chain) | {"channels": emissions.with_table(table), "states": names}
        if not is_driven:
            return {"model_": VectorHMM(**parts, columns=sample.names), **found}
        terms = drivers.terms.get("emission_f")
        if terms and (drivers.input_names() or not is_smoothed):  # Lags may well rule an outcome out.
            report_separation(parts["channels"], terms, sample.rows)
        model = DrivenVectorHMM(**parts, columns=sample.names, emission_terms=terms, n_lags=drivers.n_lags)
        return {"model_": model, **fitted, **found}

    def _channels(self, sample: Rows) -> list[Channel]:
        """Return the channels of ``init``, or else blank ones."""
        n_mix = whole_number(self.n_mix, "n_mix")
        if isinstance(self.init, VectorHMM):
            self._check_against(self.init)
            return list(self.init.channels)
        _check_size(sample, self.n_states, n_mix)
        rows, kinds = read_columns(sample, None, self.emissions)
        if n_mix > 1:
            kinds = ["gaussian_mixture" if kind == "gaussian" else kind for kind in kinds]
            if "gaussian_mixture" not in kinds:
                warn_unused("n_mix", "without Gaussian columns")
        return blank_channels(rows, kinds, self.get_params(deep=False))

    def _check_against(self, init: VectorHMM) -> None:
        """Warn of the settings that ``init`` overrules."""
        kinds = self.emissions.values() if isinstance(self.emissions, Mapping) else [self.emissions]
        kept = {name for part in init._bases for name in (part.kind, part.kind.removesuffix("_mixture"))}
        if self.emissions != "gaussian" and {getattr(kind_of(kind), "kind", None) for kind in kinds} - kept:
            warn_unused("emissions", "when init is a VectorHMM, whose channels are kept")
        for name, usual in (("covariance_type", "diag"), ("n_mix", 1)):
            if getattr(self, name) not in (usual, *(getattr(part, name, usual) for part in init._bases)):
                warn_unused(name, "when init is a VectorHMM, whose channels are kept")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags


def _check_size(data: Rows, n_states: Any, n_mix: int) -> None:
    n_rows = max(len(data.rows), int(data._without_weights()[1] @ data.lengths))
    k = 1 if n_states == "auto" else int(n_states)
    for name, size, noun in (("n_states", k, "states"), ("n_mix", n_mix, "components")):
        if n_rows < size:
            remedy = f"Give more rows, or fewer {noun}."
            raise InputError(Argument(name), f" is {size}, but X has only {n_rows} rows. {remedy}")
    if n_mix > 1:  # The search has spare states, and compares every pair of their components.
        n = 2 * max(k, 12) * n_mix
        needed = 24 * n * (n + min(len(data.rows), BLOCK) + data.rows.shape[1] ** 2)
        check_memory(needed, f"EM with {n_mix:,} components a state", "Use fewer components or states.")
