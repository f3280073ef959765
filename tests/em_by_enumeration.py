"""A reference for one EM update, and a way to compare HMMs."""

import itertools

import numpy as np


def update_by_enumeration(model, data, weights, pseudocount, states=None):
    """One EM update, with the expected counts summed over every hidden path that ``states`` allows."""
    n_states, terminates = len(model.start), model.ends is not None
    firsts, moves = np.zeros(n_states + 1), np.zeros((n_states, n_states + 1))
    emitted = np.zeros(model.emissions.shape)
    for string, weight, known in zip(data, weights, states or [None] * len(data), strict=True):
        if not string:
            firsts[-1] += weight
            continue
        options = [range(n_states) if state is None else [state] for state in known or [None] * len(string)]
        paths = list(itertools.product(*options))
        shown = [[(i, o) for i, o in zip(path, string, strict=True) if o is not None] for path in paths]
        joint = [
            model.start[path[0]]
            * np.prod([model.transitions[pair] for pair in itertools.pairwise(path)])
            * np.prod([model.emissions[pair] for pair in pairs])
            * (model.ends[path[-1]] if terminates else 1)
            for path, pairs in zip(paths, shown, strict=True)
        ]
        for path, pairs, share in zip(paths, shown, weight * np.divide(joint, sum(joint)), strict=True):
            firsts[path[0]] += share
            for pair in itertools.pairwise([*path, -1]):
                moves[pair] += share
            for pair in pairs:
                emitted[pair] += share
    kept = slice(n_states + terminates)
    tables = [counts + pseudocount for counts in (firsts[kept], moves[:, kept], emitted)]
    return [table / table.sum(axis=-1, keepdims=True) for table in tables]


def tables(model):
    if not model.terminates_:
        return [model.start, model.transitions, model.emissions]
    moves = np.column_stack([model.transitions, model.ends])
    return [np.append(model.start, model.empty), moves, model.emissions]


def assert_close(actual, expected, tolerance):
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance)
