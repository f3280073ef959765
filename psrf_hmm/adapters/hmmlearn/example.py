"""An hmmlearn model for the demo to start from."""

from typing import Any

import numpy as np


def example_hmmlearn_model(n_states: int, n_symbols: int) -> Any:
    """Return a ``CategoricalHMM`` whose states each favour a few successors and a few symbols."""
    from hmmlearn.hmm import CategoricalHMM

    rng = np.random.default_rng(0)
    model = CategoricalHMM(n_states, n_features=n_symbols)
    model.startprob_ = rng.dirichlet(np.ones(n_states))
    model.transmat_ = rng.dirichlet(np.full(n_states, 2 / n_states), n_states)
    model.emissionprob_ = rng.dirichlet(np.full(n_symbols, 2 / n_symbols), n_states)
    return model
