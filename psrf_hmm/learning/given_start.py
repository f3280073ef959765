"""Running EM from a model that the user gives as ``init``."""

from collections.abc import Callable

import numpy as np

from psrf_hmm.errors import Argument, InputError, warn
from psrf_hmm.learning.em.categorical import parameters_of
from psrf_hmm.learning.em.family import Expectation, Parameters
from psrf_hmm.models.hidden.binned import BinnedHMM, with_bins_of
from psrf_hmm.models.hidden.controlled import ControlledHMM
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.sequences.ragged import Sequences

_LEAST_TRANSITION = 1e-100  # With no smaller one, no state dies out.


def keeping_bins(init: HMM | None, hmm: HMM) -> HMM:
    """Return the fitted ``hmm`` with the bins of ``init``, if it has any."""
    if not isinstance(init, BinnedHMM):
        return hmm
    if hmm.alphabet_ == init.alphabet_:
        return with_bins_of(init, hmm)
    warn("alphabet puts the bins of init in another order, so the model has no bins. Leave alphabet out.")
    return hmm


def check_start(hmm: HMM | ControlledHMM, n_states: int | None, sequences: Sequences) -> None:
    """Refuse a start whose size, ends or labels are not those asked for."""
    if n_states not in (None, hmm.n_states):
        raise InputError(
            Argument("n_states"),
            f" is {n_states}, but init has {hmm.n_states}. Leave ",
            Argument("n_states"),
            " as 'auto'.",
        )
    if sequences.terminates != hmm.terminates_:
        raise InputError(
            f"terminates is {sequences.terminates}, but init has {'' if hmm.terminates_ else 'no '}ends. "
            "Leave terminates out, or give an HMM that agrees with it."
        )
    if set(sequences.alphabet) != set(hmm.alphabet_):
        raise InputError(
            "init has other labels than alphabet and unknown ask for. Leave those two out, or give an HMM "
            "with a column of emissions for each label."
        )


def given_start(hmm: HMM, n_states: int | None, sequences: Sequences) -> Parameters:
    """Return the parameters of ``hmm``, with its emissions in the order of the data's alphabet."""
    check_start(hmm, n_states, sequences)
    transitions, emissions = parameters_of(hmm)
    return Parameters(transitions, emissions[:, [hmm.alphabet_.code(label) for label in sequences.alphabet]])


def warn_of_lost_paths(e_step: Expectation, model: Parameters, score: Callable[[], float]) -> None:
    """A path whose probability underflows is lost for good if zeros keep others from taking its place.

    The exact ``score`` is slow where weights underflow, so an upper bound on it is tried first.
    """
    found = e_step.log_likelihood(model)

    def differs(other: float) -> bool:
        return abs(found - other) > 1e-6 * max(abs(other), 1.0)

    without_zeros = model._replace(transitions=np.maximum(model.transitions, _LEAST_TRANSITION))
    if (found == -np.inf or differs(e_step.log_likelihood(without_zeros))) and differs(exact := score()):
        warn(
            f"EM lost the likeliest paths of some sequences to underflow: it finds a log-likelihood of "
            f"{found:.6g}, and the model's is {exact:.6g}. Its updates may be wrong. Replace the zeros of "
            "init's start and transitions by small numbers, such as 1e-12."
        )
