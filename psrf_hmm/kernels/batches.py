"""The steps of a refined model that are no other model's, and drawing from one in a single kernel."""

import math
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels import ngram
from psrf_hmm.kernels.compiler import borrowing_kernel, inlined
from psrf_hmm.kernels.features import advance_batch, project_batch
from psrf_hmm.kernels.hmm.filtering import Linear, predict_linear, step_linear
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.psr.filtering import Predictive, predict_predictive, step_predictive
from psrf_hmm.kernels.psr.steps import copy_row
from psrf_hmm.kernels.trees import add_trees


@borrowing_kernel
def step_contexts(
    links: tuple[Indices, Codes, Codes, Floats], after_gap: int, states: Indices, codes: Indices
) -> None:
    """Advance each context of an n-gram model in place by its code."""
    for i in range(len(states)):
        states[i] = after_gap if codes[i] < 0 else ngram.follow(*links, states[i], codes[i])[2]


@borrowing_kernel
def tilt_rows(distributions: Floats, log_factors: Floats) -> None:
    """Multiply each row of ``distributions``, in place, by ``exp(log_factors)``, and normalise it."""
    for i in range(len(distributions)):
        largest, total = -math.inf, 0.0
        for event in range(distributions.shape[1]):
            if distributions[i, event] > 0.0:
                largest = max(largest, log_factors[i, event])
        for event in range(distributions.shape[1]):
            distributions[i, event] *= math.exp(min(log_factors[i, event] - largest, 0.0))
            total += distributions[i, event]
        for event in range(distributions.shape[1]):
            distributions[i, event] /= total


@borrowing_kernel
def draw_mixed(
    linears: tuple[Linear, ...] | None,
    predictive: Predictive | None,
    f: Any,
    grams: tuple[tuple[Indices, Codes, Codes, Floats, Floats], Indices, int] | None,
    factors: Any,
    forest: Any,
    room: tuple[Floats, int, int, Floats, Floats, Indices],
    states: tuple[Floats, ...],
    firsts: tuple[Floats, ...],
    length: int,
    rng: np.random.Generator,
    codes: Codes,
    offsets: Indices,
    first: int,
    written: int,
) -> tuple[int, int]:
    """Sample from batches of one, as in ``kernels.hmm.sampling``. ``drawing.mixed_sampler`` has the rest."""
    shares, n_symbols, cost, mixed, part, code = room
    n_events, spent, is_drawn = mixed.shape[1], 0, factors is None and shares[_inverted(shares, 0.0)] < 1
    for sequence in range(first, len(offsets) - 1):
        if written == offsets[sequence]:
            for i in range(len(states)):
                copy_row(states[i], 0, firsts[i], 0, states[i].shape[1])
            if grams is not None:
                grams[1][0] = grams[2]
        while written - offsets[sequence] < length:
            spent = poll(spent, cost)
            if spent < 0:
                return reraise()
            if written == len(codes):
                return sequence, written
            # A read-out needs every component's prediction. Without one, it is enough to draw a component.
            low = _inverted(shares, rng.random()) if is_drawn else 0
            mixed[:] = 0.0
            for place in range(low, low + 1 if is_drawn else len(shares)):
                if predictive is not None and place == 0:
                    predict_predictive(predictive, part)
                if grams is not None and place == 1:
                    part[:] = 0.0
                    ngram.predict(*grams[0], grams[1], part)
                if linears is not None and place > 1:
                    predict_linear(linears[place - 2], part)
                for event in range(n_events):
                    mixed[0, event] += (1.0 if is_drawn else shares[place]) * part[0, event]
            if factors is not None:
                factors[0][:] = 0.0
                project_batch(*factors)
                tilt_rows(mixed, factors[0])
            if forest is not None:
                trees, memory, slots, cells, shifts, as_row = forest
                for i in range(len(cells)):
                    cells[i, 0] = (
                        memory[0, slots[i]] if i < len(slots) else math.log(mixed[0, i - len(slots)])
                    )
                shifts[:] = 0.0
                add_trees(trees, cells, shifts)
                tilt_rows(mixed, as_row)
            code[0] = _inverted(mixed[0], rng.random())
            if code[0] == n_symbols:
                break
            codes[written] = code[0]
            written += 1
            if written - offsets[sequence] == length:
                break
            if predictive is not None:
                step_predictive(predictive, code)
            if f is not None:
                advance_batch(f[1], f[2], f[3], code)
                project_batch(*f)
            if grams is not None:
                step_contexts(grams[0][:4], 0, grams[1], code)
            if linears is not None:
                for place in range(len(linears)):
                    step_linear(linears[place], code)
            if factors is not None:
                advance_batch(factors[1], factors[2], factors[3], code)
        offsets[sequence + 1] = written
    return len(offsets) - 1, written


@inlined
def _inverted(chances: Floats, rest: float) -> int:
    """The place at which the running sum passes ``rest``. Rounding never leads to a chance of 0."""
    found = 0
    for place in range(len(chances)):
        found = place if (chances[place] > 0) & (rest >= 0) else found
        rest -= chances[place]
    return found
