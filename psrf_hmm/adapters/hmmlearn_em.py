"""hmmlearn's EM as learners of symbols and of vectors. Its hooks extend it to ends, gaps and weights."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
from hmmlearn.base import ConvergenceMonitor
from hmmlearn.hmm import CategoricalHMM, GaussianHMM

from psrf_hmm.adapters.restarts import Problem, RestartedEM, Run
from psrf_hmm.arrays import Floats, Indices, Seed
from psrf_hmm.errors import InputError
from psrf_hmm.learning.em.fit import check_settings
from psrf_hmm.learning.vectors.estimator import VectorHmmLearner
from psrf_hmm.learning.vectors.windows import mean_and_spread
from psrf_hmm.limits import check_memory
from psrf_hmm.models.emissions import Gaussian
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.sequences.ragged import Sequences

_PRIOR, _PRIOR_VARIANCE = 1.05, 0.01  # Those of GaussianEM.


@dataclass(eq=False, repr=False, kw_only=True)
class HmmlearnEM(RestartedEM):
    """Fit an HMM with hmmlearn's own EM, restarted and smoothed.

    Each run is a call of ``CategoricalHMM.fit``. Ends, empty sequences, gaps and sample weights, which
    hmmlearn lacks, are all handled exactly.

    Parameters
    ----------
    n_states : int
    n_restarts : int, default 5
        How many random starts to run. The fit of highest training likelihood is kept.
    max_iter : int, default 100
        The most updates in one run.
    tol : float, default 0.01
        A run stops when an update gains less than this in total log-likelihood.
    prior : float, default 1.05
        The Dirichlet prior of every row. Each count gets ``prior - 1`` more, and never less than 1e-10.
    implementation : {"scaling", "log"}, default "scaling"
        hmmlearn's forward-backward algorithm. They agree, and "scaling" is several times faster.
    alphabet, terminates, unknown, n_jobs, random_state
        As for every learner; see docs/learners.md. The restarts are shared among ``n_jobs`` processes.

    Attributes
    ----------
    model_ : HMM
    n_states_ : int
    n_iter_ : int
        The updates that the best run made.
    converged_ : bool
        Whether that run met ``tol``. It is False if the run was only cut off by ``max_iter``.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> learner = ph.HmmlearnEM(3).fit(["abcabcabcabc"] * 5)
    >>> learner.predict_next("ab").round(1), learner.converged_
    (array([0., 0., 1.]), True)
    """

    implementation: str = "scaling"

    def _prepare(self) -> tuple[Run, int]:
        if self.implementation not in ("scaling", "log"):
            raise InputError(f"implementation is {self.implementation!r}. Give 'scaling' or 'log'.")
        return partial(run_hmmlearn, implementation=self.implementation), 6 * int(self.n_states)


@dataclass(eq=False, repr=False)
class GaussianEM(VectorHmmLearner):
    """Fit hmmlearn's ``GaussianHMM`` by its own EM, on standardised columns, with restarts and weak priors.

    Once fitted, it has the methods of its model, such as ``log_prob``, ``decode``, ``posteriors`` and
    ``sample``. Unlike ``VectorBaumWelch``, it cannot be fitted to data with missing values.

    Parameters
    ----------
    n_states : int
    covariance_type : {"full", "diag"}, default "full"
    n_restarts : int, default 5
        The first run starts from k-means, and the others from random rows. The likeliest fit is kept.
    max_iter, tol, random_state
        As in ``HmmlearnEM``.

    Attributes
    ----------
    model_, n_iter_, converged_
        As in ``HmmlearnEM``. The model is a ``VectorHMM``, in the units of the data.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> ph.GaussianEM(2).fit([1.0, 5.0] * 100).forecast([5.0, 1.0], steps=2).round(1)
    array([[5.],
           [1.]])
    """

    n_states: int
    _: KW_ONLY
    covariance_type: str = "full"
    n_restarts: int = 5
    max_iter: int = 100
    tol: float = 0.01
    random_state: Seed = 0

    def _fit(self, sequences: list[Floats]) -> dict[str, Any]:
        check_settings(self.get_params() | {"prior": _PRIOR})
        if self.covariance_type not in ("full", "diag"):
            raise InputError(f"covariance_type is {self.covariance_type!r}. Give 'full' or 'diag'.")
        k, rows, lengths = int(self.n_states), np.concatenate(sequences), list(map(len, sequences))
        needed = 8 * k * (8 * rows.shape[1] ** 2 + 6 * len(rows) + rows.size + 6 * k)
        check_memory(needed, f"GaussianEM with {k:,} states", "Use fewer states or columns.")
        (mean, spread), rng, is_full = mean_and_spread(rows), self._rng(), self.covariance_type == "full"
        X, back = (rows - mean)[:, spread > 0] / spread[spread > 0], np.diag(spread)[spread > 0]
        distinct, d = np.unique(X, axis=0), X.shape[1]
        if len(distinct) < (least := max(k, is_full * (d + 1))):
            raise InputError(
                f"There is too little data: this model needs {least:,} steps, and X has {len(distinct):,} "
                "that differ. Each row of X is one step. Give more, or use fewer states or 'diag'."
            )
        unit = np.tile(np.eye(d), (k, 1, 1)) if is_full else np.ones((k, d))
        guess: dict[str, Any] = {"startprob_": np.full(k, 1 / k), "transmat_": (np.eye(k) + 1 / k) / 2}
        # The prior on covariances counts as one row. Without that on means, an empty state divides 0 by 0.
        guess |= {"covars_prior": _PRIOR_VARIANCE * unit, "covars_weight": 1 + (d if is_full else 1)}
        guess |= {"covars_": unit, "means_weight": 1e-6, "n_features": d}
        runs = {}
        for number in range(self.n_restarts):
            means = {"means_": rng.choice(distinct, k, replace=False)} if number else {}
            run = GaussianHMM(k, self.covariance_type, random_state=int(rng.integers(2**31)))
            runs[run] = _fit_quietly(run, guess | means, _PRIOR, self, X, lengths)
        best = max(runs, key=lambda run: run.score(X, lengths))
        covariances = back.T @ best.covars_ @ back
        covariances = covariances if is_full else covariances.diagonal(0, 1, 2)
        model = VectorHMM(
            best.startprob_, best.transmat_, Gaussian(None, mean + best.means_ @ back, covariances)
        )
        return {"model_": model, "n_iter_": runs[best][0], "converged_": runs[best][1]}


class _QuietMonitor(ConvergenceMonitor):
    """Under a prior the likelihood may fall a little, and hmmlearn's monitor would log a warning."""

    def report(self, log_prob: float) -> None:
        self.history.append(log_prob)
        self.iter += 1


def _fit_quietly(
    model: Any, guess: dict[str, Any], prior: float, limits: Any, *data: Any
) -> tuple[int, bool]:
    """Fit from these attributes. Return the number of updates, and whether the last met ``limits.tol``."""
    for name, value in guess.items():
        setattr(model, name, value)
    model.set_params(startprob_prior=prior, transmat_prior=prior, n_iter=limits.max_iter, init_params="")
    model.monitor_ = _QuietMonitor(limits.tol, limits.max_iter, verbose=False)
    # With no count of parameters, nothing is logged about small data. The priors keep such a fit valid.
    model._get_n_fit_scalars_per_param = lambda: None
    history = model.fit(*data).monitor_.history
    # monitor_.converged is also true when the iterations ran out.
    return len(history), len(history) > 1 and bool(history[-1] - history[-2] < limits.tol)


class _WeightedHMM(CategoricalHMM):
    """Runs hmmlearn's E-step on each group of equally weighted sequences, and adds up the results."""

    groups: list[tuple[float, Indices, Indices]]

    def _do_estep(self, X: Indices, lengths: Indices) -> tuple[dict[str, Any], float]:
        totals, total_log_prob = self._initialize_sufficient_statistics(), 0.0
        for weight, symbols, group_lengths in self.groups:
            statistics, log_prob = super()._do_estep(symbols, group_lengths)
            total_log_prob += weight * log_prob
            for name in totals:
                totals[name] += weight * statistics[name]
        return totals, total_log_prob


class _GappedHMM(_WeightedHMM):
    """The last symbol stands for a gap: all states but the end state emit it, and it is not counted."""

    n_live_states: int

    def _compute_likelihood(self, X: Indices) -> Floats:
        likelihood = super()._compute_likelihood(X)
        likelihood[X[:, 0] == self.n_features - 1, : self.n_live_states] = 1.0
        return likelihood

    def _do_mstep(self, stats: dict[str, Any]) -> None:
        stats["obs"][:, -1] = 0.0
        super()._do_mstep(stats)


def run_hmmlearn(problem: Problem, guess: HMM, implementation: str) -> tuple[HMM, int, bool]:
    """Fit from ``guess``. If it has ends, an added, absorbing state alone emits an added end symbol."""
    (k, n_symbols), (sequences, weights, pseudocount, *_) = guess.emissions.shape, problem
    ends, gaps = int(guess.terminates_), int(sequences.has_gaps)
    start, transitions = np.append(guess.start, [guess.empty] * ends), np.pad(guess.transitions, (0, ends))
    emissions = np.pad(guess.emissions, ((0, ends), (0, ends + gaps)))
    if ends:
        transitions[:k, k], transitions[k, k], emissions[k, n_symbols] = guess.ends, 1.0, 1.0
    kind = _GappedHMM if gaps else _WeightedHMM
    model = kind(k + ends, n_features=emissions.shape[1], implementation=implementation, random_state=0)
    # hmmlearn misreads an empty sequence, which says nothing unless it ends.
    order = np.argsort(weights, kind="stable")
    order = order[sequences.lengths[order] + ends > 0]
    groups = np.split(order, np.flatnonzero(np.diff(weights[order])) + 1)
    model.groups = [(weights[own[0]], *_stack(sequences[own], n_symbols)) for own in groups]
    model.n_live_states, model.emissionprob_prior = k, 1 + pseudocount * (emissions > 0)  # Zeros stay.
    arrays = {"startprob_": start, "transmat_": transitions, "emissionprob_": emissions}
    report = _fit_quietly(model, arrays, 1 + pseudocount, problem, *model.groups[0][1:])
    start, transitions, emissions = (getattr(model, name) for name in arrays)
    ending = (transitions[:k, k], start[k]) if ends else ()
    return HMM(start[:k], transitions[:k, :k], emissions[:k, :n_symbols], guess.alphabet_, *ending), *report


def _stack(sequences: Sequences, n_symbols: int) -> tuple[Indices, Indices]:
    """Return hmmlearn's X and lengths. The end, if there is one, and then the gap follow the symbols."""
    ends = bool(sequences.terminates)
    symbols = np.where(sequences.codes < 0, n_symbols + ends, sequences.codes).astype(np.int64)
    if ends:
        symbols = np.insert(symbols, sequences.offsets[1:], n_symbols)
    return symbols[:, None], sequences.lengths + ends
