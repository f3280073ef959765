"""What the learners that run another library's EM share: checks, random starts and the choice among them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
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


@dataclass(eq=False, repr=False)
class RestartedEM(HmmLearner):
    """Runs a library's EM from several random starts, and keeps the fit of highest training likelihood."""

    n_states: int
    _: KW_ONLY
    n_restarts: int = 5
    max_iter: int = 100
    tol: float = 0.01
    prior: float = 1.05
    alphabet: Sequence[Hashable] | None = None
    terminates: bool | None = None
    unknown: str = "error"
    n_jobs: int | None = None
    random_state: Seed = 0

    _takes_actions = False

    def _prepare(self) -> tuple[Run, int]:
        """Return a function for one run, which can be pickled, and the floats it holds for each symbol."""
        raise NotImplementedError

    def _fit(self, sequences: Sequences, weights: Floats) -> dict[str, Any]:
        check_settings(self.get_params(deep=False))
        n_processes, (run, per_step) = min(count_threads(self.n_jobs), self.n_restarts), self._prepare()
        k, longest = int(self.n_states), int(sequences.lengths.max())
        size = k * (k + len(sequences.alphabet))
        needed = 8 * (n_processes * (6 * size + longest * per_step) + 3 * int(self.n_restarts) * size)
        check_memory(
            needed, f"EM with {k:,} states", "Use fewer states, restarts or jobs, or shorter pieces."
        )
        problem = Problem(
            sequences, weights, max(self.prior - 1, _LEAST_PSEUDOCOUNT), self.max_iter, self.tol
        )
        # The starts are drawn here, in order, so the result does not depend on the number of processes.
        rng = self._rng()
        guesses = (random_guess(sequences, weights, k, rng) for _ in range(self.n_restarts))
        outcomes = Parallel(n_processes, max_nbytes=None)(delayed(run)(problem, guess) for guess in guesses)
        # The libraries report the likelihood from before their last update, so each fit is scored again.
        model, n_iter, converged = max(outcomes, key=lambda outcome: outcome[0].log_prob(sequences) @ weights)
        return {"model_": model, "n_states_": model.n_states, "n_iter_": n_iter, "converged_": converged}


def random_guess(sequences: Sequences, weights: Floats, n_states: int, rng: np.random.Generator) -> HMM:
    """Draw the same kind of start as our own EM does."""
    moves, emissions = random_start(categorical_family(sequences), sequences, weights, n_states, rng)
    ends = moves[:-1, -1] if sequences.terminates else None
    return HMM(moves[-1, :-1], moves[:-1, :-1], emissions, sequences.alphabet, ends, moves[-1, -1])
