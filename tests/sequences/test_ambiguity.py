import warnings

import numpy as np
import pandas as pd
import pytest

import psrf_hmm as ph

RNG = np.random.default_rng(0)
MARKS = (RNG.random((600, 4)) < np.repeat(RNG.choice([0.1, 0.9], (60, 4)), 10, axis=0)).astype(int)
STICKY = ph.HMM([0.5, 0.5], [[0.95, 0.05], [0.05, 0.95]], [[0.9, 0.1], [0.1, 0.9]])
SEQUENCES = STICKY.sample(3000, length=8, random_state=0).codes.reshape(-1, 8)
CHANNELS = {
    "array": MARKS,
    "lists": MARKS.tolist(),
    "booleans": pd.DataFrame(MARKS > 0),
    "missing": np.where(RNG.random(MARKS.shape) < 0.05, np.nan, MARKS),
}
ORDINARY = {
    "separate": SEQUENCES,
    "sorted": SEQUENCES[np.lexsort(SEQUENCES.T[::-1])],
    "two groups": RNG.random((2000, 6)) < np.repeat([[0.2], [0.8]], 1000, axis=0),
    "copies": [[0, 1, 1]] * 500 + [[1, 0, 0]] * 500,
    "windows": np.lib.stride_tricks.sliding_window_view(SEQUENCES.ravel()[:2000], 5),
    "declared": ph.as_sequences(MARKS),
}


@pytest.mark.parametrize("form", CHANNELS)
def test_a_learner_of_symbols_warns_of_channels(form):
    with pytest.warns(ph.PsrfWarning, match=r"4 channels.*VectorBaumWelch\(emissions='bernoulli'\)"):
        ph.NGram(1).fit(CHANNELS[form])


@pytest.mark.parametrize("form", ORDINARY)
def test_ordinary_binary_sequences_get_no_warning(form):
    with warnings.catch_warnings(record=True, action="always") as caught:
        ph.NGram(1).fit(ORDINARY[form])
    assert not caught
