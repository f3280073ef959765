"""One run of hmmlearn's ``fit``, extended through its subclass hooks to ends, gaps and weights."""

from typing import Any

import numpy as np
from hmmlearn.base import ConvergenceMonitor
from hmmlearn.hmm import CategoricalHMM

from psrf_hmm.adapters.em_run import Outcome, Problem
from psrf_hmm.adapters.parameters import Parameters
from psrf_hmm.arrays import Floats, Indices


class _QuietMonitor(ConvergenceMonitor):
    """Under a prior the likelihood may fall a little, and hmmlearn's monitor would log a warning."""

    def report(self, log_prob: float) -> None:
        self.history.append(log_prob)
        self.iter += 1


class _WeightedHMM(CategoricalHMM):
    """Runs hmmlearn's E-step on each group of equally weighted sequences, and adds up the results."""

    groups: list[tuple[float, Indices, Indices]]

    def _get_n_fit_scalars_per_param(self) -> None:
        """Return no count, so that nothing is logged about small data. The priors keep such a fit valid."""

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


def run_hmmlearn(problem: Problem, guess: Parameters, implementation: str) -> Outcome:
    """Fit from ``guess``, which has ends if the process terminates."""
    n_states, n_symbols = guess.emissions.shape
    terminates, has_gaps = guess.ends is not None, bool((problem.codes < 0).any())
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
        init_params="",
        implementation=implementation,
        random_state=0,
    )
    model.monitor_ = _QuietMonitor(problem.tol, problem.max_iter, verbose=False)
    model.startprob_, model.transmat_, model.emissionprob_ = start, transitions, emissions
    model.n_live_states = n_states
    symbols, lengths, weights = _stack(problem, n_symbols if terminates else None, emissions.shape[1] - 1)
    model.groups = _group_by_weight(symbols, lengths, weights)
    model.fit(symbols, lengths)

    fitted = Parameters(
        model.startprob_[:n_states],
        model.transmat_[:n_states, :n_states],
        model.emissionprob_[:n_states, :n_symbols],
        model.transmat_[:n_states, -1] if terminates else None,
        float(model.startprob_[-1]) if terminates else 0.0,
    )
    # monitor_.converged is also true when the iterations ran out.
    history = model.monitor_.history
    return Outcome(fitted, len(history), len(history) > 1 and bool(history[-1] - history[-2] < problem.tol))


def _with_ended_state(guess: Parameters) -> tuple[Floats, Floats, Floats]:
    """hmmlearn has no ends, so add an absorbing state that alone emits an added end symbol."""
    if guess.ends is None:
        return guess.start.copy(), guess.transitions.copy(), guess.emissions.copy()
    transitions, emissions = np.pad(guess.transitions, (0, 1)), np.pad(guess.emissions, (0, 1))
    transitions[:-1, -1] = guess.ends
    transitions[-1, -1] = emissions[-1, -1] = 1.0
    return np.append(guess.start, guess.empty), transitions, emissions


def _stack(problem: Problem, end_code: int | None, gap_code: int) -> tuple[Indices, Indices, Floats]:
    """Return hmmlearn's X and lengths, and the weights. Empty sequences, which it misreads, are dropped."""
    symbols = np.where(problem.codes < 0, gap_code, problem.codes).astype(np.int64)
    lengths = np.diff(problem.offsets)
    if end_code is not None:
        symbols, lengths = np.insert(symbols, problem.offsets[1:], end_code), lengths + 1
    return symbols[:, None], lengths[lengths > 0], problem.weights[lengths > 0]


def _group_by_weight(
    symbols: Indices, lengths: Indices, weights: Floats
) -> list[tuple[float, Indices, Indices]]:
    distinct, sizes = np.unique(weights, return_counts=True)
    sorted_symbols = symbols[np.argsort(np.repeat(weights, lengths), kind="stable")]
    grouped_lengths = np.split(lengths[np.argsort(weights, kind="stable")], np.cumsum(sizes)[:-1])
    grouped_symbols = np.split(sorted_symbols, np.cumsum([group.sum() for group in grouped_lengths])[:-1])
    return list(zip(distinct, grouped_symbols, grouped_lengths, strict=True))
