"""pomegranate's EM as a learner."""

from collections.abc import Hashable, Sequence

from psrf_hmm.adapters.extras import require_pomegranate
from psrf_hmm.adapters.pomegranate.run import run_pomegranate
from psrf_hmm.adapters.restarts import RestartedEM, Run
from psrf_hmm.arrays import Seed


class PomegranateEM(RestartedEM):
    """Fit an HMM with pomegranate's own EM, restarted and smoothed.

    Each run updates a float64 ``DenseHMM`` on batches of equal length, so it is quick on many short
    sequences and slow on a few long ones. Endless processes, empty sequences, gaps and sample weights are
    all handled exactly. ``fit`` needs ``pip install pomegranate``.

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
    >>> learner = ph.PomegranateEM(3).fit(["abcabcabcabc"] * 5)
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
        require_pomegranate()
        return run_pomegranate

    def _bytes_per_step(self) -> int:
        return 8 * int(self.n_states) * (4 * int(self.n_states) + 8)
