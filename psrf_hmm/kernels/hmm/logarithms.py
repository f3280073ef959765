"""Forward-backward in logarithms: slow, plain, and right however faint a path becomes.

It does the sequences that ``scaled`` gives up, and is its reference in tests. ``segments`` describes the
arguments. Here the likelihoods, the matrices and the messages are logarithms.
"""

import math

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.hmm.segments import BEGIN, END, ENTRY, EXIT, FILTER, SMOOTH, Boundaries, Outputs, Steps
from psrf_hmm.kernels.interrupts import poll, reraise


@borrowing_kernel
def _log_dot(left: Floats, right: Floats) -> float:
    """Return ``log(exp(left) @ exp(right))``."""
    largest, total = -np.inf, 0.0
    for i in range(len(left)):
        largest = max(largest, left[i] + right[i])
    for i in range(len(left)):
        term = left[i] + right[i]
        if term > -np.inf and term - largest > -50:
            total += math.exp(term - largest)
    return largest + math.log(total)


@borrowing_kernel
def forward_backward(
    task: int,
    segments: Indices,
    weights: Floats,
    log_probs: Floats,
    steps: Steps,
    boundaries: Boundaries,
    outputs: Outputs,
    matrices: Floats,
    transposes: Floats,
    forward: Floats,
    work: Floats,
) -> None:
    """Do the ``task``. ``forward`` has a row more than the longest segment, and ``work`` 3 rows of zeros."""
    codes, likelihoods, peaks, choices = steps
    cut_rows, moving_rows, messages, found, counts = boundaries
    by_code, posteriors, step_logs, transition_counts = outputs
    k, spent = forward.shape[1], 0
    zeros, backward, ahead = work[0], work[1], work[2]
    for number in range(len(segments)):
        begin, length = segments[number, BEGIN], segments[number, END] - segments[number, BEGIN]
        entry, leaving, weight = segments[number, ENTRY], segments[number, EXIT], weights[number]
        moves, total = entry < moving_rows, 0.0
        for i in range(k):
            forward[0, i] = messages[entry, i]
        for t in range(length):
            spent = poll(spent, 40 * k * k)
            if spent < 0:
                return reraise()
            step, after = begin + t, forward[t + 1]
            row, choice = codes[step] + 1, choices[step] if len(choices) else 0
            for j in range(k):
                after[j] = _log_dot(forward[t], transposes[choice, j]) if t or moves else forward[0, j]
                after[j] += likelihoods[row, j]
            scale, peak = _log_dot(after, zeros), peaks[step] if len(peaks) else 0.0
            total += scale + peak
            for j in range(k if scale > -np.inf else 0):
                after[j] -= scale
            if task == FILTER:
                step_logs[step] = scale + peak
                for j in range(k):
                    posteriors[step, j] = math.exp(after[j])
        if length:
            log_probs[number] = total = total + _log_dot(forward[length], messages[leaving])
        for j in range(k if leaving < cut_rows else 0):
            found[leaving - 1, j] = forward[length, j]
        if task != SMOOTH or length == 0 or total == -np.inf:
            continue

        for j in range(k):
            backward[j] = messages[leaving, j]
        for t in range(length - 1, -1, -1):
            spent = poll(spent, 80 * k * k)
            if spent < 0:
                return reraise()
            step, scale = begin + t, _log_dot(forward[t + 1], backward)
            row, choice = codes[step] + 1, choices[step] if len(choices) else 0
            for j in range(k):
                posterior = weight * math.exp(forward[t + 1, j] + backward[j] - scale)
                posteriors[row if by_code else step, j] = posterior + (posteriors[row, j] if by_code else 0.0)
                counts[leaving, j] += posterior if t == length - 1 else 0.0
                ahead[j] = backward[j] + likelihoods[row, j] - scale
            for i in range(k):
                backward[i] = _log_dot(matrices[choice, i], ahead) if t or moves else ahead[i]
            scale = _log_dot(forward[t], backward)
            for i in range(k):
                backward[i] -= scale
                for j in range(k if len(transition_counts) and (t or moves) else 0):
                    term = forward[t, i] + matrices[choice, i, j] + ahead[j] - scale
                    transition_counts[choice * k + i, j] += weight * math.exp(term) if term > -746 else 0.0
        for i in range(k):
            counts[entry, i] += weight * math.exp(forward[0, i] + backward[i])
            if entry < cut_rows:
                found[entry + 1, i] = backward[i]
    return None
