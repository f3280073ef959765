"""Time dynamax or scikit-splearn in an environment of its own: outside.py TASK INPUT.npz CLOCK.

The last line printed is the JSON of the best time and the answer.
"""

import json
import sys
import time

import numpy as np


def dynamax_model(start, transitions, emissions):
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.hidden_markov_model import CategoricalHMM

    flat = 1 + 1e-12  # In effect no prior. At exactly 1 the Dirichlet's mode is undefined.
    model = CategoricalHMM(len(start), 1, emissions.shape[1], flat, flat, 0.0, flat)
    tables = map(jax.numpy.asarray, (start, transitions, emissions[:, None]))
    names = "initial_probs", "transition_matrix", "emission_probs"
    return jax, model, *model.initialize(**dict(zip(names, tables, strict=True)))


def dynamax_em(rows, **tables):
    """One update. Its own fit_em would compile again at every call."""
    jax, model, parameters, properties = dynamax_model(**tables)

    @jax.jit
    def update(parameters, symbols):
        statistics, _ = jax.vmap(lambda sequence: model.e_step(parameters, sequence))(symbols)
        state = model.initialize_m_step_state(parameters, properties)
        new, _ = model.m_step(parameters, properties, statistics, state)
        return new.initial.probs, new.transitions.transition_matrix, new.emissions.probs

    return lambda: np.concatenate([np.ravel(part) for part in update(parameters, rows[:, :, None])]).tolist()


def dynamax_scoring(rows, **tables):
    jax, model, parameters, _ = dynamax_model(**tables)
    score = jax.jit(jax.vmap(model.marginal_log_prob, in_axes=(None, 0)))
    return lambda: float(score(parameters, rows[:, :, None]).sum())


def splearn_fit(rows, n_symbols):
    """It models whole strings, with a length of its own, so its scores do not compare with ours."""
    from splearn import Spectral
    from splearn.datasets.data_sample import SplearnArray

    def fit():
        learner = Spectral(rank=10, lrows=2, lcolumns=2, version="factor", mode_quiet=True)
        return learner.fit(SplearnArray(rows.astype(float), int(n_symbols), len(rows))).automaton.nbS

    return fit


def main(task, path, clock_name):
    prepare = {function.__name__: function for function in (dynamax_em, dynamax_scoring, splearn_fit)}[task]
    work, clock, readings = prepare(**np.load(path)), getattr(time, clock_name), []
    while len(readings) < 2 or sum(readings[1:]) < 1.0:
        began = clock()
        answer = work()
        readings.append(clock() - began)
    print(json.dumps([min(readings), answer]))


if __name__ == "__main__":
    main(*sys.argv[1:])
