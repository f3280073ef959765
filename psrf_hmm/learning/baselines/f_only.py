"""The baseline that takes f for the whole state, and learns only how to predict from it."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csc_array, csr_array, diags_array
from scipy.sparse.linalg import splu

from psrf_hmm.arrays import Floats, Seed
from psrf_hmm.errors import StateFunctionError
from psrf_hmm.hankel.counted.windows import sparse_values
from psrf_hmm.learning.baselines.boosting import looking_ahead
from psrf_hmm.learning.estimator import Learner
from psrf_hmm.learning.importance import with_importances
from psrf_hmm.limits import check_memory
from psrf_hmm.models.predictive.projection import Projection, keep_columns
from psrf_hmm.models.predictive.psr import PredictiveStateModel, Smoothing
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Fold, Weighted, hold_out, scored_positions
from psrf_hmm.state.base import StateFunction, as_state_function, evaluate

_RIDGES = (0.01, 0.1, 0.5, 2.0, 8.0, 32.0, 128.0, 1024.0)
_FLOORS = (1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0)
_UNTUNED = (2.0, 0.03)
_N_FOLDS = 5
_ENOUGH_HELD_OUT = 10_000


@dataclass(eq=False, repr=False)
class FOnly(Learner):
    """Predict the next event linearly from f alone: ``P(o | h) ≈ β_oᵀ f(h)``.

    β is a least-squares fit, shrunk towards the event frequencies. For a one-hot f that is a smoothed
    table of counts. Negative weights are cut, and the smoothing is chosen on held-out data.

    Parameters
    ----------
    f : StateFunction or callable
        No constant is added to it. For an intercept, give ``f + state.Constant()``.
    alphabet, terminates, unknown, n_jobs, random_state
        As for every learner.

    Attributes
    ----------
    model_ : PredictiveStateModel
        Inside an ``OutlookModel``, if f reads inputs.
    ridge_ : float
        The strength of the shrinkage, as a number of imagined events for each entry of f.
    floor_ : float
        The weight of the event frequencies in each prediction, against about 1 for the fit.

    Examples
    --------
    >>> from psrf_hmm.state import LastSymbols
    >>> FOnly(LastSymbols(1)).fit(["abcabc"] * 20).predict_next("ab").round(2)
    array([0., 0., 1.])
    """

    f: StateFunction | Callable[[tuple[Any, ...]], ArrayLike]
    _: KW_ONLY
    alphabet: Iterable[Any] | None = None
    terminates: bool | None = None
    unknown: str = "error"
    n_jobs: int | None = None
    random_state: Seed = 0

    def _fit(self, sequences: Sequences, weights: Floats) -> dict[str, Any]:
        f = as_state_function(self.f).bind(sequences._with(weights=weights))
        regression = _Regression(f, sequences, weights)
        folds = hold_out(sequences, weights, _N_FOLDS, self._rng(), enough=_ENOUGH_HELD_OUT)
        losses = np.sum([_held_out_losses(f, fold) for fold in folds], axis=0)
        row, column = divmod(int(losses.argmin()), len(_FLOORS))
        ridge, floor = (_RIDGES[row], _FLOORS[column]) if folds else _UNTUNED
        model = with_importances(regression.model(ridge, floor), sequences, weights)
        ahead = looking_ahead(self, model, f, Weighted(sequences, weights))
        return {"model_": ahead, "ridge_": ridge, "floor_": floor}


class _Regression:
    """The normal equations, which stay sparse. Each entry of f is scaled to be about 1 where it is set."""

    def __init__(self, f: StateFunction, sequences: Sequences, weights: Floats) -> None:
        self.f, self.alphabet, self.terminates = f, sequences.alphabet, bool(sequences.terminates)
        self.columns, values = sparse_values(f, sequences)
        m, n_events = len(self.columns), len(self.alphabet) + self.terminates
        check_memory(48 * m * n_events, f"Predicting {n_events:,} events from {m:,} entries", "Shorten f.")
        scored, weights = scored_positions(sequences, weights)
        events, values = sequences.events()[scored], values[scored]
        counts = np.bincount(events, weights, n_events)
        self.frequencies = (counts + 0.5) / (counts + 0.5).sum()

        entry_weights = np.repeat(weights, np.diff(values.indptr))
        with np.errstate(over="ignore", invalid="ignore"):
            squares = np.bincount(values.indices, entry_weights * values.data**2, m)
        if not np.isfinite(squares).all():
            raise StateFunctionError("f returns numbers so large that their squares overflow. Rescale it.")
        supports = np.bincount(values.indices, entry_weights, m)
        self.scales = np.sqrt(np.divide(supports, squares, out=np.zeros(m), where=squares > 0))
        scaled = csr_array(values.multiply(self.scales[None, :]))
        weighted = csr_array(scaled.T.multiply(weights[None, :]))
        outcomes = csr_array(
            (np.ones(len(events)), events, np.arange(len(events) + 1)), (len(events), n_events)
        )
        self.gram, self.cross = weighted @ scaled, (weighted @ outcomes).toarray()
        # The prior predicts the event frequencies, through the combination of f that is nearest to 1.
        constant = self._solve(1e-9 * supports + (squares == 0), self.cross.sum(axis=1))
        self.prior = np.outer(constant, self.frequencies)

    def _solve(self, ridges: Floats, targets: Floats) -> Floats:
        if not len(ridges):
            return targets
        ridges = np.maximum(ridges, 1e-12 * self.gram.diagonal())  # Huge weights would round them away.
        return splu(csc_array(self.gram + diags_array(ridges)), permc_spec="MMD_AT_PLUS_A").solve(targets)

    def model(self, ridge: float, floor: float) -> PredictiveStateModel:
        table = self._solve(np.full(len(self.scales), ridge), self.cross + ridge * self.prior)
        table *= self.scales[:, None]
        # The state is f itself or, if that is wider, the predictions.
        m, n_events = table.shape
        on_f, readout = (np.eye(m), table.T) if 0 < m <= n_events else (table, np.eye(n_events))
        n_symbols = len(self.alphabet)
        return PredictiveStateModel(
            self.alphabet,
            self.terminates,
            np.zeros(0),
            np.zeros((n_symbols, 0, readout.shape[1])),
            readout,
            projection=Projection(self.f, self.columns, on_f),
            smoothing=Smoothing(self.frequencies, np.zeros((n_symbols, 0)), floor, 0.0),
        )


def _held_out_losses(f: StateFunction, fold: Fold) -> Floats:
    """Return the loss of each ridge and floor, with shape (n_ridges, n_floors)."""
    regression = _Regression(f, fold.train, fold.train_weights)
    values = keep_columns(evaluate(f, fold.held_out), regression.columns)
    scored, weights = scored_positions(fold.held_out, fold.held_out_weights)
    frequencies = regression.frequencies[fold.held_out.events()[scored]]
    losses = np.empty((len(_RIDGES), len(_FLOORS)))
    for row, ridge in enumerate(_RIDGES):
        run = regression.model(ridge, 0.0)._run(fold.held_out, f_values=values)
        hits, totals = run.hits[scored], run.totals[scored]
        for column, floor in enumerate(_FLOORS):
            losses[row, column] = -weights @ np.log((hits + floor * frequencies) / (totals + floor))
    return losses
