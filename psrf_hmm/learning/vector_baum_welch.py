"""The learner that fits HMMs to rows of numbers and categories with this library's own EM."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Seed
from psrf_hmm.errors import Argument, InputError, warn_unused
from psrf_hmm.kernels.threads import one_blas_thread
from psrf_hmm.learning.em.family import Family, Parameters
from psrf_hmm.learning.em.fit import EMFit, Problem
from psrf_hmm.learning.em.rows import RowEmissions, blank_channels, read_columns
from psrf_hmm.learning.em.search import N_STARTS
from psrf_hmm.learning.em.transitions import Transitions
from psrf_hmm.learning.estimator import Reader
from psrf_hmm.learning.sources.base import Source, draw_sample
from psrf_hmm.learning.vectors.estimator import VectorHmmLearner
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.emissions.assembly import kind_of
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.sequences.vectors import Rows
from psrf_hmm.trellis.layout import BLOCK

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
        "gaussian", "poisson", "bernoulli", "categorical", "multinomial", or one in docs/distributions.md.
        The kind of every column that is not text. A dict gives the kind of each column, by place or by name.
        A DataFrame's columns that it does not name are left out. The multinomial columns together hold the
        counts of one set of outcomes.
    covariance_type : {"diag", "full", "tied", "spherical"}
        That of the Gaussian columns, as in hmmlearn.
    n_mix : int
        How many Gaussians each state mixes. With "tied", the components of a state share a covariance.
    init : {"spectral", "random"} or VectorHMM
        Where the search starts. From a ``VectorHMM`` there is no search, only textbook EM. Its zero
        probabilities stay 0, and its channels take the place of the three settings above.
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

    def _reader(self) -> Reader:
        return self.init._read if isinstance(self.init, VectorHMM) else partial(_read, self.emissions)

    @one_blas_thread()
    def _fit_source(self, data: Source) -> dict[str, Any]:
        self._check_settings(["tol"], VectorHMM, "a VectorHMM")
        # The units of the columns are measured on all the rows that are at hand.
        sample = draw_sample(data, self._rng()).as_one if data.everything is None else data.everything
        is_smoothed, start, n_mix = self.prior != 1, None, whole_number(self.n_mix, "n_mix")
        if isinstance(self.init, VectorHMM):
            self._check_against(self.init)
            emissions = RowEmissions(self.init.channels, sample.rows, is_smoothed)
            chain = np.pad(np.vstack([self.init.transitions, self.init.start]), ((0, 0), (0, 1)))
            start = Parameters(chain, emissions.table())
        else:
            _check_size(sample, self.n_states, n_mix)
            rows, kinds = read_columns(sample, None, self.emissions)
            if n_mix > 1:
                kinds = ["gaussian_mixture" if kind == "gaussian" else kind for kind in kinds]
                if "gaussian_mixture" not in kinds:
                    warn_unused("n_mix", "without Gaussian columns")
            channels = blank_channels(rows, kinds, self.get_params(deep=False))
            emissions = RowEmissions(channels, sample.rows, is_smoothed)
        tol = (0.01 if is_smoothed else 1e-4) if self.tol == "auto" else float(self.tol)
        problem = Problem(Family(Transitions(False), emissions), start, _PARTS, tol)
        (chain, table), names, fitted = self._run_em(problem, data)
        parts = chain[-1, :-1], chain[:-1, :-1], emissions.with_table(table)
        return {"model_": VectorHMM(*parts, columns=sample.names, states=names), **fitted}

    def _check_against(self, init: VectorHMM) -> None:
        """Warn of the settings that ``init`` overrules."""
        kinds = self.emissions.values() if isinstance(self.emissions, Mapping) else [self.emissions]
        kept = {name for part in init.channels for name in (part.kind, part.kind.removesuffix("_mixture"))}
        if (
            self.emissions != "gaussian"
            and not {getattr(kind_of(kind), "kind", None) for kind in kinds} <= kept
        ):
            warn_unused("emissions", "when init is a VectorHMM, whose channels are kept")
        for name, usual in (("covariance_type", "diag"), ("n_mix", 1)):
            if getattr(self, name) not in (usual, *(getattr(part, name, usual) for part in init.channels)):
                warn_unused(name, "when init is a VectorHMM, whose channels are kept")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags


def _read(emissions: Any, X: Any, lengths: ArrayLike | None) -> Rows:
    return read_columns(X, lengths, emissions)[0]


def _check_size(data: Rows, n_states: Any, n_mix: int) -> None:
    n_rows = max(len(data.rows), int(data._without_weights()[1] @ data.lengths))
    k = 1 if n_states == "auto" else int(n_states)
    for name, size, noun in (("n_states", k, "states"), ("n_mix", n_mix, "components")):
        if n_rows < size:
            raise InputError(
                Argument(name), f" is {size}, but X has only {n_rows} rows. Give more rows, or fewer {noun}."
            )
    if n_mix > 1:  # The search has spare states, and compares every pair of their components.
        n = 2 * max(k, 12) * n_mix
        needed = 24 * n * (n + min(len(data.rows), BLOCK) + data.rows.shape[1] ** 2)
        check_memory(needed, f"EM with {n_mix:,} components a state", "Use fewer components or states.")
