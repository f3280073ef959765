"""The learner that fits HMMs to rows of numbers and categories with this library's own EM."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Seed, fresh_generator
from psrf_hmm.errors import Argument, InputError, warn_unused
from psrf_hmm.kernels.threads import count_threads, one_blas_thread
from psrf_hmm.learning.em.constraints import checked_fixed, with_fixed
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.family import Counts, Emissions, Family
from psrf_hmm.learning.em.iterate import LEAST_PSEUDOCOUNT, iterate
from psrf_hmm.learning.em.known_states import Pairs, check_possible, choose_names, pair_up, start_from_known
from psrf_hmm.learning.em.search import FOR_ROWS, N_STARTS, search
from psrf_hmm.learning.em.settings import check_settings
from psrf_hmm.learning.em.transitions import Transitions
from psrf_hmm.learning.em.vectors import layout
from psrf_hmm.learning.em.vectors.emissions import VectorEmissions, VectorEStep
from psrf_hmm.learning.em.vectors.expectation import numbered
from psrf_hmm.learning.em.vectors.starts import draw_starts
from psrf_hmm.learning.estimator import Reader
from psrf_hmm.learning.sources.base import Source
from psrf_hmm.learning.vectors.estimator import VectorHmmLearner
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.vectors import Rows


class VectorBaumWelch(VectorHmmLearner):
    """Fit a ``VectorHMM`` by EM, with the search and the compiled kernels of ``BaumWelch``.

    A NaN is a missing value, and is summed out exactly. The fit does not depend on the units of a column.
    Once fitted, the learner has the methods and parameters of its model.

    Parameters
    ----------
    n_states : int or "auto"
        The number of hidden states. "auto" chooses it from the training data, or takes that of ``init``, or
        else the number of states that have names.
    emissions : {"gaussian", "poisson", "bernoulli", "categorical"}, or dict
        The kind of every column that is not text. A dict gives the kind of each column, by place or by name.
        A DataFrame's columns that it does not name are left out.
    covariance_type : {"diag", "full", "tied", "spherical"}
        That of the Gaussian columns, as in hmmlearn.
    init : {"spectral", "random"} or VectorHMM
        Where the search starts. From a ``VectorHMM`` there is no search, only textbook EM. Its zero
        probabilities stay 0, and its channels take the place of ``emissions`` and ``covariance_type``.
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
    fixed : collection of {"start", "transitions", "emissions", "means", "covariances"}
        The parameters that stay as they are in ``init``, which must be a ``VectorHMM``. "covariances" are
        those of the Gaussian columns. "means" are those of all columns, so rates and probabilities too.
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

    def __init__(
        self,
        n_states: int | Literal["auto"] = "auto",
        emissions: str | Mapping[Any, str] = "gaussian",
        covariance_type: str = "diag",
        *,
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
    def _fit_source(self, source: Source) -> dict[str, Any]:
        data, weights = source.everything._without_weights()
        check_settings(self.get_params(deep=False), may_be_auto=("n_states", "prior", "tol"))
        n_states, n_threads = (
            None if self.n_states == "auto" else int(self.n_states),
            count_threads(self.n_jobs),
        )
        is_smoothed, start, own_names = self.prior != 1, None, None
        fixed = checked_fixed(self.fixed, isinstance(self.init, VectorHMM), ["means", "covariances"])
        if isinstance(self.init, VectorHMM):
            self._check_against(self.init, n_states)
            own_names = self.init.states
            parts, start = layout.parts_of(self.init, data.rows, is_smoothed)
        elif isinstance(self.init, str) and self.init in ("spectral", "random"):
            data, kinds = layout.read_columns(data, None, self.emissions)
            parts = layout.new_parts(_not_empty(data, n_states), kinds, self.covariance_type, is_smoothed)
        else:
            raise InputError(
                f"init is {self.init!r}. Give 'spectral', 'random' or a VectorHMM, such as a fitted "
                "learner's model_ or what from_hmmlearn makes."
            )
        known = data._known_states
        names = choose_names(self.states, own_names, known, n_states)
        n_states = len(names) if names else n_states
        table, codes = layout.tabulate(data.rows, parts)
        emissions, sequences = VectorEmissions(parts, table), numbered(codes, data.offsets)
        # Only the E-step and the starts of symbols use the methods that these emissions lack.
        family = Family(Transitions(False), cast(Emissions, emissions))
        new_e_step = partial(VectorEStep, emissions, None)
        e_step: EStep = new_e_step(family, sequences, weights, n_threads)
        e_step.check_size(n_states or 1)

        def flat_prior(counts: Counts) -> Counts:
            pseudocount = max(float(self.prior) - 1, LEAST_PSEUDOCOUNT)
            moves = pseudocount * family.transitions.possible(counts.n_states + 1)
            return Counts(moves, emissions.flat_prior(counts.emissions, pseudocount))

        if start is None:
            has_value = ~np.isnan(table).all(axis=1)
            start = search(
                family,
                sequences,
                weights,
                fresh_generator(self.random_state),
                n_states=n_states,
                n_threads=n_threads,
                n_starts=int(self.n_restarts),
                new_e_step=new_e_step,
                prior_of=None if self.prior == "auto" else flat_prior,
                is_seen=has_value.take,
                pace=FOR_ROWS,
                draw=partial(draw_starts, emissions, self.init == "spectral"),
            )
        if known is not None and names is not None:
            paired, pairs = pair_up(sequences, known, names)
            paired_rows = VectorEmissions(parts, table[pairs.observations])

            def on_pairs(pairs: Pairs, paired: Sequences, weights: Floats) -> EStep:
                return VectorEStep(paired_rows, pairs.states, family, paired, weights, n_threads)

            e_step = on_pairs(pairs, paired, weights)
            if isinstance(self.init, VectorHMM):
                check_possible(e_step, start)
            else:
                start = start_from_known(on_pairs, paired, weights, pairs, start)
        e_step.family = family = with_fixed(family, start, fixed)
        allowed = start.transitions > 0, np.hstack(emissions.each("allowed", [start.emissions]))

        def prior_of(counts: Counts, is_final: bool = False) -> Counts:
            if self.prior == "auto":
                prior = family.learned_prior(counts) if is_final else family.weak_prior(counts)
            else:
                prior = flat_prior(counts)
            return Counts(*map(np.multiply, prior, allowed))

        tol = (0.01 if is_smoothed else 1e-4) if self.tol == "auto" else float(self.tol)
        counts, n_iter, converged = iterate(e_step, start, prior_of, self.max_iter, tol)
        best = family.maximise(counts, prior_of(counts, is_final=True))
        model = layout.vector_hmm_of(best, emissions, columns=data.names, states=names)
        return {"model_": model, "n_states_": model.n_states, "n_iter_": n_iter, "converged_": converged}

    def _check_against(self, init: VectorHMM, n_states: int | None) -> None:
        """Refuse or warn of the settings that ``init`` overrules."""
        if n_states not in (None, init.n_states):
            raise InputError(
                Argument("n_states"),
                f" is {n_states}, but init has {init.n_states}. Leave ",
                Argument("n_states"),
                " as 'auto'.",
            )
        if self.n_restarts != N_STARTS:
            warn_unused("n_restarts", "when init is a VectorHMM, which is the only start")
        kinds = self.emissions.values() if isinstance(self.emissions, Mapping) else [self.emissions]
        if self.emissions != "gaussian" and not {*kinds} <= {channel.kind for channel in init.channels}:
            warn_unused("emissions", "when init is a VectorHMM, whose channels are kept")
        types = [getattr(channel, "covariance_type", None) for channel in init.channels]
        if self.covariance_type not in ("diag", *types):
            warn_unused("covariance_type", "when init is a VectorHMM, whose channels are kept")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags


def _read(emissions: Any, X: Any, lengths: ArrayLike | None) -> Rows:
    return layout.read_columns(X, lengths, emissions)[0]


def _not_empty(data: Rows, n_states: int | None = None) -> Rows:
    if np.isnan(data.rows).all():
        raise InputError("The training data is empty: X holds no value. Give at least one row.")
    if len(data.rows) < (n_states or 1):
        raise InputError(
            Argument("n_states"),
            f" is {n_states}, but X has only {len(data.rows)} rows. Give more rows, or fewer states.",
        )
    return data
