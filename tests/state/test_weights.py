"""What f takes from the training data counts a weight of n as n rows."""

import numpy as np
import pytest

import psrf_hmm as ph
from psrf_hmm.state.stock.inputs import MOST_CATEGORIES, Inputs
from psrf_hmm.state.stock.one_hot import Position, RunLength


@pytest.mark.parametrize("f", [Position(), RunLength(), Inputs()], ids=repr)
def test_binding_on_weights_is_binding_on_rows(f):
    rng, n = np.random.default_rng(0), MOST_CATEGORIES + 5
    columns = {"size": rng.lognormal(size=n), "site": [f"s{i}" for i in range(n)]}
    data = ph.as_sequences([[0] * 30] + [[0, 1]] * (n - 1), attributes=columns)
    counts = np.append(np.ones(n - 3, int), [2000, 3, 2000])
    expected = f.bind(data[np.repeat(np.arange(n), counts)]).values(data).toarray()
    found = f.bind(data._with(weights=counts.astype(float))).values(data).toarray()
    np.testing.assert_allclose(found, expected)


def test_a_cap_reaches_the_end_of_a_common_route():
    rng = np.random.default_rng(0)
    varied = rng.integers(8, size=(3000, 5)).tolist()
    fitted = ph.PSRF(f=Position()).fit([*varied, *[[0] * 12] * 1000])
    assert fitted.f_.cap == 11
