"""What learners of vectors add to ``BaseLearner``: reading rows, and standing in for a ``VectorModel``."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.learning.estimator import BaseLearner, Reader, forwarded, forwards
from psrf_hmm.learning.sources.base import Source
from psrf_hmm.limits import check_memory
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.models.vectors.base import VectorModel
from psrf_hmm.sequences.ragged import offsets_of
from psrf_hmm.sequences.vectors import Rows, as_tables, as_vector_sequences


@forwards(
    VectorModel, methods="filter _step_log_probs _states _state_after _forecasts", attributes="n_features_in_"
)
class VectorLearner(BaseLearner, VectorModel):
    """A learner of vectors, which is a ``VectorModel`` once it is fitted."""

    initial_state = forwarded(VectorModel, "initial_state")
    advance = forwarded(VectorModel, "advance")
    forecast_from = forwarded(VectorModel, "forecast_from")

    def _fit(self, sequences: list[Floats]) -> dict[str, Any]:
        """Do as ``_fit_source``, for a learner that needs complete rows in memory, and has no weights."""
        raise NotImplementedError

    def _fit_source(self, data: Source) -> dict[str, Any]:
        rows, weights = data.everything._without_weights()
        if (rows.rows == rows.rows[0]).all():
            raise InputError("X is empty, or every column is constant. Give more steps of data that vary.")
        if (weights % 1).any():
            raise InputError(
                f"{type(self).__name__} repeats each sequence by its weight, so that must be a whole number. "
                "Round the weights, or use VectorBaumWelch."
            )
        check_memory(8 * rows.rows.shape[1] * (weights @ rows.lengths), "The repeats", "Lower the weights.")
        repeats = zip(rows, weights.astype(int), strict=True)
        return self._fit([part for part, n in repeats if len(part) for _ in range(n)])

    def _reader(self) -> Reader:
        return _read_complete

    @staticmethod
    def _read_items(read: Reader, items: list[Any]) -> Any:
        return read(as_tables(items), None)


@forwards(
    VectorHMM,
    methods="""
        aic bic binned decode forecast forecast_covariance forecast_quantiles forecast_states log_loss
        estimates log_prob posteriors reordered residuals sample sample_states save segments
    """,
    attributes="""
        start transitions channels means covariances columns stationary n_parameters_
        start_effects transition_effects
    """,
)
class VectorHmmLearner(VectorLearner):
    """A learner of a ``VectorHMM``, whose methods and parameters it has once it is fitted."""


def _read_complete(X: Any, lengths: ArrayLike | None) -> Rows:
    parts = as_vector_sequences(X, lengths)
    data = Rows(np.concatenate(parts), offsets_of(list(map(len, parts))))
    return data._with(weights=X.weights) if isinstance(X, Rows) else data
