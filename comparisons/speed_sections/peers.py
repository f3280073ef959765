"""hmmlearn and pomegranate, at their fastest settings."""

from typing import Any

import numpy as np

import psrf_hmm as ph
from psrf_hmm.adapters.pomegranate_em import run_pomegranate
from psrf_hmm.adapters.restarts import Problem
from speed_sections.bench import Bench, Data, Timed

BATCH_CELLS = 2**20  # Larger batches only miss the cache.


def flattened(start: np.ndarray, transitions: np.ndarray, emissions: np.ndarray) -> np.ndarray:
    return np.concatenate([start, transitions.ravel(), emissions.ravel()])


def hmmlearn_model(hmm: ph.HMM, **settings: Any) -> Any:
    return ph.to_hmmlearn(hmm).set_params(implementation="scaling", **settings)


def hmmlearn_em(start: ph.HMM, data: Data, n_iter: int) -> np.ndarray:
    model = hmmlearn_model(start, n_iter=n_iter, tol=-np.inf).fit(*data.flat)
    return flattened(model.startprob_, model.transmat_, model.emissionprob_)


def suits_pomegranate(bench: Bench, data: Data) -> bool:
    """One sequence is no batch: pomegranate then makes several calls from Python for each symbol."""
    if not bench.with_pomegranate or len(data.rows) == 1 or (bench.quick and data.rows.shape[1] > 5):
        return False
    import torch

    torch.set_num_threads(1)
    return True


def time_pomegranate_em(bench: Bench, start: ph.HMM, data: Data) -> Timed | None:
    """Time one update, which leaves the parameters as the answer."""
    if not suits_pomegranate(bench, data):
        return None
    problem = Problem(
        ph.as_sequences(data.rows, alphabet=start.alphabet_), np.ones(len(data.rows)), 0.0, 1, 0.0
    )

    def update() -> Any:
        fitted = run_pomegranate(problem, start)[0]
        return flattened(fitted.start, fitted.transitions, fitted.emissions)

    return bench.time(update)


def time_pomegranate_scoring(bench: Bench, hmm: ph.HMM, data: Data) -> Timed | None:
    if not suits_pomegranate(bench, data):
        return None
    import torch

    model, steps = ph.to_pomegranate(hmm), torch.tensor(np.atleast_3d(data.rows))
    for part in (model, *model.distributions):
        part.check_data = torch.tensor(False)
    batches = steps.split(max(BATCH_CELLS // (data.rows.shape[1] * hmm.n_states), 1))
    return bench.time(lambda: torch.cat(list(map(model.log_probability, batches))).numpy())
