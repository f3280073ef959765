"""Forward-backward in rescaled floats. It is fast, and it detects whenever it might have lost a path.

``segments`` describes the arguments. Each step of a segment waits for the step before, so up to ``SLOTS``
segments of like length run side by side. Rows are padded with zeros to whole vectors. Only the rows of
likelihoods need not be, if finite numbers follow the last one.

A path is lost when its forward message underflows, and later data would have favoured it. So a tiny ``floor``
is added to every state at every step, which outweighs whatever underflowed. The likelihood then errs upwards,
and by no more than the floor times the backward messages. If those stay below ``_CEILING``, the result is
exact to rounding. Otherwise the segment's log-likelihood is NaN, and is left to ``logarithms``.
"""

import math

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.hmm.likelihoods import sum_of_peaks
from psrf_hmm.kernels.hmm.products import add_transitions, run_backward, run_forward
from psrf_hmm.kernels.hmm.segments import (
    BEGIN,
    END,
    ENTRY,
    EXIT,
    FILTER,
    LEAST_POSTERIOR,
    SMOOTH,
    Boundaries,
    Outputs,
    Steps,
)
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.simd.rows import add_multiple, add_to_row, clear_row, multiply, set_row
from psrf_hmm.kernels.simd.unpadded import copy_cells

SLOTS = 8
FLOOR = 1e-250
# Messages are rescaled once in this many steps, or in 4 or 1 if they would shrink below _LEAST_TOTAL.
_RUN = 16
_LEAST_TOTAL = 1e-50  # Rescaling such a total leaves what underflowed below the floor.
_CEILING = 1e120
_ONES = 1  # The rows of ``constants`` are the floor of each state, and ones.
_RING = 2 * _RUN - 1  # The backward pass keeps two runs of levels, and then a spare row.
OWN_MATRICES = _RUN * SLOTS
BACKWARD_ROWS = 2 * _RUN * SLOTS + 1

# Unless these are empty, each step has its own matrix, and gets its own counts: both (k, k, n). A run's worth
# is copied at a time to the stacks, which hold ``OWN_MATRICES``. Last comes a writable view of the choices.
Own = tuple[Floats, Floats, Codes]
# k; the matrices and their bands; the same for their transposes; ``constants``; what counts as faint; ``Own``
Chain = tuple[int, Floats, Indices, Floats, Indices, Floats, float, Own]
# The forward messages and their scales; the rows of the backward pass; and a number for each slot
Work = tuple[Floats, Floats, Floats, Floats]


@borrowing_kernel
def forward_backward(
    task: int,
    segments: Indices,
    weights: Floats,
    log_probs: Floats,
    steps: Steps,
    boundaries: Boundaries,
    outputs: Outputs,
    chain: Chain,
    work: Work,
) -> tuple[bool, bool]:
    """Do the ``task``. Return whether any state's weight was faint, and whether any segment was given up.

    Segments come longest first. The counts of transitions come out divided by the transitions. The forward
    message of slot i after t steps is in row ``t * n + i``, for n slots. Only smoothing keeps them all, and
    otherwise two sets take turns.
    """
    is_faint, first, spent = False, 0, 0
    while first < len(segments) and _length(segments, first) > 0:
        stop, longest = first + 1, _length(segments, first)
        while stop < min(first + SLOTS, len(segments)) and 2 * _length(segments, stop) > longest:
            stop += 1
        group, logs, run = segments[first:stop], log_probs[first:stop], 1 if task == FILTER else _RUN
        spent = poll(spent, 3 * longest * len(group) * chain[0] ** 2)
        if spent < 0:
            reraise()
        while True:
            is_faint |= _forward(task, run, group, logs, steps, boundaries, outputs, chain, work)
            if run == 1 or not _has_nan(logs):
                break
            run //= 4
        if task == SMOOTH:
            _backward(run, group, weights[first:], logs, steps, boundaries, outputs, chain, work)
        first = stop
    return is_faint, _has_nan(log_probs)


@inlined
def _has_nan(logs: Floats) -> bool:
    total = 0.0
    for slot in range(len(logs)):
        total += logs[slot]
    return math.isnan(total)


@inlined
def _length(segments: Indices, slot: int) -> int:
    return segments[slot, END] - segments[slot, BEGIN]


@inlined
def _forward(
    task: int,
    run: int,
    group: Indices,
    logs: Floats,
    steps: Steps,
    boundaries: Boundaries,
    outputs: Outputs,
    chain: Chain,
    work: Work,
) -> bool:
    """Set ``logs``, and leave in each slot's number the weight with which it ends. Rescale once a ``run``."""
    codes, likelihoods, peaks, choices = steps
    cut_rows, moving_rows, messages, found, _ = boundaries
    _, posteriors, step_logs, _ = outputs
    k, matrices, bands, _, _, constants, faint, by_step = chain
    forward, scales, spare, products = work
    padded, links, mask = (forward, matrices, constants), (k, bands, choices), -1 if task == SMOOTH else 1
    n = n_active = len(group)
    least, t = 1.0, 0
    for slot in range(n):
        logs[slot], products[slot] = sum_of_peaks(peaks, group[slot, BEGIN], group[slot, END]), 1.0
    moves_first = _any_below(group, moving_rows)
    for slot in range(n if moves_first else 0):
        set_row(forward, slot, messages, group[slot, ENTRY], constants, _ONES, 1.0)
    while n_active:
        stop = min((t | run - 1) + 1, _length(group, n_active - 1)) if t else 1
        if t or moves_first:
            _load(group[:n_active], t, stop, by_step, matrices, False)
            slots = group, n, n_active, mask
            least = min(least, run_forward(padded, (slots, links, codes, likelihoods, t, stop)))
        for slot in range(0 if t else n):
            entry, first = group[slot, ENTRY], codes[group[slot, BEGIN]] + 1
            if entry >= moving_rows:
                set_row(forward, n + slot, messages, entry, likelihoods, first, 1.0)
        t, level = stop, (stop & mask) * n
        for slot in range(0 if t & run - 1 else n_active):
            row = level + slot
            total = set_row(spare, 0, forward, row, constants, _ONES, 1.0)
            if not total > _LEAST_TOTAL:
                total, logs[slot] = 1.0, np.nan
                if run > 1:  # It will be done again, in shorter runs.
                    return False
            scales[np.uint64(row)] = 1.0 / total
            set_row(forward, row, forward, row, constants, _ONES, 1.0 / total)
            products[slot] *= total
            if products[slot] < 1e-200:  # Only then is a logarithm taken.
                products[slot], logs[slot] = 1.0, logs[slot] + math.log(products[slot])
            if task == FILTER:
                at = group[slot, BEGIN] + t - 1
                copy_cells(posteriors, at, forward, row, k, 1.0)
                step_logs[at] = math.log(total) + sum_of_peaks(peaks, at, at + 1)
        while n_active and _length(group, n_active - 1) == t:
            n_active -= 1
            row, leaving = level + n_active, group[n_active, EXIT]
            total = set_row(spare, 0, forward, row, messages, leaving, 1.0)
            total = total if total > _LEAST_TOTAL else np.nan
            logs[n_active] += math.log(products[n_active] * total)
            products[n_active] = total
            if leaving < cut_rows:
                total = set_row(spare, 0, forward, row, constants, _ONES, 1.0)
                set_row(found, leaving - 1, forward, row, constants, _ONES, 1.0 / total)
    return least < faint


@inlined
def _backward(
    run: int,
    group: Indices,
    weights: Floats,
    logs: Floats,
    steps: Steps,
    boundaries: Boundaries,
    outputs: Outputs,
    chain: Chain,
    work: Work,
) -> None:
    """Pass back, with messages that, times the forward ones, are the weighted posteriors."""
    codes, likelihoods, _, choices = steps
    cut_rows, moving_rows, messages, found, counts = boundaries
    by_code, posteriors, _, transition_counts = outputs
    k, _, bands, transposes, bands_back, constants, _, by_step = chain
    forward, scales, backward, endings = work
    padded, links = (backward, transposes, constants, forward), (k, bands_back, choices)
    n, n_active, spare, top = len(group), 0, backward[-1:], _length(group, 0)
    _blank(group, moving_rows, forward, backward)
    while top:
        # Go down to where a segment ends or a run begins. Only there can a message have grown.
        t = max(_length(group, n_active) if n_active < n else 0, top & -run, 1) - 1
        if n_active:
            slots = group, n, n_active, _RING
            _load(group[:n_active], t + 1, top + 1, by_step, transposes, True)
            run_backward(padded, (slots, links, codes, likelihoods, by_code, posteriors, top, t))
        level, own, is_rescaled = (t & _RING) * n, (t + 1) * n, not t + 1 & run - 1
        unchecked = 0 if is_rescaled else n_active
        while n_active < n and _length(group, n_active) == t + 1:
            slot, leaving, at = n_active, group[n_active, EXIT], group[n_active, BEGIN] + t
            n_active, share = n_active + 1, weights[slot] / endings[slot]
            set_row(backward, level + slot, messages, leaving, likelihoods, codes[at] + 1, share)
            set_row(spare, 0, messages, leaving, forward, own + slot, share)
            add_multiple(counts, leaving, spare, 0, 1.0)
            if by_code:
                add_multiple(posteriors, codes[at] + 1, spare, 0, 1.0)
            for state in range(0 if by_code else k):
                posteriors[np.uint64(at), state] = spare[0, state] * (spare[0, state] >= LEAST_POSTERIOR)
        for slot in range(unchecked, n_active):
            scale = scales[np.uint64(own + slot)] if is_rescaled else 1.0
            total = set_row(backward, level + slot, backward, level + slot, constants, _ONES, scale)
            if not total < _CEILING:
                logs[slot] = np.nan
        if len(transition_counts) and (t == 0 or not t + 1 & _RUN - 1):
            first = t + 1 if t else 0 if _any_below(group, moving_rows) else 1
            stop = min((first | _RUN - 1) + 1, _length(group, 0))
            _count(group, first, stop, choices, k, bands, (transition_counts, forward, backward), by_step)
        top = t
    _load(group, 0, 1, by_step, transposes, True)
    for slot in range(n):
        entry = group[slot, ENTRY]
        if entry < moving_rows:
            matrix = transposes[choices[group[slot, BEGIN]] * k if len(choices) else 0 :]
            multiply(spare, backward, matrix, slot, 1, k)
            set_row(backward, slot, spare, 0, constants, _ONES, 1.0)
        add_to_row(counts, entry, messages, entry, backward, slot, 1.0)
        if entry < cut_rows:
            total = set_row(spare, 0, messages, entry, backward, slot, 1.0)
            set_row(found, entry + 1, backward, slot, constants, _ONES, 1.0 / total)


@borrowing_kernel
def _load(group: Indices, first: int, stop: int, by_step: Own, stack: Floats, transposes: bool) -> None:
    """Copy any matrices of their own that some steps of a run have to the stack, and choose them."""
    (own, _, choices), k, count = by_step, len(by_step[0]), np.uint64(stop - first)
    for slot in range(len(group) if k else 0):
        begin = np.uint64(group[slot, BEGIN] + first)
        for t in range(count):
            choices[begin + t] = slot * _RUN + t
        for i in range(k):
            for j in range(k):
                row, column = (np.uint64(j), np.uint64(i)) if transposes else (np.uint64(i), np.uint64(j))
                row += np.uint64(slot * _RUN * k)
                for t in range(count):
                    stack[row + t * np.uint64(k), column] = own[np.uint64(i), np.uint64(j), begin + t]


@inlined
def _blank(group: Indices, moving_rows: int, forward: Floats, backward: Floats) -> None:
    """Clear the rows that would otherwise count as transitions: before a start, and after an end."""
    n, longest = len(group), _length(group, 0)
    for slot in range(n):
        length = _length(group, slot)
        if group[slot, ENTRY] >= moving_rows:
            clear_row(forward, slot)
        for t in range(length, longest):
            clear_row(forward, (t + 1) * n + slot)
            clear_row(backward, (t & _RING) * n + slot)


@inlined
def _count(
    group: Indices,
    first: int,
    stop: int,
    choices: Codes,
    k: int,
    bands: Indices,
    rows: tuple[Floats, ...],
    by_step: Own,
) -> None:
    """Count the transitions into a run of steps: all at once for one matrix, and one by one for a stack."""
    n = len(group)
    shift = ((first & _RING) - first) * n  # from a forward row to its backward row
    if not len(choices):
        add_transitions(rows, ((0, first * n, first * n + shift), (stop - first) * n, bands))
    (own, counts, _), (_, forward, backward), stride = by_step, rows, np.uint64(n)
    for slot in range(n if len(own) else 0):
        begin, count = np.uint64(group[slot, BEGIN] + first), max(min(stop, _length(group, slot)) - first, 0)
        before, after = np.uint64(first * n + slot), np.uint64(first * n + slot + shift)
        for i in range(np.uint64(k)):
            for j in range(np.uint64(k)):
                for t in range(np.uint64(count)):
                    through = forward[before + t * stride, i] * backward[after + t * stride, j]
                    counts[i, j, begin + t] = through * own[i, j, begin + t]
    for slot in range(n if len(choices) and not len(own) else 0):
        for t in range(first, min(stop, _length(group, slot))):
            matrix, row = choices[np.uint64(group[slot, BEGIN] + t)] * k, t * n + slot
            add_transitions(rows, ((matrix, row, row + shift), 1, bands))


@inlined
def _any_below(group: Indices, moving_rows: int) -> bool:
    """Say whether any segment begins with a transition."""
    least = moving_rows
    for slot in range(len(group)):
        least = min(least, group[slot, ENTRY])
    return least < moving_rows
