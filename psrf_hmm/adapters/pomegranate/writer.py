"""Handing an HMM to pomegranate 1.x."""

from typing import TYPE_CHECKING, Any

import numpy as np

from psrf_hmm.adapters.extras import require_pomegranate
from psrf_hmm.adapters.parameters import Parameters, as_hmm
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError, warn

if TYPE_CHECKING:
    from psrf_hmm.models.base import SequenceModel
    from psrf_hmm.models.vectors.base import VectorModel


def to_pomegranate(hmm: "SequenceModel | VectorModel") -> Any:
    """Copy an ``HMM`` or a ``VectorHMM`` into a pomegranate model that scores the same.

    pomegranate has no empty sequence. If ``hmm.empty`` is positive, the others share its probability,
    with a warning.

    Parameters
    ----------
    hmm : HMM, VectorHMM, or a fitted learner of one
        For any other model of symbols, ``to_hmm`` gives an approximation. A ``BinnedHMM`` loses its edges,
        with a warning. Channels of several kinds become ``IndependentComponents``, which sum in float32.

    Returns
    -------
    pomegranate.hmm.DenseHMM
        In float64. Its category i is ``hmm.alphabet_[i]``. An endless model gets ends of 1, which score
        prefixes but do not suit pomegranate's ``sample`` or ``fit``.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> model = ph.to_pomegranate(ph.HMM([1], [[0.5]], [[0.25, 0.75]], ends=[0.5]))
    >>> model.log_probability([[[1]]]).exp().numpy()
    array([0.375])
    """
    # These are imported late, so that EM's worker processes do not import Numba.
    from psrf_hmm.adapters.pomegranate.distributions import distributions_of
    from psrf_hmm.models.hidden.vectors import VectorHMM

    source = as_hmm(hmm)
    require_pomegranate()
    if isinstance(source, VectorHMM):
        return _dense(distributions_of(source), source.start, source.transitions, None, True)
    if not source.start.any():
        raise InputError("This model gives only the empty sequence, which pomegranate lacks. Lower empty.")
    if source.empty:
        message = (
            f"pomegranate has no empty sequence, which has probability {source.empty:.3g} here. Every other "
            f"log-probability is higher by {-np.log(source.start.sum()):.3g}."
        )
        warn(message)
    return build_dense(Parameters(source.start, source.transitions, source.emissions, source.ends))


def build_dense(parameters: Parameters, pseudocount: float = 0.0, check_data: bool = True) -> Any:
    """Return a float64 ``DenseHMM`` that shares no memory with ``parameters``."""
    from pomegranate.distributions import Categorical

    start, transitions, emissions, ends, _ = parameters
    states = [
        Categorical(row[None].copy(), pseudocount=pseudocount, check_data=check_data) for row in emissions
    ]
    return _dense(states, start, transitions, ends, check_data)


def _dense(
    states: list[Any], start: Floats, transitions: Floats, ends: Floats | None, check_data: bool
) -> Any:
    from pomegranate.hmm import DenseHMM

    return DenseHMM(
        states,
        edges=transitions.copy(),
        starts=start / start.sum(),
        ends=np.ones(len(start)) if ends is None else ends.copy(),  # Ends of 1 score prefixes.
        check_data=check_data,
    ).double()
