"""hmmlearn's Gaussian HMM as a baseline."""

from typing import Any

import numpy as np
from hmmlearn.hmm import GaussianHMM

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
    model_, n_iter_, converged_
        As in ``HmmlearnEM``. The model is a ``VectorHMM``, in the units of the data.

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
        if self.covariance_type not in ("full", "diag"):
            raise InputError(f"covariance_type is {self.covariance_type!r}. Give 'full' or 'diag'.")
        k, rows, lengths = int(self.n_states), np.concatenate(sequences), list(map(len, sequences))
        needed = 8 * k * (8 * rows.shape[1] ** 2 + 6 * len(rows) + rows.size + 6 * k)
        check_memory(needed, f"GaussianEM with {k:,} states", "Use fewer states or columns.")
        (mean, spread), rng = mean_and_spread(rows), fresh_generator(self.random_state)
        X, back = (rows - mean)[:, spread > 0] / spread[spread > 0], np.diag(spread)[spread > 0]
        distinct, is_full = np.unique(X, axis=0), self.covariance_type == "full"
        if len(distinct) < (least := max(k, is_full * (X.shape[1] + 1))):
            raise InputError(
                f"There is too little data: this model needs {least:,} steps, and X has {len(distinct):,} "
                "that differ. Each row of X is one step. Give more, or use fewer states or 'diag'."
            )
        runs = [self._guess(rng.choice(distinct, k, replace=False)) for _ in range(self.n_restarts)]
        del runs[0].means_  # So hmmlearn finds them by k-means.
        runs[0].random_state = int(rng.integers(2**31))
        reports = {run: fit_quietly(run, X, lengths) for run in runs}
        best = max(runs, key=lambda run: run.score(X, lengths))
        covariances = back.T @ best.covars_ @ back
        covariances = covariances if is_full else covariances.diagonal(0, 1, 2)
        channel = Gaussian(None, mean + best.means_ @ back, covariances)
        model, (n_iter, converged) = VectorHMM(best.startprob_, best.transmat_, channel), reports[best]
        return {"model_": model, "n_iter_": n_iter, "converged_": converged}

    def _guess(self, means: Floats) -> GaussianHMM:
        (k, d), is_full = means.shape, self.covariance_type == "full"
        unit = np.tile(np.eye(d), (k, 1, 1)) if is_full else np.ones((k, d))
        model = GaussianHMM(k, self.covariance_type, n_iter=self.max_iter, tol=self.tol, init_params="")
        model.startprob_, model.transmat_ = np.full(k, 1 / k), (np.eye(k) + 1 / k) / 2
        model.n_features, model.means_, model.covars_ = d, means, unit
        # The prior on covariances counts as one row. Without that on means, an empty state divides 0 by 0.
        model.covars_prior, model.covars_weight = _PRIOR_VARIANCE * unit, 1 + (d if is_full else 1)
        return model.set_params(startprob_prior=_PRIOR, transmat_prior=_PRIOR, means_weight=1e-6)
