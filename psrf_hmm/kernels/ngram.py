"""Smoothing and scoring on a trie of n-grams.

Node 0 is the empty context, and node ``1 + code`` the gram of one event. The children of a node are its
continuations: ``first_children[node]`` up to ``first_children[node + 1]``, sorted by symbol. A node's suffix
is the same gram without its oldest symbol. A state is the longest context in the trie that has children.
Nothing follows the end, so its node serves as the context "a gap", and following the end leads there.
"""

from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.interrupts import poll, reraise

_SMALLEST = 1e-300
# What ``poll`` is told that a search of the trie costs. A large trie is not in the processor's cache.
_SEARCH_COST = 256


@borrowing_kernel
def smoothing_slopes(
    levels: Indices, suffixes: Indices, facts: Floats, values: Floats, work: Floats, slopes: Floats
) -> None:
    """Add to ``slopes`` the derivatives of the held-out log-likelihood by ``values``.

    ``values`` (order, 2) holds each level's discount and strength. Each gram comes after its suffix, and row
    0 stands for the uniform distribution. The columns of ``facts`` are the gram's count and discountable
    part, the sums of both over its context, and its held-out weight. ``work`` (n_grams, 2) gets each gram's
    probability and the derivative by it. The uniform probability is there already.
    """
    for gram in range(1, len(levels)):
        level = np.uint64(levels[gram])
        discount, strength = values[level, 0], values[level, 1]
        lower = (strength + discount * facts[gram, 3]) * work[np.uint64(suffixes[gram]), 0]
        kept = facts[gram, 0] - discount * facts[gram, 1]
        chance = (kept + lower) / (facts[gram, 2] + strength) + _SMALLEST
        work[gram, 0], work[gram, 1] = chance, facts[gram, 4] / chance
    for gram in range(len(levels) - 1, 0, -1):
        level, suffix = np.uint64(levels[gram]), np.uint64(suffixes[gram])
        discount, strength, lower = values[level, 0], values[level, 1], work[suffix, 0]
        pull = work[gram, 1] / (facts[gram, 2] + strength)
        slopes[level, 0] += pull * (facts[gram, 3] * lower - facts[gram, 1])
        slopes[level, 1] += pull * (lower - work[gram, 0])
        work[suffix, 1] += pull * (strength + discount * facts[gram, 3])


@borrowing_kernel
def follow(
    first_children: Indices, symbols: Codes, suffixes: Codes, backoffs: Floats, state: int, code: Any
) -> tuple[int, float, int]:
    """Return the longest gram that predicts ``code``, the weight that backs off to it, and the next state."""
    weight, gram = 1.0, 1 + code
    while state:
        low = first_children[state]
        size = first_children[state + 1] - low
        while size > 1:
            half = size >> 1
            low += half * (symbols[low + half] <= code)
            size -= half
        if symbols[low] == code:
            gram = low
            break
        weight *= backoffs[state]
        state = suffixes[state]
    state = gram
    while first_children[state] == first_children[state + 1]:
        state = suffixes[state]
    return gram, weight, state


@borrowing_kernel
def walk(
    first_children: Indices,
    symbols: Codes,
    suffixes: Codes,
    backoffs: Floats,
    probabilities: Floats,
    start: int,
    end: int,
    events: Codes,
    states: Indices,
    chances: Floats,
) -> None:
    """Write the state at each position, and the probability of its event: at a gap, that of not ending."""
    state = start
    spent = 0
    for position in range(len(events)):
        spent = poll(spent, _SEARCH_COST)
        if spent < 0:
            return reraise()
        states[position] = state
        event = np.int64(events[position])
        code = end if event < 0 else event
        gram, weight, state = follow(first_children, symbols, suffixes, backoffs, state, code)
        chance = weight * probabilities[gram]
        if event < 0:
            chance = 1 - chance
        elif event == end:
            state = start
        chances[position] = _SMALLEST if chance < _SMALLEST else chance


@borrowing_kernel
def predict(
    first_children: Indices,
    symbols: Codes,
    suffixes: Codes,
    backoffs: Floats,
    probabilities: Floats,
    states: Indices,
    distributions: Floats,
) -> None:
    """Fill a row of ``distributions``, which arrives as zeros, for each state."""
    spent = 0
    for row in range(len(states)):
        spent = poll(spent, 4 * distributions.shape[1])
        if spent < 0:
            return reraise()
        state, weight = states[row], 1.0
        while state >= 0:
            for gram in range(first_children[state], first_children[state + 1]):
                code = symbols[gram]  # The root also has children that are not events.
                if code < distributions.shape[1] and distributions[row, code] == 0:
                    distributions[row, code] = max(weight * probabilities[gram], _SMALLEST)
            weight *= backoffs[state]
            state = suffixes[state]
