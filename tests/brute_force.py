"""References that share no code with the library's algorithms."""

import itertools

import numpy as np


def all_strings(n_symbols, longest, shortest=0):
    lengths = range(shortest, longest + 1)
    return [string for n in lengths for string in itertools.product(range(n_symbols), repeat=n)]


def sum_over_paths(string, start, transitions, emissions, ends=None):
    """The probability of a non-empty string of codes: whole if ``ends`` is given, else as a prefix."""
    total = 0.0
    for path in itertools.product(range(len(start)), repeat=len(string)):
        weight = start[path[0]] * (1.0 if ends is None else ends[path[-1]])
        weight *= np.prod([transitions[i][j] for i, j in itertools.pairwise(path)])
        total += weight * np.prod([emissions[i][o] for i, o in zip(path, string, strict=True)])
    return total


def random_parameters(seed, n_states, n_symbols, terminates=False):
    """Keyword arguments for a dense random ``HMM``."""
    rng = np.random.default_rng(seed)
    ends = rng.uniform(0.1, 0.4, n_states) if terminates else None
    transitions = rng.dirichlet(np.ones(n_states), n_states)
    return {
        "start": rng.dirichlet(np.ones(n_states)),
        "transitions": transitions if ends is None else transitions * (1 - ends)[:, None],
        "emissions": rng.dirichlet(np.ones(n_symbols), n_states),
        "ends": ends,
    }
