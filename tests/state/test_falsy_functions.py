"""An f whose ``len`` is 0 is false to Python, and must be bound and used like any other."""

import numpy as np
import pytest

import psrf_hmm as ph


class Last(ph.StateFunction):
    """One-hot over the last symbol, among the labels that ``bind`` finds."""

    def __init__(self, labels=None):
        self.labels = labels

    def bind(self, sequences):
        return type(self)(self.labels or tuple(sequences.alphabet))

    def initial(self):
        return None

    def update(self, state, symbol):
        return symbol

    def value(self, state):
        return [state == label for label in (*self.labels, None)]


class EmptyLast(Last):
    def __len__(self):
        return 0


CHAIN = ph.HMM([0.5, 0.5], [[0.9, 0.1], [0.3, 0.7]], np.eye(2), alphabet="ab")
USES = {
    "fit": lambda f, X: ph.PSRF(f, random_state=0).fit(X),
    "refine": lambda f, X: ph.PSRF(f, refine=True, random_state=0).fit(X),
    "partial_fit": lambda f, X: ph.PSRF(f, random_state=0).partial_fit(X[:30]).partial_fit(X[30:]),
    "FOnly": lambda f, X: ph.FOnly(f).fit(X),
    "sum": lambda f, X: ph.FOnly(ph.state.Constant() + f).fit(X),
    "to_psrf": lambda f, X: ph.to_psrf(CHAIN, f),
}


@pytest.mark.parametrize("use", USES)
def test_the_length_of_f_changes_nothing(use, tmp_path):
    X = CHAIN.sample(60, length=12, random_state=0)
    expected, model = USES[use](Last(), X).log_prob(X), USES[use](EmptyLast(), X)
    np.testing.assert_array_equal(model.log_prob(X), expected)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(ph.load(tmp_path / "model", EmptyLast()).log_prob(X), expected)
