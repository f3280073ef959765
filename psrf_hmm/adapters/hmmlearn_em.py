"""hmmlearn's EM on symbols as a learner. Its subclass hooks extend it to ends, gaps and weights."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from hmmlearn.base import ConvergenceMonitor
from hmmlearn.hmm import CategoricalHMM

from psrf_hmm.adapters.restarts import Problem, RestartedEM, Run
from psrf_hmm.arrays import Floats, Indices, Seed
from psrf_hmm.errors import InputError
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.sequences.ragged import Sequences


class HmmlearnEM(RestartedEM):
    """Fit an HMM with hmmlearn's own EM, restarted and smoothed.

    Each run is a call of ``CategoricalHMM.fit``. Ends, empty sequences, gaps and sample weights, which
    hmmlearn lacks, are all handled exactly.

    Parameters
    ----------
    n_states : int
        The number of hidden states.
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
    alphabet : sequence of labels, optional
        The default is that of the training data.
    terminates : bool, optional
        Whether to learn where sequences end. The default is that of the ``Sequences``, else False.
    unknown : {"error", "other"}, default "error"
        What to do with a label outside the alphabet.
    n_jobs : int, optional
        How many processes share the restarts. The result does not depend on it.
    random_state : int, Generator or None, default 0
        The seed of the random starts.

    Attributes
    ----------
    model_ : HMM
        The best fit.
    n_states_ : int
        Its number of states.
    n_iter_ : int
        The updates that its run made.
    converged_ : bool
        Whether that run met ``tol``. It is False if the run was only cut off by ``max_iter``.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> learner = ph.HmmlearnEM(3).fit(["abcabcabcabc"] * 5)
    >>> learner.predict_next("ab").round(1), learner.converged_
    (array([0., 0., 1.]), True)
    """

    def __init__(
        self,
        n_states: int,
        *,
        n_restarts: int = 5,
        max_iter: int = 100,
        tol: float = 0.01,
        prior: float = 1.05,
        implementation: str = "scaling",
        alphabet: Sequence[Hashable] | None = None,
        terminates: bool | None = None,
        unknown: str = "error",
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        shared: dict[str, Any] = {"alphabet": alphabet, "terminates": terminates, "unknown": unknown}
        shared |= {"n_jobs": n_jobs, "random_state": random_state}
        super().__init__(n_states, n_restarts=n_restarts, max_iter=max_iter, tol=tol, prior=prior, **shared)
        self.implementation = implementation

    def _prepare(self) -> Run:
        if self.implementation not in ("scaling", "log"):
            raise InputError(f"implementation is {self.implementation!r}. Give 'scaling' or 'log'.")
        return partial(run_hmmlearn, implementation=self.implementation)

    def _bytes_per_step(self) -> int:
        return 6 * 8 * int(self.n_states)


class _QuietMonitor(ConvergenceMonitor):
    """Under a prior the likelihood may fall a little, and hmmlearn's monitor would log a warning."""

    def report(self, log_prob: float) -> None:
        self.history.append(log_prob)
        self.iter += 1


def fit_quietly(model: Any, X: Any, lengths: Any) -> tuple[int, bool]:
    """Fit an hmmlearn model. Return its number of updates, and whether the last gain was below ``tol``."""
    model.monitor_ = _QuietMonitor(model.tol, model.n_iter, verbose=False)
    # With no count of parameters, nothing is logged about small data. The priors keep such a fit valid.
    model._get_n_fit_scalars_per_param = lambda: None
    history = model.fit(X, lengths).monitor_.history
    # monitor_.converged is also true when the iterations ran out.
    return len(history), len(history) > 1 and bool(history[-1] - history[-2] < model.tol)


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
    """Fit from ``guess``, which has ends if the process terminates."""
    n_states, n_symbols = guess.emissions.shape
    terminates, has_gaps = guess.terminates_, problem.sequences.has_gaps
    start, transitions, emissions = _with_ended_state(guess)
    if has_gaps:
        emissions = np.pad(emissions, ((0, 0), (0, 1)))

    # A new estimator each time, because set_params does not reach the monitor and fit keeps its generator.
    model = (_GappedHMM if has_gaps else _WeightedHMM)(
        len(start),
        startprob_prior=1 + problem.pseudocount,
        transmat_prior=1 + problem.pseudocount,
        emissionprob_prior=1 + problem.pseudocount * (emissions > 0),  # Keeps the structural zeros.
        n_features=emissions.shape[1],
        n_iter=problem.max_iter,
        tol=problem.tol,
        init_params="",
        implementation=implementation,
        random_state=0,
    )
    model.startprob_, model.transmat_, model.emissionprob_ = start, transitions, emissions
    model.n_live_states = n_states
    # hmmlearn misreads an empty sequence, which says nothing unless it ends.
    order = np.argsort(problem.weights, kind="stable")
    order = order[problem.sequences.lengths[order] + terminates > 0]
    groups = np.split(order, np.flatnonzero(np.diff(problem.weights[order])) + 1)
    model.groups = [(problem.weights[own[0]], *_stack(problem.sequences[own], n_symbols)) for own in groups]
    report = fit_quietly(model, *model.groups[0][1:])

    fitted = HMM(
        model.startprob_[:n_states],
        model.transmat_[:n_states, :n_states],
        model.emissionprob_[:n_states, :n_symbols],
        guess.alphabet_,
        model.transmat_[:n_states, -1] if terminates else None,
        float(model.startprob_[-1]) if terminates else 0.0,
    )
    return fitted, *report


def _with_ended_state(guess: HMM) -> tuple[Floats, Floats, Floats]:
    """hmmlearn has no ends, so add an absorbing state that alone emits an added end symbol."""
    if guess.ends is None:
        return guess.start.copy(), guess.transitions.copy(), guess.emissions.copy()
    transitions, emissions = np.pad(guess.transitions, (0, 1)), np.pad(guess.emissions, (0, 1))
    transitions[:-1, -1] = guess.ends
    transitions[-1, -1] = emissions[-1, -1] = 1.0
    return np.append(guess.start, guess.empty), transitions, emissions


def _stack(sequences: Sequences, n_symbols: int) -> tuple[Indices, Indices]:
    """Return hmmlearn's X and lengths. The end, if there is one, and then the gap follow the symbols."""
    ends = bool(sequences.terminates)
    symbols = np.where(sequences.codes < 0, n_symbols + ends, sequences.codes).astype(np.int64)
    if ends:
        symbols = np.insert(symbols, sequences.offsets[1:], n_symbols)
    return symbols[:, None], sequences.lengths + ends
