"""hmmlearn's Gaussian HMM as a baseline."""

from typing import Any

import numpy as np
from hmmlearn.hmm import GaussianHMM
from sklearn.cluster import KMeans

from psrf_hmm.adapters.hmmlearn_em import fit_quietly
from psrf_hmm.arrays import Floats, Seed, fresh_generator
from psrf_hmm.errors import InputError
from psrf_hmm.learning.em.fit import check_settings
from psrf_hmm.learning.vectors.estimator import VectorHmmLearner
from psrf_hmm.learning.vectors.windows import mean_and_spread
from psrf_hmm.limits import check_memory
from psrf_hmm.models.emissions import Gaussian
from psrf_hmm.models.hidden.vectors import VectorHMM

_PRIOR = 1.05
_PRIOR_VARIANCE = 0.01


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
    max_iter : int, default 100
        The most updates in one run.
    tol : float, default 0.01
        A run stops when an update gains less than this in total log-likelihood.
    random_state : int, Generator or None, default 0

    Attributes
    ----------
    model_ : VectorHMM
        It has ``start``, ``transitions``, ``means`` and ``covariances``, in the units of the data.
    n_iter_ : int
        The updates that the best run made.
    converged_ : bool
        Whether that run met ``tol``.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> ph.GaussianEM(2).fit([1.0, 5.0] * 100).forecast([5.0, 1.0], steps=2).round(1)
    array([[5.],
           [1.]])
    """

    def __init__(
        self,
        n_states: int,
        *,
        covariance_type: str = "full",
        n_restarts: int = 5,
        max_iter: int = 100,
        tol: float = 0.01,
        random_state: Seed = 0,
    ) -> None:
        self.n_states = n_states
        self.covariance_type = covariance_type
        self.n_restarts = n_restarts
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _fit(self, sequences: list[Floats]) -> dict[str, Any]:
        check_settings(self.get_params() | {"prior": _PRIOR})
        n_states, n_restarts = int(self.n_states), int(self.n_restarts)
        if self.covariance_type not in ("full", "diag"):
            raise InputError(f"covariance_type is {self.covariance_type!r}. Give 'full' or 'diag'.")
        rows, lengths = np.concatenate(sequences), [len(part) for part in sequences]
        width = rows.shape[1]
        needed = 8 * n_states * (8 * width**2 + 6 * len(rows) + rows.size + 6 * n_states)
        check_memory(needed, f"GaussianEM with {n_states:,} states", "Use fewer states or columns.")
        mean, spread = mean_and_spread(rows)
        varies, rng = spread > 0, fresh_generator(self.random_state)
        standard = (rows - mean)[:, varies] / spread[varies]
        distinct = np.unique(standard, axis=0)
        if len(distinct) < n_states:
            raise InputError(
                f"There is too little data: {len(distinct)} distinct rows for {n_states} states. "
                "Give more, or use fewer states."
            )
        if self.covariance_type == "full" and len(rows) <= varies.sum():
            raise InputError(
                f"There is too little data: a full covariance needs {varies.sum() + 1:,} steps, and X has "
                f"{len(rows):,}. Each row of X is one step. Give more, or set covariance_type='diag'."
            )
        clusters = KMeans(n_states, n_init=3, random_state=int(rng.integers(2**31))).fit(standard)
        starts = [clusters.cluster_centers_]
        starts += [rng.choice(distinct, n_states, replace=False) for _ in range(n_restarts - 1)]
        runs = [self._guess(means) for means in starts]
        reports = [fit_quietly(run, standard, lengths) for run in runs]
        place = int(np.argmax([run.score(standard, lengths) for run in runs]))
        best, (n_iter, converged) = runs[place], reports[place]
        back = np.diag(spread)[varies]
        covariances = back.T @ best.covars_ @ back
        if self.covariance_type == "diag":
            covariances = np.diagonal(covariances, axis1=1, axis2=2)
        channel = Gaussian(None, mean + best.means_ @ back, covariances, self.covariance_type)
        model = VectorHMM(best.startprob_, best.transmat_, [channel])
        return {"model_": model, "n_iter_": n_iter, "converged_": converged}

    def _guess(self, means: Floats) -> GaussianHMM:
        (n_states, width), is_full = means.shape, self.covariance_type == "full"
        unit = np.tile(np.eye(width), (n_states, 1, 1)) if is_full else np.ones((n_states, width))
        model = GaussianHMM(
            n_states,
            self.covariance_type,
            startprob_prior=_PRIOR,
            transmat_prior=_PRIOR,
            means_weight=1e-6,  # A state that loses all its rows would divide 0 by 0.
            covars_prior=_PRIOR_VARIANCE * unit,  # hmmlearn's default prior is a singular matrix.
            covars_weight=1 + (width if is_full else 1),  # Counts as one row.
            n_iter=self.max_iter,
            tol=self.tol,
            init_params="",
        )
        model.n_features, model.means_, model.covars_ = width, means, unit
        model.startprob_ = np.full(n_states, 1 / n_states)
        model.transmat_ = (np.eye(n_states) + 1 / n_states) / 2
        return model
