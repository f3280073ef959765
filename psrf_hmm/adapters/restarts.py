"""What the learners that run another library's EM share: checks, random starts and the choice among them."""

from collections.abc import Callable
from numbers import Integral, Real

import numpy as np
from joblib import Parallel, delayed

from psrf_hmm.adapters.em_run import Outcome, Problem
from psrf_hmm.adapters.parameters import Parameters, unit_rows
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.threads import count_threads
from psrf_hmm.learning.estimator import Learner
from psrf_hmm.limits import check_memory
from psrf_hmm.models.hmm import HMM
from psrf_hmm.sequences.ragged import Sequences

# With none at all, a state seen only in last position has no transitions, and the fit cannot be scored.
_LEAST_PSEUDOCOUNT = 1e-10
_ANCHOR_SHARE = 0.5

Run = Callable[[Problem, Parameters], Outcome]


class RestartedEM(Learner):
    """Runs a library's EM from several random starts, and keeps the fit of highest training likelihood."""

    n_states: int
    n_restarts: int
    max_iter: int
    tol: float
    prior: float

    def _prepare(self) -> Run:
        """Return the function that does one run, in a form that can be sent to another process."""
        raise NotImplementedError

    def _bytes_per_step(self) -> int:
        """Return the memory that a run needs for each symbol of the longest sequence."""
        raise NotImplementedError

    def _fit(self, sequences: Sequences, weights: Floats) -> HMM:
        self._check_settings()
        n_processes = min(count_threads(self.n_jobs), self.n_restarts)
        self._check_size(sequences, n_processes)
        run = self._prepare()
        pseudocount = max(self.prior - 1, _LEAST_PSEUDOCOUNT)
        problem = Problem(sequences.codes, sequences.offsets, weights, pseudocount, self.max_iter, self.tol)

        # The starts are drawn here, in order, so the result does not depend on the number of processes.
        rng = self._rng()
        guesses = (random_start(sequences, weights, self.n_states, rng) for _ in range(self.n_restarts))
        outcomes = Parallel(n_processes, max_nbytes=None)(delayed(run)(problem, guess) for guess in guesses)

        # A library's own last figure precedes its last update, so each fit is scored afresh.
        models = [HMM(**outcome.parameters._asdict(), alphabet=sequences.alphabet) for outcome in outcomes]
        best = int(np.argmax([model.log_prob(sequences) @ weights for model in models]))
        self.n_states_ = int(self.n_states)
        self.n_iter_, self.converged_ = outcomes[best].n_iter, outcomes[best].converged
        return models[best]

    def _check_settings(self) -> None:
        for name in ("n_states", "n_restarts", "max_iter"):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
                raise InputError(f"{name} is {value!r}. Give a whole number of at least 1.")
        for name, least in (("tol", 0), ("prior", 1)):
            value = getattr(self, name)
            if not isinstance(value, Real) or not least <= float(value) < np.inf:
                raise InputError(f"{name} is {value!r}. Give a finite number of at least {least}.")

    def _check_size(self, sequences: Sequences, n_processes: int) -> None:
        n_states, longest = int(self.n_states), int(sequences.lengths.max())
        model_bytes = 8 * n_states * (n_states + len(sequences.alphabet))
        run_bytes = 6 * model_bytes + longest * self._bytes_per_step()
        check_memory(
            n_processes * run_bytes + 3 * int(self.n_restarts) * model_bytes,
            f"{type(self).__name__} with {n_states} states on a sequence of {longest} symbols",
            "Use fewer states, restarts or jobs, or cut long sequences into pieces.",
        )


def random_start(
    sequences: Sequences, weights: Floats, n_states: int, rng: np.random.Generator
) -> Parameters:
    """Draw strictly positive parameters, since EM never revives a zero.

    Each state puts half of its emissions on an anchor symbol of its own, which sets the states apart from
    the first step, and the rest on the symbols' frequencies times noise. Anchors are drawn by frequency.
    """
    n_symbols, seen = len(sequences.alphabet), sequences.codes >= 0
    counts = np.bincount(sequences.codes[seen], np.repeat(weights, sequences.lengths)[seen], n_symbols)
    frequencies = unit_rows(counts + 0.01 * weights.mean())
    n_anchors = min(n_states, max(int(np.count_nonzero(counts)), 1))
    anchors = rng.choice(n_symbols, n_anchors, replace=False, p=frequencies)
    emissions = (1 - _ANCHOR_SHARE) * unit_rows(frequencies * rng.exponential(size=(n_states, n_symbols)))
    emissions[np.arange(n_states), np.resize(anchors, n_states)] += _ANCHOR_SHARE

    start, transitions = np.full(n_states, 1 / n_states), rng.dirichlet(np.ones(n_states), n_states)
    if not sequences.terminates:
        return Parameters(start, transitions, emissions)
    end = 1 / (2 + float(np.average(sequences.lengths, weights=weights)))
    return Parameters(start * (1 - end), transitions * (1 - end), emissions, np.full(n_states, end), end)
