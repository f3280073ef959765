"""The HMM that best imitates any model, and how far from it that is."""

from math import ceil
from typing import Any

import numpy as np
from scipy.special import rel_entr

from psrf_hmm.arrays import Seed, generator
from psrf_hmm.errors import Argument, InputError, InputTypeError
from psrf_hmm.learning.baum_welch import BaumWelch
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.hidden.binned import with_bins_of
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.stepping import first_positions, last_positions
from psrf_hmm.sequences.joining import end_to_end
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.rows import refuse_inputs

# An endless model has no lengths of its own, so equally many symbols are sampled at each of these.
_LENGTHS = (4, 16, 64)
_LEAST_SEQUENCES = 16
_EVENTS_PER_CHECK = 8  # Whole distributions are compared, so a smaller sample will do.
_BYTES_PER_EVENT = 200
# Above BaumWelch's defaults, because with this much data local optima are the main source of error.
_N_RESTARTS, _MAX_ITER = 16, 500


def to_hmm(
    model: SequenceModel,
    n_states: int,
    *,
    length: int | None = None,
    n_events: int = 200_000,
    random_state: Seed = 0,
) -> HMM:
    """Return an HMM that approximates ``model``, found by ``BaumWelch`` on the model's own samples.

    Parameters
    ----------
    model : SequenceModel
        Any model or fitted learner without actions. An HMM of ``n_states``, or its exact conversion, loses
        nothing.
    n_states : int
    length : int, optional
        For an endless model, the length of the sequences on which the two should agree. By default,
        lengths 4, 16 and 64 count alike. A terminating model is compared on whole sequences.
    n_events : int
        About how many symbols and ends to sample. More cost time and lose less.
    random_state : int, Generator, RandomState or None

    Returns
    -------
    HMM
        With two more attributes. ``divergence_`` is what was lost: the KL divergence from ``model`` in
        nats per event, on fresh samples. ``divergence_error_`` is its standard error.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> psr = ph.PSR().fit(["abcabcabcabc"] * 50)
    >>> hmm = to_hmm(psr, 3, n_events=10_000)
    >>> hmm.top_k("ab", 1)[0][0], hmm.divergence_ < 0.05
    ('c', True)
    """
    if not isinstance(model, SequenceModel):
        raise InputTypeError(
            f"to_hmm needs a model of psrf_hmm, and got a {type(model).__name__}. Convert other libraries' "
            "models with from_hmmlearn or from_pomegranate."
        )
    if model.actions_ is not None:
        raise InputError(
            "This model predicts symbols given actions, and an HMM has no actions. For a ControlledHMM that "
            "approximates it, fit BaumWelch(n_states) to model.sample(n, length, actions='uniform')."
        )
    refuse_inputs(model._input_names(), "to_hmm")
    n_states, n_events = whole_number(n_states, "n_states"), whole_number(n_events, "n_events")
    if length is not None:
        length = whole_number(length, "length")
        if model.terminates_:
            raise InputError("This model ends its sequences itself, so length does not apply. Leave it out.")
    rng = generator(random_state)
    fitted: Any = getattr(model, "model_", model)
    source = getattr(fitted, "source", fitted)
    if isinstance(source, HMM) and source.n_states == n_states:
        return _reporting(source, source, 0.0, 0.0)

    most_events = max(n_events, _LEAST_SEQUENCES * (length or 0))
    check_memory(_BYTES_PER_EVENT * most_events, "The samples", "Lower n_events or length.")
    sample = _draw(model, n_events, length, rng)
    fresh = _draw(model, n_events // _EVENTS_PER_CHECK, length, rng)
    if not len(sample.codes):
        raise InputError("Every sample of this model was empty, so there is nothing to fit. Raise n_events.")
    learner = BaumWelch(n_states, n_restarts=_N_RESTARTS, max_iter=_MAX_ITER, random_state=rng)
    hmm: Any = learner.fit(sample).model_
    return _reporting(hmm, source, *_divergence(model, hmm, fresh))


def _reporting(hmm: HMM, source: Any, divergence: float, error: float) -> HMM:
    """Return a copy of ``hmm`` that has the divergence, and the bins of ``source`` if it has any."""
    result = with_bins_of(source, hmm)
    result._set(_precision=hmm._precision, divergence_=divergence, divergence_error_=error)
    return result


def _draw(model: SequenceModel, n_events: int, length: int | None, rng: np.random.Generator) -> Sequences:
    if not model.terminates_:
        lengths = _LENGTHS if length is None else (length,)
        sizes = [(max(n_events // (size * len(lengths)), _LEAST_SEQUENCES), size) for size in lengths]
        return end_to_end([model.sample(*size, random_state=rng) for size in sizes]).with_terminates(False)
    try:
        parts = [model.sample(_LEAST_SEQUENCES, random_state=rng)]
        while (drawn := sum(part.n_positions for part in parts)) < n_events:
            growth = min(n_events / drawn - 1, 8)  # The mean length so far may be far too low.
            parts.append(model.sample(ceil(growth * sum(map(len, parts))), random_state=rng))
    except InputError as error:
        if Argument("length") not in error.parts:
            raise
        cause = "This model's sequences go on too long, or for ever, to be sampled whole. Fit it with "
        raise type(error)(cause, Argument("terminates", False), ".") from error
    return end_to_end(parts).with_terminates(True)


def _divergence(model: SequenceModel, hmm: HMM, sample: Sequences) -> tuple[float, float]:
    """Return the mean divergence of the next event's distribution, and its standard error."""
    blocks = (each._distribution_blocks(sample, hmm._block_size) for each in (model, hmm))
    losses = np.concatenate([rel_entr(*pair).sum(axis=1) for pair in zip(*blocks, strict=True)])
    if not hmm.terminates_:
        losses[last_positions(sample)] = 0.0
    totals, counts = np.add.reduceat(losses, first_positions(sample)), sample.lengths + hmm.terminates_
    mean = totals.sum() / counts.sum()
    # Sequences are independent, and the events within one are not.
    error = np.std(totals - mean * counts, ddof=1) / counts.mean() / np.sqrt(len(sample))
    return max(float(mean), 0.0), float(error)
