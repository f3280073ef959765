"""The arrays of an HMM that is exchanged with another library, and checks that they are valid."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, normalised_rows
from psrf_hmm.errors import Argument, InputError, InputTypeError, NotFittedError, Part, warn

if TYPE_CHECKING:
    from psrf_hmm.models.hidden.hmm import HMM
    from psrf_hmm.models.hidden.vectors import VectorHMM


class Parameters(NamedTuple):
    """Plain probabilities, named and shaped as the arguments of ``HMM``."""

    start: Floats
    transitions: Floats
    emissions: Floats
    ends: Floats | None = None
    empty: float = 0.0


def as_hmm(model: Any) -> "HMM | VectorHMM":
    """Return the HMM to hand to another library: ``model``, or the one it fitted or converted."""
    # These are imported late, so that EM's worker processes do not import Numba.
    from psrf_hmm.models.base import SequenceModel
    from psrf_hmm.models.hidden.binned import BinnedHMM
    from psrf_hmm.models.hidden.hmm import HMM
    from psrf_hmm.models.hidden.vectors import VectorHMM
    from psrf_hmm.models.vectors.base import VectorModel

    kind = type(model).__name__
    if not isinstance(model, SequenceModel | VectorModel):
        raise InputTypeError(
            f"A {kind} is not a model of ours. Give an HMM, a VectorHMM or a fitted EM learner."
        )
    hmm = getattr(model, "model_", model)
    if hmm is model and hasattr(model, "fit"):
        raise NotFittedError(f"This {kind} has no model yet. Call its fit first.")
    hmm = getattr(hmm, "source", hmm)
    if getattr(hmm, "actions_", None) is not None:
        raise InputTypeError(
            f"This {kind} predicts symbols given actions, and the other library has no actions. For a plain "
            "HMM, fit a BaumWelch to the symbols without their actions."
        )
    if not isinstance(hmm, HMM | VectorHMM):
        remedy = (
            "Fit a VectorBaumWelch to the data."
            if isinstance(hmm, VectorModel)
            else "ph.to_hmm(model, n_states) gives an HMM that approximates it."
        )
        raise InputTypeError(
            f"This {kind} is not an HMM, and the other library can express nothing else. {remedy}"
        )
    if isinstance(hmm, BinnedHMM):
        message = (
            "The other library has no bins, so the result is categorical and cannot read raw data. Give it "
            "the bin numbers in discretize(X, lengths).codes."
        )
        warn(message)
    return hmm


def copy_numbers(values: Any, name: str) -> Floats:
    """Return a float64 copy of an attribute of another library's model."""
    try:
        return np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers. Give rows of equal length.") from error


def check_shape(values: Floats, shape: tuple[int, ...], name: str) -> None:
    """Refuse an array that does not fit the number of states, which is ``shape[0]``."""
    if values.shape != shape or values.size == 0:
        raise InputError(
            f"{name} has shape {values.shape}, and a model with {shape[0]} states needs {shape}, with at "
            "least one entry. Set it again."
        )


def as_distributions(
    values: Floats,
    name: str,
    *,
    tolerance: float,
    normalize: bool,
    remedy: str,
    other_way: Sequence[Part] = (),
    cause: str = "",
) -> Floats:
    """Return a vector, or each row of a matrix, as a distribution that sums to exactly 1.

    A sum within ``tolerance`` of 1 is rounding error. Any other is refused unless ``normalize`` is set.
    ``remedy`` is the advice for a row of zeros or NaN, and ``other_way`` an alternative to ``normalize``.
    ``cause`` is a sentence on how the other library comes to miss 1.
    """
    rows = np.atleast_2d(values).copy()

    def first(flags: Any) -> str:
        return name if values.ndim == 1 else f"Row {np.argmax(flags)} of {name}"

    if (broken := ~np.isfinite(rows).all(axis=1)).any():
        raise InputError(f"{first(broken)} holds NaN or infinity. {remedy}")
    if (negative := (rows < 0).any(axis=1)).any():
        raise InputError(f"{first(negative)} holds a negative number. Give probabilities, not their logs.")
    sums = rows.sum(axis=1)
    if (blank := sums == 0).any():
        if not normalize:
            raise InputError(
                f"{first(blank)} is all zeros. {remedy} Or pass ",
                Argument("normalize", True),
                ", which makes it uniform.",
            )
        message = f"{first(blank)} is all zeros. Every such row ({blank.sum()} in all) was made uniform."
        warn(message)
        rows[blank] = 1.0
    if not normalize and (off := np.abs(sums - 1) > tolerance).any():
        raise InputError(
            f"{first(off)} sums to {sums[np.argmax(off)]:.8g}, not 1. Correct it, or pass ",
            Argument("normalize", True),
            " to rescale it, which changes the scores",
            *other_way,
            f". {cause}".rstrip(),
        )
    return normalised_rows(rows).reshape(values.shape)
