"""What the learners that run another library's EM share: checks, random starts and the choice among them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from psrf_hmm.arrays import Floats, Seed
from psrf_hmm.kernels.threads import count_threads
from psrf_hmm.learning.em.fit import check_settings
from psrf_hmm.learning.em.starts import random_start
from psrf_hmm.learning.em.symbols import categorical_family
from psrf_hmm.learning.estimator import HmmLearner
from psrf_hmm.limits import check_memory
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.sequences.ragged import Sequences

# With no pseudocount, a state seen only in last position has no transitions, and the fit cannot be scored.
_LEAST_PSEUDOCOUNT = 1e-10


class Problem(NamedTuple):
    """The training data, and the settings that all restarts share."""

    sequences: Sequences
    weights: Floats
    pseudocount: float
    max_iter: int
    tol: float


# Given a guess, it returns the fit, the number of updates, and whether the last gain was below ``tol``.
Run = Callable[[Problem, HMM], tuple[HMM, int, bool]]


class RestartedEM(HmmLearner):
    """Runs a library's EM from several random starts, and keeps the fit of highest training likelihood."""

    _takes_actions = False

    def __init__(
        self,
        n_states: int,
        *,
        n_restarts: int = 5,
        max_iter: int = 100,
        tol: float = 0.01,
        prior: float = 1.05,
        alphabet: Sequence[Hashable] | None = None,
        terminates: bool | None = None,
        unknown: str = "error",
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.n_states = n_states
        self.n_restarts = n_restarts
        self.max_iter = max_iter
        self.tol = tol
        self.prior = prior
        self.alphabet = alphabet
        self.terminates = terminates
        self.unknown = unknown
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _prepare(self) -> Run:
        """Return the function that does one run, in a form that can be sent to another process."""
        raise NotImplementedError

    def _bytes_per_step(self) -> int:
        """Return the memory that a run needs for each symbol of the longest sequence."""
        raise NotImplementedError

    def _fit(self, sequences: Sequences, weights: Floats) -> dict[str, Any]:
        check_settings(self.get_params(deep=False))
        n_processes = min(count_threads(self.n_jobs), self.n_restarts)
        self._check_size(sequences, n_processes)
        run = self._prepare()
        pseudocount = max(self.prior - 1, _LEAST_PSEUDOCOUNT)
        problem = Problem(sequences, weights, pseudocount, self.max_iter, self.tol)

        # The starts are drawn here, in order, so the result does not depend on the number of processes.
        rng = self._rng()
        guesses = (random_guess(sequences, weights, self.n_states, rng) for _ in range(self.n_restarts))
        outcomes = Parallel(n_processes, max_nbytes=None)(delayed(run)(problem, guess) for guess in guesses)

        # The libraries report the likelihood from before their last update, so each fit is scored again.
        model, n_iter, converged = max(outcomes, key=lambda outcome: outcome[0].log_prob(sequences) @ weights)
        return {"model_": model, "n_states_": model.n_states, "n_iter_": n_iter, "converged_": converged}

    def _check_size(self, sequences: Sequences, n_processes: int) -> None:
        n_states, longest = int(self.n_states), int(sequences.lengths.max())
        model_bytes = 8 * n_states * (n_states + len(sequences.alphabet))
        run_bytes = 6 * model_bytes + longest * self._bytes_per_step()
        check_memory(
            n_processes * run_bytes + 3 * int(self.n_restarts) * model_bytes,
            f"{type(self).__name__} with {n_states} states on a sequence of {longest} symbols",
            "Use fewer states, restarts or jobs, or cut long sequences into pieces.",
        )


def random_guess(sequences: Sequences, weights: Floats, n_states: int, rng: np.random.Generator) -> HMM:
    """Draw the same kind of start as our own EM does."""
    moves, emissions = random_start(categorical_family(sequences), sequences, weights, n_states, rng)
    ends = moves[:-1, -1] if sequences.terminates else None
    return HMM(moves[-1, :-1], moves[:-1, :-1], emissions, sequences.alphabet, ends, moves[-1, -1])
