"""Handing an HMM to hmmlearn."""

from typing import Any

from psrf_hmm.adapters.parameters import as_hmm
from psrf_hmm.errors import InputError
from psrf_hmm.models.base import SequenceModel


def to_hmmlearn(hmm: SequenceModel) -> Any:
    """Copy an endless ``HMM`` into an hmmlearn model that scores the same.

    Parameters
    ----------
    hmm : HMM, or a fitted learner of one
        For any other model, ``to_hmm`` gives an approximation. A ``BinnedHMM`` loses its edges, with a
        warning.

    Returns
    -------
    hmmlearn.hmm.CategoricalHMM
        Its symbol i is ``hmm.alphabet_[i]``. Its ``fit`` goes on from these parameters.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> ph.to_hmmlearn(ph.HMM([1], [[1]], [[0.25, 0.75]])).emissionprob_
    array([[0.25, 0.75]])
    """
    from hmmlearn.hmm import CategoricalHMM

    source = as_hmm(hmm)
    if source.terminates_:
        raise InputError(
            "This model's sequences end, which hmmlearn cannot express. Use to_pomegranate, or fit with "
            "terminates=False."
        )
    model = CategoricalHMM(source.n_states, n_features=len(source.alphabet_), init_params="")
    model.startprob_ = source.start.copy()
    model.transmat_ = source.transitions.copy()
    model.emissionprob_ = source.emissions.copy()
    return model
