"""Rows that reach the stream of a model with actions."""

import numpy as np

import psrf_hmm as ph
from psrf_hmm.state.stock.inputs import Inputs


def test_a_blank_cell_does_not_hide_an_attribute():
    rng = np.random.default_rng(0)
    sizes = rng.integers(2, size=300)
    symbols = (rng.random((300, 6)) < 0.1 + 0.8 * sizes[:, None]).astype(int).tolist()
    actions = rng.integers(2, size=(300, 6)).tolist()
    model = ph.PSRF(f=Inputs()).fit(ph.as_sequences(symbols, actions=actions, attributes={"size": sizes}))
    blank, plain = (
        model.filter(inputs=row, attributes={"size": 1}).update(0, row, action=0).predict_next(action=0)
        for row in ({"size": None}, None)
    )
    assert plain[1] > 0.7
    np.testing.assert_allclose(blank, plain)
