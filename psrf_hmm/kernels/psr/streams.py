"""The step of a PSR-f's stream."""

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.following import advance_features, project
from psrf_hmm.kernels.psr.filtering import condition


@borrowing_kernel
def condition_with_f(
    moves: Floats,
    weighing: Floats,
    resets: Floats,
    frequencies: Floats,
    event_columns: Indices,
    damping: float,
    zero: float,
    work: Floats,
    instructions: Indices,
    numbers: Floats,
    memory: Floats,
    columns: Indices,
    values: Floats,
    used: Indices,
    weights: Floats,
    limits: Floats,
    code: int,
) -> None:
    """Move the state ``work[0]`` and f past a code, given the arrays of ``condition`` and a ``Reader``."""
    condition(moves, weighing, resets, frequencies, event_columns, damping, zero, work, code)
    advance_features(instructions, numbers, memory, code)
    project(work[0, : len(weighing)], instructions, numbers, memory, columns, values, used, weights, limits)
